// What the files of this front end share.
//
// With no card to compare, it assumes that:
//
// - Virtual memory is refused as in ROCr's source of August 2025, whichever HIP runs above.
// - There is a large BAR, PCIe links, two copy engines and no shared virtual memory, so HIP serves
//   managed memory from the host. Every agent can reach all memory, whatever the access lists say.
// - A queue runs its packets in order, with or without the barrier bit.
// - Sizes and the cost of a context are the machine's, and a stream costs what HIP allocates for
//   it. Clocks, caches and other attributes are made up.
//
// Signal memory, mapped host memory and images are absent. A kernel of HIP's other than its copies,
// fills and value writes ends the process. HIP's hook for tracers is taken, so roctracer cannot
// attach.
#pragma once

#include <string.h>

#include "hsa_abi.h"

#define HSA(name) VRAMLAB_EXPORT ::vramlab::hsa::Result hsa_##name

namespace vramlab::hsa {

template <class Value>
Result put(void* out, const Value& value) {
  if (!out) return kBadArgument;
  memcpy(out, &value, sizeof value);
  return kOk;
}

// agents.cpp. The CPU is the first agent, and a pool is an agent with a set of flags.

constexpr Agent kCpu = 1;
constexpr Pool pool_of(Agent agent, uint32_t flags) { return agent << 8 | flags; }
constexpr Agent owner_of(Pool pool) { return pool >> 8; }
constexpr uint32_t flags_of(Pool pool) { return pool & 0xff; }

int device_of(Agent agent);  // -1 for the CPU, and for a card that HIP hides
Agent agent_of(int device);
uint64_t capacity_bytes(Agent agent);
// Make it this thread's device in the core. The first use of a card pays for its context.
Status use_device(int device);

// calls.cpp

// Whether memory that is taken now is what the program asked for, or the runtime's own.
bool is_for_program(bool is_on_host);
bool is_unregistering();
void note_new_queue();
void note_new_signal();
void note_refused_allocation();
// Just before a packet that signals its end.
void before_marker(Handle queue);

// kernels.cpp

void run_kernel(Handle queue, const Kernel& kernel, const void* arguments);

// refused.cpp. Each says on stderr what is missing.

Result refuse(const char* what, const char* reason = kAbsent);
Result refuse_attribute(const char* function, int attribute);
// For what has no caller to give an error to.
[[noreturn]] void give_up(const char* what);

}  // namespace vramlab::hsa
