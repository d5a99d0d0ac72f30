#include "tasks.h"

#include <string.h>

#include "arena.h"
#include "blocks.h"
#include "check/guards.h"
#include "defects.h"
#include "watch.h"

namespace vramlab {
namespace {

uint64_t total_staged_bytes = 0;
thread_local bool thread_drops_bytes = false;

bool is_still_there(const Region& region, const Origin& origin) {
  const Range extent = region.extent();
  const bool is_pageable = region.space == Space::pageable;
  if (is_pageable ? !region.is_captured || is_mapped_on_host(extent) : is_backed(extent))
    return true;
  report_stale_access(origin, extent);
  return false;
}

void copy_rows(const Region& to, const Region& from) {
  for (uint64_t row = 0; row < to.height; ++row) {
    // Two device addresses may show the same pages, which must not be cleared before they are read.
    if (to.space == Space::device && from.space != Space::device) {
      copy_to_device(to.row(row).begin, from.row(row));
    } else {
      memmove(bytes_at(to.row(row).begin), bytes_at(from.row(row).begin), to.width_bytes);
    }
  }
}

// What a program is about to look at should not be left-overs, but touching pages costs memory.
void clear_if_small(const Region& to) {
  if (to.width_bytes * to.height > (to.space == Space::device ? 4096 : kMiB)) return;
  for (uint64_t row = 0; row < to.height; ++row) {
    memset(bytes_at(to.row(row).begin), 0, to.width_bytes);
  }
}

}  // namespace

uint64_t staged_bytes() { return total_staged_bytes; }
bool is_dropping_bytes() { return thread_drops_bytes; }

CopyTask::~CopyTask() {
  if (staging_) total_staged_bytes -= from_.extent().size();
}

void CopyTask::stage() {
  const uint64_t width_bytes = from_.width_bytes;
  staging_.reset(new char[width_bytes * from_.height]);
  const Region packed{reinterpret_cast<Address>(staging_.get()), width_bytes, width_bytes,
                      from_.height};
  copy_rows(packed, from_);
  from_ = packed;
  total_staged_bytes += packed.extent().size();
}

void CopyTask::run() {
  if (!is_still_there(from_, *origin_) || !is_still_there(to_, *origin_)) return;
  if (watch_) watch_->check();
  spoil_noted_writes();
  if (from_.space != Space::device) lift_guards(from_.extent(), false);
  if (to_.space != Space::device) lift_guards(to_.extent(), true);
  from_.is_dropped ? clear_if_small(to_) : copy_rows(to_, from_);
  if (to_.space != Space::device) return;
  note_write(to_.extent());
  if (from_.space == Space::device) spoil_peer_copy(to_.row(0), from_.address);
}

void FillTask::run() {
  if (!is_still_there(to_, *origin_)) return;
  spoil_noted_writes();
  note_write(to_.extent());
  if (to_.space != Space::device) lift_guards(to_.extent(), true);
  for (uint64_t index = 0; index < to_.height; ++index) {
    const Range row = to_.row(index);
    char* bytes = bytes_at(row.begin);
    if (value_ == 0 && to_.space == Space::device) {
      zero_fill(row);
    } else if (element_bytes_ == 1) {
      memset(bytes, value_, row.size());
    } else {
      memcpy(bytes, &value_, element_bytes_);
      for (uint64_t done = element_bytes_; done < row.size(); done *= 2) {
        memcpy(bytes + done, bytes, std::min(done, row.size() - done));
      }
    }
  }
}

}  // namespace vramlab

void vramlab_drop_bytes(int is_on) { vramlab::thread_drops_bytes = is_on; }
