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
    versions: "==0.43.0"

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
    versions: "==0.43.0"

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
    versions: "==0.43.0"

  - target: diffusers
    test: test_any_thread_may_load_run_and_unload
    cell: {async: on, devices: 1}
    message: *read_too_early
    reason: *no_wait
    versions: "==0.43.0"

  - target: diffusers
    test: test_other_devices_are_left_alone
    cell: {current_device: owner}
    message: *read_too_early
    reason: *no_wait
    versions: "==0.43.0"

  # Only if a model with pinned, asynchronous copies is drawn and run.
  - target: diffusers
    test: test_generated_offloader_sequences
    cell: {current_device: owner}
    seed_dependent: true
    message: *read_too_early
    reason: *no_wait
    versions: "==0.43.0"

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
    versions: "==0.43.0"
