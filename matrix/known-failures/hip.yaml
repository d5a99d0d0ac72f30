# yaml-language-server: $schema=../../schemas/known-failures.schema.json
# What AMD's own HIP does wrong on virtual GPUs, each with its cause in AMD's source. Paths are under
# projects/clr in ROCm/rocm-systems, which was read near each version and not at its tag.
# drivers.yaml has two more that 7.2.4 shows: a refused hipMallocAsync keeps the card (not with
# DEBUG_HIP_MEM_POOL_VMHEAP=0, under which driver-pool passes every case), and hipMemSetAccess
# refuses some sizes. Two others, in 6.3.3, 6.4.3 and 7.2.4, fail no test:
# - hipMemMap reports success when HSA refuses, and the handle's memory never returns:
#   VirtualGPU::submitVirtualMap only logs. Virtual HIP answers alike.
# - hipMemset of a block on a device that cannot be a peer crashes: VirtualGPU::fillMemory uses the
#   null that getRocMemory gives. Virtual HIP lets it pass.
format: 1
known_failures:
  - target: driver
    test: test_physical_memory_is_taken_from_the_device_named
    cell: &linux {vendor: rocm, platform: linux}
    driver_versions: "==7.2.*"
    may_pass: true  # only 7.2.4 has been run
    message: "^the device named gives it:"
    reason: >-
      hipMemCreate records location.id, but allocates on the current device (hipamd/src/hip_vm.cpp).

  - target: driver
    test: test_a_new_pool_heeds_its_release_threshold
    cell: *linux
    driver_versions: "==7.2.*"
    may_pass: true
    message: "^a pool keeps what is freed, up to its release threshold:"
    reason: >-
      A release threshold that is set before the pool's first allocation is ignored:
      VmHeapArray::SetUnmapThreshold skips heaps that are not yet created
      (rocclr/platform/vmheap.cpp).
    link: https://github.com/ROCm/rocm-systems/issues/11690

  # Only where kernel arguments are in device memory: `--matrix full --only machine=mi300x`.
  # Nothing keeps the reference from this crash.
  - target: driver
    test: test_a_stream_on_a_full_card_is_made_or_refused
    cell: *linux
    driver_versions: "==6.3.*"
    may_pass: true
    message: &segfault "^crashed: Segmentation fault"
    reason: >-
      VirtualGPU::initPool writes to a stream's kernel arguments before it checks that they were
      allocated (rocclr/device/rocm/rocvirtual.cpp).

  - target: driver
    test: test_a_stream_on_a_full_card_is_made_or_refused
    cell: *linux
    driver_versions: ">=7.1,<7.3"
    may_pass: true
    message: *segfault
    reason: >-
      HostQueue::Thread::Release releases the virtual device of a stream that could not get one
      (rocclr/platform/commandqueue.hpp).

  # These are the tests in which the pool refuses a request. What follows is undefined behaviour.
  - target: driver-pool
    test:
      - oom/*
      - test_a_rare_loss_adds_up
      - test_blocks_survive_churn_on_a_full_card
      - shut-down
    cell: *linux
    driver_versions: "==7.2.*"
    may_pass: true
    message: "^(crashed|hung):"
    reason: >-
      After a refused hipMallocAsync the pool is corrupt: VmHeap::AllocBlock frees a block that is
      still in its busy list (rocclr/platform/vmheap.cpp).
    link: https://github.com/ROCm/rocm-systems/issues/11642

  - target: driver-pool
    test: test_a_fault_while_allocating_does_no_harm
    cell: *linux
    driver_versions: "==7.2.*"
    may_pass: true
    message: "^nothing is lost when call \\d+ fails:"
    reason: >-
      A failed hipMallocAsync keeps what it had taken: VmHeap::MapPhysMemory undoes nothing, and
      VmHeap::CommitMemory only logs a failed mapping (rocclr/platform/vmheap.cpp).
    link: https://github.com/ROCm/rocm-systems/issues/11642

  # hip-tests asks for these statuses, and 7.2.4 gives them.
  - target: driver
    test: test_the_answer_to[create-out-page-on_no_device-0]
    cell: *linux
    driver_versions: "==6.*"
    may_pass: true
    message: "expected 101, observed 1\\b"
    reason: hipMemCreate calls a missing device an invalid value (hipamd/src/hip_vm.cpp).

  - target: driver
    test:
      - test_the_answer_to[reserve-out-page-3-null-0]
      - test_the_answer_to[reserve-out-page_less_1-0-null-0]
    cell: *linux
    driver_versions: "==6.*"
    may_pass: true
    message: "expected 1, observed 2\\b"
    reason: >-
      hipMemAddressReserve calls a bad size or alignment out of memory (hipamd/src/hip_vm.cpp).

  - target: driver
    test: test_a_pooled_block_waits_for_the_stream_that_freed_it
    cell: *linux
    driver_versions: ">=6.3,<7.3"
    may_pass: true  # on hardware the work may be over in time
    message: "^work queued before a free does not reach the next owner:"
    reason: >-
      MemoryPool::FreeMemory still counts the allocating stream as safe when another frees the
      block, so that stream gets it back without a wait (hipamd/src/hip_mempool_impl.cpp).

  - target: driver
    test: test_an_event_orders_work_in_another_process
    cell: *linux
    driver_versions: "==6.*"
    may_pass: true  # on hardware the work may be over in time
    message: "^the work before the event has ended:"
    reason: >-
      IPCEvent::enqueueRecordCommand sets the shared signal only if isUnRecorded(), which is false
      for a new event, so another process never waits (hipamd/src/hip_event_ipc.cpp).

  - target: driver
    test: test_an_allocation_lasts_while_any_process_holds_it
    cell: *linux
    driver_versions: "==6.*"
    may_pass: true
    message: "^the memory returns with the last hold:"
    reason: >-
      hipMemImportFromShareableHandle takes the import out of the table in which its release
      looks it up, so it lasts as long as the importing process (hipamd/src/hip_vm.cpp).
