// A process that uses a GPU gets a folder under $VRAMLAB_CHECK, and leaves the driver's reports in
// it for src/vramlab/virtual/check/reports.py to read.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "../core/check/gap.h"
#include "../core/nccl/api.h"
#include "check.h"

namespace check {
namespace {

char root[PATH_MAX / 2];
char folder[PATH_MAX / 2 + 32];
// A forked child inherits these, and has a report of its own to begin.
std::atomic<pid_t> reporting_process{0}, working_process{0};
std::atomic<bool> exits_with_success{false};

void report_gap(const char* reason) { vramlab::send_gap(root, reason); }

void report_failure_to_write() {
  char reason[128];
  snprintf(reason, sizeof reason, "could not write its report: %s", strerror(errno));
  report_gap(reason);
}

void append(const char* name, const char* bytes, size_t size_bytes) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (file < 0) return report_failure_to_write();
  errno = ENOSPC;  // a short write sets none
  if (write(file, bytes, size_bytes) != static_cast<ssize_t>(size_bytes)) report_failure_to_write();
  close(file);
}

void note_exit_status(int status, void*) { exits_with_success = status == 0; }

void begin_report(pid_t self) {
  on_exit(note_exit_status, nullptr);  // one from before main would run after the destructors
  snprintf(folder, sizeof folder, "%s/%d-XXXXXX", root, self);
  if (!mkdtemp(folder)) return report_failure_to_write();
  const int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  char command[256];
  const ssize_t size_bytes = read(file, command, sizeof command);
  close(file);
  append("command", command, size_bytes > 0 ? size_bytes : 0);
}

void note_use(bool is_work) {
  const pid_t self = getpid();
  if (reporting_process.exchange(self) != self) begin_report(self);
  if (is_work && working_process.exchange(self) != self) append("worked", "", 0);
}

void save(const char* name, char* report) {
  append(name, report, strlen(report));
  vramlab_free_report(report);
}

// The list at exit replaces these, since it has counts, and lacks what the program took itself.
void note_finding(const char* kind, const char* message) {
  append("findings-so-far", kind, strlen(kind) + 1);
  append("findings-so-far", message, strlen(message) + 1);
}

void end_report(bool is_success) {
  static std::atomic<pid_t> ended_process{0};
  const pid_t self = getpid();
  if (reporting_process != self || ended_process.exchange(self) == self) return;
  vramlab::api::nccl_note_exit(is_success);
  save("findings", vramlab_report(VRAMLAB_REPORT_FINDINGS, VRAMLAB_JSON));
  save("notes", vramlab::api::report_notes());
  save("allocations", vramlab_report(VRAMLAB_REPORT_ALLOCATIONS, VRAMLAB_JSON));
  save("ledger", vramlab_report(VRAMLAB_REPORT_LEDGER, VRAMLAB_JSON));
}

__attribute__((destructor)) void finish() { end_report(exits_with_success); }

__attribute__((constructor)) void start() {
  const char* given = getenv(vramlab::kReportsVariable);
  if (!given) return;
  snprintf(root, sizeof root, "%s", given);
  vramlab_set_site_provider(provide_site);
  vramlab_set_finding_observer(note_finding);
  vramlab::api::start_checking({note_use, report_gap, find_caller});
}

}  // namespace

const char* reports_root() { return root; }

}  // namespace check

EXPORT void vramlab_check_gap(const char* reason) { vramlab::api::note_gap(reason); }

// A new tensor's address and size, and then the addresses of those freed since the last call.
EXPORT void vramlab_check_tensor(int device, const uint64_t* words, int count, const char* site) {
  for (int index = 2; index < count; ++index) vramlab::api::note_tensor_freed(words[index]);
  if (words[1]) vramlab::api::note_tensor(device, words[0], words[1], site);
}

// Python's os._exit, with which every multiprocessing child ends, runs no destructors.
EXPORT void _exit(int status) {
  check::end_report(status == 0);
  for (;;) syscall(SYS_exit_group, status);
}

EXPORT void _Exit(int status) noexcept { _exit(status); }
