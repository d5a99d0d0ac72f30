name: leaky
base: rx9070xt
Memory: 8GiB
defects: [unmap-keeps-memory, free-memory-overstated, second-gpu-breaks-pinned-copies]
