// The loader runs this (LD_AUDIT) in a process whose environment has lost the virtual GPUs. Most
// such processes are helpers, and one is unchecked only if it looks for a GPU library.
#include <link.h>
#include <stdlib.h>

#include "../core/check/gap.h"
#include "installation.h"

namespace {

constexpr const char* kGpuLibraries[] = {"libcuda.so", "libcudart.so", "libamdhip64.so",
                                         "libhsa-runtime64.so"};

char reports_root[PATH_MAX];

}  // namespace

// Giving 0 unloads this library.
EXPORT unsigned la_version(unsigned version) {
  const char* root = getenv(vramlab::kReportsVariable);
  if (!root || check::leads_to_virtual_gpus(environ)) return 0;
  snprintf(reports_root, sizeof reports_root, "%s", root);
  return version < LAV_CURRENT ? version : LAV_CURRENT;
}

EXPORT char* la_objsearch(const char* name, uintptr_t*, unsigned flag) {
  static bool has_reported = false;
  const bool is_ours = strstr(name, "/virtual/lib/");
  for (const char* library : kGpuLibraries) {
    if (has_reported || is_ours || flag != LA_SER_ORIG) break;
    has_reported = check::starts_with(basename(name), library);
    if (!has_reported) continue;
    char reason[256];
    snprintf(reason, sizeof reason, "looked for %s, but its environment had lost the virtual GPUs",
             basename(name));
    vramlab::send_gap(reports_root, reason);
  }
  return const_cast<char*>(name);
}
