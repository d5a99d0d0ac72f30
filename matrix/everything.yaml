# yaml-language-server: $schema=../schemas/matrix.schema.json
# Every target that ships, as `nox -s cuda` and `nox -s rocm` run them.
format: 1
depth: quick
time_limit: 3m
targets:
  - reference
  - reference-mapped
  - reference-segments
  - driver
  - driver-pool
  - torch
  - torch-expandable
  - torch-async
  - comfy-aimdo
  - comfy-aimdo-torch
  - torch-memory-saver
  - torch-memory-saver-preload
  - cuda-core
  - cuda-core-mapped
  - numba-cuda
  - cupy
  - reference-offload
  - reference-torch
  - accelerate
  - diffusers
  - comfy-aimdo-vbar
  - reference-model
  - torch-activations
  - trl
  - torchao
  - accelerate-cpu
  - accelerate-buffers
  - accelerate-dispatch
  - diffusers-block
  - diffusers-block-recorded
  - diffusers-pairs
  - diffusers-disk
  - diffusers-leaf
  - diffusers-leaf-recorded
  - diffusers-low-memory
  # These are not-run without their checkouts.
  - comfyui
  - comfyui-async
  - comfyui-lora
  - comfyui-lora-async
  - comfyui-lora-bypass
  - musubi-tuner
  - musubi-tuner-pinned
  - musubi-tuner-h2d
  - ai-toolkit
axes:
  vendor: [cuda, rocm]
  devices: 2
  platform: [linux, windows]
  current_device: [owner, other]
  pinned: [on, off]
  async: [on, off]
include:
  - {devices: 1, platform: wsl}
exclude:
  # `reference` already is that mode on that vendor.
  - {target: reference-mapped, vendor: cuda}
  - {target: reference-segments, vendor: rocm}
  # Their wheels are for CUDA alone.
  - target: [torch-memory-saver, torch-memory-saver-preload, cuda-core, cuda-core-mapped, numba-cuda]
    vendor: rocm
  # Further modes of a package, whose first mode runs on every platform.
  - target:
      - accelerate-buffers
      - accelerate-dispatch
      - diffusers-block-recorded
      - diffusers-pairs
      - diffusers-disk
      - diffusers-leaf
      - diffusers-leaf-recorded
      - diffusers-low-memory
    platform: [windows, wsl]
  # The applications' main modes stand for these on the other platforms.
  - target: [comfyui-async, comfyui-lora-async, comfyui-lora-bypass, musubi-tuner-pinned, musubi-tuner-h2d]
    platform: [windows, wsl]
