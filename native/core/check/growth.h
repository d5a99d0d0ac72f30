// Memory that grows with every iteration. The driver sees no loops, so it judges each line that
// allocates by three things:
//
// - It is in a loop of work. Between its allocations the host waits for a result, work goes over
//   the same older memory again, or another line's memory is freed.
// - It never levels off. Its peak rises at a steady pace for as long as it and the lines beside it
//   run. A bounded cache and a warm-up stop.
// - What it keeps lies idle. Weights, optimizer state and cached inputs are used again.
//
// So a cache that the run is too short to fill is reported, and a loop that only allocates is not.
// PyTorch's pinned tensors are not counted.
#pragma once

#include "checking.h"

namespace vramlab {

void track_block(const Block& block);
void untrack_block(const Block& block);
void track_work(const char* site);
void track_access(Address address);

// Frameworks wait for a stream in every upload, so among tensors that marks no iteration.
enum class Wait { for_result, for_stream };
void track_wait(Wait wait);

void add_growth_notes(Notes& notes);
void forget_growth();

}  // namespace vramlab
