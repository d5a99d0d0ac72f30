# Nothing can say who else uses the cards.
name: no-smi
base: rtx5090
smi: false
