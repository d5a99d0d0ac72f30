// libamdhip64: functions by their names, and the names that tracers and debuggers ask for.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "hip_abi.h"

using namespace vramlab;

namespace {

constexpr uint64_t kWantLegacyStream = 1, kWantPerThreadStream = 2;
constexpr int kFirstVersionWithR0600 = 600;

void* exported(const char* name, const char* suffix) {
  char symbol[128];
  snprintf(symbol, sizeof symbol, "%s%s", name, suffix);
  void* library = dlopen("libamdhip64.so.7", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return nullptr;
  void* function = dlsym(library, symbol);
  dlclose(library);
  return function;
}

// With the suffix if there is such a function, and otherwise without.
Status find_function(const char* name, const char* suffix, void** function, int* is_missing) {
  if (!name || !*name || !function) return kInvalidValue;
  *function = exported(name, suffix);
  if (!*function) *function = exported(name, "");
  give<int>(is_missing, !*function);
  return *function ? kSuccess : kInvalidValue;
}

Status find_entry_point(const char* name, void** function, uint64_t flags, int* is_missing) {
  if (flags > kWantPerThreadStream) return kInvalidValue;
  return find_function(name, flags == kWantPerThreadStream ? "_spt" : "", function, is_missing);
}

}  // namespace

// clang-format off
HIP(hipGetProcAddress, (const char* name, void** function, int version, uint64_t, int* is_missing),
    find_function(name, version >= kFirstVersionWithR0600 ? "R0600" : "", function, is_missing))
HIP(hipGetDriverEntryPoint, (const char* name, void** function, uint64_t flags, int* is_missing),
    find_entry_point(name, function, flags ? flags : kWantLegacyStream, is_missing))
HIP(hipGetDriverEntryPoint_spt,
    (const char* name, void** function, uint64_t flags, int* is_missing),
    find_entry_point(name, function, flags ? flags : kWantPerThreadStream, is_missing))
// clang-format on

// These have no status to refuse with.

#define NO_NAME(function) \
  VRAMLAB_EXPORT const char* function() { return api::refuse(__func__, kAbsent), "unknown"; }

NO_NAME(amd_dbgapi_get_build_name)
NO_NAME(amd_dbgapi_get_git_hash)
NO_NAME(hipApiName)
NO_NAME(hipGetCmdName)
NO_NAME(hipKernelNameRef)
NO_NAME(hipKernelNameRefByPtr)

VRAMLAB_EXPORT size_t amd_dbgapi_get_build_id() { return api::refuse(__func__, kAbsent), 0; }

VRAMLAB_EXPORT void hipRegisterTracerCallback() { api::refuse(__func__, kAbsent); }

VRAMLAB_EXPORT void __hipGetPCH(const char** header, unsigned* size_bytes) {
  api::refuse(__func__, kNoDeviceCode);
  give(header, "");
  give(size_bytes, 0u);
}
