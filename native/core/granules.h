// Whole granules for plain blocks, from the card itself or from a chunk: see `chunk` in
// virtual/machines.py. The ledger's device bytes are the same either way. A chunk is handed out by
// best fit, where HIP's is a buddy allocator with 4 KiB units. Pools and pinned memory use none.
#pragma once

#include "call.h"

namespace vramlab {

Status take_granules(Address* address, int device, uint64_t size_bytes);
void give_granules(Range range, int device);
bool is_in_chunk(Address address);

}  // namespace vramlab
