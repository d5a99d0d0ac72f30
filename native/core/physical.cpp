#include "physical.h"

#include "arena.h"
#include "books.h"
#include "check/checking.h"
#include "defects.h"
#include "injection.h"

namespace vramlab {
namespace {

struct Parked {
  Range range;
  Physical* physical;
};

struct Physicals {
  std::map<Handle, Physical> by_handle;
  std::map<Address, Parked> parked;
};

Range contents_of(const Physical& physical) { return span(physical.contents, physical.size_bytes); }

void leave_resting_place(Physical& physical) {
  if (physical.is_stashed) device_arena().give(contents_of(physical));
  state<Physicals>().parked.erase(physical.contents);
  physical.is_stashed = false;
}

void destroy_if_unused(Physical& physical) {
  if (physical.references || physical.is_mapped) return;
  const Address last_address = physical.is_stashed ? 0 : physical.contents;
  if (physical.contents) {
    discard_pages(contents_of(physical));
    leave_resting_place(physical);
  }
  if (!keeps_released_memory(physical.device, physical.size_bytes, last_address)) {
    refund_device(physical.device, physical.size_bytes);
  }
  --ledger().handles;
  physicals().erase(Handle{physical.handle});
}

}  // namespace

std::map<Handle, Physical>& physicals() { return state<Physicals>().by_handle; }

Status find_physical(Handle handle, Physical** physical) {
  *physical = lookup(physicals(), handle);
  return *physical && (*physical)->references ? kSuccess : kInvalidValue;
}

uint64_t granularity_bytes() {
  const bool is_pal = is_rocm() && machine().platform == api::Platform::windows;
  return std::max(machine().granularity_bytes, is_pal ? 64 * 1024 : host_page_bytes());
}

bool some_device_has_vmm() {
  const auto has_vmm = [](int card) { return machine().models[card].vmm; };
  return std::any_of(visible_cards().begin(), visible_cards().end(), has_vmm);
}

Status clear_parked(Range range, const Physical* except) {
  return_kept_memory(range);
  auto& parked = state<Physicals>().parked;
  auto entry = first_ending_after(parked, range.begin);
  while (entry != parked.end() && entry->first < range.end) {
    Physical& physical = *entry++->second.physical;
    if (&physical == except) continue;
    Address stash;
    VRAMLAB_TRY(device_arena().take(&stash, physical.size_bytes));
    move_pages(stash, contents_of(physical));
    leave_resting_place(physical);
    physical.contents = stash;
    physical.is_stashed = true;
  }
  return kSuccess;
}

Status move_in(Physical& physical, Address address) {
  const Range range = span(address, physical.size_bytes);
  const bool stays = physical.contents == address;
  VRAMLAB_TRY(clear_parked(range, stays ? &physical : nullptr));
  // comfy-aimdo covers what it unmaps with an inaccessible mapping of its own.
  make_accessible(range);
  if (physical.contents) {
    if (!stays) move_pages(address, contents_of(physical));
    leave_resting_place(physical);
  }
  physical.contents = address;
  physical.is_mapped = true;
  return kSuccess;
}

void move_out(Physical& physical) {
  physical.is_mapped = false;
  state<Physicals>().parked[physical.contents] = {contents_of(physical), &physical};
  destroy_if_unused(physical);
}

Status api::granularity(size_t* size_bytes, const AllocationProperties* properties, int option) {
  VRAMLAB_ENTER();
  if (!properties || option < 0 || option > 1) return kInvalidValue;
  const Location location = properties->location;
  const bool is_valid = properties->type == kAllocationPinned && location.type == kLocationDevice &&
                        !check_device(location.id);
  if (is_rocm() && !is_valid) return kInvalidValue;  // CUDA does not look
  const bool has_vmm = is_valid ? model_of(location.id).vmm : some_device_has_vmm();
  return has_vmm ? store(size_bytes, granularity_bytes()) : kNotSupported;
}

Status api::create(Handle* handle, size_t size_bytes, const AllocationProperties* properties,
                   uint64_t flags) {
  const Site site;
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::create, kOutOfMemory));
  if (!some_device_has_vmm()) return kNotSupported;
  if (!handle || !properties || flags || properties->type != kAllocationPinned)
    return kInvalidValue;
  if (size_bytes == 0 || size_bytes % granularity_bytes()) return kInvalidValue;
  if (properties->location.type < kLocationDevice) return kInvalidValue;
  // Host locations, and any way of sharing but a file descriptor, are absent.
  if (properties->location.type > kLocationDevice || properties->handle_types & ~1) {
    return kNotSupported;
  }
  VRAMLAB_TRY(check_device(properties->location.id));
  if (!model_of(properties->location.id).vmm) return kNotSupported;
  const int device = device_that_gives(properties->location.id);
  VRAMLAB_TRY(charge_device(device, size_bytes));
  *handle = new_handle();
  physicals()[*handle] = {*handle, *properties, device, size_bytes, site.text};
  ++ledger().handles;
  on_memory_taken(device);
  return kSuccess;
}

Status api::release(Handle handle) {
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::release, kInvalidValue));
  Physical* physical;
  VRAMLAB_TRY(find_physical(handle, &physical));
  --physical->references;
  destroy_if_unused(*physical);
  return kSuccess;
}

Status api::handle_properties(AllocationProperties* properties, Handle handle) {
  VRAMLAB_ENTER();
  Physical* physical;
  VRAMLAB_TRY(find_physical(handle, &physical));
  return store(properties, physical->properties);
}

}  // namespace vramlab
