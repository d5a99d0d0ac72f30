format: 1
name: leaky
vendor: rocm
device_name: AMD Radeon RX 9070 XT
architecture: gfx1201
multiprocessors: 32
memory: 8589934592
context_cost: 157286400
granularity: 4096
peer_access: false
vmm: true
pools: true
pinned_limit: 2147483648
spill: 17179869184
link_bandwidth: 50000000000
pageable_bandwidth: 12000000000
display: []
defects:
- unmap-keeps-memory
- free-memory-overstated
- second-gpu-breaks-pinned-copies
