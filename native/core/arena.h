// Address space, and the host pages behind it.
//
// Arenas are a few huge, lazily backed, always readable and writable mappings that are never
// unmapped. So the number of kernel mappings does not grow with the number of blocks, untouched
// memory is free, and a stale access cannot crash the process.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "support.h"

namespace vramlab {

// Free ranges, handed out by best fit.
class FreeList {
 public:
  // Ranges are never joined across a multiple of `boundary`.
  explicit FreeList(uint64_t boundary = UINT64_MAX) : boundary_(boundary) {}

  Address take(uint64_t size_bytes);  // 0 if nothing fits
  bool take_exactly(Range range);
  Range give(Range range);  // gives the free range that it became part of

 private:
  struct Entry {
    Range range;
  };

  void insert(Range range);
  void erase(Range range);

  uint64_t boundary_;
  std::map<Address, Entry> by_address_;
  std::set<std::pair<uint64_t, Address>> by_size_;
};

class Arena {
 public:
  explicit Arena(uint64_t unit_bytes) : unit_bytes_(unit_bytes) {}

  // Fails with kUnknown, never with kOutOfMemory: a host's limit is not a GPU's.
  Status take(Address* address, uint64_t size_bytes, uint64_t alignment = 0, Address hint = 0);
  void give(Range range);
  // Make a range that has been given back fault on the host, until it is taken again.
  void seal(Range range);
  bool owns(Address address) const;

 private:
  Status grow(uint64_t size_bytes);

  uint64_t unit_bytes_;
  bool has_sealed_ = false;
  FreeList free_;
  std::vector<Range> chunks_;
};

Arena& device_arena();  // plain blocks and reservations
Arena& pool_arena();
Arena& pinned_arena();

uint64_t host_page_bytes();
Range pages_within(Range range);
Range pages_around(Range range);
// Give whole pages back to the host; they read as zero afterwards.
void discard_pages(Range range);
void zero_fill(Range range);
// From host memory. A large source that is mostly zeros costs the device only its other pages.
void copy_to_device(Address to, Range from);
// Undo any protection that the program has put on part of an arena.
void make_accessible(Range range);
// Move contents to untouched memory, at a cost that depends on how much was ever written.
void move_pages(Address to, Range from);
// Shared pages can be shown at several addresses. Each place costs a kernel mapping.
Status take_shared_pages(Address* home, uint64_t size_bytes);
void give_shared_pages(Range home);
Status show_shared_pages(Range view, Address home);
// The same for a range that is in use, whose contents go along. Other threads may be writing to it.
Status move_to_shared_pages(Range view, Address home);
void hide_shared_pages(Range view);  // which leaves it as untouched as the rest of its arena
bool is_mapped_on_host(Range range);

}  // namespace vramlab
