#include "machine.h"

#include <stdlib.h>
#include <string.h>

namespace vramlab {
namespace {

// The configuration is "key=value;..." with percent-encoded values: see virtual/launch.py.
std::string config_text(const std::string& config, const char* key) {
  const std::string marker = format(";%s=", key);
  const size_t found = config.find(marker);
  std::string value;
  if (found == std::string::npos) return value;
  for (size_t at = found + marker.size(); at < config.size() && config[at] != ';'; ++at) {
    if (config[at] == '%') {
      value += static_cast<char>(strtol(config.substr(at + 1, 2).c_str(), nullptr, 16));
      at += 2;
    } else {
      value += config[at];
    }
  }
  return value;
}

// A key such as "1.memory" gives card 1 a value of its own.
CardModel parse_card(const std::string& config, int card) {
  const auto text = [&](const char* key) {
    const std::string own = config_text(config, format("%d.%s", card, key).c_str());
    return own.empty() ? config_text(config, key) : own;
  };
  const auto number = [&](const char* key) { return strtoull(text(key).c_str(), nullptr, 10); };
  CardModel parsed;
  parsed.device_name = text("device_name");
  parsed.architecture = text("architecture");
  parsed.multiprocessors = number("multiprocessors");
  parsed.memory_bytes = number("memory");
  parsed.context_bytes = number("context_cost");
  parsed.peer_access = number("peer_access");
  parsed.vmm = number("vmm");
  parsed.pools = number("pools");
  return parsed;
}

Machine parse_machine(const std::string& config) {
  const auto text = [&](const char* key) { return config_text(config, key); };
  const auto number = [&](const char* key) { return strtoull(text(key).c_str(), nullptr, 10); };
  Machine parsed{};
  parsed.vendor = text("vendor") == "rocm" ? api::Vendor::rocm : api::Vendor::cuda;
  if (text("platform") == "wsl") parsed.platform = api::Platform::wsl;
  if (text("platform") == "windows") parsed.platform = api::Platform::windows;
  parsed.granularity_bytes = number("granularity");
  parsed.pinned_limit_bytes = number("pinned_limit");
  parsed.spill_bytes = number("spill");
  parsed.host_backing_bytes = number("host_backing");
  parsed.link_bandwidth = number("link_bandwidth");
  parsed.pageable_bandwidth = number("pageable_bandwidth");
  parsed.chunk_bytes = number("chunk");
  parsed.stream_bytes = number("stream_cost");
  parsed.hardware_queues = number("hardware_queues");
  parsed.driver_version = number("driver_version");
  parsed.smi_driver_version = text("smi_driver_version");
  parsed.smi = text("smi") != "0";
  parsed.shuffles_smi = text("smi_order") != "device";
  parsed.display_cards = number("display");
  parsed.defects = number("defects");
  parsed.neighbour_cards = number("neighbour_cards");
  parsed.neighbour_bytes = number("neighbour_memory");
  parsed.neighbour_wander_bytes = number("neighbour_wander");
  parsed.neighbour_growth_bytes = number("neighbour_growth");
  if (text("neighbour_listed") == "nowhere") parsed.neighbour_listed = Listed::nowhere;
  if (text("neighbour_listed") == "everywhere") parsed.neighbour_listed = Listed::everywhere;
  bool is_usable = number("devices") <= VRAMLAB_MAX_DEVICES && parsed.granularity_bytes;
  for (int card = 0; card < VRAMLAB_MAX_DEVICES; ++card) {
    parsed.models[card] = parse_card(config, card);
    is_usable &= parsed.models[card].architecture.size() >= 5;
  }
  parsed.cards = is_usable ? number("devices") : 0;
  return parsed;
}

// "sm_120" is 12.0; "gfx942" is 9.4, with a last digit for the stepping.
void read_version(const std::string& architecture, api::Card& card) {
  const size_t minor_at = architecture.size() - (is_rocm() ? 2 : 1);
  card.major = atoi(architecture.substr(3, minor_at - 3).c_str());
  card.minor = strtol(architecture.substr(minor_at, 1).c_str(), nullptr, 16);
}

}  // namespace

const Machine& machine() {
  Machine& loaded = state<Machine>();
  if (loaded.cards == 0) {
    if (const char* config = getenv("VRAMLAB_VIRTUAL")) {
      loaded = parse_machine(std::string(";") + config);
    }
  }
  return loaded;
}

api::Card describe_card(int number) {
  const CardModel& model = machine().models[number];
  api::Card card{};
  snprintf(card.name, sizeof card.name, "%s", model.device_name.c_str());
  snprintf(card.architecture, sizeof card.architecture, "%s", model.architecture.c_str());
  read_version(model.architecture, card);
  // HIP's UUID is sixteen ASCII hex digits; CUDA's is sixteen raw bytes.
  memcpy(card.uuid, is_rocm() ? "a07672616d6c6162" : "\xa0vramlab-virtual", sizeof card.uuid);
  card.uuid[is_rocm() ? 1 : 0] += number;
  card.number = number;
  card.pci_bus = 0x1a + 0x10 * ((number + machine().shuffles_smi) % machine().cards);
  card.multiprocessors = model.multiprocessors;
  card.memory_bytes = model.memory_bytes;
  card.vmm = model.vmm;
  card.pools = model.pools;
  card.display = machine().display_cards & bit(number);
  card.platform = machine().platform;
  return card;
}

void api::format_uuid(const Card& card, char (&text)[37]) {
  char* out = text;
  for (int index = 0; index < 16; ++index) {
    if (index == 4 || index == 6 || index == 8 || index == 10) *out++ = '-';
    out += snprintf(out, 3, "%02x", card.uuid[index]);
  }
}

int api::parse_pci_bus(const char* text) {
  unsigned domain = 0, bus = 0, device = 0, function = 0;
  if (sscanf(text, "%x:%x:%x.%x", &domain, &bus, &device, &function) < 3) {
    domain = 0;
    if (sscanf(text, "%x:%x.%x", &bus, &device, &function) < 3) return -1;
  }
  return domain || device || function || bus > 0xff ? -1 : static_cast<int>(bus);
}

}  // namespace vramlab

void vramlab_forget_machine() { vramlab::state<vramlab::Machine>().cards = 0; }
