// Says on standard error what the command is busy with, once that takes long.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <future>
#include <string>

namespace caulk::command {

class Progress {
 public:
  // Returns what `work` does. A terminal gets one line, which counts the seconds and is then erased.
  auto while_doing(const std::string& label, auto work) const {
    auto result = std::async(std::launch::async, work);
    bool has_said = false;
    while (result.wait_for(kTick) == std::future_status::timeout) {
      const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - start_).count();
      if (seconds == 0 || (has_said && !is_terminal_)) continue;
      std::fprintf(stderr, "%s, %ld s%c", label.c_str(), seconds, is_terminal_ ? '\r' : '\n');
      has_said = true;
    }
    if (has_said && is_terminal_) std::fputs("\033[K", stderr);
    return result.get();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kTick{100};

  Clock::time_point start_ = Clock::now();
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace caulk::command
