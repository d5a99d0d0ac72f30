// Reading a thread's Python stack from anywhere. Running Python would need the GIL, whose owner may
// be waiting for a lock that this thread holds. faulthandler needs none, so inject/sites.py has it
// answer a signal by writing the stack to a file in memory.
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

// The program may have taken the signal or the descriptor for itself.
bool can_dump() {
  return dump.process == getpid() && handler_of(dump.signal_number) == dump.handler &&
         inode_of(dump.file) == dump.inode;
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

// Frames come innermost first, as:   File "train.py", line 12 in main
Frame next_frame_outside(const char* parts, char*& stack) {
  constexpr char kBefore[] = "  File \"", kBetween[] = "\", line ";
  while (char* path = strstr(stack, kBefore)) {
    path += strlen(kBefore);
    char* end = strstr(path, kBetween);
    if (!end) break;
    *end = '\0';
    stack = end + strlen(kBetween);
    if (!has_any(path, dump.skipped_paths) && !has_any(path, parts)) return {path, atoi(stack)};
  }
  return {};
}

// A quarter of the room is left for a native library's name.
bool find_users_line(char* stack, char* site, size_t capacity) {
  const Frame inner = next_frame_outside("", stack);
  if (!inner.path) return false;
  const bool is_installed = has_any(inner.path, dump.installed_paths);
  const Frame own = is_installed ? next_frame_outside(dump.installed_paths, stack) : Frame{};
  if (own.path) {
    snprintf(site, capacity, "%s:%d, through %s:%d", own.last(capacity / 2), own.line,
             inner.last(capacity / 6), inner.line);
  } else {
    snprintf(site, capacity, "%s:%d", inner.last(capacity * 3 / 4), inner.line);
  }
  return true;
}

}  // namespace

bool read_python_line(char* site, size_t capacity) {
  if (!can_dump()) return false;
  static char stack[1 << 16];
  pthread_mutex_lock(&dump_mutex);
  lseek(dump.file, 0, SEEK_SET);
  raise(dump.signal_number);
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
