#include "idle.h"

#include <utility>

namespace vramlab {
namespace {

struct DeviceUse {
  unsigned with_context = 0, used = 0;  // bit masks
  std::string context_sites[VRAMLAB_MAX_DEVICES];
};

thread_local unsigned unlocated_devices = 0;

}  // namespace

void note_context(int device) {
  DeviceUse& use = state<DeviceUse>();
  unlocated_devices |= bit(device) & ~use.with_context;
  use.with_context |= bit(device);
}

void note_device_used(int device) { state<DeviceUse>().used |= bit(device); }

void locate_new_contexts() {
  const unsigned devices = std::exchange(unlocated_devices, 0);
  if (!devices) return;
  api::Caller caller;
  check_hooks().find_caller(&caller);
  const Lock lock;
  for (int device = 0; device < VRAMLAB_MAX_DEVICES; ++device) {
    if (devices & bit(device)) state<DeviceUse>().context_sites[device] = caller.site;
  }
}

void add_idle_context_notes(Notes& notes) {
  const DeviceUse& use = state<DeviceUse>();
  for (int device = 0; device < VRAMLAB_MAX_DEVICES; ++device) {
    if (!(use.with_context & ~use.used & bit(device))) continue;
    const std::string message = format(
        "a context of %s was made on device %d (%s), where this process allocates and runs nothing",
        describe_size(model_of(device).context_bytes).c_str(), device,
        use.context_sites[device].c_str());
    notes.push_back({"idle-context", message, "", 1});
  }
}

void forget_contexts() { state<DeviceUse>() = {}; }

}  // namespace vramlab
