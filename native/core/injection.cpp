#include "injection.h"

#include <string.h>

#include "hsa/runtime.h"

namespace vramlab {
namespace {

struct Rule {
  CallKind kind;
  uint64_t first_call;
  bool persistent;
  Status code;
};

struct Injection {
  uint64_t calls[kCallKinds] = {};
  uint64_t injected = 0;
  std::vector<Rule> rules;
};

}  // namespace

uint64_t calls_made(CallKind kind) { return state<Injection>().calls[static_cast<int>(kind)]; }

Status count_call(CallKind kind, Status natural_failure) {
  Injection& injection = state<Injection>();
  const bool acquires = kind < CallKind::any;
  ++injection.calls[static_cast<int>(kind)];
  injection.calls[static_cast<int>(CallKind::any)] += acquires;
  for (const Rule& rule : injection.rules) {
    if (rule.kind != kind && !(acquires && rule.kind == CallKind::any)) continue;
    const uint64_t call = calls_made(rule.kind);
    if (call == rule.first_call || (rule.persistent && call > rule.first_call)) {
      ++injection.injected;
      return rule.code ? rule.code : natural_failure;
    }
  }
  return kSuccess;
}

}  // namespace vramlab

int vramlab_inject(const char* name, uint64_t nth, int persistent, int code) {
  using namespace vramlab;
  const Lock lock;
  for (size_t index = 0; name && nth && index < kCallKinds; ++index) {
    if (strcmp(name, kCallKindNames[index]) != 0) continue;
    const auto kind = static_cast<CallKind>(index);
    // These are HIP's own business, or it has no way to report them.
    if (is_beneath_hip() && kind >= CallKind::copy && kind < CallKind::any) break;
    const uint64_t first_call = span(calls_made(kind), nth).end;
    state<Injection>().rules.push_back({kind, first_call, persistent != 0, Status{code}});
    return kSuccess;
  }
  return kInvalidValue;
}

void vramlab_clear_injection() {
  using namespace vramlab;
  const Lock lock;
  state<Injection>().rules.clear();
  state<Injection>().injected = 0;
}

uint64_t vramlab_injected_count() {
  const vramlab::Lock lock;
  return vramlab::state<vramlab::Injection>().injected;
}
