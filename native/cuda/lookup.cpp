// libcuda: finding functions by name, error texts, and the functions that are refused.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "cuda_abi.h"

using namespace vramlab;

namespace {

struct Revision {
  const char* name;
  int since_version;
  const char* suffix;
};

// Functions whose arguments changed after CUDA 3.2, newest first. Any other has at most a _v2.
constexpr Revision kRevisions[] = {
    {"cuCtxCreate", 12050, "_v4"},      {"cuCtxCreate", 11040, "_v3"},
    {"cuCtxGetDevice", 13000, "_v2"},   {"cuCtxGetDevice", 0, ""},
    {"cuCtxSynchronize", 13000, "_v2"}, {"cuCtxSynchronize", 0, ""},
    {"cuStreamGetCtx", 12050, "_v2"},   {"cuLaunchHostFunc", 13010, "_v2"},
    {"cuGetProcAddress", 12000, "_v2"}, {"cuGetProcAddress", 0, ""},
};

constexpr ErrorText kErrors[] = {
    {0, "CUDA_SUCCESS", "no error"},
    {1, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {2, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {3, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {4, "CUDA_ERROR_DEINITIALIZED", "driver shutting down"},
    {34, "CUDA_ERROR_STUB_LIBRARY", "CUDA driver is a stub library"},
    {100, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {101, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {201, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {217, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED",
     "peer access is not supported between these two devices"},
    {304, "CUDA_ERROR_OPERATING_SYSTEM", "OS call failed or operation not supported on this OS"},
    {400, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {500, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {600, "CUDA_ERROR_NOT_READY", "device not ready"},
    {700, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"},
    {704, "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", "peer access is already enabled"},
    {705, "CUDA_ERROR_PEER_ACCESS_NOT_ENABLED", "peer access has not been enabled"},
    {709, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "context is destroyed"},
    {711, "CUDA_ERROR_TOO_MANY_PEERS", "peer mapping resources exhausted"},
    {712, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
     "part or all of the requested memory range is already mapped"},
    {713, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
     "pointer does not correspond to a registered memory region"},
    {719, "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure"},
    {800, "CUDA_ERROR_NOT_PERMITTED", "operation not permitted"},
    {801, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    {999, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

Status error_text(int code, const char** text, const char* ErrorText::* member) {
  api::note_error_read(code);
  const ErrorText* entry = find_error(kErrors, code);
  VRAMLAB_TRY(give(text, entry ? entry->*member : nullptr));
  return entry ? kSuccess : kInvalidValue;
}

void* exported(const char* name, const char* revision, const char* twin) {
  char symbol[128];
  snprintf(symbol, sizeof symbol, "%s%s%s", name, revision, twin);
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return nullptr;
  void* function = dlsym(library, symbol);
  dlclose(library);
  return function;
}

const char* revision_of(const char* name, int version) {
  for (const Revision& revision : kRevisions) {
    if (!strcmp(name, revision.name) && version >= revision.since_version) return revision.suffix;
  }
  return exported(name, "_v2", "") ? "_v2" : "";
}

// NVIDIA's own runtime needs this private interface. Without it, the runtime's calls all fail
// before they reach the driver, and the process would look like one that wanted no GPU.
Status report_private_interface() {
  api::note_gap("uses a static or real CUDA runtime, which cannot run on virtual GPUs");
  return kNotFound;
}

void* find_function(const char* name, int version, uint64_t flags) {
  if (api::is_checking() && !strcmp(name, "cuGetExportTable")) {
    return reinterpret_cast<void*>(report_private_interface);
  }
  if (strncmp(name, "cu", 2) != 0 || name[2] < 'A' || name[2] > 'Z') return nullptr;
  const char* revision = revision_of(name, version);
  if (flags & cuda::kWantPerThreadStream) {
    if (void* twin = exported(name, revision, "_ptsz")) return twin;
    if (void* twin = exported(name, revision, "_ptds")) return twin;
  }
  return exported(name, revision, "");
}

}  // namespace

CU(cuGetErrorName, (int code, const char** text), error_text(code, text, &ErrorText::name))
CU(cuGetErrorString, (int code, const char** text), error_text(code, text, &ErrorText::description))

// An unknown name is a success with a null function; only the older form calls it an error.
VRAMLAB_EXPORT Status cuGetProcAddress_v2(const char* name, void** function, int version,
                                          uint64_t flags, int* is_missing) {
  if (!name || !function) return kInvalidValue;
  *function = find_function(name, version, flags);
  give<int>(is_missing, !*function);
  return kSuccess;
}

VRAMLAB_EXPORT Status cuGetProcAddress(const char* name, void** function, int version,
                                       uint64_t flags) {
  if (!name || !function) return kInvalidValue;
  *function = find_function(name, version, flags);
  return *function ? kSuccess : kNotFound;
}

#define CU_DEVICE_CODE(name) CU(name, (), api::refuse(__func__, kNoDeviceCode))
#define CU_ABSENT(name) CU(name, (), api::refuse(__func__, kAbsent))

CU_DEVICE_CODE(cuFuncGetAttribute)
CU_DEVICE_CODE(cuFuncSetAttribute)
CU_DEVICE_CODE(cuFuncSetCacheConfig)
CU_DEVICE_CODE(cuGraphLaunch)
CU_DEVICE_CODE(cuLaunchCooperativeKernel)
CU_DEVICE_CODE(cuLaunchKernel)
CU_DEVICE_CODE(cuLaunchKernel_ptsz)
CU_DEVICE_CODE(cuLaunchKernelEx)
CU_DEVICE_CODE(cuLaunchKernelEx_ptsz)
CU_DEVICE_CODE(cuLibraryLoadData)
CU_DEVICE_CODE(cuLinkAddData_v2)
CU_DEVICE_CODE(cuLinkComplete)
CU_DEVICE_CODE(cuLinkCreate_v2)
CU_DEVICE_CODE(cuModuleGetFunction)
CU_DEVICE_CODE(cuModuleLoad)
CU_DEVICE_CODE(cuModuleLoadData)
CU_DEVICE_CODE(cuModuleLoadDataEx)
CU_DEVICE_CODE(cuModuleUnload)
CU_DEVICE_CODE(cuOccupancyMaxActiveBlocksPerMultiprocessor)
CU_DEVICE_CODE(cuTensorMapEncodeTiled)
CU_ABSENT(cuDeviceGetLuid)
CU_ABSENT(cuGraphCreate)
CU_ABSENT(cuIpcGetEventHandle)
CU_ABSENT(cuIpcGetMemHandle)
CU_ABSENT(cuIpcOpenMemHandle_v2)
CU_ABSENT(cuMemAllocManaged)
CU_ABSENT(cuMemExportToShareableHandle)
CU_ABSENT(cuMemImportFromShareableHandle)
CU_ABSENT(cuMemcpy3D_v2)
CU_ABSENT(cuMemcpy3DAsync_v2)
CU_ABSENT(cuStreamBeginCapture_v2)
CU_ABSENT(cuStreamWaitValue32_v2)
