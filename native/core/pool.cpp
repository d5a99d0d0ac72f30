#include "pool.h"

#include "arena.h"
#include "books.h"
#include "defects.h"
#include "graph/capture.h"
#include "graph/memory.h"
#include "history.h"
#include "injection.h"

namespace vramlab {
namespace {

// As in HIP 7.2.4. For CUDA it is assumed.
constexpr uint64_t kGrowthBytes = 32 * kMiB;
constexpr uint64_t kHipBlockPaddingBytes = 256;
constexpr size_t kFreedBlockLimit = 128;

using FreedEntry = std::list<FreedBlock>::iterator;

uint64_t pooled_cost(uint64_t size_bytes) {
  return is_rocm() ? size_bytes : round_up(size_bytes, kBlockAlignment);
}

uint64_t busy_bytes(const Pool& pool) { return pool.used_bytes + pool.freeing_bytes; }

// HIP 7 pads its blocks, so one that is a whole number of chunks takes a chunk more.
uint64_t hip_chunks_for(uint64_t size_bytes) {
  return size_bytes ? round_up(size_bytes + kHipBlockPaddingBytes, kGrowthBytes) : 0;
}

FreedEntry drop_freed(Pool& pool, FreedEntry freed) {
  if (!freed->is_lent) pool.freeing_bytes -= pooled_cost(freed->range.size());
  remove_block(*block_at(freed->range.begin));
  return pool.freed.erase(freed);
}

// Give up the addresses of freed blocks that nothing can still be using. Normally that takes the
// host's knowledge; under pressure it is enough that the work before the free can be run.
void collect_freed(Pool& pool, bool under_pressure) {
  for (auto freed = pool.freed.begin(); freed != pool.freed.end();) {
    if (under_pressure) ask_for(freed->range.begin, freed->point);
    const bool is_forced = under_pressure || pool.freed.size() > kFreedBlockLimit;
    if (freed->point.is_seen_by_host() || (freed->is_lent && freed->point.has_run()) ||
        (is_forced && try_run(freed->point))) {
      pool_arena().give(freed->range);
      freed = drop_freed(pool, freed);
    } else {
      ++freed;
    }
  }
}

void shrink_pool(Pool& pool, uint64_t target_bytes) {
  target_bytes = std::max(target_bytes, round_up(busy_bytes(pool), kGranuleBytes));
  if (target_bytes >= pool.reserved_bytes) return;
  refund_device(pool.device, pool.reserved_bytes - target_bytes);
  pool.reserved_bytes = target_bytes;
}

// CUDA's limits count all that is reserved. HIP's count idle bytes, and it keeps whole chunks.
uint64_t bytes_to_keep(const Pool& pool, uint64_t limit_bytes) {
  limit_bytes = std::min(limit_bytes, kLargestRequest);
  if (!is_rocm()) return limit_bytes;
  return std::max(limit_bytes + pool.used_bytes, hip_chunks_for(pool.used_bytes));
}

bool may_reuse(const Pool& pool, const FreedBlock& freed, const Stream& stream) {
  const bool follows_events = pool.reuse_flags[kPoolFollowEvents - 1];
  return (follows_events || freed.point.stream == &stream) && stream.clock.covers(freed.point);
}

// Make the pool big enough for `cost` more bytes on this stream. A failure lends nothing.
Status make_room(Pool& pool, uint64_t cost, const Stream& stream) {
  uint64_t needed = busy_bytes(pool) + cost;
  std::vector<Address> lenders;
  for (const FreedBlock& freed : pool.freed) {
    if (needed <= pool.reserved_bytes) break;
    if (freed.is_lent || !may_reuse(pool, freed, stream)) continue;
    needed -= pooled_cost(freed.range.size());
    lenders.push_back(freed.range.begin);
  }
  if (needed > pool.reserved_bytes) {
    if (needed > pool.max_bytes) return kOutOfMemory;
    uint64_t growth = round_up(needed, kGranuleBytes) - pool.reserved_bytes;
    const uint64_t generous =
        is_rocm() ? hip_chunks_for(needed) - pool.reserved_bytes : round_up(growth, kGrowthBytes);
    const bool fits =
        generous <= free_bytes_on(pool.device) && pool.reserved_bytes + generous <= pool.max_bytes;
    if (fits) growth = generous;
    VRAMLAB_TRY(grow_pool(pool, growth));
  }
  auto lender = lenders.begin();
  for (FreedBlock& freed : pool.freed) {
    if (lender == lenders.end() || *lender != freed.range.begin) continue;
    freed.is_lent = true;
    pool.freeing_bytes -= pooled_cost(freed.range.size());
    ++lender;
  }
  return kSuccess;
}

// The last resort: wait, on the stream, for frees that other streams have not reached.
Status make_room_by_waiting(Pool& pool, uint64_t cost, Stream& stream) {
  const uint64_t room = std::min(pool.reserved_bytes + free_bytes_on(pool.device), pool.max_bytes);
  const bool may_wait = pool.reuse_flags[kPoolInternalDependencies - 1];
  if (!may_wait || pool.used_bytes + cost > room) return kOutOfMemory;
  for (const FreedBlock& freed : pool.freed) make_wait(stream, freed.point, freed.clock);
  return make_room(pool, cost, stream);
}

Status take_pooled(Address* address, Pool& pool, uint64_t size_bytes, Stream& stream) {
  const uint64_t cost = pooled_cost(size_bytes);
  collect_freed(pool, false);
  for (auto freed = pool.freed.end(); freed != pool.freed.begin();) {
    --freed;
    // The very same size: work queued on the old block is checked against the new one's bounds.
    if (freed->is_lent || freed->range.size() != size_bytes) continue;
    if (!may_reuse(pool, *freed, stream)) continue;
    *address = freed->range.begin;
    drop_freed(pool, freed);
    return kSuccess;
  }
  if (make_room(pool, cost, stream)) {
    collect_freed(pool, true);
    if (make_room(pool, cost, stream)) VRAMLAB_TRY(make_room_by_waiting(pool, cost, stream));
  }
  return pool_arena().take(address, cost);
}

}  // namespace

Status grow_pool(Pool& pool, uint64_t growth_bytes) {
  pool.is_growing = true;
  const Status status = charge_device(pool.device, growth_bytes);
  pool.is_growing = false;
  VRAMLAB_TRY(status);
  pool.reserved_bytes += growth_bytes;
  pool.peak_reserved_bytes = std::max(pool.peak_reserved_bytes, pool.reserved_bytes);
  return kSuccess;
}

void trim_pool(Pool& pool, uint64_t keep_bytes) {
  collect_freed(pool, false);
  shrink_pool(pool, round_up(bytes_to_keep(pool, keep_bytes), kGranuleBytes));
}

void apply_release_thresholds() {
  for (auto entry = pools().begin(); entry != pools().end();) {
    Pool& pool = entry->second;
    collect_freed(pool, false);
    const uint64_t threshold_bytes = pool.ignores_threshold ? 0 : pool.threshold_bytes;
    shrink_pool(pool, round_down(bytes_to_keep(pool, threshold_bytes), kGranuleBytes));
    const bool is_gone = pool.is_destroyed && pool.used_bytes == 0 && pool.freed.empty();
    entry = is_gone ? pools().erase(entry) : std::next(entry);
  }
}

void release_idle_pool_memory(int device) {
  for (auto& [handle, pool] : pools()) {
    if (pool.device != device || pool.is_growing) continue;
    collect_freed(pool, true);
    shrink_pool(pool, bytes_to_keep(pool, 0));
  }
}

// With no stream, this is the plain free of a pool's block, which does not synchronise.
Status free_pooled_block(Block& block, Stream* stream, const Site& site) {
  Pool& pool = pools()[block.source];
  FreedBlock freed{block.range, {}, {}};
  if (stream) {
    freed.point = enqueue(*stream, Work());
    freed.clock = stream->clock;
  }
  give_up_in_order(block, stream, site);
  pool.used_bytes -= pooled_cost(block.range.size());
  pool.freeing_bytes += pooled_cost(block.range.size());
  pool.freed.push_back(std::move(freed));
  if (pool.is_destroyed) trim_pool(pool, 0);
  return kSuccess;
}

Status api::pool_allocate(Address* address, size_t size_bytes, const Handle* pool_handle,
                          Handle stream_handle) {
  const Site site;
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::allocate, kOutOfMemory));
  Stream* stream;
  VRAMLAB_TRY(find_stream_for_work(stream_handle, &stream));
  if (!model_of(stream->context->device).pools) return kNotSupported;
  Pool* pool = &current_pool(stream->context->device);
  if (pool_handle) VRAMLAB_TRY(find_pool(*pool_handle, &pool));
  VRAMLAB_TRY(store<Address>(address, 0));
  if (size_bytes == 0) return kSuccess;
  if (size_bytes > kLargestRequest) return kOutOfMemory;
  if (stream->capture) return capture_allocation(address, size_bytes, pool->device, *stream, site);
  apply_implicit_waits(*stream);
  const uint64_t reserved_before = pool->reserved_bytes;
  const Status status = take_pooled(address, *pool, size_bytes, *stream);
  if (status == kOutOfMemory) after_failed_pool_allocation(*pool);
  VRAMLAB_TRY(status);
  pool->has_allocated = true;
  pool->used_bytes += pooled_cost(size_bytes);
  pool->peak_used_bytes = std::max(pool->peak_used_bytes, pool->used_bytes);
  const Range range = span(*address, size_bytes);
  add_block(range, Block::Kind::pooled, pool->device, nullptr, site).source = pool->handle;
  if (pool->reserved_bytes > reserved_before) note_fresh_memory(*block_at(*address));
  // The block exists only from this point in the stream, so other streams must wait for it.
  const Point point = enqueue(*stream, Work());
  record_access({point, range, true, origin_on(*stream, "async allocation", site)});
  return kSuccess;
}

Status api::deallocate_async(Address address, Handle stream_handle) {
  const Site site;
  VRAMLAB_ENTER();
  if (!address) return kSuccess;
  VRAMLAB_TRY(count_call(CallKind::free, kInvalidValue));
  Stream* stream;
  VRAMLAB_TRY(find_stream_for_work(stream_handle, &stream));
  if (stream->capture) return capture_free(address, *stream, site);
  Block* block = block_starting_at(address);
  return block ? free_block(*block, stream, site) : kInvalidValue;
}

}  // namespace vramlab
