# A desktop on an AMD card, for Windows, where there is no SMI.
name: amd-display
base: rx9070xt
hardware_queues: 4
display: [0]
neighbour: {memory: 1 GiB, wander: 200 MiB}
