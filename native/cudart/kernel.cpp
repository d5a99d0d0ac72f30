// Kernels. Device code cannot run here, so a launch fails and names its kernel. The exceptions
// are PyTorch's sleep kernel, and kernels that the caller declares and then runs on the CPU.
#include <cxxabi.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <vector>

#include "../core/api.h"
#include "runtime.h"

namespace cudart {

struct Dim3 {
  unsigned x, y, z;
};

struct LaunchConfiguration {
  Dim3 grid;
  Dim3 block;
  size_t shared_bytes;
  Handle stream;
};

namespace {

constexpr char kSleepKernel[] = "11spin_kernelEl";  // the end of its mangled name

struct Kernel {
  const void* host_function;
  const char* mangled_name;
};
using Module = std::vector<Kernel>;

std::mutex modules_mutex;
thread_local std::vector<LaunchConfiguration> configurations;

// Never destroyed: libraries unregister their modules while the process exits.
std::list<Module>& modules() {
  static auto& all = *new std::list<Module>;
  return all;
}

// PyTorch registers tens of thousands of kernels as it loads, and hardly any is ever looked up.
const char* mangled_name(const void* host_function) {
  const std::lock_guard lock(modules_mutex);
  for (const Module& module : modules()) {
    for (const Kernel& kernel : module) {
      if (kernel.host_function == host_function) return kernel.mangled_name;
    }
  }
  return "(unregistered)";
}

int refuse_kernel(const void* host_function) {
  const char* mangled = mangled_name(host_function);
  char* readable = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
  const int code = refuse("kernel", readable ? readable : mangled);
  std::free(readable);
  vramlab::api::explain_own_kernels(host_function);
  return code;
}

int launch(const void* host_function, Handle stream) {
  if (!std::strstr(mangled_name(host_function), kSleepKernel)) return refuse_kernel(host_function);
  return with_context([&] { return vramlab_hold(stream); });
}

}  // namespace

// vramlab_kernel on a given device and for a given source line, in one call from Python.
EXPORT int vramlab_runtime_kernel(int device, Handle stream, const char* name, const char* site,
                                  const vramlab_range* ranges, int count) {
  return at_site(device, site, [&] { return vramlab_kernel(stream, name, ranges, count); });
}

EXPORT int cudaGetLastError();

// PyTorch takes the last error after a launch. Programs count on that to clear a stale one.
EXPORT int vramlab_runtime_checked_kernel(int device, Handle stream, const char* name,
                                          const char* site, const vramlab_range* ranges,
                                          int count) {
  const int code = vramlab_runtime_kernel(device, stream, name, site, ranges, count);
  const int last_code = cudaGetLastError();
  return code ? code : last_code;
}

EXPORT int vramlab_runtime_has_streams() {
  vramlab_ledger ledger;
  return vramlab_read_ledger(&ledger) == kSuccess && ledger.streams > 0;
}

// What nvcc's generated code calls. Trailing parameters that are not needed are left out.

EXPORT void* __cudaRegisterFatBinary() {
  const std::lock_guard lock(modules_mutex);
  return &modules().emplace_back();
}

EXPORT void __cudaRegisterFunction(void* module, const void* host_function, char* /*device_side*/,
                                   const char* name) {
  const std::lock_guard lock(modules_mutex);
  static_cast<Module*>(module)->push_back({host_function, name});
}

EXPORT void __cudaUnregisterFatBinary(void* module) {
  const std::lock_guard lock(modules_mutex);
  *static_cast<Module*>(module) = Module();
}

// Variables can be reached only by kernels and by the symbol functions, which are all refused.
EXPORT void __cudaRegisterVar() {}
EXPORT void __cudaRegisterHostVar() {}
EXPORT void __cudaRegisterUnifiedTable() {}
EXPORT void __cudaRegisterFatBinaryEnd() {}
EXPORT char __cudaInitModule() { return 1; }

// The host reaches a managed variable through `pointer` with no call. Its first value is in the
// device code, so it cannot be had.
EXPORT void __cudaRegisterManagedVar(void*, void** pointer, char*, const char* name, int,
                                     size_t size_bytes) {
  constexpr size_t kAlignment = 256;
  *pointer = std::aligned_alloc(kAlignment, (size_bytes / kAlignment + 1) * kAlignment);
  std::memset(*pointer, 0, size_bytes);
  std::fprintf(stderr, "vramlab: the __managed__ variable %s starts as zeros here\n", name);
}

EXPORT unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes,
                                            Handle stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return kSuccess;
}

EXPORT int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes,
                                      Handle* stream) {
  if (configurations.empty()) return record(kInvalidValue);
  const LaunchConfiguration& configuration = configurations.back();
  *grid = configuration.grid;
  *block = configuration.block;
  *shared_bytes = configuration.shared_bytes;
  *stream = configuration.stream;
  configurations.pop_back();
  return kSuccess;
}

EXPORT int __cudaGetKernel(const void** kernel, const void* host_function) {
  *kernel = host_function;
  return kSuccess;
}

#define LAUNCHER(name)                                                                    \
  EXPORT int name(const void* kernel, Dim3, Dim3, void**, size_t, Handle stream) {        \
    return launch(kernel, stream);                                                        \
  }                                                                                       \
  EXPORT int name##_ptsz(const void* kernel, Dim3, Dim3, void**, size_t, Handle stream) { \
    return launch(kernel, per_thread(stream));                                            \
  }

LAUNCHER(__cudaLaunchKernel)
LAUNCHER(cudaLaunchKernel)
LAUNCHER(cudaLaunchCooperativeKernel)

EXPORT int cudaLaunchKernelExC(const LaunchConfiguration* configuration, const void* kernel) {
  return configuration ? launch(kernel, configuration->stream) : record(kInvalidValue);
}

EXPORT int cudaLaunchKernelExC_ptsz(const LaunchConfiguration* configuration, const void* kernel) {
  return configuration ? launch(kernel, per_thread(configuration->stream)) : record(kInvalidValue);
}

// These prepare a launch, so the kernel's name says more than their own.

EXPORT int cudaFuncGetAttributes(void*, const void* kernel) { return refuse_kernel(kernel); }

EXPORT int cudaFuncSetAttribute(const void* kernel) { return refuse_kernel(kernel); }

EXPORT int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int*, const void* kernel) {
  return refuse_kernel(kernel);
}

EXPORT int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int*, const void* kernel) {
  return refuse_kernel(kernel);
}

}  // namespace cudart
