#include "defects.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include <set>

#include "arena.h"
#include "books.h"

namespace vramlab {
namespace {

// No report gives these figures. They make each defect show soon, and the same way every time.
constexpr uint64_t kAddressSpaceBytes = 1024 * 1024 * kMiB;
constexpr uint64_t kSmallestRefusedUpload = 16 * kMiB;
constexpr uint64_t kCorruptionStride = 4096;
constexpr uint64_t kFreshMappingsPerLoss = 3;

struct KeptMemory {
  Range range;
  int device;
};

// Ids are never reused, so this cannot come to mean a later block at the same address.
struct BlockName {
  Address begin;
  uint64_t id;

  const Block* find() const {
    const Block* block = live_block_at(begin);
    return block && block->id == id ? block : nullptr;
  }
};

struct Damage {
  std::vector<KeptMemory> kept;
  uint64_t lost_address_bytes = 0;
  uint64_t fresh_mappings = 0;
  std::set<uint64_t> losing_first_write;  // by block id
  std::map<uint64_t, BlockName> twins;    // by block id
  std::vector<std::pair<BlockName, Range>> noted_writes;
};

template <class Condition>
void return_kept_if(Condition is_due) {
  std::vector<KeptMemory>& kept = state<Damage>().kept;
  const auto refund = [&](const KeptMemory& memory) {
    if (!is_due(memory.range)) return false;
    refund_device(memory.device, memory.range.size());
    return true;
  };
  kept.erase(std::remove_if(kept.begin(), kept.end(), refund), kept.end());
}

// The kernel reads a path for us, and says so if it cannot.
bool is_unreadable(Address address) { return access(bytes_at(address), F_OK) && errno == EFAULT; }

const Block* twin_of(const Block& block) {
  const BlockName* twin = lookup(state<Damage>().twins, block.id);
  return twin ? twin->find() : nullptr;
}

void pair_with_mapping_below(const Block& block) {
  const Block* below = live_block_at(block.range.begin - 1);
  if (!below || below->kind != Block::Kind::mapped || twin_of(*below)) return;
  state<Damage>().twins[block.id] = {below->range.begin, below->id};
  state<Damage>().twins[below->id] = {block.range.begin, block.id};
}

void repeat_in_twin(const Block& block, Range written) {
  const Block* twin = twin_of(block);
  const uint64_t offset = written.begin - block.range.begin;
  if (!twin || offset >= twin->range.size()) return;
  memcpy(bytes_at(twin->range.begin + offset), bytes_at(written.begin),
         std::min(written.size(), twin->range.size() - offset));
}

}  // namespace

bool keeps_released_memory(int device, uint64_t size_bytes, Address address) {
  if (has_defect(Defect::release_leaks)) return true;
  if (!has_defect(Defect::unmap_keeps_memory) || !address || is_unreadable(address)) return false;
  state<Damage>().kept.push_back({span(address, size_bytes), device});
  return true;
}

void return_kept_memory(Range range) {
  return_kept_if([&](Range kept) { return kept.overlaps(range); });
}

void return_covered_memory() {
  return_kept_if([](Range kept) { return is_unreadable(kept.begin); });
}

void after_failed_pool_allocation(Pool& pool) {
  const uint64_t gathered = round_down(free_bytes_on(pool.device), kGranuleBytes);
  if (has_defect(Defect::failed_async_keeps_memory)) {
    charge_device(pool.device, gathered);
  } else if (has_defect(Defect::refused_async_fills_pool)) {
    grow_pool(pool, std::min(gathered, pool.max_bytes - pool.reserved_bytes));
  }
}

int device_that_gives(int named_device) {
  const bool follows_thread = has_defect(Defect::create_ignores_device) && current_device() >= 0;
  return follows_thread ? current_device() : named_device;
}

uint64_t unreported_bytes(int card) {
  if (!has_defect(Defect::free_memory_overstated)) return 0;
  return round_up(machine().models[card].memory_bytes / 8, kGranuleBytes);
}

// The size is compared with the reservation's first mappings, wherever the range begins.
Status check_set_access_size(Range reservation, uint64_t size_bytes) {
  if (!has_defect(Defect::set_access_rejects_sizes)) return kSuccess;
  uint64_t sum = 0;
  auto entry = blocks().lower_bound(reservation.begin);
  for (; sum < size_bytes && entry != blocks().end() && entry->first < reservation.end; ++entry) {
    sum += entry->second.range.size();
  }
  return sum > size_bytes ? kInvalidValue : kSuccess;
}

Status check_address_space(uint64_t size_bytes) {
  const uint64_t lost_bytes = state<Damage>().lost_address_bytes;
  return lost_bytes && lost_bytes + size_bytes > kAddressSpaceBytes ? kOutOfMemory : kSuccess;
}

void note_address_free(uint64_t size_bytes) {
  if (has_defect(Defect::address_space_runs_out)) state<Damage>().lost_address_bytes += size_bytes;
}

Status check_pinned_upload(uint64_t size_bytes) {
  if (!has_defect(Defect::second_gpu_breaks_pinned_copies)) return kSuccess;
  const auto& contexts = ledger().contexts;
  const auto idle = std::count(std::begin(contexts), std::end(contexts), 0u);
  const bool has_second = VRAMLAB_MAX_DEVICES - idle > 1;
  return has_second && size_bytes >= kSmallestRefusedUpload ? kOutOfMemory : kSuccess;
}

void before_stream_creation(int device) {
  if (!has_defect(Defect::stream_on_full_card_crashes)) return;
  if (free_bytes_on(device) < std::max(machine().stream_bytes, kGranuleBytes)) raise(SIGSEGV);
}

void note_fresh_memory(const Block& block) {
  if (has_defect(Defect::fresh_mappings_lose_writes) &&
      ++state<Damage>().fresh_mappings % kFreshMappingsPerLoss == 0) {
    state<Damage>().losing_first_write.insert(block.id);
  }
  if (has_defect(Defect::handles_alias) && block.kind == Block::Kind::mapped) {
    pair_with_mapping_below(block);
  }
}

void note_write(Range range) {
  if (state<Damage>().losing_first_write.empty() && state<Damage>().twins.empty()) return;
  auto entry = first_ending_after(blocks(), range.begin);
  for (; entry != blocks().end() && entry->first < range.end; ++entry) {
    const Block& block = entry->second;
    const Range part{std::max(range.begin, block.range.begin),
                     std::min(range.end, block.range.end)};
    state<Damage>().noted_writes.push_back({{block.range.begin, block.id}, part});
  }
}

void spoil_noted_writes() {
  for (const auto& [name, written] : state<Damage>().noted_writes) {
    const Block* block = name.find();
    if (!block) continue;
    if (state<Damage>().losing_first_write.erase(name.id)) zero_fill(written);
    repeat_in_twin(*block, written);
  }
  state<Damage>().noted_writes.clear();
}

void spoil_peer_copy(Range to, Address from) {
  if (!has_defect(Defect::peer_copies_corrupt)) return;
  if (block_at(to.begin)->device == block_at(from)->device) return;
  for (Address at = to.begin + kCorruptionStride / 2; at < to.end; at += kCorruptionStride) {
    *bytes_at(at) ^= 0xff;
  }
}

}  // namespace vramlab
