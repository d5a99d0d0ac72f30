// Whole granules for plain blocks, from the card itself or from a chunk: see `chunk` in
// docs/virtual-gpus.md. The ledger's device bytes are the same either way.
#pragma once

#include "call.h"

namespace vramlab {

Status take_granules(Address* address, int device, uint64_t size_bytes);
void give_granules(Range range, int device);
bool is_in_chunk(Address address);

}  // namespace vramlab
