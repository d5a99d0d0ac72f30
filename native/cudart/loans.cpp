// Lending device memory to a CPU kernel, which then computes its results in place. These two stand
// in for posix_memalign and free in PyTorch's CPU allocator, and nowhere else.
#include <atomic>
#include <cstdint>
#include <cstdlib>

#include "runtime.h"

namespace cudart {

// One of a kernel's allocations. It gets `address`, if that is set and the size is right, and
// afterwards says what it was.
struct Turn {
  uint64_t address, size_bytes;
};

namespace {

thread_local Turn* next_turn = nullptr;
thread_local size_t turns_left = 0;

// A traceback can hold a loan long after its kernel, and any thread may let go of it. There is no
// lock, which a fork could inherit.
std::atomic<void*> open_loans[128];
std::atomic<int> open_loan_count{0};

bool replace_loan(void* before, void* after) {
  for (std::atomic<void*>& loan : open_loans) {
    void* expected = before;
    if (loan == before && loan.compare_exchange_strong(expected, after)) {
      open_loan_count += after ? 1 : -1;
      return true;
    }
  }
  return false;
}

}  // namespace

// For this thread's next `count` allocations. Returns the number of loans that are still open.
EXPORT int vramlab_runtime_lend(Turn* turns, size_t count) {
  next_turn = turns;
  turns_left = count;
  return open_loan_count;
}

EXPORT int vramlab_runtime_host_allocate(void** block, size_t alignment, size_t size_bytes) {
  if (!turns_left) return posix_memalign(block, alignment, size_bytes);
  --turns_left;
  Turn& turn = *next_turn++;
  *block = reinterpret_cast<void*>(turn.address);
  const bool fits = *block && turn.size_bytes == size_bytes && turn.address % alignment == 0;
  if (fits && replace_loan(nullptr, *block)) return 0;
  const int error = posix_memalign(block, alignment, size_bytes);
  turn = {error ? 0 : reinterpret_cast<uint64_t>(*block), size_bytes};
  return error;
}

EXPORT void vramlab_runtime_host_free(void* block) {
  if (!block || !open_loan_count || !replace_loan(block, nullptr)) std::free(block);
}

}  // namespace cudart
