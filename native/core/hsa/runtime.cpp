#include "runtime.h"

#include <atomic>

#include "../arena.h"
#include "../blocks.h"
#include "../books.h"
#include "../check/checking.h"
#include "../granules.h"
#include "../history.h"
#include "../injection.h"

namespace vramlab {
namespace {

std::atomic<api::StreamBridge> installed_bridge{nullptr};

std::atomic<bool> has_freed_to_pool{false};

void count_by(uint64_t& count, int change) {
  if (count || change > 0) count += change;
}

}  // namespace

api::StreamBridge stream_bridge() { return installed_bridge; }

Status api::start_beneath_hip(StreamBridge bridge) {
  VRAMLAB_TRY(initialize(Vendor::rocm, 0));
  installed_bridge = bridge;
  return kSuccess;
}

void api::count_hip_objects(int streams, int events) {
  const Lock lock;
  count_by(ledger().streams, streams);
  count_by(ledger().events, events);
}

void api::note_free_to_pool() { has_freed_to_pool = true; }

void add_pool_note(Notes& notes) {
  if (!has_freed_to_pool) return;
  notes.push_back({"unwatched",
                   "a use after hipFreeAsync, or one that the free does not follow, could have "
                   "been missed: AMD's HIP keeps its pools' blocks to itself",
                   "", 1});
}

bool api::describe_agent(int index, Card* card, int* device) {
  const Lock lock;
  const std::vector<int> cards = read_rocr_cards();
  if (index < 0 || index >= static_cast<int>(cards.size())) return false;
  *card = describe_card(cards[index]);
  *device = device_of_card(cards[index]);
  return true;
}

Status api::free_at_once(Address address) {
  const Site site;
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::free, kInvalidValue));
  const Block* block = lookup(blocks(), address);
  if (!block) return kInvalidValue;
  const char* operation = block->kind == Block::Kind::registered ? "unregister"
                          : block->is_on_host()                  ? "host free"
                                                                 : "free";
  const SharedOrigin origin = origin_on_host(block->device, operation, site);
  check_release(block->range, Clock(), *origin);
  remember_free(block->range, origin);
  if (block->is_on_host()) {
    release_host_block(*block);
    return kSuccess;
  }
  const Range granules{round_down(address, kGranuleBytes),
                       round_up(block->range.end, kGranuleBytes)};
  release_plain_block(*block);
  // HIP takes a stale pointer for the host's and copies with the CPU, which must fault.
  if (!is_in_shared_granule(address) && !is_in_chunk(address)) device_arena().seal(granules);
  return kSuccess;
}

bool api::knows_memory_in(Address address, size_t size_bytes) {
  const Lock lock;
  return has_blocks_in(span(address, size_bytes));
}

Status api::charge_runtime(int device, size_t size_bytes) {
  VRAMLAB_ENTER();
  return charge_stream(device, size_bytes);
}

void api::refund_runtime(int device, size_t size_bytes) {
  const Lock lock;
  refund_stream(device, size_bytes);
}

}  // namespace vramlab
