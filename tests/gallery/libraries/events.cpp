// After PyTorch's cache of pinned memory: a freed block serves any stream once its event is past.
#include <utility>

#include "library.h"

namespace {

enum Flaw {
  none,
  keeps_first_event,
  forgets_busy_blocks,
  flush_spares_other_streams,
  leaks_event_across_streams,
  flush_leaks_events,
};

template <Flaw flaw = none>
struct Events {
  // In the order freed, so that only the first of each stream needs a query.
  using Queues = std::map<void*, std::deque<char*>>;
  std::map<int, std::map<size_t, Queues>> freed;
  std::map<char*, void*> events, streams;

  char* allocate(size_t size, int device, void* stream) {
    OnDevice scope(device);
    if (char* block = reuse(size, device)) return block;
    if (char* block = from_driver(size)) return block;
    flush(device, stream);
    return from_driver(size);
  }

  char* reuse(size_t size, int device) {
    const auto sized = freed[device].find(size);
    if (sized == freed[device].end()) return nullptr;
    for (auto& [stream, queue] : sized->second) {
      if (queue.empty()) continue;
      char* block = queue.front();
      const bool is_past = !events[block] || API(EventQuery)(events[block]) == 0;
      if (is_past || flaw == forgets_busy_blocks) queue.pop_front();
      if (is_past) return block;
    }
    return nullptr;
  }

  void flush(int device, void* asking_stream) {
    API(DeviceSynchronize)();
    for (auto& [size, queues] : freed[device]) {
      for (auto& [stream, queue] : queues) {
        if (flaw == flush_spares_other_streams && stream != asking_stream) continue;
        for (; !queue.empty(); queue.pop_front()) release(queue.front(), device);
      }
    }
    if (flaw != flush_spares_other_streams) freed[device].clear();
  }

  void release(char* block, int device) {
    void* event = events.extract(block).mapped();
    if (event && flaw != flush_leaks_events) API(EventDestroy)(event);
    streams.erase(block);
    to_driver(block, device);
  }

  void free(char* block, size_t size, int device, void* stream) {
    OnDevice scope(device);
    void*& event = events[block];
    if (flaw == leaks_event_across_streams && std::exchange(streams[block], stream) != stream) {
      event = nullptr;
    }
    if (!event || flaw != keeps_first_event) mark(event, stream);
    freed[device][size][stream].push_back(block);
  }
};

}  // namespace

LIBRARY(events, Events<>)

LIBRARY(keeps_first_event, Events<keeps_first_event>)
LIBRARY(forgets_busy_blocks, Events<forgets_busy_blocks>)
LIBRARY(flush_spares_other_streams, Events<flush_spares_other_streams>)
LIBRARY(leaks_event_across_streams, Events<leaks_event_across_streams>)
LIBRARY(flush_leaks_events, Events<flush_leaks_events>)
