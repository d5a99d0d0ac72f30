// After PyCUDA's pool: whole blocks by size class, all of which a shortage gives back.
#include "library.h"

namespace {

enum Flaw {
  none,
  class_too_small,
  misaligns_medium_sizes,
  cuts_size_at_free,
  huge_on_current_device,
  last_device_leaks,
  repeats_a_block_once,
  counter_wraps,
  ignores_streams_after_oom,
  retry_changes_device,
  flush_forgets_to_free,
  loses_one_in_a_thousand,
  leaks_on_the_host,
  remembers_device_across_threads,
  never_releases,
};

template <Flaw flaw = none>
struct PowerOfTwo {
  using Key = std::pair<size_t, void*>;
  std::map<int, std::multimap<Key, char*>> idle;
  char* latest = nullptr;
  size_t requests = 0, frees = 0;
  int last_device = -1;
  bool has_refused = false;

  Key key_of(size_t size, void* stream) {
    size_t rounded = kAlignment;
    while (rounded < size) rounded *= 2;
    if (flaw == class_too_small && size == 8 * MiB + 1) rounded /= 2;
    return {rounded, flaw == ignores_streams_after_oom && has_refused ? nullptr : stream};
  }

  size_t offset_of(size_t size) {
    return flaw == misaligns_medium_sizes && size > 80 * KiB && size < 120 * KiB ? 64 : 0;
  }

  char* allocate(size_t size, int device, void* stream) {
    ++requests;
    if (flaw == repeats_a_block_once && requests == 3000 && latest) return latest;
    if (flaw == counter_wraps && requests % 65536 == 0 && latest) return latest;
    const Key key = key_of(size, stream);
    if (auto found = idle[device].find(key); found != idle[device].end()) {
      latest = idle[device].extract(found).mapped();
    } else if (!(latest = grow(key.first, device)) && !(latest = retry(key.first, device))) {
      has_refused = true;
      return nullptr;
    }
    return latest + offset_of(size);
  }

  char* grow(size_t size, int device) {
    if (flaw == huge_on_current_device && size > GiB) return from_driver(size);
    if (flaw == remembers_device_across_threads) {
      if (device == last_device) return from_driver(size);
      API(GetDevice)(&last_device);
      if (last_device != device) last_device = -1;
    }
    OnDevice scope(device);
    return from_driver(size);
  }

  char* retry(size_t size, int device) {
    if (flaw == never_releases) return nullptr;
    flush(device);
    char* block = grow(size, device);
    if (flaw == retry_changes_device && block) API(SetDevice)(device);
    return block;
  }

  void flush(int device) {
    OnDevice scope(device);
    API(DeviceSynchronize)();
    for (auto& [key, block] : idle[device]) {
      if (flaw != flush_forgets_to_free || key.first > MiB) to_driver(block, device);
    }
    idle[device].clear();
  }

  void free(char* block, size_t size, int device, void* stream) {
    if (block == latest) latest = nullptr;
    if (flaw == last_device_leaks && device == 1 && ++frees % 100 == 0) return;
    if (flaw == loses_one_in_a_thousand && ++frees % 1000 == 0) return;
    if (flaw == leaks_on_the_host) (new volatile char[128])[0] = 1;
    if (flaw == cuts_size_at_free) size = static_cast<uint32_t>(size);
    idle[device].emplace(key_of(size, stream), block - offset_of(size));
  }
};

}  // namespace

LIBRARY(power_of_two, PowerOfTwo<>)

LIBRARY(class_too_small, PowerOfTwo<class_too_small>)
LIBRARY(misaligns_medium_sizes, PowerOfTwo<misaligns_medium_sizes>)
LIBRARY(cuts_size_at_free, PowerOfTwo<cuts_size_at_free>)
LIBRARY(huge_on_current_device, PowerOfTwo<huge_on_current_device>)
LIBRARY(last_device_leaks, PowerOfTwo<last_device_leaks>)
LIBRARY(repeats_a_block_once, PowerOfTwo<repeats_a_block_once>)
LIBRARY(counter_wraps, PowerOfTwo<counter_wraps>)
LIBRARY(ignores_streams_after_oom, PowerOfTwo<ignores_streams_after_oom>)
LIBRARY(retry_changes_device, PowerOfTwo<retry_changes_device>)
LIBRARY(flush_forgets_to_free, PowerOfTwo<flush_forgets_to_free>)
LIBRARY(loses_one_in_a_thousand, PowerOfTwo<loses_one_in_a_thousand>)
LIBRARY(leaks_on_the_host, PowerOfTwo<leaks_on_the_host>)
LIBRARY(remembers_device_across_threads, PowerOfTwo<remembers_device_across_threads>)
LIBRARY(never_releases, PowerOfTwo<never_releases>)
