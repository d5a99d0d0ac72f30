// Idle ranges within chunks of the driver's memory, handed out by best fit.
#pragma once

#include <cstddef>
#include <map>
#include <set>

namespace {

using Ranges = std::map<char*, size_t>;

struct Holes {
  Ranges by_start;
  std::set<std::pair<size_t, char*>> by_size;

  char* take(size_t size) {
    const auto best = by_size.lower_bound({size, nullptr});
    if (best == by_size.end()) return nullptr;
    char* start = best->second;
    if (const size_t room = remove(start); room > size) add(start + size, room - size);
    return start;
  }

  // Joins the range to its neighbours, but never one chunk to the next.
  void give(char* start, size_t size, const Ranges& chunks) {
    if (by_start.count(start + size) && !chunks.count(start + size)) size += remove(start + size);
    if (auto after = by_start.lower_bound(start); after != by_start.begin()) {
      const auto [before, room] = *std::prev(after);
      if (before + room == start && !chunks.count(start)) {
        size += remove(before);
        start = before;
      }
    }
    add(start, size);
  }

  bool has(char* start, size_t size) const { return by_size.count({size, start}); }

  void add(char* start, size_t size) {
    by_start[start] = size;
    by_size.emplace(size, start);
  }

  size_t remove(char* start) {
    const size_t size = by_start.extract(start).mapped();
    by_size.erase({size, start});
    return size;
  }
};

}  // namespace
