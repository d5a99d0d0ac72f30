// The modelled clock: when each piece of work would end, on a machine with the profile's link.
//
// It is bookkeeping, done when work is queued, and says nothing about when work runs here. Times
// travel with the vector clocks, so whatever orders two pieces of work also delays the second.
// Until vramlab_set_kernel_cost starts it, every time is 0.
//
// Work starts when the host has queued it, all that it waits for has ended, and its engine is free.
// A card has one engine each for kernels, uploads and downloads, and a peer copy is the receiver's
// upload. Fills and copies within a card cost as kernels, named "memset" and "device-to-device
// copy". Other copies take a latency, and their size over the bandwidth. The host pays for queueing
// and for waiting; its own code, allocating, mapping, pinning and callbacks are free.
#pragma once

#include "stream.h"
#include "tasks.h"

namespace vramlab {

bool time_is_modelled();
Nanoseconds wall_time();  // the host's real clock

// Each of these accounts for the work that was last queued on the stream.
void model_kernel(Stream& stream, const char* name);
void model_copy(Stream& stream, const Region& to, const Region& from, const char* name);

// When work that is queued on this stream now could start.
Nanoseconds modelled_start(const Stream& stream);
void model_host_wait(const Clock& clock);
// Whether a query must answer "not ready", because the modelled host has not got that far.
bool is_too_early_for(const Clock& clock);

}  // namespace vramlab
