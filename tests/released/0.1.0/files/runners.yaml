format: 1
runners:
  - name: hosted
    virtual: true
    runs_on: ubuntu-24.04
    vendor: rocm
    matrix: matrix-soak.yaml
    shards: 2
    install: &extras [comfy-aimdo==0.4.15, --no-deps]
  - name: mi300x
    runs_on: [self-hosted, vramlab-mi300x]
    vendor: rocm
    platform: linux
    devices: 8
    matrix: full
    targets: [driver, my_allocator:make]
    time_limit: 3h
    container: example.org/rocm:7
  - name: desktop under WSL
    virtual: false
    runs_on: [self-hosted, desktop]
    vendor: cuda
    platform: wsl
    devices: 1
    install: *extras
    allow_shared: yes
    container: example.org/cuda:13
    container_options: --device /dev/dxg
