#include "watch.h"

#include <string.h>

#include <algorithm>

#include "arena.h"
#include "blocks.h"
#include "check/guards.h"

namespace vramlab {
namespace {

// Past this, the oldest watch ends early.
constexpr size_t kWatchLimit = 256;

struct WatchedCopy {
  std::shared_ptr<SourceWatch> watch;
  Point point;
};

struct WatchedCopies : std::deque<WatchedCopy> {};

// Enough of a region to tell whether it has been reused: all of a small one, samples of a large.
uint64_t fingerprint(const Region& region) {
  constexpr uint64_t kSamples = 512;
  const uint64_t total = region.width_bytes * region.height;
  const uint64_t stride = std::max<uint64_t>(8, total / kSamples);
  lift_guards(region.extent(), false);
  uint64_t hash = 0;
  const auto mix = [&](uint64_t offset) {
    const uint64_t column = offset % region.width_bytes;
    const Address at = region.row(offset / region.width_bytes).begin + column;
    uint64_t word = 0;
    memcpy(&word, bytes_at(at), std::min<uint64_t>(8, region.width_bytes - column));
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  };
  for (uint64_t offset = 0; offset < total; offset += stride) mix(offset);
  mix(total - 1);
  return hash;
}

template <class Predicate>
void end_watches(Predicate is_over) {
  WatchedCopies& copies = state<WatchedCopies>();
  const auto ends = [&](const WatchedCopy& copy) {
    if (!is_over(copy)) return false;
    copy.watch->check();
    return true;
  };
  copies.erase(std::remove_if(copies.begin(), copies.end(), ends), copies.end());
}

}  // namespace

SourceWatch::SourceWatch(const Region& source, SharedOrigin origin)
    : source_(source), origin_(std::move(origin)), fingerprint_(fingerprint(source)) {}

void SourceWatch::check() {
  if (has_reported_ || !is_backed(range()) || fingerprint(source_) == fingerprint_) return;
  has_reported_ = true;
  add_finding(kRace, *origin_, nullptr,
              describe(*origin_) + " reads " + describe(range()) +
                  " of pinned memory, which changed after the copy was queued: the host did "
                  "not wait for it before writing");
}

void watch_until_seen(std::shared_ptr<SourceWatch> watch, Point copy) {
  WatchedCopies& copies = state<WatchedCopies>();
  if (copies.size() >= kWatchLimit) {
    copies.front().watch->check();
    copies.pop_front();
  }
  copies.push_back({std::move(watch), copy});
}

void forget_watches() {
  state<WatchedCopies>().clear();
  end_guards_in({0, UINT64_MAX});
}

void check_watches() {
  report_unlocated_accesses();
  for (const WatchedCopy& copy : state<WatchedCopies>()) copy.watch->check();
}

void end_watches_before(const Clock& clock) {
  end_guards_before(clock);
  end_watches([&](const WatchedCopy& copy) { return clock.covers(copy.point); });
}

void end_watches_in(Range range) {
  end_guards_in(range);
  end_watches([&](const WatchedCopy& copy) { return copy.watch->range().overlaps(range); });
}

}  // namespace vramlab
