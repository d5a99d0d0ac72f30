# yaml-language-server: $schema=../../schemas/known-failures.schema.json
# A program meets the exit at an OOM inside `region()`, and the wait for the wrong device when
# PyTorch releases another device's segment, as `empty_cache()` does under TMS_INIT_ENABLE=1.
format: 1
known_failures:
  - target: torch-memory-saver
    test:
      - test_an_impossible_request_is_refused
      - test_the_first_request_may_be_refused
      - test_a_refusal_*
      - test_a_retry_succeeds_once_there_is_room
      - test_a_full_device_does_not_affect_another
      - test_idle_memory_is_used_before_refusing
      - test_another_threads_idle_memory_is_used_before_refusing
      - test_pressure_does_not_release_a_busy_block
      - test_making_room_leaves_no_trace
      - test_what_fitted_once_fits_again
      - test_repeated_refusals_lose_nothing
      - test_refusals_leave_no_driver_objects
      - test_blocks_survive_churn_on_a_full_card
      - test_an_unused_device_gets_no_context
    message: &exit 'crashed: .*exit status 1\b'
    reason: &oom >-
      With hook_mode "torch", tms_torch_malloc calls exit(1) when the card is full, where it should
      return NULL so that PyTorch can empty its cache or raise.
    versions: "==0.0.10"

  - target: torch-memory-saver
    test: test_generated_allocator_sequences
    cell: {current_device: owner}
    seed_dependent: true
    message: *exit
    reason: *oom
    versions: "==0.0.10"

  - target: &both [torch-memory-saver, torch-memory-saver-preload]
    test: test_a_fault_while_allocating_does_no_harm
    message: *exit
    reason: >-
      A failure to reserve, map or grant access calls exit(1). Seen only with an injected fault.
    versions: "==0.0.10"

  - target: *both
    test: [test_a_busy_block_is_not_given_to_another_stream, test_every_short_sequence]
    cell: {current_device: other}
    message: &late_write does not reach the next owner|a live block keeps its contents|free-under-pending-work
    reason: &wrong_device >-
      Before it unmaps, a free calls cudaDeviceSynchronize, which waits for the current device and
      not for the owner.
    versions: "==0.0.10"

  - target: *both
    test: test_a_refusal_changes_nothing_afterwards
    cell: {current_device: other}
    message: *late_write
    reason: *wrong_device
    versions: "==0.0.10"

  # It frees on a thread that has chosen no device, and so has device 0.
  - target: *both
    test: test_driver_objects_do_not_pile_up
    cell: {devices: [2, 4, 8]}
    message: *late_write
    reason: *wrong_device
    versions: "==0.0.10"

  # The same bug. The device faults, and the next free exits on that error.
  - target: *both
    test: [test_blocks_survive_churn_across_streams_and_devices, test_generated_allocator_sequences]
    cell: {current_device: other}
    seed_dependent: true
    message: 'crashed: .*exit status 1\b|free-under-pending-work'
    reason: *wrong_device
    versions: "==0.0.10"

  - target: *both
    test: test_pausing_waits_for_queued_work
    message: work queued before a pause has ended by then
    reason: pause() unmaps without waiting for the work that is queued on the memory.
    link: https://github.com/sgl-project/sglang/pull/37932
    versions: "==0.0.10"
