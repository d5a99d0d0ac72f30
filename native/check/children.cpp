// Following a process into children whose environment it has replaced or cleared.
#include <spawn.h>
#include <unistd.h>

#include "../core/check/gap.h"
#include "check.h"

namespace check {
namespace {

constexpr char kCheckLibrary[] = "libvramlab_check.so";
constexpr char kAuditLibrary[] = "libvramlab_audit.so";

struct Addition {
  const char* variable;
  const char* folder;
  const char* file;
};

size_t find_additions(char* const* environment, Addition* additions) {
  const char* folder = library_folder();
  size_t count = 0;
  if (!*value_in(environment, vramlab::kReportsVariable)) {
    additions[count++] = {vramlab::kReportsVariable, reports_root(), ""};
  }
  // LD_PRELOAD splits at spaces and has no quoting, but finds bare names on the search path.
  const bool has_space = strchr(folder, ' ');
  if (!strstr(value_in(environment, "LD_PRELOAD"), kCheckLibrary)) {
    additions[count++] = {"LD_PRELOAD", has_space ? "" : folder, kCheckLibrary};
  }
  if (has_space && !strstr(value_in(environment, "LD_LIBRARY_PATH"), folder)) {
    additions[count++] = {"LD_LIBRARY_PATH", folder, ""};
  }
  if (!leads_to_virtual_gpus(environment) &&
      !strstr(value_in(environment, "LD_AUDIT"), kAuditLibrary)) {
    additions[count++] = {"LD_AUDIT", folder, kAuditLibrary};
  }
  return count;
}

// Call `launch` with an environment that `--check` can see into. This allocates only on the stack.
template <class Launch>
int with_check(char* const* environment, Launch launch) {
  Addition additions[4];
  const size_t added = *reports_root() ? find_additions(environment, additions) : 0;
  if (!added) return launch(environment);
  size_t given = 0, count = 0;
  while (environment && environment[given]) ++given;
  char** entries = static_cast<char**>(__builtin_alloca((given + added + 1) * sizeof(char*)));
  for (size_t index = 0; index < given; ++index) {
    bool is_replaced = false;
    for (size_t each = 0; each < added; ++each) {
      is_replaced |= is_entry_for(environment[index], additions[each].variable);
    }
    if (!is_replaced) entries[count++] = environment[index];
  }
  for (size_t each = 0; each < added; ++each) {
    const auto [variable, folder, file] = additions[each];
    const char* theirs = value_in(environment, variable);
    const size_t size = strlen(variable) + strlen(theirs) + strlen(folder) + strlen(file) + 3;
    entries[count] = static_cast<char*>(__builtin_alloca(size));
    snprintf(entries[count++], size, "%s=%s%s%s%s", variable, theirs, *theirs ? ":" : "", folder,
             file);
  }
  entries[count] = nullptr;
  return launch(entries);
}

struct LibraryCalls {
  decltype(&execve) by_path = NEXT(execve);
  decltype(&execvpe) by_name = NEXT(execvpe);
  decltype(&fexecve) by_descriptor = NEXT(fexecve);
};

// Found as this library loads, since the loader must not be called between vfork and exec.
const LibraryCalls& library_calls() {
  static LibraryCalls calls{nullptr, nullptr, nullptr};
  if (!calls.by_path) calls = LibraryCalls();
  return calls;
}

__attribute__((constructor)) void prepare_for_children() {
  library_calls();
  library_folder();
}

}  // namespace
}  // namespace check

using check::library_calls;
using check::with_check;
using Words = char* const*;

EXPORT int execve(const char* path, Words words, Words given) noexcept {
  return with_check(given, [&](Words used) { return library_calls().by_path(path, words, used); });
}

EXPORT int execvpe(const char* name, Words words, Words given) noexcept {
  return with_check(given, [&](Words used) { return library_calls().by_name(name, words, used); });
}

EXPORT int fexecve(int file, Words words, Words given) noexcept {
  return with_check(given,
                    [&](Words used) { return library_calls().by_descriptor(file, words, used); });
}

EXPORT int execv(const char* path, Words words) noexcept { return execve(path, words, environ); }
EXPORT int execvp(const char* name, Words words) noexcept { return execvpe(name, words, environ); }

#define SPAWNER(name)                                                                           \
  EXPORT int name(pid_t* child, const char* program, const posix_spawn_file_actions_t* actions, \
                  const posix_spawnattr_t* attributes, Words words, Words given) {              \
    return with_check(given, [&](Words used) {                                                  \
      return NEXT(name)(child, program, actions, attributes, words, used);                      \
    });                                                                                         \
  }

SPAWNER(posix_spawn)
SPAWNER(posix_spawnp)
