// Reading a thread's Python stack from anywhere. Running Python would need the GIL, whose owner may
// be waiting for a lock that this thread holds, and would swallow a pending KeyboardInterrupt.
// faulthandler runs none, so inject/sites.py has it answer a signal by writing the stack to a file
// in memory.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

namespace check {
namespace {

struct StackDump {
  pid_t process;
  int signal_number;
  void (*handler)(int);
  int file;
  ino_t inode;
  // Parts of paths, each ending with a newline: plumbing, and other code that is not the user's.
  char skipped_paths[PATH_MAX], installed_paths[PATH_MAX];
};

StackDump dump;
pthread_mutex_t dump_mutex = PTHREAD_MUTEX_INITIALIZER;

ino_t inode_of(int file) {
  struct stat status;
  return fstat(file, &status) ? 0 : status.st_ino;
}

void (*handler_of(int signal_number))(int) {
  struct sigaction action{};
  sigaction(signal_number, nullptr, &action);
  return action.sa_handler;
}

void raise_unblocked(int signal_number) {
  sigset_t wanted, programs_mask;
  sigemptyset(&wanted);
  sigaddset(&wanted, signal_number);
  pthread_sigmask(SIG_UNBLOCK, &wanted, &programs_mask);
  raise(signal_number);
  pthread_sigmask(SIG_SETMASK, &programs_mask, nullptr);
}

bool has_any(const char* path, const char* parts) {
  for (; const char* end = strchr(parts, '\n'); parts = end + 1) {
    if (memmem(path, strlen(path), parts, end - parts)) return true;
  }
  return false;
}

struct Frame {
  const char* path;
  int line;

  const char* last(size_t letters) const {
    if (strlen(path) <= letters) return path;
    const char* tail = path + strlen(path) - letters;
    return strchr(tail, '/') ? strchr(tail, '/') + 1 : tail;
  }
};

// faulthandler writes what is not ASCII as \xe9, \u4e2d or \U0001f600. UTF-8 is shorter than that.
void unescape(char* path) {
  char* to = path;
  for (const char* from = path; *from;) {
    const size_t digits = from[0] != '\\'  ? 0
                          : from[1] == 'x' ? 2
                          : from[1] == 'u' ? 4
                          : from[1] == 'U' ? 8
                                           : 0;
    char hex[9] = "";
    if (digits && strspn(from + 2, "0123456789abcdef") >= digits) memcpy(hex, from + 2, digits);
    const unsigned long letter = strtoul(hex, nullptr, 16);
    const bool is_surrogate = letter >= 0xD800 && letter <= 0xDFFF;
    if (letter < 0x80 || is_surrogate) {
      *to++ = *from++;
      continue;
    }
    const int more = letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
    *to++ = static_cast<char>(0xFF80 >> more | letter >> 6 * more);
    for (int left = more; left--;) *to++ = static_cast<char>(0x80 | (letter >> 6 * left & 0x3F));
    from += 2 + digits;
  }
  *to = '\0';
}

// Frames come innermost first, as:   File "train.py", line 12 in main
Frame next_frame_outside(const char* parts, char*& stack) {
  constexpr char kBefore[] = "  File \"", kBetween[] = "\", line ";
  while (char* path = strstr(stack, kBefore)) {
    path += strlen(kBefore);
    char* end = strstr(path, kBetween);
    if (!end) break;
    *end = '\0';
    stack = end + strlen(kBetween);
    unescape(path);
    if (!has_any(path, dump.skipped_paths) && !has_any(path, parts)) return {path, atoi(stack)};
  }
  return {};
}

// A quarter of the room is left for a native library's name. sites.py has the same rule.
bool find_users_line(char* stack, char* site, size_t capacity) {
  const Frame inner = next_frame_outside("", stack);
  if (!inner.path) return false;
  const bool is_installed = has_any(inner.path, dump.installed_paths);
  const Frame own = is_installed ? next_frame_outside(dump.installed_paths, stack) : Frame{};
  if (own.path) {
    snprintf(site, capacity, "%s:%d%s%s:%d", own.last(capacity / 2), own.line,
             vramlab::api::kThrough, inner.last(capacity / 6), inner.line);
  } else {
    snprintf(site, capacity, "%s:%d", inner.last(capacity * 3 / 4), inner.line);
  }
  return true;
}

}  // namespace

// The program may have taken the signal or the descriptor for itself.
bool can_read_python_lines() {
  return dump.process == getpid() && handler_of(dump.signal_number) == dump.handler &&
         inode_of(dump.file) == dump.inode;
}

bool read_python_line(char* site, size_t capacity) {
  if (!can_read_python_lines()) return false;
  static char stack[1 << 16];
  pthread_mutex_lock(&dump_mutex);
  lseek(dump.file, 0, SEEK_SET);
  raise_unblocked(dump.signal_number);
  const size_t written = lseek(dump.file, 0, SEEK_CUR);
  const ssize_t size =
      pread(dump.file, stack, written < sizeof stack ? written : sizeof stack - 1, 0);
  stack[size > 0 ? size : 0] = '\0';
  const bool is_found = find_users_line(stack, site, capacity);
  pthread_mutex_unlock(&dump_mutex);
  return is_found;
}

EXPORT void vramlab_check_set_stack_dump(int signal_number, int file, const char* skipped_paths,
                                         const char* installed_paths) {
  dump_mutex = PTHREAD_MUTEX_INITIALIZER;  // after a fork, its owner may be gone
  dump = {getpid(), signal_number, handler_of(signal_number), file, inode_of(file), {}, {}};
  snprintf(dump.skipped_paths, sizeof dump.skipped_paths, "%s", skipped_paths);
  snprintf(dump.installed_paths, sizeof dump.installed_paths, "%s", installed_paths);
}

}  // namespace check
