# A colleague's job, which SMI lists.
name: noisy-neighbour
base: rtx5090
neighbour: {cards: [0, 1], memory: 2 GiB, wander: 200 MiB}
