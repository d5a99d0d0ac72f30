// The library that `vramlab exec --check` preloads into every process. It keeps only plain data,
// since it is used while a process exits, and between vfork and exec.
#pragma once

#include <dlfcn.h>

#include "../core/check/api.h"
#include "installation.h"
#include "vramlab.h"

// The definition that one of ours hides.
#define NEXT(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

namespace check {

// report.cpp: empty if this process was not started under `--check`.
const char* reports_root();

// callers.cpp
void provide_site(char* site, size_t capacity);
void find_caller(vramlab::api::Caller* caller);

// python_stack.cpp: the innermost line on this thread that is the user's, without taking the GIL.
bool read_python_line(char* site, size_t capacity);
bool can_read_python_lines();

}  // namespace check
