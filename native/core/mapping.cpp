// Address ranges, and the mappings in them.
#include "arena.h"
#include "blocks.h"
#include "books.h"
#include "defects.h"
#include "history.h"
#include "injection.h"
#include "physical.h"

namespace vramlab {
namespace {

struct Reservation {
  Range range;
  bool is_stuck = false;  // by a defect
};

struct Reservations : std::map<Address, Reservation> {};

Reservation* reservation_at(Address address) {
  const auto entry = first_ending_after(state<Reservations>(), address);
  return entry != state<Reservations>().end() && entry->first <= address ? &entry->second : nullptr;
}

// On CUDA a range may run on through adjacent reservations, which is how programs grow one.
bool is_reserved(Range range) {
  Reservations& reservations = state<Reservations>();
  auto entry = first_ending_after(reservations, range.begin);
  if (is_rocm()) return entry != reservations.end() && entry->second.range.contains(range);
  for (Address at = range.begin; at < range.end; at = entry++->second.range.end) {
    if (entry == reservations.end() || entry->first > at) return false;
  }
  return true;
}

Reservation& reservation_of(const Block& mapping) { return *reservation_at(mapping.range.begin); }

// The mappings that make up exactly this range, or none.
std::vector<Block*> whole_mappings(Range range) {
  std::vector<Block*> found;
  for (Address at = range.begin; at < range.end; at = found.back()->range.end) {
    Block* block = lookup(blocks(), at);
    if (!block || block->kind != Block::Kind::mapped || block->range.end > range.end) return {};
    found.push_back(block);
  }
  return found;
}

Block* mapping_at(Address address) {
  Block* block = block_at(address);
  return block && block->kind == Block::Kind::mapped ? block : nullptr;
}

Status check_access_description(const AccessDescription& access, int owner) {
  const bool is_known =
      access.flags == 0 || access.flags == kAccessRead || access.flags == kAccessReadWrite;
  if (!is_known || access.location.type != kLocationDevice) return kInvalidValue;
  if (check_device(access.location.id)) return kInvalidValue;
  const bool can_reach = access.location.id == owner || can_be_peers(access.location.id, owner);
  return can_reach || access.flags == 0 ? kSuccess : kInvalidDevice;
}

const char* why_unmappable(Range range, const Physical& physical) {
  if ((range.begin | range.size()) % granularity_bytes())
    return "is not aligned to the granularity";
  if (!is_reserved(range)) return "is in no reservation";
  if (has_blocks_in(range)) return "overlaps a mapping";
  return range.size() > physical.size_bytes ? "is larger than the allocation" : nullptr;
}

Status add_mapping(Range range, Physical& physical, const Site& site) {
  VRAMLAB_TRY(move_in(physical, range));
  Block& mapping = add_block(range, Block::Kind::mapped, physical.device, nullptr, site);
  mapping.source = physical.handle;
  note_fresh_memory(mapping);
  return kSuccess;
}

Status remove_mappings(Range range, const Site& site) {
  const std::vector<Block*> mappings = whole_mappings(range);
  const auto is_disowned = [](const Block* mapping) { return mapping->is_disowned; };
  if (mappings.empty() || std::any_of(mappings.begin(), mappings.end(), is_disowned)) {
    return kInvalidValue;
  }
  const SharedOrigin origin = origin_on_host(mappings[0]->device, "unmap", site);
  check_release(range, Clock(), *origin);
  remember_free(range, origin);
  spoil_noted_writes();
  if (has_defect(Defect::wide_unmap_breaks_address_free) && mappings.size() > 1) {
    reservation_of(*mappings[0]).is_stuck = true;
  }
  for (const Block* mapping : mappings) {
    move_out(physicals()[mapping->source], mapping->range);
    remove_block(*mapping);
  }
  return kSuccess;
}

Status remove_reservation(Range range) {
  VRAMLAB_TRY(clear_parked(range));
  make_accessible(range);
  device_arena().give(range);
  state<Reservations>().erase(range.begin);
  --ledger().address_ranges;
  note_address_free(range.size());
  return kSuccess;
}

}  // namespace

uint64_t reservation_bytes_around(const Block& mapping) {
  return reservation_of(mapping).range.size();
}

Status api::reserve(Address* address, size_t size_bytes, size_t alignment, Address hint,
                    uint64_t flags) {
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::reserve, kOutOfMemory));
  if (!some_device_has_vmm()) return kNotSupported;
  const uint64_t unit = is_rocm() ? granularity_bytes() : host_page_bytes();
  if (!address || flags || size_bytes == 0 || size_bytes % unit) return kInvalidValue;
  if (alignment & (alignment - 1)) return kInvalidValue;
  if (size_bytes >= kLargestRequest || alignment >= kLargestRequest) return kOutOfMemory;
  VRAMLAB_TRY(check_address_space(size_bytes));
  alignment = std::max(alignment, granularity_bytes());
  VRAMLAB_TRY(device_arena().take(address, size_bytes, alignment, hint));
  state<Reservations>()[*address] = {span(*address, size_bytes)};
  ++ledger().address_ranges;
  return kSuccess;
}

Status api::unreserve(Address address, size_t size_bytes) {
  VRAMLAB_ENTER();
  const Reservation* reservation = lookup(state<Reservations>(), address);
  if (!reservation || reservation->is_stuck || size_bytes == 0) return kInvalidValue;
  const Range range = reservation->range;
  if ((!is_rocm() && size_bytes != range.size()) || has_blocks_in(range)) return kInvalidValue;
  return remove_reservation(range);
}

Status api::hip_unreserve(Address address, size_t size_bytes) {
  const Site site;
  VRAMLAB_ENTER();
  const Reservation* reservation = reservation_at(address);
  if (!reservation || reservation->is_stuck || size_bytes == 0) return kInvalidValue;
  const Range range = reservation->range;
  if (has_blocks_in(range)) return kUnknown;
  if (address != range.begin || size_bytes != range.size()) {
    report_misuse("address free", site,
                  "is given " + describe(span(address, size_bytes)) +
                      ". HIP frees the whole reservation, " + describe(range));
  }
  return remove_reservation(range);
}

Status api::map(Address address, size_t size_bytes, size_t offset, Handle handle, uint64_t flags) {
  const Site site;
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::map, kOutOfMemory));
  Physical* physical;
  VRAMLAB_TRY(find_physical(handle, &physical));
  const Range range = span(address, size_bytes);
  if (flags || size_bytes == 0 || why_unmappable(range, *physical)) return kInvalidValue;
  if (offset) return kNotSupported;
  if (!is_rocm() && size_bytes < physical->size_bytes) return kNotSupported;
  return add_mapping(range, *physical, site);
}

// HIP checks the arguments' form. If the layer beneath then refuses, it only writes a log line.
Status api::hip_map(Address address, size_t size_bytes, size_t offset, Handle handle,
                    uint64_t flags) {
  const Site site;
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::map, kOutOfMemory));
  Physical* physical;
  VRAMLAB_TRY(find_physical(handle, &physical));
  if (!address || size_bytes == 0 || offset || flags) return kInvalidValue;
  const Range range = span(address, size_bytes);
  const char* reason = why_unmappable(range, *physical);
  if (!reason) return add_mapping(range, *physical, site);
  if (reservation_at(address) && !is_reserved(range)) return kInvalidValue;  // HIP crashes
  report_misuse("map", site,
                "is given " + describe(range) + ", which " + reason +
                    ". HIP reports success, maps nothing, and never frees the allocation");
  physical->is_leaked = true;
  return kSuccess;
}

Status api::unmap(Address address, size_t size_bytes) {
  const Site site;
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::unmap, kInvalidValue));
  return remove_mappings(span(address, size_bytes), site);
}

Status api::hip_unmap(Address address, size_t size_bytes) {
  const Site site;
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::unmap, kInvalidValue));
  const Block* first = mapping_at(address);
  if (!first) return kInvalidValue;
  const Range range = span(first->range.begin, size_bytes);
  VRAMLAB_TRY(remove_mappings(range, site));
  if (address != range.begin) {
    report_misuse("unmap", site,
                  "is given " + describe(span(address, size_bytes)) + ". HIP 7.2 unmaps " +
                      describe(range) + " instead, and HIP 6 crashes");
  }
  return kSuccess;
}

Status api::set_access(Address address, size_t size_bytes, const AccessDescription* list,
                       size_t count) {
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::set_access, kOutOfMemory));
  const std::vector<Block*> mappings = whole_mappings(span(address, size_bytes));
  if (mappings.empty() || !list || count == 0) return kInvalidValue;
  VRAMLAB_TRY(check_set_access_size(reservation_of(*mappings[0]).range, size_bytes));
  for (const Block* mapping : mappings) {
    for (size_t index = 0; index < count; ++index) {
      VRAMLAB_TRY(check_access_description(list[index], mapping->device));
    }
  }
  for (Block* mapping : mappings) {
    for (size_t index = 0; index < count; ++index) {
      const unsigned device = bit(list[index].location.id);
      const int flags = list[index].flags;
      mapping->readers = (mapping->readers & ~device) | (flags ? device : 0);
      mapping->writers = (mapping->writers & ~device) | (flags == kAccessReadWrite ? device : 0);
    }
  }
  return kSuccess;
}

Status api::get_access(uint64_t* flags, const Location* location, Address address) {
  VRAMLAB_ENTER();
  const Block* mapping = mapping_at(address);
  if (!mapping || !location || location->type != kLocationDevice || check_device(location->id)) {
    return kInvalidValue;
  }
  if (mapping->writers & bit(location->id)) return store<uint64_t>(flags, kAccessReadWrite);
  return store<uint64_t>(flags, mapping->readers & bit(location->id) ? kAccessRead : 0);
}

Status api::retain(Handle* handle, Address address) {
  VRAMLAB_ENTER();
  const Block* mapping = mapping_at(address);
  if (!mapping) return kInvalidValue;
  VRAMLAB_TRY(store(handle, mapping->source));
  ++physicals()[mapping->source].references;
  return kSuccess;
}

}  // namespace vramlab
