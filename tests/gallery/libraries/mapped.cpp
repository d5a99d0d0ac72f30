// After vLLM's sleep-mode allocator: every block is a mapping of its own, of whole pages.
#include "library.h"

namespace {

enum Flaw { none, failed_map_keeps_memory, refusal_keeps_its_range };

template <Flaw flaw = none>
struct Mapped {
  char* allocate(size_t size, int device, void*) {
    OnDevice scope(device);
    size = round_up(size, kPageBytes);
    const Properties properties = {1, 0, {1, device}, {}};
    const Access access = {{1, device}, 3};
    void *handle, *block = nullptr;
    if (VMM(AddressReserve)(&block, size, kPageBytes, nullptr, 0)) return nullptr;
    if (VMM(Create)(&handle, size, &properties, 0)) {
      if (flaw != refusal_keeps_its_range) VMM(AddressFree)(block, size);
      return nullptr;
    }
    const bool is_mapped = VMM(Map)(block, size, 0, handle, 0) == 0;
    if (is_mapped || flaw != failed_map_keeps_memory) {
      give_back(device, [=] { return VMM(Release)(handle); });
    }
    if (is_mapped && VMM(SetAccess)(block, size, &access, 1) == 0) return static_cast<char*>(block);
    if (is_mapped) {
      unmap(block, size, device);
    } else {
      VMM(AddressFree)(block, size);
    }
    return nullptr;
  }

  void free(char* block, size_t size, int device, void* stream) {
    OnDevice scope(device);
    API(StreamSynchronize)(stream);
    unmap(block, round_up(size, kPageBytes), device);
  }

  void unmap(void* block, size_t size, int device) {
    give_back(device, [=] { return VMM(Unmap)(block, size); });
    give_back(device, [=] { return VMM(AddressFree)(block, size); });
  }
};

}  // namespace

LIBRARY(mapped, Mapped<>)

LIBRARY(failed_map_keeps_memory, Mapped<failed_map_keeps_memory>)
LIBRARY(refusal_keeps_its_range, Mapped<refusal_keeps_its_range>)
