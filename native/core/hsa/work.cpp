// HSA's queues, as streams of the core.
#include "../blocks.h"
#include "../timeline.h"
#include "../transfer.h"
#include "signals.h"

namespace vramlab {
namespace {

struct Queues {
  std::map<Handle, Stream*> by_handle;
  std::vector<Stream*> engines;
};

// Holds its queue until the host has done its part.
struct WaitTask final : Task {
  explicit WaitTask(SharedWaiter waiter) : waiter(std::move(waiter)) {}
  bool is_ready() const override { return waiter->is_met; }
  void run() override {}

  SharedWaiter waiter;
};

struct DecrementTask final : Task {
  explicit DecrementTask(TrackedSignal& signal) : signal(signal.alive) {}
  void run() override {
    signal->start_ns = signal->end_ns = queued_ns;  // as the other front ends time their events
    --signal->decrements_queued;
    change_signal(*signal, signal->value - 1);
  }

  std::shared_ptr<TrackedSignal> signal;
  Nanoseconds queued_ns = wall_time();
};

Stream& open_queue(int device) {
  Stream& stream = open_stream(primary_context(device), Stream::Role::queue, kStreamNonBlocking, 0);
  return *(state<Queues>().by_handle[stream.handle] = &stream);
}

Stream& queue_named(Handle handle) {
  Stream& stream = *state<Queues>().by_handle.at(handle);
  current_call().device = stream.context->device;
  return stream;
}

// Nothing is refused here: the GPU goes where it is sent, and faults if nothing is there.
Region region_at(api::Rows rows, size_t width_bytes, size_t height) {
  Region region{rows.address, height == 1 ? width_bytes : rows.pitch, width_bytes, height};
  if (const Block* block = block_at(rows.address)) {
    if (block->kind == Block::Kind::registered && !is_backed(region.extent())) return region;
    region.space = block->is_on_host() ? Space::pinned : Space::device;
  } else if (is_driver_address(rows.address)) {
    region.space = Space::device;
  }
  return region;
}

void wait_for(Stream& stream, const api::Condition& condition) {
  const TrackedSignal& signal = tracked(condition.signal);
  make_wait(stream, signal.lowered_at, signal.clock);
  if (holds(condition, signal.value - signal.decrements_queued)) return;
  const auto waiter = std::make_shared<Waiter>();
  waiter->condition = condition;
  add_waiter(waiter);
  stream.last_callback = enqueue_task(stream, std::make_unique<WaitTask>(waiter)).tick;
}

}  // namespace

Status api::queue_open(Handle* queue, int device) {
  VRAMLAB_ENTER();
  VRAMLAB_TRY(check_device(device));
  return store(queue, open_queue(device).handle);
}

void api::queue_close(Handle queue) {
  const Lock lock;
  close_stream(queue_named(queue));
  state<Queues>().by_handle.erase(queue);
}

Status api::queue_borrow(Handle* queue, int device, Signal* const* signals, size_t count,
                         Signal* completion) {
  const Lock lock;
  VRAMLAB_TRY(check_initialized());
  VRAMLAB_TRY(check_device(device));
  Clock before = tracked(completion).clock;  // HIP copies some boxes row by row, under one signal
  for (size_t index = 0; index < count; ++index) before.join(tracked(signals[index]).clock);
  std::vector<Stream*>& engines = state<Queues>().engines;
  const auto found = std::find_if(engines.begin(), engines.end(), [&](Stream* engine) {
    return engine->context->device == device && before.covers(engine->end());
  });
  Stream& engine = found == engines.end() ? *engines.emplace_back(&open_queue(device)) : **found;
  for (size_t index = 0; index < count; ++index) {
    wait_for(engine, {signals[index], Comparison::equal, 0});
  }
  return store(queue, engine.handle);
}

void api::submit_wait(Handle queue, Condition condition) {
  const Lock lock;
  wait_for(queue_named(queue), condition);
}

void api::submit_copy(Handle queue, Rows to, Rows from, size_t width_bytes, size_t height) {
  const Site site;
  const Lock lock;
  if (width_bytes == 0 || height == 0) return;
  enqueue_copy(queue_named(queue), region_at(to, width_bytes, height),
               region_at(from, width_bytes, height), site);
}

void api::submit_fill(Handle queue, Rows to, uint64_t value, size_t element_bytes,
                      size_t width_bytes, size_t height) {
  const Site site;
  const Lock lock;
  if (width_bytes == 0 || height == 0) return;
  const Region region = region_at(to, width_bytes, height);
  enqueue_fill(queue_named(queue), region, value, element_bytes, "memset", site);
}

void api::submit_write(Handle queue, Address to, uint64_t value, size_t size_bytes) {
  const Site site;
  const Lock lock;
  Stream& stream = queue_named(queue);
  const Region region = region_at({to, size_bytes}, size_bytes, 1);
  enqueue_fill(stream, region, value, size_bytes, "value write", site);
  if (region.space != Space::device) run_soon(stream.end());  // the host may be spinning on it
}

void api::submit_decrement(Handle queue, Signal* handle) {
  const Lock lock;
  Stream& stream = queue_named(queue);
  TrackedSignal& signal = tracked(handle);
  if (signal.decrements_queued++) make_wait(stream, signal.lowered_at, signal.clock);
  const bool is_idle = stream.end().has_run();
  signal.lowered_at = enqueue_task(stream, std::make_unique<DecrementTask>(signal));
  signal.clock = stream.clock;
  // A marker takes no time. Were it late too, a block that is reused too soon would never be.
  if (is_idle) try_run(signal.lowered_at);
  const auto is_callback = [](const SharedWaiter& waiter) { return waiter->is_callback; };
  if (std::none_of(signal.waiters.begin(), signal.waiters.end(), is_callback)) return;
  stream.last_callback = signal.lowered_at.tick;
  run_soon(signal.lowered_at);
}

}  // namespace vramlab
