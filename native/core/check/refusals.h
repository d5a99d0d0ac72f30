// Calls that failed, with no sign that the program noticed. A test of the result cannot be seen,
// so these are notes.
#pragma once

#include "checking.h"

namespace vramlab {

// This thread has got memory, or has freed some.
void excuse_retried_allocation(bool is_on_host);
void note_room_made();

void add_refusal_notes(Notes& notes);
void forget_refusals();

}  // namespace vramlab
