// Where vramlab's libraries are, and whether an environment leads to them.
#pragma once

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace check {

// With its final slash.
inline const char* library_folder() {
  static char folder[PATH_MAX];
  Dl_info ours;
  if (!folder[0] && dladdr(folder, &ours)) {
    const int length = basename(ours.dli_fname) - ours.dli_fname;
    snprintf(folder, sizeof folder, "%.*s", length, ours.dli_fname);
  }
  return folder;
}

inline bool starts_with(const char* text, const char* start) {
  return !strncmp(text, start, strlen(start));
}

inline bool is_entry_for(const char* entry, const char* name) {
  return starts_with(entry, name) && entry[strlen(name)] == '=';
}

inline const char* value_in(char* const* environment, const char* name) {
  for (; environment && *environment; ++environment) {
    if (is_entry_for(*environment, name)) return *environment + strlen(name) + 1;
  }
  return "";
}

inline bool leads_to_virtual_gpus(char* const* environment) {
  const char* const variables[] = {"LD_PRELOAD", "LD_LIBRARY_PATH"};
  for (const char* variable : variables) {
    const char* paths = value_in(environment, variable);
    if (strstr(paths, "/virtual/lib/cuda") || strstr(paths, "/virtual/lib/rocm")) return true;
  }
  return false;
}

}  // namespace check
