// Finds the processes that a program leaves running.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace caulk::audit {

// From its making on, every orphan of this process's descendants becomes its child.
class Descendants {
 public:
  Descendants() : earlier_(children()) { prctl(PR_SET_CHILD_SUBREAPER, 1); }

  // A helper often ends just after its parent, so this waits a little for them.
  [[nodiscard]] std::vector<std::string> outliving() const {
    using namespace std::chrono_literals;
    for (const auto end = std::chrono::steady_clock::now() + 3s;; std::this_thread::sleep_for(20ms)) {
      std::vector<std::string> running;
      bool has_changed = false;  // One that has just ended may have left children that the listing missed.
      for (const auto& [pid, name] : children()) {
        if (earlier_.contains(pid)) continue;
        if (waitpid(pid, nullptr, WNOHANG) == pid) {
          has_changed = true;
        } else {
          running.push_back("process " + std::to_string(pid) + ' ' + name);
        }
      }
      if (running.empty() ? !has_changed : std::chrono::steady_clock::now() > end) return running;
    }
  }

 private:
  // With their names in brackets.
  static std::map<pid_t, std::string> children() {
    std::map<pid_t, std::string> found;
    for (const std::filesystem::path& folder : std::filesystem::directory_iterator("/proc")) {
      std::string status;
      std::getline(std::ifstream(folder / "stat"), status, '\0');
      const std::size_t open = status.find('('), close = status.rfind(')');
      if (close != std::string::npos && std::stoi(status.substr(close + 4)) == getpid())
        found[std::stoi(status)] = status.substr(open, close + 1 - open);
    }
    return found;
  }

  std::map<pid_t, std::string> earlier_;
};

}  // namespace caulk::audit
