// Pinned sources of copies. The driver does not see the host's writes, so it looks for their
// effect.
//
// On hardware a copy may run at any time until the host has seen it finish. So a watch lasts that
// long, even if the copy ran early here because a kernel needed its bytes.
#pragma once

#include "tasks.h"

namespace vramlab {

class SourceWatch {
 public:
  SourceWatch(const Region& source, SharedOrigin origin);

  // Report a race, once, if the source has changed since the copy was queued.
  void check();
  void dismiss() { has_reported_ = true; }
  Range range() const { return source_.extent(); }

 private:
  Region source_;
  SharedOrigin origin_;
  uint64_t fingerprint_;
  bool has_reported_ = false;
};

void watch_until_seen(std::shared_ptr<SourceWatch> watch, Point copy);
void check_watches();
void forget_watches();

// Each of these checks a watch for the last time, because its source may rightly change next.
void end_watches_before(const Clock& clock);
void end_watches_in(Range range);

}  // namespace vramlab
