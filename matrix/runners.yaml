# yaml-language-server: $schema=../schemas/runners.schema.json
# The machines of .github/workflows/fleet.yml. See docs/ci.md.
format: 1
runners:
  - name: virtual
    virtual: true
    runs_on: ubuntu-24.04
    shards: 3
    time_limit: 20m
    install: &aimdo [comfy-aimdo==0.4.15]

  # The rest run only where the repository variable VRAMLAB_HARDWARE is true. They are a pattern:
  # keep those that you have, with their real labels and device counts.
  - name: cuda-linux
    runs_on: [self-hosted, vramlab-cuda-linux]
    vendor: cuda
    platform: linux
    devices: 2
    install: *aimdo
  - name: rocm-linux
    runs_on: [self-hosted, vramlab-rocm-linux]
    vendor: rocm
    platform: linux
    devices: 2
    install: *aimdo

  # Under WSL, SMI cannot show that a card is free. These two must have no other work.
  - name: cuda-wsl
    runs_on: [self-hosted, vramlab-cuda-wsl]
    vendor: cuda
    platform: wsl
    devices: 1
    allow_shared: true
    install: *aimdo
  - name: rocm-wsl
    runs_on: [self-hosted, vramlab-rocm-wsl]
    vendor: rocm
    platform: wsl
    devices: 1
    allow_shared: true
    install: *aimdo

  - name: cuda-windows
    runs_on: [self-hosted, vramlab-cuda-windows]
    vendor: cuda
    platform: windows
    devices: 2
    install: *aimdo
  - name: rocm-windows
    runs_on: [self-hosted, vramlab-rocm-windows]
    vendor: rocm
    platform: windows
    devices: 2
    allow_shared: true  # AMD SMI does not exist there, to show that the cards are free
    install: *aimdo
