// librocfft, which CuPy links but does not call. Any use of it starts with one of these.
#include "../../core/export.h"

constexpr int kFailure = 1;

#define REFUSED(name)                                                     \
  VRAMLAB_EXPORT int name() {                                             \
    return vramlab::api::refuse(#name, vramlab::kNoDeviceCode), kFailure; \
  }

REFUSED(rocfft_setup)
REFUSED(rocfft_plan_create)
