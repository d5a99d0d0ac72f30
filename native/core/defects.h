// Known defects of real drivers, which a machine profile can switch on. docs/virtual-gpus.md has
// their effects, and virtual/machines.py their sources. Nothing here acts while its switch is off.
#pragma once

#include "pool.h"

namespace vramlab {

// In the order of Defect in virtual/machines.py.
enum class Defect {
  unmap_keeps_memory,
  release_leaks,
  failed_async_keeps_memory,
  fresh_mappings_lose_writes,
  handles_alias,
  set_access_rejects_sizes,
  peer_copies_corrupt,
  address_space_runs_out,
  free_memory_overstated,
  second_gpu_breaks_pinned_copies,
  wide_unmap_breaks_address_free,
  create_ignores_device,
  early_threshold_ignored,
  stream_on_full_card_crashes,
  refused_async_fills_pool,
};

inline bool has_defect(Defect defect) { return machine().defects & bit(static_cast<int>(defect)); }

// Amounts

// Whether the driver keeps a dead allocation's memory. It was last mapped at `address`, or nowhere.
bool keeps_released_memory(int device, uint64_t size_bytes, Address address);
// Give back what was kept for addresses that are now freed or mapped again.
void return_kept_memory(Range range);
// The same, for addresses that the program has covered with a mapping of its own.
void return_covered_memory();
void after_failed_pool_allocation(Pool& pool);
// The device that gives the memory of a physical allocation.
int device_that_gives(int named_device);
// What a graphics client holds on a card without the driver's figure showing it.
uint64_t unreported_bytes(int card);

// Refusals

Status check_set_access_size(Range reservation, uint64_t size_bytes);
Status check_address_space(uint64_t size_bytes);
void note_address_free(uint64_t size_bytes);
Status check_pinned_upload(uint64_t size_bytes);
void before_stream_creation(int device);

// Contents

void note_fresh_memory(const Block& block);
// A kernel writes after the driver has returned, so writes are noted first and spoilt later:
// whatever is about to touch memory calls spoil_noted_writes.
void note_write(Range range);
void spoil_noted_writes();
void spoil_peer_copy(Range to, Address from);

}  // namespace vramlab
