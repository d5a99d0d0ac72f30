// libnvidia-ml. A device handle is its index in PCI order, plus one.
#include <stdio.h>
#include <string.h>

#include "cuda_abi.h"
#include "nvml_abi.h"

using namespace vramlab;
using namespace vramlab::nvml;
using api::Card;

namespace {

int open_count = 0;

bool is_open() { return __atomic_load_n(&open_count, __ATOMIC_SEQ_CST) > 0; }

Result open_library() {
  if (!api::smi_count(api::Vendor::cuda)) return kDriverNotLoaded;
  __atomic_add_fetch(&open_count, 1, __ATOMIC_SEQ_CST);
  return kOk;
}

Result close_library() {
  if (!is_open()) return kUninitialized;
  __atomic_sub_fetch(&open_count, 1, __ATOMIC_SEQ_CST);
  return kOk;
}

template <class Value>
Result answer(Value* out, Value value) {
  if (!is_open()) return kUninitialized;
  return give(out, value) ? kInvalidArgument : kOk;
}

Result answer_text(char* out, unsigned capacity, const char* text) {
  if (!is_open()) return kUninitialized;
  if (!out) return kInvalidArgument;
  if (strlen(text) >= capacity) return kInsufficientSize;
  strcpy(out, text);
  return kOk;
}

int cuda_version() { return api::driver_version(api::Vendor::cuda); }

Result library_version(char* out, unsigned capacity) {
  char text[80];
  snprintf(text, sizeof text, "%d.%s", cuda_version() / 1000, api::smi_driver_version());
  return answer_text(out, capacity, text);
}

Result find_card(Handle device, Card* card) {
  if (!is_open()) return kUninitialized;
  return device <= INT32_MAX && api::smi_card(int(device) - 1, card) ? kOk : kInvalidArgument;
}

// From Hopper on, a card outside a fabric answers, and PyTorch's expandable segments ask.
Result fabric_info(const Card& card, FabricInfo* info) {
  if (card.major < 9) return kUnsupported;
  return info ? answer(info, FabricInfo{info->version}) : kInvalidArgument;
}

struct Uuid {
  explicit Uuid(const Card& card) {
    char digits[37];
    api::format_uuid(card, digits);
    snprintf(text, sizeof text, "GPU-%s", digits);
  }
  char text[41];
};

template <class Predicate>
Result search(const char* text, Handle* device, Predicate matches) {
  if (!is_open()) return kUninitialized;
  if (!text) return kInvalidArgument;
  Card card;
  for (int index = 0; api::smi_card(index, &card); ++index) {
    if (matches(card)) return answer<Handle>(device, index + 1);
  }
  return kNoSuchThing;
}

Result by_index(unsigned index, Handle* device) {
  Card card;
  const Result result = find_card(index + Handle{1}, &card);
  return result ? result : answer<Handle>(device, index + 1);
}

Result by_pci_id(const char* text, Handle* device) {
  return search(text, device, [&](Card& card) { return card.pci_bus == api::parse_pci_bus(text); });
}

Result by_uuid(const char* text, Handle* device) {
  return search(text, device, [&](Card& card) { return !strcmp(Uuid(card).text, text); });
}

PciInfo pci_info(const Card& card) {
  PciInfo info{};
  info.bus = card.pci_bus;
  info.device_id = 0x10de;
  snprintf(info.legacy_id, sizeof info.legacy_id, "0000:%02X:00.0", info.bus & 0xff);
  snprintf(info.id, sizeof info.id, "00000000:%02X:00.0", info.bus);
  return info;
}

Memory memory_of(Handle device, const Card& card) {
  const uint64_t used = api::smi_used_bytes(device - 1);
  return {card.memory_bytes, card.memory_bytes - used, used};
}

Result memory_v2(Handle device, const Card& card, MemoryV2* out) {
  if (out && out->version != kMemoryV2Version) return kVersionMismatch;
  const Memory memory = memory_of(device, card);
  return answer(out, {kMemoryV2Version, memory.total, 0, memory.free, memory.used});
}

template <class Entry>
Result list_processes(Handle device, const Card& card, bool graphics, unsigned* count, Entry* out) {
  if (!count) return kInvalidArgument;
  const api::ProcessList list = api::smi_processes(device - 1);
  const unsigned capacity = out ? *count : 0;
  *count = 0;
  for (unsigned index = 0; index < list.count; ++index) {
    const api::Process& process = list.entries[index];
    if (process.graphics != graphics) continue;
    // WSL's own are listed (microsoft/WSL#11050), though NVIDIA's guide calls that unsupported.
    if (card.platform == api::Platform::wsl && process.is_modelled) continue;  // it is Windows'
    const bool is_known = card.platform == api::Platform::native;
    if (*count < capacity)
      out[*count] = {process.pid, is_known ? process.used_bytes : kValueNotAvailable};
    ++*count;
  }
  return *count > capacity ? kInsufficientSize : kOk;
}

constexpr ErrorText kResults[] = {
    {kOk, "NVML_SUCCESS", "Success"},
    {kUninitialized, "NVML_ERROR_UNINITIALIZED", "Uninitialized"},
    {kInvalidArgument, "NVML_ERROR_INVALID_ARGUMENT", "Invalid Argument"},
    {kUnsupported, "NVML_ERROR_NOT_SUPPORTED", "Not Supported"},
    {kNoSuchThing, "NVML_ERROR_NOT_FOUND", "Not Found"},
    {kInsufficientSize, "NVML_ERROR_INSUFFICIENT_SIZE", "Insufficient Size"},
    {kDriverNotLoaded, "NVML_ERROR_DRIVER_NOT_LOADED", "Driver Not Loaded"},
    {kVersionMismatch, "NVML_ERROR_ARGUMENT_VERSION_MISMATCH", "Argument Version Mismatch"},
};

}  // namespace

Result nvml::refuse() { return is_open() ? kUnsupported : kUninitialized; }

VRAMLAB_EXPORT const char* nvmlErrorString(int result) {
  const ErrorText* entry = find_error(kResults, result);
  return entry ? entry->description : "Unknown Error";
}

#define NVML(name, parameters, result) \
  VRAMLAB_EXPORT Result name parameters { return result; }

// For calls about one `device`, which `result` knows as `card`.
#define NVML_CARD(name, parameters, result)                              \
  VRAMLAB_EXPORT Result name parameters {                                \
    Card card;                                                           \
    if (const Result failure = find_card(device, &card)) return failure; \
    return result;                                                       \
  }

#define NVML_PROCESSES(revision, Entry)                      \
  NVML_CARD(nvmlDeviceGetComputeRunningProcesses##revision,  \
            (Handle device, unsigned* count, Entry* out),    \
            list_processes(device, card, false, count, out)) \
  NVML_CARD(nvmlDeviceGetGraphicsRunningProcesses##revision, \
            (Handle device, unsigned* count, Entry* out),    \
            list_processes(device, card, true, count, out))

// clang-format off
NVML(nvmlInit, (), open_library())
NVML(nvmlInit_v2, (), open_library())
NVML(nvmlInitWithFlags, (unsigned), open_library())
NVML(nvmlShutdown, (), close_library())
NVML(nvmlSystemGetDriverVersion, (char* out, unsigned size),
     answer_text(out, size, api::smi_driver_version()))
NVML(nvmlSystemGetNVMLVersion, (char* out, unsigned size), library_version(out, size))
NVML(nvmlSystemGetCudaDriverVersion, (int* out), answer(out, cuda_version()))
NVML(nvmlSystemGetCudaDriverVersion_v2, (int* out), answer(out, cuda_version()))
NVML(nvmlDeviceGetCount, (int* out), answer(out, api::smi_count(api::Vendor::cuda)))
NVML(nvmlDeviceGetCount_v2, (int* out), answer(out, api::smi_count(api::Vendor::cuda)))
NVML(nvmlDeviceGetHandleByIndex, (unsigned index, Handle* out), by_index(index, out))
NVML(nvmlDeviceGetHandleByIndex_v2, (unsigned index, Handle* out), by_index(index, out))
NVML(nvmlDeviceGetHandleByPciBusId, (const char* text, Handle* out), by_pci_id(text, out))
NVML(nvmlDeviceGetHandleByPciBusId_v2, (const char* text, Handle* out), by_pci_id(text, out))
NVML(nvmlDeviceGetHandleByUUID, (const char* text, Handle* out), by_uuid(text, out))

NVML_CARD(nvmlDeviceGetIndex, (Handle device, int* out), answer<int>(out, device - 1))
NVML_CARD(nvmlDeviceGetName, (Handle device, char* out, unsigned size),
          answer_text(out, size, card.name))
NVML_CARD(nvmlDeviceGetUUID, (Handle device, char* out, unsigned size),
          answer_text(out, size, Uuid(card).text))
NVML_CARD(nvmlDeviceGetPciInfo_v3, (Handle device, PciInfo* out), answer(out, pci_info(card)))
NVML_CARD(nvmlDeviceGetMemoryInfo, (Handle device, Memory* out),
          answer(out, memory_of(device, card)))
NVML_CARD(nvmlDeviceGetMemoryInfo_v2, (Handle device, MemoryV2* out), memory_v2(device, card, out))
NVML_CARD(nvmlDeviceGetUtilizationRates, (Handle device, Utilization* out), answer(out, {}))
NVML_CARD(nvmlDeviceGetDisplayActive, (Handle device, int* out), answer<int>(out, card.display))
NVML_CARD(nvmlDeviceGetDisplayMode, (Handle device, int* out), answer<int>(out, card.display))
NVML_CARD(nvmlDeviceGetCudaComputeCapability, (Handle device, int* major, int* minor),
          answer(major, card.major) ? kInvalidArgument : answer(minor, card.minor))
NVML_CARD(nvmlDeviceGetGpuFabricInfoV, (Handle device, FabricInfo* out), fabric_info(card, out))
NVML_PROCESSES(, ProcessV1)
NVML_PROCESSES(_v2, ProcessV2)
NVML_PROCESSES(_v3, ProcessV2)
// clang-format on
