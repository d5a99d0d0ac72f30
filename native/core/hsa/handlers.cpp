// Signal handlers, through which HIP retires its commands and runs the program's callbacks. As in
// ROCr, one thread runs them all.
//
// HIP sets one for every event. Were that a reason to run the work, no event could ever be found
// missing. So a handler's work runs only once a thread seems to be waiting for a handler.
#include <unistd.h>

#include <utility>

#include "../timeline.h"
#include "runtime.h"
#include "signals.h"

namespace vramlab {
namespace {

// How long HIP may be silent before all handlers' work runs, since a thread may be waiting unseen.
constexpr Nanoseconds kSleepersPatience = 5'000'000, kSilencePatience = 2'000'000'000;
// A handler may need a lock of HIP's that the thread which waits for it has.
constexpr Nanoseconds kHandlerPatience = 1'000'000'000;

struct Handlers {
  pid_t process = 0;  // that has the thread
  std::list<SharedWaiter> pending;
  std::deque<SharedWaiter> due;  // the first may be running
  uint64_t finished = 0, calls = 0;
  Nanoseconds silent_since = 0, patience = kSilencePatience;
};

thread_local CurrentCall thread_call;
thread_local bool is_handler_thread = false;
thread_local uint64_t finished_at_last_spin = UINT64_MAX;

Point work_of(const SharedWaiter& handler) { return tracked(handler->condition.signal).lowered_at; }

void await_due_handler(Handlers& handlers) {
  while (handlers.due.empty()) {
    const Nanoseconds silence = wall_time() - handlers.silent_since;
    if (silence < handlers.patience) {
      await_progress(handlers.patience - silence);
      continue;
    }
    std::vector<Point> points;
    for (const SharedWaiter& handler : handlers.pending) points.push_back(work_of(handler));
    for (const Point& point : points) {
      if (!point.has_run()) run_soon(point);
    }
    abort_on_device_fault();
    handlers.silent_since = wall_time();
    handlers.patience = kSilencePatience;
  }
}

[[noreturn]] void* serve_handlers(void*) {
  Handlers& handlers = state<Handlers>();
  is_handler_thread = true;
  thread_call.polls = false;
  for (;;) {
    Waiter* handler;
    {
      const Lock lock;
      await_due_handler(handlers);
      handler = handlers.due.front().get();
      order_host_after(handler->clock);
      thread_call.looks = 0;
    }
    if (handler->handler(handler->value_met, handler->data)) {
      api::signal_handle(handler->condition, handler->handler, handler->data);
    }
    const Lock lock;
    handlers.due.pop_front();
    ++handlers.finished;
    announce_progress();
  }
}

// HIP does not say which it is waiting for. A wrong guess can hide a race, but cannot invent one.
Point likeliest_awaited(const Handlers& handlers) {
  Point likeliest;
  int best_score = -1;
  for (const SharedWaiter& handler : handlers.pending) {
    const Point point = work_of(handler);
    if (point.has_run()) continue;
    const bool is_this_calls = handler->call == thread_call.number;
    const int score = 2 * is_this_calls + (point.stream->context->device == thread_call.device);
    if (score > best_score) std::tie(likeliest, best_score) = std::pair(point, score);
  }
  return likeliest;
}

}  // namespace

CurrentCall& current_call() { return thread_call; }

void handler_is_due(const SharedWaiter& waiter) {
  state<Handlers>().pending.remove(waiter);
  state<Handlers>().due.push_back(waiter);
}

void await_handlers() {
  const Handlers& handlers = state<Handlers>();
  if (handlers.due.empty() || is_handler_thread || handlers.process != getpid()) return;
  const Nanoseconds deadline = wall_time() + kHandlerPatience;
  while (!handlers.due.empty() && !handlers.due.front()->is_callback && wall_time() < deadline) {
    await_progress(kHandlerPatience / 8);
  }
}

void api::enter_hip_call(HipCall call) {
  const Lock lock;
  Handlers& handlers = state<Handlers>();
  await_handlers();
  thread_call = {call, ++handlers.calls, false, 0, thread_call.device};
  finished_at_last_spin = UINT64_MAX;
  handlers.silent_since = wall_time();
  handlers.patience = call.may_sleep ? kSleepersPatience : kSilencePatience;
  if (call.may_sleep) announce_progress();
}

// Only a thread that has looked again since the last handler ended is waiting for another.
void api::note_spinning() {
  const Lock lock;
  Handlers& handlers = state<Handlers>();
  if (is_handler_thread) return;
  if (!handlers.due.empty()) return await_progress(kSleepersPatience);
  if (std::exchange(finished_at_last_spin, handlers.finished) != handlers.finished) return;
  insist_on(likeliest_awaited(handlers));
  abort_on_device_fault();
}

void api::signal_handle(Condition condition, SignalHandler handler, void* data) {
  const Lock lock;
  Handlers& handlers = state<Handlers>();
  if (std::exchange(handlers.process, getpid()) != getpid()) {
    handlers.silent_since = wall_time();
    start_driver_thread(serve_handlers, nullptr);
  }
  const auto waiter = std::make_shared<Waiter>();
  waiter->condition = condition;
  waiter->handler = handler;
  waiter->data = data;
  // For a callback, HIP holds the queue by keeping the signal above 0 until the handler has run.
  waiter->is_callback = thread_call.queues_callback || holds(condition, 1);
  waiter->call = thread_call.number;
  handlers.pending.push_back(waiter);
  add_waiter(waiter);
}

}  // namespace vramlab
