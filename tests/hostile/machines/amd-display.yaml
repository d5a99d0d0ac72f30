# A desktop on an AMD card, for Windows, where there is no SMI.
name: amd-display
base: rx9070xt
chunk: 64 MiB
stream_cost: 4128 KiB
hardware_queues: 4
display: [0]
neighbour: {memory: 1 GiB, wander: 200 MiB}
