// Designs whose free waits for the block's stream, after which the block may go to any stream.
#include <thread>

#include "library.h"

namespace {

using Blocks = std::multimap<std::pair<int, size_t>, char*>;  // by device and size

char* take(Blocks& blocks, size_t size, int device) {
  const auto found = blocks.find({device, size});
  return found == blocks.end() ? nullptr : blocks.extract(found).mapped();
}

void flush(Blocks& blocks) {
  for (auto& [key, block] : blocks) to_driver(block, key.first);
  blocks.clear();
}

// After hardened_malloc: a block of up to 32 MiB rests until sixteen more have been freed.
struct Delayed {
  Blocks idle;
  std::deque<Blocks::value_type> resting;

  char* allocate(size_t size, int device, void*) {
    if (char* block = take(idle, size, device)) return block;
    OnDevice scope(device);
    if (char* block = from_driver(size)) return block;
    while (!resting.empty()) wake_oldest();
    flush(idle);
    return from_driver(size);
  }

  void free(char* block, size_t size, int device, void* stream) {
    OnDevice scope(device);
    API(StreamSynchronize)(stream);
    const Blocks::value_type entry = {{device, size}, block};
    if (size > 32 * MiB) return void(idle.insert(entry));
    resting.push_back(entry);
    if (resting.size() > 16) wake_oldest();
  }

  void wake_oldest() {
    idle.insert(resting.front());
    resting.pop_front();
  }
};

// After TCMalloc: each thread keeps up to 32 blocks. A miss looks in the others' caches before it
// asks the driver, so a thread that has ended strands nothing.
struct ThreadCaches {
  std::map<std::thread::id, Blocks> caches;

  char* allocate(size_t size, int device, void*) {
    if (char* block = take(caches[std::this_thread::get_id()], size, device)) return block;
    for (auto at = caches.begin(); at != caches.end();) {
      if (char* block = take(at->second, size, device)) return block;
      at = at->second.empty() ? caches.erase(at) : std::next(at);
    }
    OnDevice scope(device);
    if (char* block = from_driver(size)) return block;
    for (auto& [thread, cache] : caches) flush(cache);
    return from_driver(size);
  }

  void free(char* block, size_t size, int device, void* stream) {
    OnDevice scope(device);
    API(StreamSynchronize)(stream);
    Blocks& own = caches[std::this_thread::get_id()];
    if (own.size() == 32) return to_driver(block, device);
    own.insert({{device, size}, block});
  }
};

}  // namespace

LIBRARY(delayed, Delayed)
LIBRARY(thread_caches, ThreadCaches)
