# A desktop, whose windows come and go.
name: display
base: rtx3060
display: [0]
neighbour: {memory: 1 GiB, wander: 200 MiB}
