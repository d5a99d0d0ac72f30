// Questions about devices.
#include "books.h"
#include "context.h"

namespace vramlab {

int api::driver_version(Vendor vendor) {
  const Lock lock;
  if (machine().vendor == vendor && machine().driver_version) return machine().driver_version;
  return vendor == Vendor::rocm ? 70'100'000 : 13'000;  // 7.1 and 13.0
}

const char* api::smi_driver_version() {
  const Lock lock;
  if (!machine().smi_driver_version.empty()) return machine().smi_driver_version.c_str();
  return is_rocm() ? "7.1.0" : "580.0.0";
}

Status api::device_count(int* count) {
  const Lock lock;
  const Status status = check_initialized();
  VRAMLAB_TRY(store<int>(count, status ? 0 : visible_cards().size()));
  return status;
}

Status api::describe_device(int device, Card* card) {
  const Lock lock;
  VRAMLAB_TRY(check_initialized());
  VRAMLAB_TRY(check_device(device));
  return store(card, describe_card(visible_cards()[device]));
}

Status api::device_get(int* device, int ordinal) {
  Card card;
  VRAMLAB_TRY(describe_device(ordinal, &card));
  return store(device, ordinal);
}

Status api::device_name(char* name, int capacity, int device) {
  Card card;
  VRAMLAB_TRY(describe_device(device, &card));
  if (!name || capacity <= 0) return kInvalidValue;
  snprintf(name, capacity, "%s", card.name);
  return kSuccess;
}

Status api::device_total_memory(size_t* size_bytes, int device) {
  Card card;
  VRAMLAB_TRY(describe_device(device, &card));
  return store(size_bytes, card.memory_bytes);
}

Status api::device_uuid(void* uuid, int device) {
  Card card;
  VRAMLAB_TRY(describe_device(device, &card));
  if (!uuid) return kInvalidValue;
  __builtin_memcpy(uuid, card.uuid, sizeof card.uuid);
  return kSuccess;
}

Status api::device_pci_id(char* text, int capacity, int device) {
  const Lock lock;
  VRAMLAB_TRY(check_initialized());
  VRAMLAB_TRY(check_device(device));
  if (!text || capacity <= 0) return kInvalidValue;
  const int bus = describe_card(visible_cards()[device]).pci_bus;
  const int length = snprintf(text, capacity, is_rocm() ? "0000:%02x:00.0" : "0000:%02X:00.0", bus);
  return length < capacity ? kSuccess : kInvalidValue;
}

Status api::device_by_pci_id(int* device, const char* text) {
  const Lock lock;
  VRAMLAB_TRY(check_initialized());
  if (!text) return kInvalidValue;
  for (size_t each = 0; each < visible_cards().size(); ++each) {
    if (describe_card(visible_cards()[each]).pci_bus == parse_pci_bus(text)) {
      return store<int>(device, each);
    }
  }
  return is_rocm() ? kInvalidValue : kInvalidDevice;
}

Status api::memory_info(size_t* free_bytes, size_t* total_bytes) {
  VRAMLAB_ENTER();
  Context* context;
  VRAMLAB_TRY(current_context(&context));
  store(free_bytes, round_down(read_free_bytes(context->device), is_rocm() ? 1024 : 1));
  store(total_bytes, model_of(context->device).memory_bytes);
  return kSuccess;
}

}  // namespace vramlab
