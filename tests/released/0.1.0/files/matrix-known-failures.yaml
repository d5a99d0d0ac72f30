format: 1
targets: fault:free-booked-on-current-device
axes: {vendor: cuda, devices: 2}
known_failures: known-failures.yaml
