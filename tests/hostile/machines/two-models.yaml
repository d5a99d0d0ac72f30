# A large card beside a small one.
name: two-models
base: rtx5090
cards: {1: {base: rtx3060}}
