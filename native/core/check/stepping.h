// Letting a thread run one instruction on an open page, and no more.
#pragma once

#include <ucontext.h>

namespace vramlab {

// With the lock held, in a fault's handler. Once the instruction has run, the thread takes the lock
// again, and giving it up restores the guards. False where that cannot be arranged.
bool stop_after_instruction(ucontext_t& context);

}  // namespace vramlab
