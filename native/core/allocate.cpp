// Plain device memory. Large blocks cost whole granules; small ones share them.
#include "arena.h"
#include "blocks.h"
#include "granules.h"
#include "history.h"
#include "injection.h"
#include "pool.h"

namespace vramlab {
namespace {

constexpr uint64_t kLargestSharedBlock = kMiB;

struct SharedGranules {
  struct Space : FreeList {
    Space() : FreeList(kGranuleBytes) {}
  };

  Space space[VRAMLAB_MAX_DEVICES];
  std::set<Address> granules;
};

Status take_shared(Address* address, int device, uint64_t size_bytes) {
  FreeList& space = state<SharedGranules>().space[device];
  size_bytes = round_up(size_bytes, kBlockAlignment);
  if ((*address = space.take(size_bytes))) return kSuccess;
  VRAMLAB_TRY(take_granules(address, device, kGranuleBytes));
  state<SharedGranules>().granules.insert(*address);
  space.give({*address + size_bytes, *address + kGranuleBytes});
  return kSuccess;
}

void give_shared(Range range, int device) {
  FreeList& space = state<SharedGranules>().space[device];
  const Range joined = space.give({range.begin, round_up(range.end, kBlockAlignment)});
  if (joined.size() < kGranuleBytes) return;
  space.take_exactly(joined);
  state<SharedGranules>().granules.erase(joined.begin);
  give_granules(joined, device);
}

// It waits for the block's own device only. Another device's work must be ordered before it.
Status free_plain_block(const Block& block, Clock after, const Site& site) {
  const Range range = block.range;
  const uint64_t id = block.id;
  const SharedOrigin origin = origin_on_host(block.device, "free", site);
  VRAMLAB_TRY(synchronize_device(block.device));
  // Reported or not, that work gets its memory, so that one mistake gives one finding.
  const Clock elsewhere = pending_accesses(range);
  for (const Point& point : elsewhere.points()) VRAMLAB_TRY(run(point));
  // The waits released the lock, so another thread may have freed it first.
  const Block* still_there = block_at(range.begin);
  if (!still_there || still_there->id != id) return kInvalidValue;
  check_release(range, after, *origin, Holders::excused);
  remember_free(range, origin);
  release_plain_block(*still_there);
  return kSuccess;
}

}  // namespace

bool is_in_shared_granule(Address address) {
  return state<SharedGranules>().granules.count(round_down(address, kGranuleBytes));
}

void release_plain_block(const Block& block) {
  const bool is_shared = block.range.size() <= kLargestSharedBlock;
  (is_shared ? give_shared : give_granules)(block.range, block.device);
  remove_block(block);
}

void free_blocks_of(const Context& context) {
  for (auto entry = blocks().begin(); entry != blocks().end();) {
    const Block& block = entry++->second;
    if (block.context != &context) continue;
    (block.is_on_host() ? release_host_block : release_plain_block)(block);
  }
}

Block* block_to_free(Address address) {
  Block* block = live_block_at(address);
  // HIP looks the address up by range, and frees the whole block.
  return block && (is_rocm() || block->range.begin == address) ? block : nullptr;
}

Status free_block(Block& block, Stream* stream, const Site& site) {
  if (block.kind == Block::Kind::pooled) return free_pooled_block(block, stream, site);
  if (block.kind == Block::Kind::plain) {
    if (stream) apply_implicit_waits(*stream);
    return free_plain_block(block, stream ? stream->clock : Clock(), site);
  }
  if (block.kind == Block::Kind::pinned && is_rocm()) {
    return free_host_block(block, "host free", site);
  }
  return kInvalidValue;
}

Status api::allocate(Address* address, size_t size_bytes) {
  const Site site;
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::allocate, kOutOfMemory));
  Context* context;
  VRAMLAB_TRY(current_context(&context));
  VRAMLAB_TRY(store<Address>(address, 0));
  if (size_bytes == 0) return is_rocm() ? kSuccess : kInvalidValue;
  if (size_bytes > kLargestRequest) return kOutOfMemory;
  const bool is_shared = size_bytes <= kLargestSharedBlock;
  VRAMLAB_TRY((is_shared ? take_shared : take_granules)(address, context->device, size_bytes));
  add_block(span(*address, size_bytes), Block::Kind::plain, context->device, context, site);
  return kSuccess;
}

Status api::allocate_pitched(Address* address, size_t* pitch, size_t width_bytes, size_t height) {
  if (width_bytes > kLargestRequest) return kOutOfMemory;
  VRAMLAB_TRY(store(pitch, round_up(width_bytes, kBlockAlignment)));
  size_t size_bytes;
  if (__builtin_mul_overflow(*pitch, height, &size_bytes)) return kOutOfMemory;
  return allocate(address, size_bytes);
}

Status api::deallocate(Address address) {
  const Site site;
  VRAMLAB_ENTER();
  if (!address) return kSuccess;
  VRAMLAB_TRY(count_call(CallKind::free, kInvalidValue));
  Block* block = block_to_free(address);
  return block ? free_block(*block, nullptr, site) : kInvalidValue;
}

}  // namespace vramlab
