# yaml-language-server: $schema=../../schemas/known-failures.schema.json
format: 1
known_failures:
  - target: musubi-tuner*
    test: [test_steps_that_never_wait_are_right, test_a_model_keeps_to_its_device]
    cell: {current_device: other}
    message: "the output of pass .* off|race: .* does not wait for earlier work: host-to-device copy"
    reason: >-
      wait_for_block makes the current device's stream wait for an upload, not the model's. With
      another device current, a block runs before its weights have arrived.
    versions: &run "==0.3.4"

  - target: &exchanging [musubi-tuner, musubi-tuner-pinned]
    test: test_steps_that_never_wait_are_right[side-stream]
    cell: {current_device: owner}
    message: "race: host-to-device copy .* does not wait for earlier work|the output of pass .* off"
    reason: >-
      Before it overwrites a block, the swapping thread waits for its own current stream, which is
      the default one. A block that runs on any other stream may still be reading its weights.
    versions: *run

  - target: *exchanging
    test:
      - test_an_exception_in_a_block_leaves_the_model_usable
      - test_an_oom_in_backward_leaves_the_model_usable[in-the-model]
    message: &on_the_host "`forward` succeeds.* Expected all tensors to be on the same device"
    reason: >-
      A pass that fails leaves the blocks half swapped, and the next one raises on a weight that is
      on the host. musubi-tuner's own trainers do not retry a step.
    versions: *run

  - target: musubi-tuner*
    test: test_*_equal_the_resident_models[tied]
    message: *on_the_host
    reason: &tied >-
      Each block's weights are moved as if they were its alone, so one that two blocks share is on
      the host when one of them needs it.
    versions: *run

  - target: musubi-tuner-pinned
    test: test_*_equal_the_resident_models[uneven]
    message: &no_buffers "IndexError: list index out of range"
    reason: &uneven >-
      The swap allows for weights that have no partner of their shape. But if none of a block's has
      one, the pinned mode reads the first item of an empty list of buffers.
    versions: *run

  - target: musubi-tuner*
    test: test_generated_models_are_right
    seed_dependent: true
    message: *on_the_host
    reason: *tied
    versions: *run

  - target: musubi-tuner-pinned
    test: test_generated_models_are_right
    seed_dependent: true
    message: *no_buffers
    reason: *uneven
    versions: *run
