// libhsa-runtime64: starting, and following which HIP function each thread is in.
//
// HSA's calls do not say why they are made: whether memory is for the program or for a stream's
// kernel arguments, or whether a signal is read for a query. HIP's hook for tracers tells.
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <initializer_list>

#include "hsa.h"

namespace vramlab::hsa {
namespace {

constexpr int kApiDomain = 3;

struct Call {
  bool allocates = true, unregisters = false, creates_stream = false;
  bool has_made_queue = false, awaits_kernel_arguments = false;
};

struct Bridging {
  api::QueueAction action;
  void* data;
  int status;
};

struct Hip {
  void* base;
  const char* (*name_of)(uint32_t call);
  Status (*create_event)(void** event);
  Status (*record_event)(void* event, void* stream);
  Status (*destroy_event)(void* event);
} hip;

std::atomic<bool> may_sleep{false};  // HIP spins while it waits, unless the program asks otherwise
thread_local Call current;
thread_local Bridging* bridging = nullptr;

bool has_any(const char* name, std::initializer_list<const char*> parts) {
  for (const char* part : parts) {
    if (strstr(name, part)) return true;
  }
  return false;
}

// Declining the call leaves its arguments unread, whose layout differs between versions.
int on_hip_call(int domain, uint32_t number, void*) {
  if (domain != kApiDomain) return -1;
  const char* name = hip.name_of(number);
  current = {has_any(name, {"Malloc", "Alloc", "MemCreate", "HostRegister"}),
             has_any(name, {"HostUnregister"}), has_any(name, {"StreamCreate"})};
  if (has_any(name, {"FreeAsync"})) api::note_free_to_pool();
  if (has_any(name, {"SetDeviceFlags"})) may_sleep = true;
  const bool waits = has_any(name, {"Synchronize", "Free", "Destroy", "Reset", "Unregister"});
  api::enter_hip_call({has_any(name, {"Query", "ElapsedTime"}),
                       has_any(name, {"HostFunc", "AddCallback"}),
                       may_sleep && waits && !has_any(name, {"Async", "EventDestroy"})});
  const int streams = current.creates_stream - has_any(name, {"StreamDestroy"});
  const int events = has_any(name, {"EventCreate"}) - has_any(name, {"EventDestroy"});
  if (streams || events) api::count_hip_objects(streams, events);
  return -1;
}

int find_queue(void* stream, api::QueueAction action, void* data) {
  Bridging request{action, data, kNotSupported};
  void* event;
  VRAMLAB_TRY(hip.create_event(&event));
  bridging = &request;
  const Status status = hip.record_event(event, stream);
  bridging = nullptr;
  hip.destroy_event(event);
  return status ? status : request.status;
}

template <class Function>
bool find(void* library, const char* name, Function** function) {
  return (*function = reinterpret_cast<Function*>(dlsym(library, name)));
}

// Any other client of HSA needs no following.
void follow_hip(const void* caller) {
  Dl_info code;
  void* library = dladdr(caller, &code) ? dlopen(code.dli_fname, RTLD_NOW | RTLD_NOLOAD) : nullptr;
  if (!library || !find(library, "hipApiName", &hip.name_of)) return;
  void (*trace)(decltype(on_hip_call)*);
  if (!find(library, "hipRegisterTracerCallback", &trace)) give_up("a HIP before 5.3");
  hip.base = code.dli_fbase;
  find(library, "hipEventCreate", &hip.create_event);
  find(library, "hipEventRecord", &hip.record_event);
  find(library, "hipEventDestroy", &hip.destroy_event);
  trace(on_hip_call);
}

bool is_in_hip(const void* address) {
  thread_local const void* known = nullptr;  // dladdr is slow
  thread_local bool verdict = false;
  if (address == known) return verdict;
  Dl_info code;
  known = address;
  return verdict = dladdr(address, &code) && code.dli_fbase == hip.base;
}

}  // namespace

bool is_for_program(bool is_on_host) {
  return current.allocates &&
         !(is_on_host ? current.has_made_queue : current.awaits_kernel_arguments);
}

bool is_unregistering() { return current.unregisters; }

// Any call may have to make the null stream first: a queue, room for kernel arguments, signals, and
// a staging buffer on the host, in that order.
void note_new_queue() { current.has_made_queue = current.awaits_kernel_arguments = hip.base; }
void note_new_signal() { current.awaits_kernel_arguments = false; }

void note_refused_allocation() {
  if (current.creates_stream) api::count_hip_objects(-1, 0);
  current.creates_stream = false;
}

void before_marker(Handle queue) {
  if (!bridging) return;
  bridging->status = bridging->action(queue, bridging->data);
  bridging = nullptr;
}

HSA(init)() {
  if (api::start_beneath_hip(find_queue)) return kOutOfResources;
  if (!hip.base) follow_hip(__builtin_return_address(0));
  current.allocates = !hip.base;
  return kOk;
}

HSA(shut_down)() { return kOk; }

// HIP waits for a handler by yielding until that has run, and makes no HSA call meanwhile.
VRAMLAB_EXPORT int sched_yield() {
  if (hip.base && is_in_hip(__builtin_return_address(0))) api::note_spinning();
  return syscall(SYS_sched_yield);
}

}  // namespace vramlab::hsa
