// After TensorFlow's BFC allocator: one best-fit list for each device, and nothing is ever given
// back. A stream that allocates is first made to wait for what the others have freed.
#pragma once

#include "holes.h"
#include "library.h"

namespace {

enum Flaw { none, arena_waits_only_once };

// With a capacity it takes that much at a device's first request. Without, it grows by doubling.
template <size_t capacity_bytes = 0, Flaw flaw = none>
struct Arena {
  struct Stream {
    void* event = nullptr;
    size_t frees = 0;
    std::map<void*, size_t> awaited_frees;  // of each other stream
  };
  struct Device {
    Ranges regions;
    Holes holes;
    std::map<void*, Stream> streams;
    size_t next_region_bytes = kPageBytes;
  };
  std::map<int, Device> devices;

  char* allocate(size_t size, int device, void* stream) {
    OnDevice scope(device);
    Device& arena = devices[device];
    size = round_up(size, kAlignment);
    char* block = arena.holes.take(size);
    if (!block && grow(arena, round_up(size, kPageBytes))) block = arena.holes.take(size);
    if (block) follow_frees(arena, stream);
    return block;
  }

  bool grow(Device& arena, size_t size) {
    if (capacity_bytes) {
      return arena.regions.empty() && size <= capacity_bytes && add_region(arena, capacity_bytes);
    }
    size_t wanted_bytes = std::max(size, arena.next_region_bytes);
    while (!add_region(arena, wanted_bytes)) {
      if (wanted_bytes == size) return false;
      wanted_bytes = std::max(size, wanted_bytes / 2);
    }
    arena.next_region_bytes = std::min(2 * arena.next_region_bytes, GiB);
    return true;
  }

  bool add_region(Device& arena, size_t size) {
    char* start = from_driver(size);
    if (start) arena.holes.add(start, arena.regions[start] = size);
    return start;
  }

  void follow_frees(Device& arena, void* stream) {
    Stream& own = arena.streams[stream];
    for (auto& [handle, other] : arena.streams) {
      if (handle == stream || !other.event) continue;
      size_t& awaited = own.awaited_frees[handle];
      if (awaited == other.frees || (flaw == arena_waits_only_once && awaited)) continue;
      if (API(StreamWaitEvent)(stream, other.event, 0)) API(StreamSynchronize)(handle);
      awaited = other.frees;
    }
  }

  void free(char* block, size_t size, int device, void* stream) {
    OnDevice scope(device);
    Device& arena = devices[device];
    mark(arena.streams[stream].event, stream);
    ++arena.streams[stream].frees;
    arena.holes.give(block, round_up(size, kAlignment), arena.regions);
  }
};

}  // namespace
