// Contexts on devices that the process never uses. Each holds memory that others could have.
#pragma once

#include "checking.h"

namespace vramlab {

void note_context(int device);
void note_device_used(int device);
// Outside the lock: find the line behind the contexts that this thread's call has just made.
void locate_new_contexts();
void add_idle_context_notes(Notes& notes);
void forget_contexts();

}  // namespace vramlab
