format: 1
depth: soak
duration: 1s
targets: reference-offload
axes: {vendor: rocm, devices: 1, pinned: on}
