format: 1
start_up_limit: 0.5s
axes: {vendor: cuda, devices: 1}
