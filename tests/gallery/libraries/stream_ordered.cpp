// After TensorFlow's cuda_malloc_async: the driver's own pool, and a wait before a second try.
#include "library.h"

namespace {

struct StreamOrdered {
  char* allocate(size_t size, int device, void* stream) {
    OnDevice scope(device);
    void* block = nullptr;
    if (API(MallocAsync)(&block, size, stream) == 0) return static_cast<char*>(block);
    API(DeviceSynchronize)();
    return API(MallocAsync)(&block, size, stream) ? nullptr : static_cast<char*>(block);
  }

  void free(char* block, size_t, int device, void* stream) {
    give_back(device, [=] { return API(FreeAsync)(block, stream); });
  }
};

}  // namespace

LIBRARY(stream_ordered, StreamOrdered)
