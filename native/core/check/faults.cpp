#include "faults.h"

#include <errno.h>
#include <signal.h>

#include <optional>

namespace vramlab {
namespace {

bool (*resolve_protected)(Address, ucontext_t&) = nullptr;
struct sigaction programs_action;

// Only once: the program's handler may in turn pass the signal to the one that it replaced.
void hand_over_fault() {
  std::optional<Lock> lock;
  if (!Lock::is_held()) lock.emplace();
  sigaction(SIGSEGV, &programs_action, nullptr);
  programs_action = {};
}

void on_fault(int, siginfo_t* fault, void* context) {
  const int programs_errno = errno;
  const auto address = reinterpret_cast<Address>(fault->si_addr);
  if (fault->si_code != SEGV_ACCERR ||
      !resolve_protected(address, *static_cast<ucontext_t*>(context))) {
    hand_over_fault();
    if (fault->si_code <= 0) raise(SIGSEGV);  // it was sent, so it will not recur by itself
  }
  errno = programs_errno;
}

}  // namespace

void hide_fault_handler(struct sigaction& action) {
  if (action.sa_sigaction == on_fault) action = programs_action;
}

void catch_faults(bool (*resolve)(Address, ucontext_t&)) {
  resolve_protected = resolve;
  struct sigaction ours{}, replaced{};
  ours.sa_sigaction = on_fault;
  ours.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGSEGV, &ours, &replaced);
  if (replaced.sa_sigaction != on_fault) programs_action = replaced;
}

}  // namespace vramlab
