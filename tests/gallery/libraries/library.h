// What the libraries share. Each exports NAME_allocate and NAME_free, with the signatures of
// PyTorch's pluggable allocators. -DHIP builds them for ROCm.
//
// A wait fails only once the context is lost. Nothing runs after that, so waits go unchecked.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "runtime.h"

// Several libraries may be loaded into one process, and must share no state.
namespace {

constexpr size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;
constexpr size_t kAlignment = 256, kPageBytes = 2 * MiB;

std::mutex lock;

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

#ifdef HIP
struct OnDevice {
  explicit OnDevice(int device) {
    hipGetDevice(&previous);
    hipSetDevice(device);
  }
  ~OnDevice() { hipSetDevice(previous); }
  int previous = 0;
};
#else
// Going back with cudaSetDevice would give a thread that had no context one on device 0.
struct OnDevice {
  explicit OnDevice(int device) {
    static std::map<int, void*> contexts;
    if (!contexts[device]) cuDevicePrimaryCtxRetain(&contexts[device], device);
    cuCtxPushCurrent_v2(contexts[device]);
  }
  ~OnDevice() {
    void* popped;
    cuCtxPopCurrent_v2(&popped);
  }
};
#endif

// Calls that give something back, by device. One that fails is made again later, in its order.
std::map<int, std::deque<std::function<int()>>> owed;

void settle(int device) {
  auto& calls = owed[device];
  if (calls.empty()) return;
  OnDevice scope(device);
  while (!calls.empty() && calls.front()() == 0) calls.pop_front();
}

void give_back(int device, std::function<int()> call) {
  owed[device].push_back(std::move(call));
  settle(device);
}

char* from_driver(size_t size) {
  void* block = nullptr;
  return API(Malloc)(&block, size) ? nullptr : static_cast<char*>(block);
}

void to_driver(char* block, int device) {
  give_back(device, [=] { return API(Free)(block); });
}

// Puts the event, which is made if it is null, behind the stream's work. Failing that, waits.
void mark(void*& event, void* stream) {
  constexpr unsigned without_timing = 2;
  if (!event && API(EventCreateWithFlags)(&event, without_timing)) event = nullptr;
  if (!event || API(EventRecord)(event, stream)) API(StreamSynchronize)(stream);
}

}  // namespace

#define LIBRARY(name, ...)                                                          \
  static __VA_ARGS__ name##_state;                                                  \
  extern "C" void* name##_allocate(size_t size, int device, void* stream) {         \
    std::lock_guard guard(lock);                                                    \
    settle(device);                                                                 \
    return size ? name##_state.allocate(size, device, stream) : nullptr;            \
  }                                                                                 \
  extern "C" void name##_free(char* block, size_t size, int device, void* stream) { \
    std::lock_guard guard(lock);                                                    \
    if (block) name##_state.free(block, size, device, stream);                      \
  }
