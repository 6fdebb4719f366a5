// A signal does not say whether it was sent to one process or to its group, where the program has had it too.
// So an idle child stays in the group with its signals blocked, and is asked whether it got the same one.
#include "audit/signals.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

namespace caulk::audit {
namespace {

[[noreturn]] void bear_witness(int socket) {
  prctl(PR_SET_NAME, "signal-witness");  // so that signalling the command by name leaves this out
  for (int signal = 0; read(socket, &signal, sizeof signal) == sizeof signal;) {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, signal);
    const timespec no_time{};
    const bool has_come = sigtimedwait(&one, nullptr, &no_time) == signal;
    if (write(socket, &has_come, sizeof has_come) < 0) break;
  }
  _exit(0);
}

}  // namespace

SignalRelay::SignalRelay() {
  sigfillset(&caught_);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) sigdelset(&caught_, signal);
  sigprocmask(SIG_BLOCK, &caught_, &inherited_mask_);
  inherited_on_child_ = std::signal(SIGCHLD, SIG_DFL);

  int ends[2];
  check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0, "cannot make a socket");
  to_witness_.reset(ends[0]);
  const Descriptor to_command(ends[1]);
  witness_ = fork();
  check(witness_ >= 0, "cannot start a process");
  if (witness_ != 0) return;
  to_witness_.reset();
  bear_witness(to_command.get());
}

SignalRelay::~SignalRelay() {
  kill(witness_, SIGKILL);
  waitpid(witness_, nullptr, 0);
}

void SignalRelay::restore_in_child() const {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // the one signal that cannot be passed on
  std::signal(SIGCHLD, inherited_on_child_);
  sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
}

int SignalRelay::relay_until_end_of(pid_t program) const {
  int status = 0;
  // Orphans become this process's children, and must not linger as zombies.
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) != program && ended >= 0;) {
    if (ended != 0) continue;
    siginfo_t info{};
    const int signal = sigwaitinfo(&caught_, &info);
    if (signal < 0 || signal == SIGCHLD) continue;
    const bool program_has_it = went_to_whole_group(signal) && getpgid(program) == getpgrp();
    if (!program_has_it && info.si_pid != program) kill(program, signal);
  }
  return status;
}

// Linux signals a group's newest members first, so the witness has it by now.
bool SignalRelay::went_to_whole_group(int signal) const {
  bool has_come = false;
  return send(to_witness_.get(), &signal, sizeof signal, MSG_NOSIGNAL) > 0 &&
         read(to_witness_.get(), &has_come, sizeof has_come) > 0 && has_come;
}

}  // namespace caulk::audit
