// A signal carries the clock of the work that will lower it. So a queue that waits for the signal
// follows that work, and so does a host that sees the new value.
//
// Work still runs as late as it can. That matters more here, because HIP leaves out a wait for
// whatever it has seen finish, and a missing wait could then not be told from one left out.
#pragma once

#include <list>

#include "../stream.h"
#include "api.h"

namespace vramlab {

// Waits for a condition. Once that has held it stays met, since HIP soon reuses a signal.
struct Waiter {
  api::Condition condition;
  api::SignalHandler handler = nullptr;  // none for a queue's wait
  void* data = nullptr;
  bool is_callback = false;  // the program's own code runs in it
  uint64_t call = 0;         // the HIP call that made it
  bool is_met = false;
  int64_t value_met = 0;
  Clock clock;  // what had run by then
};

using SharedWaiter = std::shared_ptr<Waiter>;

struct TrackedSignal : api::Signal {
  std::shared_ptr<TrackedSignal> alive;  // until it is destroyed; queued work holds it longer
  Point lowered_at;  // the last work that lowers it, which follows any other that does
  int64_t decrements_queued = 0;
  Clock clock;
  std::list<SharedWaiter> waiters;
  unsigned sleepers = 0;  // threads that wait for it
};

inline TrackedSignal& tracked(api::Signal* signal) { return *static_cast<TrackedSignal*>(signal); }

// signals.cpp

bool holds(const api::Condition& condition, int64_t value);
void add_waiter(const SharedWaiter& waiter);
void change_signal(TrackedSignal& signal, int64_t value);
// ROCr ends the process on a GPU's memory fault.
void abort_on_device_fault();

// handlers.cpp

struct CurrentCall : api::HipCall {
  uint64_t number = 0;
  bool has_polled = false;
  unsigned looks = 0;  // at signals that were not ready
  int device = -1;     // where this thread last queued work
};

CurrentCall& current_call();
void handler_is_due(const SharedWaiter& waiter);

}  // namespace vramlab
