// What the core offers the HSA front end, over which AMD's own HIP runs. There HIP decides what
// waits for what, and says so with signals; the core keeps the order and runs the work.
#pragma once

#include "../api.h"

#pragma GCC visibility push(default)
namespace vramlab::api {

// amd_signal_t, whose fields HIP reads itself.
struct alignas(64) Signal {
  int64_t kind;
  int64_t value;
  uint64_t mailbox[2];
  uint64_t start_ns, end_ns;
  void* queue;  // of a doorbell
};

enum class Comparison : uint32_t { equal, unequal, less, at_least };

struct Condition {
  Signal* signal;
  Comparison comparison;
  int64_t value;
  int64_t mask = -1;
};

// The runtime

// Has the runtime queue a marker on one of its streams, and calls `action` with the queue under
// that stream just before the marker arrives there.
using QueueAction = int (*)(Handle queue, void* data);
using StreamBridge = int (*)(void* stream, QueueAction action, void* data);

Status start_beneath_hip(StreamBridge bridge);

// What the core must know of the HIP function that a thread has just entered.
struct HipCall {
  bool polls = true;
  bool queues_callback = false;
  bool may_sleep = false;  // until a handler wakes it, which no HSA call would show
};

void enter_hip_call(HipCall call);
// This thread spins inside HIP, which is how HIP waits for a handler.
void note_spinning();
// The program's streams and events are objects of HIP's, which HSA never sees.
void count_hip_objects(int streams, int events);
// So are the blocks of its pools.
void note_free_to_pool();

// The cards that ROCr would show, of which HIP may hide more. The device of a hidden one is -1.
bool describe_agent(int index, Card* card, int* device);

// Memory. Unlike HIP's frees, this one waits for nothing.

Status free_at_once(Address address);
bool knows_memory_in(Address address, size_t size_bytes);
// For what the runtime takes for itself.
Status charge_runtime(int device, size_t size_bytes);
void refund_runtime(int device, size_t size_bytes);

// Signals

using SignalHandler = bool (*)(int64_t value, void* data);  // true to be called again

Signal* signal_create(int64_t value);
void signal_destroy(Signal* signal);
int64_t signal_load(Signal* signal);
void signal_store(Signal* signal, int64_t value);
void signal_add(Signal* signal, int64_t amount);
int64_t signal_wait(Condition condition, uint64_t timeout_ns);
void signal_handle(Condition condition, SignalHandler handler, void* data);

// Queues. Each runs its work in order.

Status queue_open(Handle* queue, int device);
void queue_close(Handle queue);
// For one copy by a copy engine: a queue that follows these signals and nothing else.
Status queue_borrow(Handle* queue, int device, Signal* const* signals, size_t count,
                    Signal* completion);
void submit_wait(Handle queue, Condition condition);
void submit_copy(Handle queue, Rows to, Rows from, size_t width_bytes, size_t height);
void submit_fill(Handle queue, Rows to, uint64_t value, size_t element_bytes, size_t width_bytes,
                 size_t height);
void submit_write(Handle queue, Address to, uint64_t value, size_t size_bytes);
void submit_decrement(Handle queue, Signal* signal);

}  // namespace vramlab::api
#pragma GCC visibility pop
