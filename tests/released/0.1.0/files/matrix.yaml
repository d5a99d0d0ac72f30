format: 1
depth: full
targets: [reference, driver]
axes:
  vendor: [cuda, rocm]
  machine: [machine.yaml, rx7900xtx]
  devices: 2
  platform: [linux, Windows]
  current_device: [owner, other]
  pinned: [on, off]
  async: no
include:
  - target: reference-offload
    vendor: rocm
    machine: machine-with-base.yaml
    devices: [4, 8]
    platform: linux
    current_device: other
    pinned: yes
    async: true
  - {vendor: cuda, devices: 1, platform: wsl}
exclude:
  - {target: driver, platform: windows}
  - {vendor: rocm, machine: rx7900xtx, devices: 2, current_device: other, pinned: off, async: off}
time_limit: 90s
start_up_limit: 3m
duration: 2h
known_failures: [known-failures.yaml]
