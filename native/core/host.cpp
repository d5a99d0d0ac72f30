// Pinned host memory. Pinning is bookkeeping: no page is locked.
#include "arena.h"
#include "blocks.h"
#include "books.h"
#include "history.h"
#include "injection.h"
#include "watch.h"

namespace vramlab {
namespace {

constexpr unsigned kHipCoherenceFlags = 0xc000'0000;  // coherent and non-coherent

uint64_t pinned_cost(Range range) {
  return round_up(range.end, host_page_bytes()) - round_down(range.begin, host_page_bytes());
}

bool are_host_flags_legal(unsigned flags) {
  if (!is_rocm()) return flags <= 0x7;
  return !(flags & 0x0fff'fff8) && (flags & kHipCoherenceFlags) != kHipCoherenceFlags;
}

// HIP does not check for overlap. A range inside an existing one is taken as a further hold on it.
Status register_again(Block& existing, Range range) {
  if (!is_rocm())
    return existing.kind == Block::Kind::registered ? kAlreadyRegistered : kInvalidValue;
  const bool is_repeat = existing.range.begin == range.begin && existing.range.contains(range);
  if (existing.kind != Block::Kind::registered || !is_repeat) return kInvalidValue;
  ++existing.extra_holds;
  return kSuccess;
}

}  // namespace

void release_host_block(const Block& block) {
  end_watches_in(block.range);
  refund_pinned(pinned_cost(block.range));
  if (block.kind == Block::Kind::pinned) pinned_arena().give(block.range);
  remove_block(block);
}

Status free_host_block(Block& block, const char* operation, const Site& site) {
  const Range range = block.range;
  const uint64_t id = block.id;
  // HIP waits for the device that pinned the memory. CUDA promises no such thing.
  if (is_rocm()) VRAMLAB_TRY(synchronize_device(block.device));
  const Block* still_there = block_at(range.begin);
  if (!still_there || still_there->id != id) return kInvalidValue;
  const SharedOrigin origin = origin_on_host(still_there->device, operation, site);
  check_release(range, Clock(), *origin);
  // Having been reported, the work gets its memory for as long as that costs no wait.
  const Clock pending = pending_accesses(range);
  for (const Point& point : pending.points()) try_run(point);
  remember_free(range, origin);
  release_host_block(*still_there);
  return kSuccess;
}

Status api::host_allocate(Address* address, size_t size_bytes, unsigned flags) {
  const Site site;
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::pin, kOutOfMemory));
  Context* context;
  VRAMLAB_TRY(current_context(&context));
  VRAMLAB_TRY(store<Address>(address, 0));
  if (!are_host_flags_legal(flags)) return kInvalidValue;
  if (size_bytes == 0) return kSuccess;
  if (size_bytes > kLargestRequest) return kOutOfMemory;
  const uint64_t cost = pinned_cost({0, size_bytes});
  VRAMLAB_TRY(charge_pinned(cost));
  if (const Status failure = pinned_arena().take(address, size_bytes)) {
    refund_pinned(cost);
    return failure;
  }
  const Range range = span(*address, size_bytes);
  add_block(range, Block::Kind::pinned, context->device, context, site).flags = flags;
  return kSuccess;
}

Status api::host_deallocate(Address address) {
  const Site site;
  VRAMLAB_ENTER();
  if (!address) return kSuccess;
  VRAMLAB_TRY(count_call(CallKind::free, kInvalidValue));
  Block* block = block_to_free(address);
  if (!block) return kInvalidValue;
  if (is_rocm()) return free_block(*block, nullptr, site);
  if (block->kind != Block::Kind::pinned) return kInvalidValue;
  return free_host_block(*block, "host free", site);
}

Status api::host_register(Address address, size_t size_bytes, unsigned flags) {
  const Site site;
  VRAMLAB_ENTER();
  const Status cannot_pin = is_rocm() ? kInvalidValue : kOutOfMemory;
  VRAMLAB_TRY(count_call(CallKind::pin, cannot_pin));
  Context* context;
  VRAMLAB_TRY(current_context(&context));
  const Range range = span(address, size_bytes);
  if (!address || !size_bytes || flags > 0xf || !is_mapped_on_host(range)) return kInvalidValue;
  const auto next = first_ending_after(blocks(), address);
  if (next != blocks().end() && next->first < range.end) return register_again(next->second, range);
  if (is_driver_address(address)) return kInvalidValue;
  if (charge_pinned(pinned_cost(range))) return cannot_pin;
  add_block(range, Block::Kind::registered, context->device, context, site).flags = flags;
  return kSuccess;
}

Status api::host_unregister(Address address) {
  const Site site;
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::free, kInvalidValue));
  if (!address) return kInvalidValue;
  Block* block = live_block_at(address);
  if (!block) return kNotRegistered;
  if (block->kind != Block::Kind::registered || block->range.begin != address) return kInvalidValue;
  if (block->extra_holds == 0) return free_host_block(*block, "unregister", site);
  --block->extra_holds;
  return kSuccess;
}

Status api::host_device_pointer(Address* on_device, Address address, unsigned flags) {
  VRAMLAB_ENTER();
  const Block* block = live_block_at(address);
  return block && block->is_on_host() && !flags ? store(on_device, address) : kInvalidValue;
}

Status api::host_flags(unsigned* flags, Address address) {
  VRAMLAB_ENTER();
  const Block* block = live_block_at(address);
  return block && block->is_on_host() ? store(flags, block->flags) : kInvalidValue;
}

}  // namespace vramlab
