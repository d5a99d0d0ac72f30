// Gates: work that stands for a kernel as long as a test needs. See vramlab.h.
#pragma once

#include "stream.h"

namespace vramlab {

// For a stream whose next work is a gate, with nothing ahead of it. False while that holds.
bool pass_gate(Stream& stream, Need need);

// Note that the host was refused `object`, and say whether it seems to be waiting by asking.
bool is_waiting_by_asking(Handle object);
// A host that queues work between two questions is not just waiting.
void forget_questions();

}  // namespace vramlab
