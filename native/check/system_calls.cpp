// The kernel raises no signal at a protected page, but fails the call. So the driver is told first.
#include <signal.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>

#include "check.h"

using vramlab::api::before_system_call;

namespace {

constexpr bool kFills = true, kSends = false;

void before_parts(const iovec* parts, ptrdiff_t count, bool writes) {
  for (ptrdiff_t index = 0; parts && index < count && count <= IOV_MAX; ++index) {
    before_system_call(parts[index].iov_base, parts[index].iov_len, writes);
  }
}

void before_message(const msghdr* message, bool writes) {
  if (message) before_parts(message->msg_iov, message->msg_iovlen, writes);
}

}  // namespace

// Each is found as this library loads, since signal handlers call them, or earlier if it must be.
#define WRAP(Result, name, parameters, arguments, before)                              \
  static std::atomic<Result(*) parameters> next_##name{nullptr};                       \
  __attribute__((constructor)) static void find_##name() { next_##name = NEXT(name); } \
  EXPORT Result name parameters {                                                      \
    if (!next_##name) find_##name();                                                   \
    before;                                                                            \
    return next_##name.load() arguments;                                               \
  }

#define BYTES(writes) before_system_call(bytes, size, writes)
#define ITEMS(writes) before_system_call(bytes, size* count, writes)
#define PARTS(writes) before_parts(parts, count, writes)

#define WRAP_AT_OFFSET(bits)                                                                \
  WRAP(ssize_t, pread##bits, (int file, void* bytes, size_t size, off##bits##_t at),        \
       (file, bytes, size, at), BYTES(kFills))                                              \
  WRAP(ssize_t, pwrite##bits, (int file, const void* bytes, size_t size, off##bits##_t at), \
       (file, bytes, size, at), BYTES(kSends))                                              \
  WRAP(ssize_t, preadv##bits, (int file, const iovec* parts, int count, off##bits##_t at),  \
       (file, parts, count, at), PARTS(kFills))                                             \
  WRAP(ssize_t, pwritev##bits, (int file, const iovec* parts, int count, off##bits##_t at), \
       (file, parts, count, at), PARTS(kSends))

// clang-format off
WRAP_AT_OFFSET()
WRAP_AT_OFFSET(64)
WRAP(ssize_t, preadv64v2, (int file, const iovec* parts, int count, off64_t at, int flags),
     (file, parts, count, at, flags), PARTS(kFills))
WRAP(ssize_t, pwritev64v2, (int file, const iovec* parts, int count, off64_t at, int flags),
     (file, parts, count, at, flags), PARTS(kSends))
WRAP(ssize_t, read, (int file, void* bytes, size_t size), (file, bytes, size), BYTES(kFills))
WRAP(ssize_t, write, (int file, const void* bytes, size_t size), (file, bytes, size), BYTES(kSends))
WRAP(ssize_t, readv, (int file, const iovec* parts, int count), (file, parts, count), PARTS(kFills))
WRAP(ssize_t, writev, (int file, const iovec* parts, int count), (file, parts, count),
     PARTS(kSends))
WRAP(size_t, fread, (void* bytes, size_t size, size_t count, FILE* file),
     (bytes, size, count, file), ITEMS(kFills))
WRAP(size_t, fwrite, (const void* bytes, size_t size, size_t count, FILE* file),
     (bytes, size, count, file), ITEMS(kSends))
WRAP(ssize_t, recv, (int file, void* bytes, size_t size, int flags), (file, bytes, size, flags),
     BYTES(kFills))
WRAP(ssize_t, send, (int file, const void* bytes, size_t size, int flags),
     (file, bytes, size, flags), BYTES(kSends))
WRAP(ssize_t, recvmsg, (int file, msghdr* message, int flags), (file, message, flags),
     before_message(message, kFills))
WRAP(ssize_t, sendmsg, (int file, const msghdr* message, int flags), (file, message, flags),
     before_message(message, kSends))
// clang-format on

// A handler that the program installs, as faulthandler does, must not take our faults for a crash.
EXPORT int sigaction(int number, const struct sigaction* wanted, struct sigaction* old) noexcept {
  static std::atomic<int (*)(int, const struct sigaction*, struct sigaction*)> next{nullptr};
  if (!next) next = NEXT(sigaction);
  const int result = next.load()(number, wanted, old);
  if (number == SIGSEGV && result == 0) vramlab::api::after_fault_action(old);
  return result;
}
