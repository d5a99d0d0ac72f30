// libroctracer64, as far as CuPy links it. Neither function has a status to fail with.
#include "../../core/export.h"

using namespace vramlab;

VRAMLAB_EXPORT void roctracer_start() { api::refuse(__func__, kAbsent); }
VRAMLAB_EXPORT void roctracer_stop() { api::refuse(__func__, kAbsent); }
