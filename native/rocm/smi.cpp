// libamd_smi. Each card is a socket with one processor, and both handles are its index in PCI
// order, plus one.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "smi_abi.h"

using namespace vramlab;
using namespace vramlab::amdsmi;
using api::Card;

namespace {

int open_count = 0;

bool is_open() { return __atomic_load_n(&open_count, __ATOMIC_SEQ_CST) > 0; }

// Stock builds have no back end for WSL or Windows.
Result open_library() {
  Card card;
  if (!api::smi_count(api::Vendor::rocm) || !api::smi_card(0, &card)) return kDriverNotLoaded;
  if (card.platform == api::Platform::wsl) return kDriverNotLoaded;
  if (card.platform == api::Platform::windows) return kUnsupported;
  __atomic_add_fetch(&open_count, 1, __ATOMIC_SEQ_CST);
  return kOk;
}

Result close_library() {
  if (is_open()) __atomic_sub_fetch(&open_count, 1, __ATOMIC_SEQ_CST);
  return kOk;
}

template <class Value>
Result answer(Value* out, Value value) {
  return give(out, value) ? kInvalid : kOk;
}

Result find_card(Handle device, Card* card) {
  if (!is_open()) return kNotOpen;
  return device <= INT32_MAX && api::smi_card(int(device) - 1, card) ? kOk : kInvalid;
}

// With no array, this gives only the count.
Result list_handles(Handle first, uint32_t available, uint32_t* count, Handle* out) {
  if (!is_open()) return kNotOpen;
  if (!count) return kInvalid;
  if (!out || *count > available) *count = available;
  for (uint32_t index = 0; out && index < *count; ++index) out[index] = first + index;
  return kOk;
}

uint64_t bdf_of(const Card& card) { return uint64_t(card.pci_bus) << 8; }

Result by_bdf(uint64_t bdf, Handle* device) {
  if (!is_open()) return kNotOpen;
  Card card;
  for (int index = 0; api::smi_card(index, &card); ++index) {
    if (bdf_of(card) == bdf) return answer<Handle>(device, index + 1);
  }
  return kNoSuchThing;
}

Result uuid_of(const Card& card, unsigned* capacity, char* out) {
  char text[37];
  if (!capacity || !out) return kInvalid;
  if (*capacity < sizeof text) return kInsufficientSize;
  api::format_uuid(card, text);
  strcpy(out, text);
  return kOk;
}

EnumerationInfo enumeration_of(Handle device, const Card& card) {
  const uint32_t index = device - 1, ordinal = card.number;
  EnumerationInfo info{128 + index, index, ordinal + 1, ordinal, "GPU-"};
  memcpy(info.hip_uuid + 4, card.uuid, sizeof card.uuid);
  return info;
}

AsicInfo asic_of(const Card& card) {
  AsicInfo info{};
  strcpy(info.market_name, card.name);
  strcpy(info.vendor_name, "Advanced Micro Devices Inc. [AMD/ATI]");
  memcpy(info.asic_serial, card.uuid, sizeof card.uuid);
  info.vendor_id = 0x1002;
  info.oam_id = UINT32_MAX;
  info.num_of_compute_units = card.multiprocessors;
  info.target_graphics_version = strtoull(card.architecture + 3, nullptr, 16);
  return info;
}

DriverInfo driver_info() {
  DriverInfo info{"", "N/A", "vramlab"};
  snprintf(info.driver_version, sizeof info.driver_version, "%s", api::smi_driver_version());
  return info;
}

uint32_t in_mib(uint64_t size_bytes) { return size_bytes >> 20; }

Result list_processes(Handle device, uint32_t* count, ProcessInfo* out) {
  if (!count) return kInvalid;
  const api::ProcessList list = api::smi_processes(device - 1);
  const uint32_t capacity = out ? *count : 0;
  *count = list.count;
  for (uint32_t index = 0; index < list.count && index < capacity; ++index) {
    out[index] = {};
    snprintf(out[index].name, sizeof out[index].name, "%s", list.entries[index].name);
    out[index].pid = list.entries[index].pid;
    out[index].mem = out[index].memory_usage.vram_mem = list.entries[index].used_bytes;
  }
  return capacity && capacity < list.count ? kOutOfResources : kOk;
}

constexpr ErrorText kResults[] = {
    {kOk, "AMDSMI_STATUS_SUCCESS", ""},
    {kInvalid, "AMDSMI_STATUS_INVAL", ""},
    {kUnsupported, "AMDSMI_STATUS_NOT_SUPPORTED", ""},
    {kOutOfResources, "AMDSMI_STATUS_OUT_OF_RESOURCES", ""},
    {kNoSuchThing, "AMDSMI_STATUS_NOT_FOUND", ""},
    {kNotOpen, "AMDSMI_STATUS_NOT_INIT", ""},
    {kDriverNotLoaded, "AMDSMI_STATUS_DRIVER_NOT_LOADED", ""},
    {kInsufficientSize, "AMDSMI_STATUS_INSUFFICIENT_SIZE", ""},
};

}  // namespace

#define SMI(name, parameters, result) \
  VRAMLAB_EXPORT Result name parameters { return result; }

// For calls about one `device`, which `result` knows as `card`.
#define SMI_CARD(name, parameters, result)                               \
  VRAMLAB_EXPORT Result name parameters {                                \
    Card card;                                                           \
    if (const Result failure = find_card(device, &card)) return failure; \
    return result;                                                       \
  }

// clang-format off
SMI(amdsmi_init, (uint64_t), open_library())
SMI(amdsmi_shut_down, (), close_library())
SMI(amdsmi_get_lib_version, (Version* out), answer(out, {26, 0, 0, "vramlab"}))
SMI(amdsmi_status_code_to_string, (int code, const char** out),
    find_error(kResults, code) ? answer(out, find_error(kResults, code)->name) : kInvalid)
SMI(amdsmi_get_socket_handles, (uint32_t* count, Handle* out),
    list_handles(1, api::smi_count(api::Vendor::rocm), count, out))
SMI(amdsmi_get_processor_handle_from_bdf, (uint64_t bdf, Handle* out), by_bdf(bdf, out))

SMI_CARD(amdsmi_get_processor_handles, (Handle device, uint32_t* count, Handle* out),
         list_handles(device, 1, count, out))
SMI_CARD(amdsmi_get_processor_type, (Handle device, int* out), answer(out, kProcessorAmdGpu))
SMI_CARD(amdsmi_get_gpu_device_bdf, (Handle device, uint64_t* out), answer(out, bdf_of(card)))
SMI_CARD(amdsmi_get_gpu_bdf_id, (Handle device, uint64_t* out), answer(out, bdf_of(card)))
SMI_CARD(amdsmi_get_gpu_device_uuid, (Handle device, unsigned* size, char* out),
         uuid_of(card, size, out))
SMI_CARD(amdsmi_get_gpu_enumeration_info, (Handle device, EnumerationInfo* out),
         answer(out, enumeration_of(device, card)))
SMI_CARD(amdsmi_get_gpu_asic_info, (Handle device, AsicInfo* out), answer(out, asic_of(card)))
SMI_CARD(amdsmi_get_gpu_driver_info, (Handle device, DriverInfo* out), answer(out, driver_info()))
SMI_CARD(amdsmi_get_gpu_memory_total, (Handle device, int type, uint64_t* out),
         type > kMemoryVisibleVram ? kUnsupported : answer(out, card.memory_bytes))
SMI_CARD(amdsmi_get_gpu_memory_usage, (Handle device, int type, uint64_t* out),
         type > kMemoryVisibleVram ? kUnsupported : answer(out, api::smi_used_bytes(device - 1)))
SMI_CARD(amdsmi_get_gpu_vram_usage, (Handle device, VramUsage* out),
         answer(out, {in_mib(card.memory_bytes), in_mib(api::smi_used_bytes(device - 1)), {}}))
SMI_CARD(amdsmi_get_gpu_vram_info, (Handle device, VramInfo* out),
         answer(out, {0, "N/A", in_mib(card.memory_bytes), UINT32_MAX, UINT64_MAX, {}}))
SMI_CARD(amdsmi_get_gpu_process_list, (Handle device, uint32_t* count, ProcessInfo* out),
         list_processes(device, count, out))
// clang-format on
