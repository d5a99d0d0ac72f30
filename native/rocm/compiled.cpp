// libamdhip64: what hipcc's generated code calls. None of it starts the driver or counts as a use
// of device code; the launch does. Trailing parameters that are not needed are left out.
#include <stdlib.h>
#include <string.h>

#include "hip_abi.h"

using namespace vramlab;

namespace {

// Lists of the C library's memory, since this library does without the C++ one.
template <class Node>
void push(Node*& list, Node node) {
  node.next = list;
  list = static_cast<Node*>(malloc(sizeof node));
  if (!list) abort();
  *list = node;
}

template <class Node>
Node pop(Node*& list) {
  const Node node = *list;
  free(list);
  list = node.next;
  return node;
}

struct ManagedVariable {
  void* storage;
  ManagedVariable* next;
};

struct FatBinary {
  ManagedVariable* variables;
};

struct Dim3 {
  unsigned x, y, z;
};

struct Configuration {
  Dim3 grid, block;
  size_t shared_bytes;
  Handle stream;
  Configuration* next;
};

thread_local Configuration* configurations = nullptr;  // a launch's arguments may launch too

Status pop_configuration(Dim3* grid, Dim3* block, size_t* shared_bytes, Handle* stream) {
  if (!configurations) return kInvalidValue;
  const Configuration configuration = pop(configurations);
  give(grid, configuration.grid);
  give(block, configuration.block);
  give(shared_bytes, configuration.shared_bytes);
  give(stream, configuration.stream);
  return kSuccess;
}

}  // namespace

VRAMLAB_EXPORT void* __hipRegisterFatBinary() { return calloc(1, sizeof(FatBinary)); }

VRAMLAB_EXPORT void __hipUnregisterFatBinary(void* handle) {
  auto* binary = static_cast<FatBinary*>(handle);
  while (binary && binary->variables) free(pop(binary->variables).storage);
  free(binary);
}

// The host reaches a managed variable through `pointer` with no call, so it needs storage. Plain
// memory will do where no kernel runs.
VRAMLAB_EXPORT void __hipRegisterManagedVar(void* handle, void** pointer, const void* initial,
                                            const char* /*name*/, size_t size_bytes,
                                            unsigned alignment) {
  if (posix_memalign(pointer, alignment > 16 ? alignment : 16, size_bytes)) abort();
  memcpy(*pointer, initial, size_bytes);
  if (handle) push(static_cast<FatBinary*>(handle)->variables, {*pointer, nullptr});
}

// Only calls that are refused can reach any of these.
VRAMLAB_EXPORT void __hipRegisterFunction() {}
VRAMLAB_EXPORT void __hipRegisterSurface() {}
VRAMLAB_EXPORT void __hipRegisterTexture() {}
VRAMLAB_EXPORT void __hipRegisterVar() {}

HIP(__hipPushCallConfiguration, (Dim3 grid, Dim3 block, size_t shared_bytes, Handle stream),
    (push(configurations, {grid, block, shared_bytes, stream, nullptr}), kSuccess))
HIP(__hipPopCallConfiguration, (Dim3 * grid, Dim3* block, size_t* shared_bytes, Handle* stream),
    pop_configuration(grid, block, shared_bytes, stream))

// The older way to launch, which ends in hipLaunchByPtr.
HIP(hipConfigureCall, (), kSuccess)
HIP(hipSetupArgument, (), kSuccess)

// The compiler's conversions for _Float16 on the host. <math.h> would double the time to compile.

VRAMLAB_EXPORT float __gnu_h2f_ieee(uint16_t half) {
  const int exponent = half >> 10 & 31, fraction = half & 1023;
  float magnitude = fraction ? __builtin_nanf("") : __builtin_inff();
  if (exponent == 0) {
    magnitude = __builtin_ldexpf(fraction, -24);
  } else if (exponent < 31) {
    magnitude = __builtin_ldexpf(1024 + fraction, exponent - 25);
  }
  return half >> 15 ? -magnitude : magnitude;
}

VRAMLAB_EXPORT uint16_t __gnu_f2h_ieee(float value) {
  const int sign = __builtin_signbit(value) ? 0x8000 : 0;
  const float magnitude = __builtin_fabsf(value);
  if (__builtin_isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520) return sign | 0x7c00;
  const int exponent = magnitude < 0x1p-14f ? -14 : __builtin_ilogbf(magnitude);
  // The leading bit, and any carry from rounding, add to the exponent.
  return sign |
         (((exponent + 14) << 10) + __builtin_lrintf(__builtin_ldexpf(magnitude, 10 - exponent)));
}
