// Small things that every part of the core uses.
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include <algorithm>
#include <string>

#include "api.h"
#include "vramlab.h"

namespace vramlab {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kGranuleBytes = 2 * kMiB;
constexpr uint64_t kBlockAlignment = 512;
// More than any card has, and small enough that sums and rounding cannot overflow.
constexpr uint64_t kLargestRequest = uint64_t{1} << 46;

// State is made on first use, so that loading is inert, and is never destroyed, so that calls
// from other libraries' destructors and from driver threads stay safe while the process exits.
template <class State>
State& state() {
  static State* const instance = new State();
  return *instance;
}

constexpr uint64_t round_down(uint64_t value, uint64_t unit) { return value / unit * unit; }
constexpr uint64_t round_up(uint64_t value, uint64_t unit) {
  return round_down(value + unit - 1, unit);
}
constexpr unsigned bit(int device) { return 1u << device; }

inline char* bytes_at(Address address) { return reinterpret_cast<char*>(address); }

struct Range {
  Address begin = 0;
  Address end = 0;

  uint64_t size() const { return end - begin; }
  bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
  bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
};

// A range whose end saturates, so that an absurd size fails every containment test.
inline Range span(Address begin, uint64_t size_bytes) {
  return {begin, size_bytes > UINT64_MAX - begin ? UINT64_MAX : begin + size_bytes};
}

// In a map of disjoint entries keyed by their start, the first that ends after `address`.
template <class Map>
auto first_ending_after(Map& map, Address address) {
  auto entry = map.upper_bound(address);
  if (entry != map.begin() && std::prev(entry)->second.range.end > address) --entry;
  return entry;
}

template <class Map, class Key>
auto* lookup(Map& map, const Key& key) {
  const auto entry = map.find(key);
  return entry == map.end() ? nullptr : &entry->second;
}

template <class Value>
Status store(void* out, Value value) {
  if (!out) return kInvalidValue;
  __builtin_memcpy(out, &value, sizeof value);
  return kSuccess;
}

__attribute__((format(printf, 1, 2))) inline std::string format(const char* pattern, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(text, sizeof text, pattern, arguments);
  va_end(arguments);
  return text;
}

inline std::string describe_size(uint64_t size_bytes) {
  if (size_bytes < 1024) return format("%lu bytes", size_bytes);
  const int power = size_bytes < kMiB ? 1 : size_bytes < 1024 * kMiB ? 2 : 3;
  return format("%.4g %ciB", double(size_bytes) / (1 << 10 * power), "KMG"[power - 1]);
}

inline std::string describe(Range range) {
  return format("%lu bytes at 0x%lx", range.size(), range.begin);
}

}  // namespace vramlab
