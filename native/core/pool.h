// Stream-ordered allocation.
//
// A pool's memory is an amount, not a place: as in the real drivers, which remap pages, what one
// block gives up can serve a request of any size. A freed block keeps its address until the work
// queued before its free has run.
#pragma once

#include <list>

#include "blocks.h"

namespace vramlab {

struct FreedBlock {
  Range range;
  Point point;
  Clock clock;
  bool is_lent = false;  // its bytes already serve an allocation that is ordered after the free
};

struct Pool {
  Handle handle = 0;
  int device = 0;
  bool is_default = false;
  bool is_destroyed = false;  // it goes when its last block does
  bool is_growing = false;    // and so must not be shrunk to make room for its own growth
  bool has_allocated = false;
  bool ignores_threshold = false;  // by a defect
  int access_flags[VRAMLAB_MAX_DEVICES] = {};
  int reuse_flags[3] = {1, 1, 1};  // in the order of PoolAttribute
  uint64_t max_bytes = kLargestRequest;
  uint64_t threshold_bytes = 0;
  uint64_t reserved_bytes = 0, peak_reserved_bytes = 0;
  uint64_t used_bytes = 0, peak_used_bytes = 0;
  uint64_t freeing_bytes = 0;   // in freed blocks that are not lent
  std::list<FreedBlock> freed;  // oldest first
};

// pool.cpp: blocks

Status free_pooled_block(Block& block, Stream* stream, const Site& site);
Status grow_pool(Pool& pool, uint64_t growth_bytes);
void trim_pool(Pool& pool, uint64_t keep_bytes);
void apply_release_thresholds();
void release_idle_pool_memory(int device);

// pool_objects.cpp: the pools themselves

std::map<Handle, Pool>& pools();
Status find_pool(Handle handle, Pool** pool);
Pool& current_pool(int device);

}  // namespace vramlab
