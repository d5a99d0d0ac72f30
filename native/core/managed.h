// Managed memory, which the host and every device may touch.
//
// CUDA on Linux pages it. It costs nothing when allocated, moves to a device that touches it, and
// makes way for any other allocation. Everywhere else it is pinned memory, with that limit
// (microsoft/WSL#7198), although HIP with XNACK would page it. A host access that comes too early
// reads old bytes, and is no finding.
#pragma once

#include "blocks.h"

namespace vramlab {

void release_managed_block(const Block& block);
void note_device_access(Range range, int device);
uint64_t resident_managed_bytes(int card);

}  // namespace vramlab
