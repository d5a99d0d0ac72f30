// After CuPy's pool: slabs that are split and joined again, with a free list for each stream.
#include "holes.h"
#include "library.h"

namespace {

enum Flaw { none, slab_loses_one_in_a_hundred, slab_merges_across_streams };

template <size_t slab_bytes, Flaw flaw = none>
struct Slabs {
  std::map<int, Ranges> slabs;
  std::map<int, std::map<void*, Holes>> lists;
  size_t frees = 0;

  char* allocate(size_t size, int device, void* stream) {
    size = round_up(size, kAlignment);
    Holes& own = lists[device][stream];
    if (flaw == slab_merges_across_streams) gather(device, own);
    if (char* block = own.take(size)) return block;
    OnDevice scope(device);
    const size_t needed_bytes = round_up(size, kPageBytes);
    if (grow(std::max(needed_bytes, slab_bytes), device, own)) return own.take(size);
    API(DeviceSynchronize)();
    gather(device, own);
    if (char* block = own.take(size)) return block;
    release(device, own);
    return grow(needed_bytes, device, own) ? own.take(size) : nullptr;
  }

  bool grow(size_t size, int device, Holes& own) {
    char* start = from_driver(size);
    if (start) own.add(start, slabs[device][start] = size);
    return start;
  }

  void gather(int device, Holes& own) {
    for (auto& [stream, other] : lists[device]) {
      if (&other == &own) continue;
      for (const auto [start, size] : other.by_start) own.give(start, size, slabs[device]);
      other = {};
    }
  }

  void release(int device, Holes& own) {
    for (const auto [start, size] : Ranges(slabs[device])) {
      if (!own.has(start, size)) continue;
      own.remove(start);
      slabs[device].erase(start);
      to_driver(start, device);
    }
  }

  void free(char* block, size_t size, int device, void* stream) {
    if (flaw == slab_loses_one_in_a_hundred && ++frees % 100 == 0) return;
    lists[device][stream].give(block, round_up(size, kAlignment), slabs[device]);
  }
};

}  // namespace

LIBRARY(small_slabs, Slabs<32 * MiB>)
LIBRARY(large_slabs, Slabs<GiB>)

LIBRARY(slab_loses_one_in_a_hundred, Slabs<256 * MiB, slab_loses_one_in_a_hundred>)
LIBRARY(slab_merges_across_streams, Slabs<32 * MiB, slab_merges_across_streams>)
