// The host's own accesses to pinned memory that a copy is still using. The pages are protected
// until the host has seen the copy finish, so any code that touches them faults, in any language.
// The fault is reported, and the access then goes ahead as it would have. An access to other
// bytes of such a page runs as a single step, after which the page is protected again.
//
// Not watched: pitched copies, copies beside a host callback, and the oldest past kGuardLimit.
// Registered memory is watched in whole pages and for downloads alone, and a block that has been
// passed to a system call in whole pages. Stepping needs x86-64, is rationed, and opens the page to
// all threads. An upload's source also has the sampled check of ../watch.h.
#pragma once

#include "../watch.h"
#include "checking.h"

namespace vramlab {

// An upload comes with the watch on its source, which need not report the same write again.
void guard_upload(const Region& source, Point copy, SharedOrigin origin,
                  std::shared_ptr<SourceWatch> watch);
void guard_download(const Region& target, Point copy, SharedOrigin origin);

void end_guards_before(const Clock& clock);
void end_guards_in(Range range);

// Let the driver itself at these bytes, until `restore_guards` as it gives up its lock.
void lift_guards(Range range, bool writes);
void restore_guards();

void note_host_block(Range range);
void report_unlocated_accesses();
void add_unwatched_notes(Notes& notes);
void forget_unwatched();

}  // namespace vramlab
