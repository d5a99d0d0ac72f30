# yaml-language-server: $schema=../../schemas/known-failures.schema.json
# Defects that others have reported of real drivers. vramlab has met none of them on hardware (for
# those that it has met in AMD's runtime, see hip.yaml too), and no report gives a whole range,
# so each may pass. An entry holds the versions that its sources name, and their cards too unless
# the cause was traced to code that every card runs.
# On ROCm, driver_versions are HIP's: ROCm 6.4.0 has HIP 6.4.43482, and 6.4.2 has 6.4.43484.
format: 1
known_failures:
  # Seen with ROCm 7.2 and a preview of 7.11.
  - target: driver
    test: test_memory_returns_while_its_range_stays_reserved
    cell: {vendor: rocm, platform: linux}
    driver_versions: ">=7.2,<7.12"
    may_pass: true
    message: "^unmap and release return the memory:"
    reason: >-
      A host mapping outlives hipMemUnmap and holds the memory until the address range is freed.
    link: https://github.com/ROCm/legacy-rocm-build/issues/6021

  # Seen with ROCm 6.4.0, and confirmed fixed in 6.4.2.
  - target: driver
    test:
      - test_memory_returns_once_everything_is_freed
      - test_memory_returns_while_its_range_stays_reserved
    cell: {vendor: rocm, platform: linux}
    driver_versions: ">=6.4,<6.4.43484"
    may_pass: true
    message: "^(a released handle leaves nothing|unmap and release return the memory):"
    reason: hipMemRelease does not give the memory back.
    link: https://github.com/ROCm/hip/issues/3781

  # Seen with ROCm 7.2.4. The pool's heap keeps the chunks that it took before it failed.
  - target: driver
    test: test_a_refused_request_keeps_nothing[allocate_async]
    cell: {vendor: rocm, platform: linux}
    driver_versions: "==7.2.*"
    may_pass: true
    message: "^a refused request keeps nothing:"
    reason: &keeps_the_card A refused hipMallocAsync keeps the rest of the card.
    link: https://github.com/ROCm/TheRock/issues/7988

  - target: driver-pool
    test: test_a_refusal_keeps_nothing
    cell: {vendor: rocm, platform: linux}
    driver_versions: "==7.2.*"
    may_pass: true
    message: "^a refused request takes no memory"
    reason: *keeps_the_card
    link: https://github.com/ROCm/TheRock/issues/7988

  # Seen with ROCm 7.2.1, by kernels, which the torch target brings.
  - target: [driver, torch]
    test:
      - test_a_fresh_mapping_holds_its_first_write
      - test_a_fresh_pooled_block_holds_its_first_write
    cell: {vendor: rocm, platform: linux}
    driver_versions: "==7.2.*"
    card: "*RX 9070 XT"
    may_pass: true
    message: "^a fresh (mapping|block) holds its first write:"
    reason: Mapping returns before the GPU sees the memory, so that the first write can be lost.
    link: https://github.com/ROCm/rocm-systems/issues/11693

  - target: [driver, torch]
    test: test_distinct_handles_never_alias
    cell: {vendor: rocm, platform: windows}
    driver_versions: "==7.2.*"
    card: "*RX 7900 XTX"
    may_pass: true
    message: "^each mapping keeps its own bytes:"
    reason: A mapping that is added to a range shares its pages with the one before it.
    link: https://github.com/warpfront/hipfire/pull/737

  # The range is from https://github.com/ROCm/mori/pull/640.
  - target: driver
    test: test_access_can_be_set_on_mappings_of_unequal_sizes
    cell: {vendor: rocm, platform: linux}
    driver_versions: ">=7.0,<7.3"
    may_pass: true
    message: "^a whole mapping accepts access flags: .*observed 1\\b"
    reason: hipMemSetAccess adds up sizes from the range's first mapping, whichever it is given.
    link: https://github.com/ROCm/rocm-systems/issues/2516

  # Reported while ROCm 6 was current. AMD planned the fix for 7.0.
  - target: driver
    test: test_one_unmap_can_take_several_mappings
    cell: {vendor: rocm, platform: linux}
    driver_versions: "==6.*"
    may_pass: true
    message: "^the range can be freed:"
    reason: After one hipMemUnmap of several mappings, the range still counts as in use.
    link: https://github.com/ROCm/ROCR-Runtime/issues/285

  # Seen with a nightly build of ROCm 7.13.
  - target: driver
    test: test_freed_addresses_can_be_reserved_again
    cell: {vendor: rocm, platform: windows}
    driver_versions: "==7.13.*"
    card: "*RX 9070 XT"
    may_pass: true
    message: "^addresses that were freed can be reserved again:"
    reason: hipMemAddressReserve fails after many rounds of reserving and freeing.
    link: https://github.com/ROCm/rocm-systems/issues/6191

  # From March 2024, so before ROCm 6.1. It names no card, and may lie in the kernel's set-up.
  - target: driver
    test: &peer_copies
      - test_every_ordered_pair_copies_exactly[direct]
      - test_every_ordered_pair_copies_exactly[enabled]
    cell: {vendor: rocm, platform: linux}
    driver_versions: "<6.1"
    may_pass: true
    message: &inexact "^a copy from device \\d to device \\d is exact:"
    reason: &corrupt A copy between two cards succeeds, and delivers wrong bytes.
    link: https://github.com/ggml-org/llama.cpp/pull/6208

  - target: driver
    test: *peer_copies
    cell: {vendor: cuda, platform: linux}
    smi_driver_versions: "==580.142"
    card: "*RTX 6000 Ada*"
    may_pass: true
    message: *inexact
    reason: *corrupt
    link: https://github.com/NVIDIA/open-gpu-kernel-modules/issues/1257

  # Seen with ROCm 7.2.1, while graphics hold memory. The figure comes from the kernel's driver.
  - target: driver
    test: [test_free_memory_can_be_had, test_the_driver_reports_no_more_free_than_smi]
    cell: {vendor: rocm, platform: linux}
    driver_versions: "==7.2.*"
    may_pass: true
    message: "^(all but a sixteenth of the card can be had|free and used add up to the card)"
    reason: hipMemGetInfo counts as free what graphics programs are using.
    link: https://github.com/ggml-org/llama.cpp/pull/25123

  # Seen with an RTX 5080 beside a 5060 or a 3060. No range of versions is known.
  - target: driver
    test: test_an_idle_second_gpu_does_not_affect_copies[registered]
    cell: {vendor: cuda, platform: windows}
    card: ["*GeForce RTX 50*", "*GeForce RTX 30*"]
    may_pass: true
    message: "^a copy to a nearly empty card succeeds: .*observed 2\\b"
    reason: While a second GPU is initialised, a copy from pinned memory runs out of memory.
    link: https://github.com/Comfy-Org/ComfyUI/issues/15255
