#include "arena.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "faults.h"

namespace vramlab {
namespace {

constexpr uint64_t kChunkBytes = 32 * 1024 * kMiB;

struct Arenas {
  Arena device{kGranuleBytes};
  Arena pool{kBlockAlignment};
  Arena pinned{host_page_bytes()};
};

struct View {
  Range range;
};

struct Views : std::map<Address, View> {};  // of shared pages

void* map_lazily(uint64_t size_bytes, int flags = MAP_PRIVATE, Address address = 0) {
  void* mapped = mmap(bytes_at(address), size_bytes, PROT_READ | PROT_WRITE,
                      flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return mapped;
  // With huge pages, sampling one byte in a granule would cost all of it.
  madvise(mapped, size_bytes, MADV_NOHUGEPAGE);
  madvise(mapped, size_bytes, MADV_DONTDUMP);
  return mapped;
}

Status sharing_failure() {
  perror("vramlab: the host refused to map one allocation twice, or in part");
  return kUnknown;
}

// Shared pages keep their contents when they are discarded.
void zero_shared_pages(Range pages) {
  auto entry = first_ending_after(state<Views>(), pages.begin);
  for (; entry != state<Views>().end() && entry->first < pages.end; ++entry) {
    const Range part{std::max(pages.begin, entry->first),
                     std::min(pages.end, entry->second.range.end)};
    if (madvise(bytes_at(part.begin), part.size(), MADV_REMOVE) == 0) continue;
    memset(bytes_at(part.begin), 0, part.size());
  }
}

bool is_all_zero(const char* bytes, size_t size_bytes) {
  return bytes[0] == 0 && memcmp(bytes, bytes + 1, size_bytes - 1) == 0;
}

}  // namespace

void FreeList::insert(Range range) {
  if (range.size() == 0) return;
  by_address_[range.begin] = {range};
  by_size_.insert({range.size(), range.begin});
}

void FreeList::erase(Range range) {
  by_address_.erase(range.begin);
  by_size_.erase({range.size(), range.begin});
}

Address FreeList::take(uint64_t size_bytes) {
  const auto best = by_size_.lower_bound({size_bytes, 0});
  if (best == by_size_.end()) return 0;
  const Address address = best->second;
  take_exactly(span(address, size_bytes));
  return address;
}

bool FreeList::take_exactly(Range range) {
  const auto entry = first_ending_after(by_address_, range.begin);
  if (entry == by_address_.end() || !entry->second.range.contains(range)) return false;
  const Range whole = entry->second.range;
  erase(whole);
  insert({whole.begin, range.begin});
  insert({range.end, whole.end});
  return true;
}

Range FreeList::give(Range range) {
  const auto below = first_ending_after(by_address_, range.begin - 1);
  if (range.begin % boundary_ && below != by_address_.end() && below->first < range.begin) {
    range.begin = below->first;
    erase(below->second.range);
  }
  const Entry* above = lookup(by_address_, range.end);
  if (range.end % boundary_ && above) {
    range.end = above->range.end;
    erase(above->range);
  }
  insert(range);
  return range;
}

Status Arena::grow(uint64_t size_bytes) {
  const uint64_t needed = round_up(size_bytes, kGranuleBytes) + kGranuleBytes;
  uint64_t length = std::max(needed, kChunkBytes);
  void* mapped = map_lazily(length);
  if (mapped == MAP_FAILED) mapped = map_lazily(length = needed);
  if (mapped == MAP_FAILED) {
    fprintf(stderr,
            "vramlab: the host refused %lu bytes of address space; check `ulimit -v` and "
            "vm.overcommit_memory\n",
            length);
    return kUnknown;
  }
  const Address begin = round_up(reinterpret_cast<Address>(mapped), kGranuleBytes);
  chunks_.push_back(span(begin, length - kGranuleBytes));
  free_.give(chunks_.back());
  return kSuccess;
}

Status Arena::take(Address* address, uint64_t size_bytes, uint64_t alignment, Address hint) {
  size_bytes = round_up(size_bytes, unit_bytes_);
  alignment = std::max(alignment, unit_bytes_);
  const auto hand_out = [&](Address start) {
    if (has_sealed_) make_accessible(span(start, size_bytes));
    return store(address, start);
  };
  if (hint && hint % alignment == 0 && free_.take_exactly(span(hint, size_bytes))) {
    return hand_out(hint);
  }
  const uint64_t padded = size_bytes + alignment - unit_bytes_;
  Address found = free_.take(padded);
  if (!found) {
    VRAMLAB_TRY(grow(padded));
    found = free_.take(padded);
  }
  const Address aligned = round_up(found, alignment);
  if (padded > size_bytes) {
    free_.give(span(found, padded));
    free_.take_exactly(span(aligned, size_bytes));
  }
  return hand_out(aligned);
}

void Arena::seal(Range range) {
  has_sealed_ = true;
  mprotect(bytes_at(range.begin), range.size(), PROT_NONE);
}

void Arena::give(Range range) {
  range.end = round_up(range.end, unit_bytes_);
  const Range joined = free_.give(range);
  const Range pages = pages_around(range);
  discard_pages({std::max(pages.begin, joined.begin), std::min(pages.end, joined.end)});
}

bool Arena::owns(Address address) const {
  for (const Range& chunk : chunks_) {
    if (chunk.begin <= address && address < chunk.end) return true;
  }
  return false;
}

Arena& device_arena() { return state<Arenas>().device; }
Arena& pool_arena() { return state<Arenas>().pool; }
Arena& pinned_arena() { return state<Arenas>().pinned; }

uint64_t host_page_bytes() { return getpagesize(); }

Range pages_within(Range range) {
  const Address begin = round_up(range.begin, host_page_bytes());
  return {begin, std::max(begin, round_down(range.end, host_page_bytes()))};
}

Range pages_around(Range range) {
  return {round_down(range.begin, host_page_bytes()), round_up(range.end, host_page_bytes())};
}

void discard_pages(Range range) {
  const Range pages = pages_within(range);
  if (pages.size()) madvise(bytes_at(pages.begin), pages.size(), MADV_DONTNEED);
}

void zero_fill(Range range) {
  const Range pages = pages_within(range);
  if (pages.size() < kMiB || madvise(bytes_at(pages.begin), pages.size(), MADV_DONTNEED) != 0) {
    memset(bytes_at(range.begin), 0, range.size());
    return;
  }
  zero_shared_pages(pages);
  memset(bytes_at(range.begin), 0, pages.begin - range.begin);
  memset(bytes_at(pages.end), 0, range.end - pages.end);
}

static bool is_mostly_zero(Range range) {
  constexpr uint64_t kSamples = 7;
  for (uint64_t sample = 1; sample <= kSamples; ++sample) {
    // Off the round offsets, where a sampled pattern would be.
    const Address at = range.begin + range.size() / (kSamples + 2) * sample;
    if (!is_all_zero(bytes_at(at), 64)) return false;
  }
  return true;
}

void copy_to_device(Address to, Range from) {
  if (from.size() < kMiB || !is_mostly_zero(from)) {
    memmove(bytes_at(to), bytes_at(from.begin), from.size());
    return;
  }
  zero_fill({to, to + from.size()});
  for (uint64_t done = 0; done < from.size(); done += host_page_bytes()) {
    const uint64_t size_bytes = std::min(host_page_bytes(), from.size() - done);
    const char* source = bytes_at(from.begin + done);
    if (!is_all_zero(source, size_bytes)) memcpy(bytes_at(to + done), source, size_bytes);
  }
}

void make_accessible(Range range) {
  const Range pages = pages_around(range);
  mprotect(bytes_at(pages.begin), pages.size(), PROT_READ | PROT_WRITE);
}

static void copy_written_pages(Address to, Range from) {
  constexpr size_t kBatch = 512;
  constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;
  const uint64_t page_bytes = host_page_bytes();
  // Without the page map (some sandboxes hide it) every page has to be read.
  const int page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  for (Address batch = from.begin; batch < from.end; batch += kBatch * page_bytes) {
    uint64_t entries[kBatch];
    const size_t count = std::min<uint64_t>(kBatch, (from.end - batch) / page_bytes);
    const ssize_t length = count * sizeof *entries;
    const bool is_known =
        pread(page_map, entries, length, batch / page_bytes * sizeof *entries) == length;
    for (size_t index = 0; index < count; ++index) {
      if (is_known && !(entries[index] & kPresentOrSwapped)) continue;
      const Address page = batch + index * page_bytes;
      if (is_all_zero(bytes_at(page), page_bytes)) continue;
      memcpy(bytes_at(to + (page - from.begin)), bytes_at(page), page_bytes);
    }
  }
  if (page_map >= 0) close(page_map);
}

void move_pages(Address to, Range from) {
  make_accessible(from);
  copy_written_pages(to, from);
  discard_pages(from);
}

Status take_shared_pages(Address* home, uint64_t size_bytes) {
  void* mapped = map_lazily(size_bytes, MAP_SHARED);
  return mapped == MAP_FAILED ? sharing_failure() : store(home, mapped);
}

void give_shared_pages(Range home) { munmap(bytes_at(home.begin), home.size()); }

// From an old size of 0, mremap makes a second mapping. Unlike a file, that needs no descriptor.
Status show_shared_pages(Range view, Address home) {
  const int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
  if (mremap(bytes_at(home), 0, view.size(), flags, bytes_at(view.begin)) == MAP_FAILED) {
    return sharing_failure();
  }
  state<Views>()[view.begin] = {view};
  return kSuccess;
}

Status move_to_shared_pages(Range view, Address home) {
  freeze_pages(view);
  copy_written_pages(home, view);
  const Status status = show_shared_pages(view, home);
  if (status) make_accessible(view);
  return status;
}

void hide_shared_pages(Range view) {
  map_lazily(view.size(), MAP_PRIVATE | MAP_FIXED, view.begin);
  state<Views>().erase(view.begin);
}

bool is_mapped_on_host(Range range) {
  const Range pages = pages_around(range);
  return range.size() <= kLargestRequest && pages.begin < pages.end &&
         msync(bytes_at(pages.begin), pages.size(), MS_ASYNC) == 0;
}

}  // namespace vramlab
