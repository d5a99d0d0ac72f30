// Which bytes a faulting instruction touches. The kernel gives only the first, and a vector load
// that begins at a sound byte may go on into others.
#pragma once

#include <ucontext.h>

#include "../support.h"

namespace vramlab {

// Just `fault`'s byte unless the instruction is one of the common x86-64 loads, stores and sums
// whose width is certain.
Range bytes_touched(Address fault, const ucontext_t& context);
// Whether it is in a function like strlen or memcmp, which loads more bytes than it looks at.
bool may_load_too_much(const ucontext_t& context);

}  // namespace vramlab
