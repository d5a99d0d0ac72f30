# HIP's costs on Windows and its four hardware queues, on any platform.
name: coarse-accounting
base: rx9070xt
chunk: 64 MiB
stream_cost: 4128 KiB
hardware_queues: 4
