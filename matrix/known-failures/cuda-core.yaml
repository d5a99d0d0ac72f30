# yaml-language-server: $schema=../../schemas/known-failures.schema.json
format: 1
known_failures:
  - target: cuda-core-mapped
    test:
      - test_huge_blocks_are_whole_and_reused
      - test_freed_memory_returns_to_its_owner
      - test_a_thread_new_to_the_gpu_can_free
      - test_device_memory_does_not_grow
      - test_a_rare_loss_adds_up
      - test_a_refusal_keeps_nothing
      - test_thousands_of_blocks_can_be_live
      - test_threads_that_end_leave_nothing_behind
      - test_a_retry_succeeds_once_there_is_room[the-caller]
      - test_idle_memory_is_used_before_refusing
      - test_another_threads_idle_memory_is_used_before_refusing
      - test_what_fitted_once_fits_again
      - test_repeated_refusals_lose_nothing
    message: "expected at most .*on device|OUT_OF_MEMORY|observed 0 B"
    reason: >-
      VirtualMemoryResource never releases the handle that cuMemCreate gave it, so no freed block's
      memory returns to the card.
    link: https://github.com/NVIDIA/cuda-python/issues/2882
    versions: "==1.2.2"

  - target: cuda-core-mapped
    test:
      - test_blocks_hold_every_byte_asked_for
      - test_a_busy_block_is_not_given_to_another_stream
      - test_a_block_that_changed_streams_follows_its_new_one
      - test_a_third_stream_waits_too
      - test_a_busy_block_stays_busy_across_threads[own-stream]
      - test_hundreds_of_blocks_can_be_busy[own-stream]
      - test_the_rest_of_a_split_block_stays_busy
      - test_a_busy_block_is_not_merged_into_an_idle_one
      - test_a_huge_busy_block_waits_too
      - test_a_search_for_room_keeps_busy_blocks_busy
      - test_blocks_may_finish_in_any_order[own-stream]
      - test_dozens_of_streams_are_kept_apart
      - test_blocks_freed_while_busy_come_back
      - test_driver_objects_do_not_pile_up
      - test_a_fault_while_allocating_does_no_harm
      - test_a_long_run_changes_nothing
      - test_every_short_sequence
      - test_a_refusal_changes_nothing_afterwards
      - test_a_refusal_spares_live_blocks
      - test_pressure_does_not_release_a_busy_block
    message: &late_write free-under-pending-work|reach the next owner|blocks are intact|ILLEGAL_ADDRESS
    reason: &no_wait >-
      Closing a buffer of a VirtualMemoryResource unmaps it at once, without waiting for its stream.
    link: &no_wait_report https://github.com/NVIDIA/cuda-python/issues/2886
    versions: "==1.2.2"

  - target: cuda-core-mapped
    test:
      - test_blocks_survive_churn_across_streams_and_devices
      - test_blocks_survive_concurrent_threads
      - test_blocks_survive_churn_on_a_full_card
      - test_churn_leaves_nothing_behind
      - test_generated_allocator_sequences
    seed_dependent: true
    message: *late_write
    reason: *no_wait
    link: *no_wait_report
    versions: "==1.2.2"
