#include "stepping.h"

#include <errno.h>
#include <signal.h>

#include "../call.h"

namespace vramlab {

#ifdef __x86_64__
namespace {

constexpr greg_t kTrapFlag = 0x100;

// SIGTRAP is ours only while a thread is stepping.
int stepping_threads = 0;
struct sigaction programs_action;

void pass_on_trap(siginfo_t* trap, void* context) {
  if (programs_action.sa_handler == SIG_DFL) {
    signal(SIGTRAP, SIG_DFL);
    raise(SIGTRAP);
  } else if (programs_action.sa_handler != SIG_IGN) {
    programs_action.sa_sigaction(SIGTRAP, trap, context);
  }
}

void on_trap(int, siginfo_t* trap, void* context) {
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  if (!(flags & kTrapFlag)) return pass_on_trap(trap, context);
  const int programs_errno = errno;
  flags &= ~kTrapFlag;
  {
    const Lock lock;
    if (--stepping_threads == 0) sigaction(SIGTRAP, &programs_action, nullptr);
  }
  errno = programs_errno;
}

}  // namespace

bool stop_after_instruction(ucontext_t& context) {
  if (sigismember(&context.uc_sigmask, SIGTRAP)) return false;  // the trap would be fatal
  greg_t& flags = context.uc_mcontext.gregs[REG_EFL];
  if (flags & kTrapFlag) return true;  // the same instruction, at a second page
  flags |= kTrapFlag;
  if (stepping_threads++ == 0) {
    struct sigaction ours{};
    ours.sa_sigaction = on_trap;
    ours.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(SIGTRAP, &ours, &programs_action);
  }
  return true;
}
#else
bool stop_after_instruction(ucontext_t&) { return false; }
#endif

}  // namespace vramlab
