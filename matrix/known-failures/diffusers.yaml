# yaml-language-server: $schema=../../schemas/known-failures.schema.json
format: 1
known_failures:
  - target: diffusers
    test: test_a_failed_pin_falls_back_to_pageable_memory
    cell: {async: on}
    message: "CUDA error: out of memory"
    reason: >-
      With a stream, group offloading calls pin_memory() on every weight and does not catch its
      failure, so a model beyond the pinned limit cannot be loaded although the card has room.
    versions: ">=0.43.0,<=0.44.0"

  # With another device current it passes: diffusers makes its stream on that device, so the copies
  # fall to the stream that computes.
  - target: diffusers
    test:
      - test_every_layer_finds_its_weight
      - test_a_weight_outlasts_slow_compute
      - test_unloading_spares_queued_work
      - test_trimming_spares_loaded_models
      - test_a_model_recovers_from_an_exception
      - test_offloading_leaves_the_current_device_as_found
      - test_unloading_returns_device_memory
      - test_trimming_returns_what_unloaded_models_held
    cell: {async: on, current_device: owner}
    message: &read_too_early >-
      (finds (its|its own|every) weight|weights are right after call \d+ failed): |race: .* does not
      wait for earlier work: host-to-device copy
    reason: &no_wait >-
      With a stream, block-level group offloading waits for a copy only if it was prefetched, and
      sets up prefetching only for a model that has something outside its blocks. In any other
      model each block runs before its weights have arrived.
    versions: ">=0.43.0,<=0.44.0"

  # The same bug, in the tests that lack one of those axes or both.
  - target: diffusers
    test:
      - test_a_pass_may_use_another_stream
      - test_models_do_not_mix
      - test_models_may_share_weights
      - test_the_callers_weights_are_left_as_found
      - test_a_model_recovers_from_an_oom
      - test_a_fault_while_offloading_does_no_harm
      - test_unloading_returns_pinned_memory_and_driver_objects
    cell: {async: on}
    message: *read_too_early
    reason: *no_wait
    versions: ">=0.43.0,<=0.44.0"

  - target: diffusers
    test: test_any_thread_may_load_run_and_unload
    cell: {async: on, devices: 1}
    message: *read_too_early
    reason: *no_wait
    versions: ">=0.43.0,<=0.44.0"

  - target: diffusers
    test: test_other_devices_are_left_alone
    cell: {current_device: owner}
    message: *read_too_early
    reason: *no_wait
    versions: ">=0.43.0,<=0.44.0"

  # Only if a model with pinned, asynchronous copies is drawn and run.
  - target: diffusers
    test: test_generated_offloader_sequences
    cell: {current_device: owner}
    seed_dependent: true
    message: *read_too_early
    reason: *no_wait
    versions: ">=0.43.0,<=0.44.0"

  - target: diffusers
    test:
      - test_any_number_of_layers_will_do
      - test_a_large_weight_arrives_whole[256MiB]
      - test_a_large_weight_arrives_whole[2GiB]
      - test_a_large_weight_arrives_whole[4GiB]
      - test_a_reloaded_model_has_its_new_weights
      - test_a_loaded_model_does_not_grow
      - test_unloading_returns_host_memory
    message: *read_too_early
    reason: *no_wait
    versions: ">=0.43.0,<=0.44.0"

  # The same bug, in generated models.
  - target: &streamed_blocks [diffusers-block, diffusers-block-recorded, diffusers-disk]
    test: test_outputs_equal_the_resident_models[bare]
    cell: {async: on}
    message: &wrong_output the output of pass \d+ is \S+ off
    reason: *no_wait
    versions: &modes_tried ">=0.43.0,<=0.44.0"

  - target: *streamed_blocks
    test: test_outputs_equal_the_resident_models[repeated]
    cell: {async: on}
    message: *wrong_output
    reason: >-
      With a stream, each group has one successor to prefetch. A block that runs twice in a row is
      its own, so it replaces its weights by a copy that is still on its way, and does not wait.
    versions: *modes_tried

  - target: diffusers-pairs
    test:
      - test_outputs_equal_the_resident_models[reordered]
      - test_outputs_equal_the_resident_models[repeated]
      - test_outputs_equal_the_resident_models[skipped-at-first]
      - test_outputs_equal_the_resident_models[*skipped-later]
      - test_generated_models_are_right
    seed_dependent: true
    message: &left_on_the_host found at least two devices, cuda:\d and cpu
    reason: >-
      Only a group's first block fetches it, and its last sends it back. A block that runs without
      the first before it finds its weights on the host.
    versions: *modes_tried

  - target: diffusers-disk
    test:
      - test_a_model_keeps_to_its_device
      - test_offloaded_models_do_not_mix
      - test_steps_that_never_wait_are_right
    cell: {devices: [2, 4, 8]}
    message: found at least two devices, cuda:0 and cuda:[1-7]
    reason: >-
      A group without a stream is read from disk onto onload_device.type, without the index, so it
      arrives on device 0. The layers outside the blocks never have a stream.
    versions: *modes_tried

  - target: diffusers-disk
    test: test_outputs_equal_the_resident_models[tied]
    message: *wrong_output
    reason: >-
      Once a group is on disk, its tensors are replaced by uninitialised ones. A later group that
      shares a weight with it saves that, and computes with it.
    versions: *modes_tried

  - target: diffusers-disk
    test: test_outputs_equal_the_resident_models[strided-weights]
    message: You are trying to save a non contiguous tensor
    reason: Weights go to safetensors as they are, and it refuses one that is not contiguous.
    versions: *modes_tried

  # Only if a model with one of those shapes is drawn.
  - target: *streamed_blocks
    test: test_generated_models_are_right
    seed_dependent: true
    message: the output of pass \d+ is \S+ off|trying to save a non contiguous tensor
    reason: >-
      With a stream, a block does not wait for its weights if it runs twice in a row, or if the
      model has nothing outside its blocks. On disk, tied and strided weights fail too.
    versions: *modes_tried

  - target: &leaves [diffusers-leaf, diffusers-leaf-recorded, diffusers-low-memory]
    test: test_outputs_equal_the_resident_models[buffers+skipped-later]
    cell: {async: on}
    message: *left_on_the_host
    reason: &only_buffers >-
      With a stream, a group whose predecessor was skipped fetches itself if its first parameter is
      on the host. One that has only buffers never does.
    versions: *modes_tried

  - target: *leaves
    test: test_generated_models_are_right
    seed_dependent: true
    message: *left_on_the_host
    reason: *only_buffers
    versions: *modes_tried

  - target: diffusers-low-memory
    test: test_steps_that_never_wait_are_right
    cell: {async: on, current_device: other}
    message: *wrong_output
    reason: &refilled_early >-
      All groups go through one pinned buffer, which is refilled once the copy stream is idle. That
      stream is made on the current device, so for a model on another the copies are not on it.
    versions: "==0.44.0"

  # The same bug, in a test that compares no values.
  - target: diffusers-low-memory
    test: test_a_model_keeps_to_its_device
    cell: {async: on, current_device: other}
    virtual: true
    message: pinned memory, which changed after the copy was queued
    reason: *refilled_early
    versions: "==0.44.0"
