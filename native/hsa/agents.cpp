// libhsa-runtime64: the system, its agents and their pools.
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include <array>

#include "hsa.h"

namespace vramlab::hsa {
namespace {

constexpr uint32_t kGroupMemory = 0;  // the one pool that has no flags
constexpr size_t kPageBytes = 4096;

struct Described {
  api::Card card{};
  int device = -1;
};

bool describe(Agent agent, Described* out) {
  return agent == kCpu || api::describe_agent(agent - kCpu - 1, &out->card, &out->device);
}

api::Card card_of(Agent agent) {
  Described described;
  describe(agent, &described);
  return described.card;
}

Result put_text(void* out, const char* prefix, const char* text, int length = 63) {
  snprintf(static_cast<char*>(out), strlen(prefix) + length + 1, "%s%.*s", prefix, length, text);
  return kOk;
}

Result put_free_bytes(void* out, int device) {
  size_t free_bytes, total_bytes;
  if (use_device(device) || api::memory_info(&free_bytes, &total_bytes)) return kError;
  return put(out, free_bytes);
}

bool are_peers(Agent one, Agent other) {
  int can = 0;
  return !api::can_access_peer(&can, device_of(one), device_of(other)) && can;
}

Result load_address(Address on_device, Address* on_host) { return put(on_host, on_device); }

}  // namespace

int device_of(Agent agent) {
  Described described;
  describe(agent, &described);
  return described.device;
}

Agent agent_of(int device) {
  Described described;
  for (Agent agent = kCpu + 1; describe(agent, &described); ++agent) {
    if (described.device == device) return agent;
  }
  return kCpu;
}

uint64_t capacity_bytes(Agent agent) {
  // As much as the core will pin, so that results are the same on every host.
  return agent == kCpu ? uint64_t{1} << 40 : card_of(agent).memory_bytes;
}

Status use_device(int device) {
  Handle context;
  VRAMLAB_TRY(api::primary_retain(&context, device));
  return api::set_device(device);
}

HSA(system_get_info)(int attribute, void* out) {
  timespec now;
  switch (attribute) {
    case 2:  // the timestamp
      clock_gettime(CLOCK_MONOTONIC, &now);
      return put<uint64_t>(out, now.tv_sec * 1'000'000'000 + now.tv_nsec);
    case 3:  // its frequency
      return put<uint64_t>(out, 1'000'000'000);
    case 0x201 ... 0x204:  // shared virtual memory, MWAITX and dma-buf
    case 0x206:            // XNACK
      return put(out, false);
    case 0x205:
      return put(out, card_of(agent_of(0)).vmm);
  }
  return refuse_attribute("hsa_system_get_info", attribute);
}

HSA(system_extension_supported)(uint16_t, uint16_t, uint16_t, bool* out) { return put(out, false); }

HSA(system_get_major_extension_table)(uint16_t extension, uint16_t, size_t size, void* table) {
  if (extension != kLoaderExtension) return kBadArgument;
  memset(table, 0, size);
  return put(table, &load_address);
}

HSA(iterate_agents)(Result (*visit)(Agent, void*), void* data) {
  Described described;
  for (Agent agent = kCpu; describe(agent, &described); ++agent) {
    if (const Result result = visit(agent, data)) return result;
  }
  return kOk;
}

HSA(agent_get_info)(Agent agent, int attribute, void* out) {
  Described described;
  if (!describe(agent, &described)) return kBadAgent;
  const api::Card& card = described.card;
  const uint32_t node = agent == kCpu ? 0 : 1 + card.number;
  // HIP counts the pairs of compute units that RDNA works with.
  const uint32_t compute_units = card.multiprocessors * (card.major >= 10 ? 2 : 1);
  switch (attribute) {
#define X(name, number, answer) \
  case number:                  \
    return put(out, answer);
    VRAMLAB_HSA_AGENT_ATTRIBUTES(X)
#undef X
    case 0:
      return put_text(out, "", card.architecture);
    case 0xA009:
      return put_text(out, "", card.name);
    case 0xA011:
      return put_text(out, "GPU-", reinterpret_cast<const char*>(card.uuid), sizeof card.uuid);
    case 0xA015:
      return put_free_bytes(out, described.device);
    // Images have no room at all. Without the extension, hipMallocPitch would have no alignment.
    case 0x3000 ... 0x300B:
      return put(out, 0u);
  }
  return refuse_attribute("hsa_agent_get_info", attribute);
}

// An agent's one instruction set has the agent's handle.
HSA(agent_iterate_isas)(Agent agent, Result (*visit)(Agent, void*), void* data) {
  return visit(agent, data);
}

HSA(isa_get_info_alt)(Agent agent, int attribute, void* out) {
  const api::Card card = card_of(agent);
  const bool is_instinct =
      card.major == 9 && (card.minor >= 4 || strchr("68a", card.architecture[5]));
  char name[96];
  const uint32_t size = 1 + snprintf(name, sizeof name, "amdgcn-amd-amdhsa--%s%s",
                                     card.architecture, is_instinct ? ":sramecc+:xnack-" : "");
  if (attribute == 0) return put(out, size);
  if (attribute == 1) return put_text(out, "", name, size - 1);
  return refuse_attribute("hsa_isa_get_info_alt", attribute);
}

HSA(amd_agent_iterate_memory_pools)(Agent agent, Result (*visit)(Pool, void*), void* data) {
  const uint32_t last = agent == kCpu ? kKernelArguments | kFine : kGroupMemory;
  for (const uint32_t flags : std::array<uint32_t, 4>{kCoarse, kFine, kExtended, last}) {
    if (const Result result = visit(pool_of(agent, flags), data)) return result;
  }
  return kOk;
}

HSA(amd_memory_pool_get_info)(Pool pool, int attribute, void* out) {
  const bool is_group = flags_of(pool) == kGroupMemory;
  switch (attribute) {
    case 0:  // the segment
      return put(out, is_group ? 3u : 0u);
    case 1:
      return put(out, flags_of(pool));
    case 2:
      return put<size_t>(out, is_group ? 64 << 10 : capacity_bytes(owner_of(pool)));
    case 6:   // the least granule
    case 18:  // and the recommended one
      if (const int device = device_of(owner_of(pool)); device >= 0) {
        const AllocationProperties wanted{kAllocationPinned, 0, {kLocationDevice, device}, {}, {}};
        if (!api::granularity(static_cast<size_t*>(out), &wanted, 0)) return kOk;
      }
      return put(out, kPageBytes);
  }
  return refuse_attribute("hsa_amd_memory_pool_get_info", attribute);
}

// The CPU can be let into all of a card's memory, as with a large BAR.
HSA(amd_agent_memory_pool_get_info)(Agent agent, Pool pool, int attribute, void* out) {
  enum Access : uint32_t { never, always, on_request };
  const Agent owner = owner_of(pool);
  const bool is_linked = agent == kCpu || owner == kCpu || are_peers(agent, owner);
  switch (attribute) {
    case 0:
      return put(out, agent == owner ? always : is_linked ? on_request : never);
    case 1:  // hops
      return put<uint32_t>(out, agent != owner && is_linked);
    case 2:
      return put(out, LinkInfo{{}, true, true, false, 2, 20});  // PCIe
  }
  return refuse_attribute("hsa_amd_agent_memory_pool_get_info", attribute);
}

}  // namespace vramlab::hsa
