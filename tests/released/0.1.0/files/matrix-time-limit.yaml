format: 1
depth: soak
duration: 1s
time_limit: 0.5
axes: {vendor: cuda, devices: 1}
