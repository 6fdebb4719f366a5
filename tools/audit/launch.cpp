#include "audit/launch.hpp"

#include <ftw.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "audit/descendants.hpp"
#include "audit/files.hpp"
#include "audit/record.hpp"
#include "audit/signals.hpp"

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

std::string value_of(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

void add_to_list(const char* variable, const std::string& item) {
  setenv((std::string(kItemVariables) + variable).c_str(), item.c_str(), 1);
  const std::string list = value_of(variable);
  if (list.find(item) == std::string::npos)
    setenv(variable, (list.empty() ? item : list + ':' + item).c_str(), 1);
}

void set_environment(const Options& options, const RecordFolder& folder) {
#ifndef CAULK_WITH_WATCHER
  throw std::runtime_error("this build cannot audit: that needs x86-64 Linux with glibc 2.35 or later");
#endif
  setenv(kFolderVariable, folder.path().c_str(), 1);
  options.host ? setenv(kHostVariable, "1", 1) : unsetenv(kHostVariable);
  add_to_list("LD_AUDIT", own_library("audit-watcher.so", folder));
  add_to_list("LD_PRELOAD", own_library("audit-step.so", folder));
  // The preloaded library replaces nothing of ASan's, and a descriptor whose destroy is put off is no leak.
  add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0");
  // With an auditor, glibc fixes the room for thread-local data before it sees what libraries such as
  // jemalloc need.
  const std::string spare_room = "glibc.rtld.optional_static_tls=";
  if (value_of("GLIBC_TUNABLES").find(spare_room) == std::string::npos) {
    add_to_list("GLIBC_TUNABLES", spare_room + "4096");
  }
}

}  // namespace

RecordFolder::RecordFolder() {
  const std::string chosen = value_of("TMPDIR"), parent = real_path(chosen.empty() ? "/tmp" : chosen);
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
  const SignalRelay signals;
  const Descendants descendants;
  int ends[2];
  check(pipe2(ends, O_CLOEXEC) == 0, failure);
  Descriptor errors_in(ends[0]), errors_out(ends[1]);
  const pid_t program = fork();
  check(program >= 0, failure);
  if (program == 0) {
    signals.restore_in_child();
    execvp(arguments[0], arguments.data());
    const int error = errno;
    _exit(write(errors_out.get(), &error, sizeof error) < 0 ? 126 : 127);
  }
  errors_out.reset();
  int error = 0;
  const bool has_started = read(errors_in.get(), &error, sizeof error) == 0;
  const int status = signals.relay_until_end_of(program);
  errno = error;
  check(has_started, failure);
  return {program, WIFSIGNALED(status) ? Ending{0, WTERMSIG(status)} : Ending{WEXITSTATUS(status), 0},
          descendants.outliving()};
}

}  // namespace caulk::audit
