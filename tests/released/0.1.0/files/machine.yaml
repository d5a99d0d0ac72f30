format: 1
name: desktop
vendor: cuda
device_name: Desktop card
architecture: sm_89
multiprocessors: 46
memory: 1 GiB
context_cost: 32 MiB
granularity: 4 MiB
peer_access: yes
vmm: no
pools: off
pinned_limit: 96 MiB
spill: 256 MiB
host_backing: 1792 MiB
link_bandwidth: 2GB
pageable_bandwidth: 500000000
display: [0]
neighbour: {cards: [1], memory: 128 MiB, wander: 4 MiB, growth: 8 MiB}
defects:
  - unmap-keeps-memory
  - release-leaks
  - failed-async-keeps-memory
  - fresh-mappings-lose-writes
  - handles-alias
  - set-access-rejects-sizes
  - wide-unmap-breaks-address-free
  - address-space-runs-out
  - peer-copies-corrupt
