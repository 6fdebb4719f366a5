#include "audit/launch.hpp"

#include <ftw.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "audit/files.hpp"
#include "audit/record.hpp"

namespace caulk::audit {
namespace {

std::string real_path(const std::string& path) {
  const Guard<char*, std::free> real(realpath(path.c_str(), nullptr));
  check(static_cast<bool>(real), "cannot find " + path);
  return real.get();
}

// The loader's lists have no quoting, and it skips long names.
bool loader_takes(const std::string& path) {
  return path.size() < 255 && path.find_first_of(": $") == std::string::npos;
}

std::string own_library(const std::string& name, const RecordFolder& folder) {
  const std::string command = real_path("/proc/self/exe");
  std::string library = real_path(command.substr(0, command.rfind('/')) + "/../lib/caulk/" + name);
  if (loader_takes(library)) return library;
  std::string link = folder.path() + '/' + name;
  if (!loader_takes(link))
    throw std::runtime_error("the loader cannot take " + link + ": set a plainer TMPDIR");
  check(symlink(library.c_str(), link.c_str()) == 0, "cannot make " + link);
  return link;
}

void add_to_list(const char* variable, const std::string& item) {
  const char* old = std::getenv(variable);
  const std::string list = old != nullptr ? old : "";
  if (list.find(item) == std::string::npos)
    setenv(variable, (list.empty() ? item : list + ':' + item).c_str(), 1);
}

void set_environment(const Options& options, const RecordFolder& folder) {
  setenv(kFolderVariable, folder.path().c_str(), 1);
  options.host ? setenv(kHostVariable, "1", 1) : unsetenv(kHostVariable);
  add_to_list("LD_AUDIT", own_library("audit-watcher.so", folder));
  add_to_list("LD_PRELOAD", own_library("audit-step.so", folder));
  add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0");  // that library replaces nothing of ASan's
}

// All but the signals of job control, which stop this process along with the program.
sigset_t signals_to_catch() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) sigdelset(&signals, signal);
  return signals;
}

Ending wait_for(pid_t program) {
  const sigset_t signals = signals_to_catch();
  int status = 0;
  while (waitpid(program, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int signal = sigwaitinfo(&signals, &info);
    // The terminal signals the whole group, and the program with it; but a hang-up goes to a session's
    // leader.
    const bool is_sent = info.si_code <= 0 && info.si_pid != program;
    if (signal > 0 && (is_sent || (signal == SIGHUP && getsid(0) == getpid()))) kill(program, signal);
  }
  return WIFSIGNALED(status) ? Ending{0, WTERMSIG(status)} : Ending{WEXITSTATUS(status), 0};
}

}  // namespace

RecordFolder::RecordFolder() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string parent = real_path(chosen != nullptr && *chosen != 0 ? chosen : "/tmp");
  path_ = parent + "/caulk-audit-XXXXXX";
  check(mkdtemp(path_.data()) != nullptr, "cannot make a folder in " + parent);
}

RecordFolder::~RecordFolder() {
  const auto remove = [](const char* path, const struct stat*, int, FTW*) { return std::remove(path); };
  nftw(path_.c_str(), remove, 1, FTW_DEPTH | FTW_PHYS);
}

Finished launch(const Options& options, const RecordFolder& folder) {
  set_environment(options, folder);
  std::vector<char*> arguments;
  arguments.reserve(options.command.size() + 1);
  for (const std::string& argument : options.command)
    arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);

  const std::string failure = "cannot run " + options.command[0];
  int ends[2];
  check(pipe2(ends, O_CLOEXEC) == 0, failure);
  Descriptor errors_in(ends[0]), errors_out(ends[1]);
  const sigset_t caught = signals_to_catch();
  sigset_t inherited_mask;
  sigprocmask(SIG_BLOCK, &caught, &inherited_mask);
  const auto inherited_on_child = std::signal(SIGCHLD, SIG_DFL);

  const pid_t program = fork();
  check(program >= 0, failure);
  if (program == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // the one signal that cannot be passed on
    std::signal(SIGCHLD, inherited_on_child);
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    execvp(arguments[0], arguments.data());
    const int error = errno;
    _exit(write(errors_out.get(), &error, sizeof error) < 0 ? 126 : 127);
  }
  errors_out.reset();
  int error = 0;
  const bool has_started = read(errors_in.get(), &error, sizeof error) == 0;
  const Ending ending = wait_for(program);
  errno = error;
  check(has_started, failure);
  return {program, ending};
}

}  // namespace caulk::audit
