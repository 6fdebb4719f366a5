// Preloaded, to put the auditor's variables back in any environment that a program gives a child.
//
// These functions may be called after vfork, so they use only the stack and what was found at loading.
#include <alloca.h>
#include <dlfcn.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>

#include "audit/record.hpp"

namespace caulk::audit {
namespace {

using Strings = char* const*;

struct Next {
  decltype(&::execve) execve, execvpe;
  decltype(&::fexecve) fexecve;
  decltype(&::execveat) execveat;
  decltype(&::posix_spawn) posix_spawn, posix_spawnp;
  decltype(&::system) system;
  decltype(&::popen) popen;
  std::array<char*, 16> own;  // The auditor's variables are copied, since a program may write over its own.
  std::size_t own_count;
};

template <class Function>
void find_next(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

// Another library's constructor may start a child before this one's has run.
const Next& next() {
  static constinit Next found{};
  if (found.popen != nullptr) return found;
  for (Strings entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(kOwnVariables) && found.own_count < found.own.size())
      found.own[found.own_count++] = strdup(*entry);
  }
  find_next(found.execve, "execve");
  find_next(found.execvpe, "execvpe");
  find_next(found.fexecve, "fexecve");
  find_next(found.execveat, "execveat");
  find_next(found.posix_spawn, "posix_spawn");
  find_next(found.posix_spawnp, "posix_spawnp");
  find_next(found.system, "system");
  find_next(found.popen, "popen");
  return found;
}

[[gnu::constructor]] void on_load() { next(); }

// Calls `start` with the environment, and with whatever it lacks of the auditor's.
template <class Start>
auto with_audit(Strings given, Start start) {
  std::size_t count = 0;
  while (given != nullptr && given[count] != nullptr) ++count;
  const std::span own(next().own.data(), next().own_count);
  auto** all = static_cast<char**>(alloca((count + 2 * own.size() + 1) * sizeof(char*)));
  char** end = std::copy_n(given, count, all);
  const auto place_of = [&](const char* entry) {
    const std::string_view name(entry, std::strcspn(entry, "=") + 1);
    return std::find_if(all, end, [&](std::string_view other) { return other.starts_with(name); });
  };
  for (char* entry : own) {
    if (place_of(entry) == end) *end++ = entry;
    if (!std::string_view(entry).starts_with(kItemVariables)) continue;
    char* list = entry + kItemVariables.size();
    const char* item = std::strchr(list, '=') + 1;
    char** place = place_of(list);
    if (place == end) {
      *end++ = list;
    } else if (std::strstr(*place, item) == nullptr) {
      char* joined = static_cast<char*>(alloca(std::strlen(*place) + std::strlen(item) + 2));
      stpcpy(stpcpy(stpcpy(joined, *place), ":"), item);
      *place = joined;
    }
  }
  *end = nullptr;
  return start(all);
}

// `system` and `popen` read the process's own environment, so that gets the variables back.
void restore_environment() {
  with_audit(environ, [](Strings all) {
    for (; *all != nullptr; ++all) {
      const std::size_t length = std::strcspn(*all, "=");
      char name[64] = {};
      if (length >= sizeof name || (*all)[length] == 0) continue;
      const char* value = *all + length + 1;
      if (getenv(static_cast<char*>(std::memcpy(name, *all, length))) != value) setenv(name, value, 1);
    }
  });
}

enum class Environment : bool { kOwn, kLastArgument };

int execute_list(decltype(&::execve) execute, const char* path, const char* first, va_list rest,
                 Environment where) {
  va_list counted;
  va_copy(counted, rest);
  std::size_t count = 1;
  for (const char* word = first; word != nullptr; word = va_arg(counted, char*)) ++count;
  va_end(counted);
  auto** words = static_cast<char**>(alloca(count * sizeof(char*)));
  words[0] = const_cast<char*>(first);
  for (std::size_t i = 1; i < count; ++i) words[i] = va_arg(rest, char*);
  return with_audit(where == Environment::kOwn ? environ : va_arg(rest, Strings),
                    [&](Strings all) { return execute(path, words, all); });
}

}  // namespace
}  // namespace caulk::audit

using namespace caulk::audit;

#define CAULK_EXECUTE_LIST(name, execute, where)                                            \
  int name(const char* path, const char* first, ...) noexcept {                             \
    va_list rest;                                                                           \
    va_start(rest, first);                                                                  \
    const int result = execute_list(next().execute, path, first, rest, Environment::where); \
    va_end(rest);                                                                           \
    return result;                                                                          \
  }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved ones
#pragma GCC visibility push(default)
extern "C" {

CAULK_EXECUTE_LIST(execl, execve, kOwn)
CAULK_EXECUTE_LIST(execlp, execvpe, kOwn)
CAULK_EXECUTE_LIST(execle, execve, kLastArgument)

int execve(const char* path, Strings words, Strings given) noexcept {
  return with_audit(given, [&](Strings all) { return next().execve(path, words, all); });
}
int execvpe(const char* file, Strings words, Strings given) noexcept {
  return with_audit(given, [&](Strings all) { return next().execvpe(file, words, all); });
}
int execv(const char* path, Strings words) noexcept { return execve(path, words, environ); }
int execvp(const char* file, Strings words) noexcept { return execvpe(file, words, environ); }
int fexecve(int file, Strings words, Strings given) noexcept {
  return with_audit(given, [&](Strings all) { return next().fexecve(file, words, all); });
}
int execveat(int folder, const char* path, Strings words, Strings given, int flags) noexcept {
  return with_audit(given, [&](Strings all) { return next().execveat(folder, path, words, all, flags); });
}

int posix_spawn(pid_t* pid, const char* path, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, Strings words, Strings given) {
  return with_audit(
      given, [&](Strings all) { return next().posix_spawn(pid, path, actions, attributes, words, all); });
}
int posix_spawnp(pid_t* pid, const char* file, const posix_spawn_file_actions_t* actions,
                 const posix_spawnattr_t* attributes, Strings words, Strings given) {
  return with_audit(
      given, [&](Strings all) { return next().posix_spawnp(pid, file, actions, attributes, words, all); });
}

int system(const char* command) {
  restore_environment();
  return next().system(command);
}
FILE* popen(const char* command, const char* mode) {
  restore_environment();
  return next().popen(command, mode);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
