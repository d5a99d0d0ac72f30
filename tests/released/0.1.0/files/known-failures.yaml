format: 1
known_failures:
  - target: [fault:free-booked-*, my_allocator:make]
    test: cases/test_cross_device_free.py::test_three_blocks_freed_leave_the_books_clear
    cell:
      vendor: cuda
      machine: rtx5090
      devices: [2, 4]
      platform: linux
      current_device: other
    versions: ">=0.1"
    message: observed .* MiB
    virtual: true
    reason: A free is booked on the current device.
    link: https://example.org/issues/99

  # None of these covers the failure that it names, each because of one key.
  - target: fault:*
    test: test_a_thread_new_to_the_gpu_can_free
    cell: {current_device: other}
    reason: Another failure.
    message: another message
  - {target: driver, test: test_a_thread_new_to_the_gpu_can_free, reason: Another target.}
  - {target: "*", test: "*_new_to_the_gpu_*", versions: "<0.1", reason: Another version.}
  - {target: "*", test: "*_new_to_the_gpu_*", virtual: no, reason: Hardware only.}
  - {target: "*", test: "*_new_to_the_gpu_*", cell: {pinned: on, async: off}, reason: Other axes.}

  # Every case that these name passes, which is a surprise unless it depends on the seed.
  - target: fault:*
    test: ["conformance/test_devices.py::test_a_free_is_booked_on_its_owner[large]"]
    cell: {current_device: owner}
    reason: Since fixed.
  - target: fault:*
    test: [cases/test_cross_device_free.py, test_a_free_is_booked_on_its_owner]
    seed_dependent: true
    message: booked on the owner
    reason: Only with some seeds.
