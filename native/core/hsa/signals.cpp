#include "signals.h"

#include <stdlib.h>

#include "../findings.h"
#include "../timeline.h"

namespace vramlab {
namespace {

constexpr int64_t kUserSignal = 1;
// HIP waits briefly for a signal before it has a queue wait for it. That is only a look.
constexpr Nanoseconds kLongestLook = 1'000'000;
// One call looks at each of its signals a few times, unless it is waiting.
constexpr unsigned kLooksThatMeanWaiting = 4096;

// The host has read this value, and so knows of the work that gave it.
int64_t observe(const TrackedSignal& signal) {
  abort_on_device_fault();
  if (signal.lowered_at.has_run() && !signal.lowered_at.is_seen_by_host()) {
    order_host_after(signal.clock);
  }
  return signal.value;
}

int64_t look_at(TrackedSignal& signal) {
  CurrentCall& call = current_call();
  if (signal.lowered_at.has_run()) return observe(signal);
  const Handle name = reinterpret_cast<Handle>(&signal);
  if (++call.looks > kLooksThatMeanWaiting) {
    insist_on(signal.lowered_at);
  } else if (call.polls && !call.has_polled) {
    call.has_polled = call.number != 0;
    poll(name, signal.lowered_at, signal.clock);
  }
  return observe(signal);
}

void change_by_host(TrackedSignal& signal, int64_t value) {
  const bool is_awaited = !signal.waiters.empty();
  change_signal(signal, value);
  if (is_awaited) run_urgent_work();
}

}  // namespace

bool holds(const api::Condition& condition, int64_t value) {
  value &= condition.mask;
  switch (condition.comparison) {
    case api::Comparison::equal:
      return value == condition.value;
    case api::Comparison::unequal:
      return value != condition.value;
    case api::Comparison::less:
      return value < condition.value;
    default:
      return value >= condition.value;
  }
}

void add_waiter(const SharedWaiter& waiter) {
  TrackedSignal& signal = tracked(waiter->condition.signal);
  signal.waiters.push_back(waiter);
  change_signal(signal, signal.value);
}

void change_signal(TrackedSignal& signal, int64_t value) {
  signal.value = value;
  signal.waiters.remove_if([&](const SharedWaiter& waiter) {
    if (!holds(waiter->condition, value)) return false;
    waiter->is_met = true;
    waiter->value_met = value;
    waiter->clock = signal.clock;
    if (waiter->handler) handler_is_due(waiter);
    announce_progress();
    return true;
  });
  if (signal.sleepers) announce_progress();
}

void abort_on_device_fault() {
  if (!device_fault()) return;
  fputs("vramlab: memory access fault on a virtual GPU\n", stderr);
  for (const Finding& finding : take_findings()) {
    if (finding.kind == kIllegalAccess) fprintf(stderr, "vramlab: %s\n", finding.message.c_str());
  }
  abort();
}

api::Signal* api::signal_create(int64_t value) {
  const auto signal = std::make_shared<TrackedSignal>();
  signal->kind = kUserSignal;
  signal->value = value;
  signal->alive = signal;
  return signal.get();
}

void api::signal_destroy(Signal* signal) {
  const Lock lock;
  const auto last_hold = std::move(tracked(signal).alive);
}

int64_t api::signal_load(Signal* signal) {
  const Lock lock;
  return look_at(tracked(signal));
}

// A store begins a new use of the signal, which has nothing to do with the work of the last.
void api::signal_store(Signal* signal, int64_t value) {
  const Lock lock;
  if (tracked(signal).lowered_at.has_run()) {
    tracked(signal).lowered_at = {};
    tracked(signal).clock = {};
  }
  change_by_host(tracked(signal), value);
}

void api::signal_add(Signal* signal, int64_t amount) {
  const Lock lock;
  change_by_host(tracked(signal), signal->value + amount);
}

int64_t api::signal_wait(Condition condition, uint64_t timeout_ns) {
  const Lock lock;
  const std::shared_ptr<TrackedSignal> signal = tracked(condition.signal).alive;
  if (timeout_ns <= kLongestLook) return look_at(*signal);
  const Nanoseconds deadline = span(wall_time(), timeout_ns).end;
  for (;;) {
    if (!holds(condition, signal->value)) insist_on(signal->lowered_at);
    if (holds(condition, observe(*signal)) || wall_time() >= deadline) return signal->value;
    ++signal->sleepers;
    await_progress(std::min<Nanoseconds>(deadline - wall_time(), 1'000'000'000));
    --signal->sleepers;
  }
}

}  // namespace vramlab
