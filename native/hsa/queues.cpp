// libhsa-runtime64: signals, queues and copy engines.
//
// Packets are read as the doorbell rings, and become work of the core. So the ring is never full,
// and kernel arguments are read while the program's line is still on the stack.
#include <stdlib.h>
#include <sys/mman.h>

#include <atomic>
#include <mutex>

#include "hsa.h"

namespace vramlab::hsa {
namespace {

using api::Comparison;
using api::Signal;

constexpr int64_t kDoorbell = -1;
constexpr uint32_t kTakesKernels = 1;

union Packet {
  uint16_t header;
  DispatchPacket dispatch;
  BarrierPacket barrier;
  ValueBarrierPacket value_barrier;
};

struct Queue {
  QueueHead head;
  char rest_of_amd_queue[4096] = {};  // HIP writes there
  Signal doorbell{kDoorbell, 0, {}, 0, 0, this};
  Handle in_core = 0;
  std::atomic<uint64_t> written{0}, read{0};
  std::mutex mutex;
};

void take_packet(Handle queue, const Packet& packet, int type) {
  if (type == kDispatch) {
    run_kernel(queue, *packet.dispatch.kernel, packet.dispatch.arguments);
  } else if (type == kBarrier) {
    for (Signal* signal : packet.barrier.signals) {
      if (signal) api::submit_wait(queue, {signal, Comparison::equal, 0});
    }
  } else if (type == kVendorPacket && packet.value_barrier.format == kValueBarrier) {
    const ValueBarrierPacket& wait = packet.value_barrier;
    if (wait.signal) api::submit_wait(queue, {wait.signal, wait.comparison, wait.value, wait.mask});
  } else {
    give_up("a packet that is neither a kernel nor a barrier");
  }
  if (Signal* completion = packet.barrier.completion) {
    before_marker(queue);
    api::submit_decrement(queue, completion);
  }
}

void take_packets(Queue& queue) {
  const std::lock_guard<std::mutex> hold(queue.mutex);
  for (; queue.read < queue.written; ++queue.read) {
    Packet& packet = static_cast<Packet*>(queue.head.ring)[queue.read % queue.head.size];
    const int type = __atomic_load_n(&packet.header, __ATOMIC_ACQUIRE) & 0xff;
    if (type == kNoPacket) return;  // another thread is still writing it, and will ring
    take_packet(queue.in_core, packet, type);
    packet.header = kNoPacket;
  }
}

void store_signal(Signal* signal, int64_t value) {
  if (signal->kind == kDoorbell) return take_packets(*static_cast<Queue*>(signal->queue));
  api::signal_store(signal, value);
}

Result borrow_engine(Handle* queue, Agent to, Agent from, uint32_t count, Signal* const* signals,
                     Signal* completion) {
  const int device = device_of(from == kCpu ? to : from);
  return api::queue_borrow(queue, device < 0 ? 0 : device, signals, count, completion) ? kError
                                                                                       : kOk;
}

Result put_times(Signal* signal, uint64_t* times) {
  put(times, signal->start_ns);
  return put(times + 1, signal->end_ns);
}

}  // namespace

HSA(signal_create)(int64_t value, uint32_t, const Agent*, Signal** signal) {
  note_new_signal();
  return put(signal, api::signal_create(value));
}

HSA(amd_signal_create)(int64_t value, uint32_t, const Agent*, uint64_t, Signal** signal) {
  return hsa_signal_create(value, 0, nullptr, signal);
}

HSA(signal_destroy)(Signal* signal) {
  if (!signal) return kBadArgument;
  api::signal_destroy(signal);
  return kOk;
}

HSA(amd_signal_async_handler)(Signal* signal, Comparison comparison, int64_t value,
                              api::SignalHandler handler, void* data) {
  api::signal_handle({signal, comparison, value}, handler, data);
  return kOk;
}

// The driver's lock orders everything, so the forms of a call do not differ.
// clang-format off
#define IN_ORDERS(name, first, second, type, parameters, result) \
  VRAMLAB_EXPORT type hsa_##name##_##first parameters { return result; } \
  VRAMLAB_EXPORT type hsa_##name##_##second parameters { return result; }
#define READS(...) IN_ORDERS_OF(relaxed, scacquire, __VA_ARGS__)
#define WRITES(...) IN_ORDERS_OF(relaxed, screlease, __VA_ARGS__)
#define IN_ORDERS_OF(first, second, name, ...) IN_ORDERS(name, first, second, __VA_ARGS__)

READS(signal_load, int64_t, (Signal* signal), api::signal_load(signal))
READS(signal_wait, int64_t, (Signal* signal, Comparison is, int64_t value, uint64_t timeout_ns),
      api::signal_wait({signal, is, value}, timeout_ns))
WRITES(signal_store, void, (Signal* signal, int64_t value), store_signal(signal, value))
WRITES(signal_silent_store, void, (Signal* signal, int64_t value), store_signal(signal, value))
WRITES(signal_add, void, (Signal* signal, int64_t value), api::signal_add(signal, value))
WRITES(signal_subtract, void, (Signal* signal, int64_t value), api::signal_add(signal, -value))
READS(queue_load_read_index, uint64_t, (Queue* queue), queue->read)
READS(queue_load_write_index, uint64_t, (Queue* queue), queue->written)
WRITES(queue_add_write_index, uint64_t, (Queue* queue, uint64_t count),
       queue->written.fetch_add(count))
// clang-format on

HSA(queue_create)(Agent agent, uint32_t size, uint32_t type, void*, void*, uint32_t, uint32_t,
                  Queue** out) {
  Handle in_core;
  if (!out || size == 0) return kBadArgument;
  if (use_device(device_of(agent)) || api::queue_open(&in_core, device_of(agent))) {
    return kOutOfResources;
  }
  note_new_queue();
  auto* ring = static_cast<Packet*>(aligned_alloc(sizeof(Packet), size * sizeof(Packet)));
  for (uint32_t index = 0; index < size; ++index) ring[index].header = kNoPacket;
  Queue* queue = *out = new Queue();
  queue->head = {type, kTakesKernels, ring, &queue->doorbell, size, 0, in_core};
  queue->in_core = in_core;
  return kOk;
}

HSA(queue_destroy)(Queue* queue) {
  api::queue_close(queue->in_core);
  free(queue->head.ring);
  delete queue;
  return kOk;
}

HSA(amd_profiling_get_dispatch_time)(Agent, Signal* signal, uint64_t* times) {
  return put_times(signal, times);
}

HSA(amd_profiling_get_async_copy_time)(Signal* signal, uint64_t* times) {
  return put_times(signal, times);
}

HSA(amd_memory_copy_engine_status)(Agent, Agent, uint32_t* idle) { return put(idle, 0b11u); }
HSA(amd_memory_get_preferred_copy_engine)(Agent, Agent, uint32_t* mask) { return put(mask, 0u); }

HSA(amd_memory_async_copy)(Address to, Agent to_agent, Address from, Agent from_agent,
                           size_t size_bytes, uint32_t count, Signal* const* signals,
                           Signal* completion) {
  Handle queue;
  if (borrow_engine(&queue, to_agent, from_agent, count, signals, completion)) return kError;
  api::submit_copy(queue, {to, size_bytes}, {from, size_bytes}, size_bytes, 1);
  api::submit_decrement(queue, completion);
  return kOk;
}

// Two copies on one engine do not overtake each other, but HIP does not rely on that.
HSA(amd_memory_async_copy_on_engine)(Address to, Agent to_agent, Address from, Agent from_agent,
                                     size_t size_bytes, uint32_t count, Signal* const* signals,
                                     Signal* completion) {
  return hsa_amd_memory_async_copy(to, to_agent, from, from_agent, size_bytes, count, signals,
                                   completion);
}

HSA(amd_memory_async_copy_rect)(const PitchedPointer* to, const Extent* to_corner,
                                const PitchedPointer* from, const Extent* from_corner,
                                const Extent* size, Agent agent, int, uint32_t count,
                                Signal* const* signals, Signal* completion) {
  Handle queue;
  if (borrow_engine(&queue, agent, agent, count, signals, completion)) return kError;
  for (uint32_t z = 0; z < size->z; ++z) {
    const auto rows = [&](const PitchedPointer& box, const Extent& at) {
      return api::Rows{box.base + (at.z + z) * box.slice + at.y * box.pitch + at.x, box.pitch};
    };
    api::submit_copy(queue, rows(*to, *to_corner), rows(*from, *from_corner), size->x, size->y);
  }
  api::submit_decrement(queue, completion);
  return kOk;
}

HSA(memory_copy)(void* to, const void* from, size_t size_bytes) {
  memmove(to, from, size_bytes);
  return kOk;
}

}  // namespace vramlab::hsa
