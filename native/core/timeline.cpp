#include "timeline.h"

#include <time.h>

#include <map>

#include "blocks.h"

namespace vramlab {
namespace {

constexpr Nanoseconds kHostCostOfQueueing = 5'000;
constexpr Nanoseconds kCopyLatency = 2'000;
// A larger pageable copy passes through the driver's buffers, which the host has to keep filling.
constexpr uint64_t kLargestBufferedCopy = 64 << 10;
// After this many queries with nothing queued between them, the host is taken to be waiting.
constexpr unsigned kQueriesThatMeanWaiting = 64;

struct Engines {
  Nanoseconds compute = 0, upload = 0, download = 0;  // when each is next free
};

struct Timeline {
  bool is_started = false;
  Nanoseconds host = 0;
  unsigned idle_queries = 0;
  Engines engines[VRAMLAB_MAX_DEVICES];
  Nanoseconds default_cost = 0;
  std::map<std::string, Nanoseconds, std::less<>> costs;
};

// An engine does one thing at a time, in the order in which work was queued.
void occupy(Nanoseconds& engine, Stream& stream, Nanoseconds duration) {
  Timeline& timeline = state<Timeline>();
  timeline.host += kHostCostOfQueueing;
  timeline.idle_queries = 0;
  stream.clock.modelled = modelled_start(stream);
  if (duration) engine = stream.clock.modelled = std::max(engine, stream.clock.modelled) + duration;
}

int device_holding(const Region& region) {
  return region.space == Space::device ? block_at(region.address)->device : -1;
}

}  // namespace

Nanoseconds wall_time() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * Nanoseconds{1'000'000'000} + now.tv_nsec;
}

bool time_is_modelled() { return state<Timeline>().is_started; }

void model_kernel(Stream& stream, const char* name) {
  if (!time_is_modelled()) return;
  Timeline& timeline = state<Timeline>();
  const Nanoseconds* cost = lookup(timeline.costs, name);
  occupy(timeline.engines[stream.context->device].compute, stream,
         cost ? *cost : timeline.default_cost);
}

void model_copy(Stream& stream, const Region& to, const Region& from, const char* name) {
  if (!time_is_modelled()) return;
  const int target = device_holding(to), source = device_holding(from);
  if (target == source) return model_kernel(stream, name);
  const uint64_t size_bytes = from.width_bytes * from.height;
  const bool is_pageable = to.space == Space::pageable || from.space == Space::pageable;
  const uint64_t bytes_per_s =
      is_pageable ? machine().pageable_bandwidth : machine().link_bandwidth;
  Engines* engines = state<Timeline>().engines;
  occupy(target >= 0 ? engines[target].upload : engines[source].download, stream,
         kCopyLatency + 1e9 * size_bytes / std::max<uint64_t>(bytes_per_s, 1));
  if (is_pageable && size_bytes > kLargestBufferedCopy) model_host_wait(stream.clock);
}

Nanoseconds modelled_start(const Stream& stream) {
  return std::max(state<Timeline>().host, stream.clock.modelled);
}

void model_host_wait(const Clock& clock) {
  Nanoseconds& host = state<Timeline>().host;
  host = std::max(host, clock.modelled);
}

bool is_too_early_for(const Clock& clock) {
  Timeline& timeline = state<Timeline>();
  if (clock.modelled <= timeline.host || timeline.idle_queries == kQueriesThatMeanWaiting) {
    return false;
  }
  ++timeline.idle_queries;
  return true;
}

}  // namespace vramlab

void vramlab_set_kernel_cost(const char* name, uint64_t cost_ns) {
  using namespace vramlab;
  const Lock lock;
  Timeline& timeline = state<Timeline>();
  timeline.is_started = true;
  (name ? timeline.costs[name] : timeline.default_cost) = cost_ns;
}
