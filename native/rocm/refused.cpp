// libamdhip64: a refusal for every function of exports.map. They are weak, so the linker takes any
// other definition instead. A function that returns something other than a status must have one.
#include "hip_abi.h"

using namespace vramlab;

// Not inlined, because hundreds of copies would slow the build.
__attribute__((noinline)) static Status refuse(const char* function, const char* reason) {
  return hip::remember(api::refuse(function, reason));
}

#define REFUSED(name, reason) \
  VRAMLAB_EXPORT __attribute__((weak)) Status name() { return refuse(#name, reason); }

#include "hip_refusals.inc"
