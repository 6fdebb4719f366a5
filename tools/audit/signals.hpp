// Makes a signal that is sent to the command reach the program, and reach it once.
#pragma once

#include <csignal>

#include "audit/files.hpp"

namespace caulk::audit {

// Blocks this process's signals for good, so that a late one cannot cost the report. Those of job control are
// left alone, and stop it along with the program.
class SignalRelay {
 public:
  SignalRelay();
  SignalRelay(const SignalRelay&) = delete;
  ~SignalRelay();

  // Gives a child the signal state that this process started with.
  void restore_in_child() const;

  // Returns the status from waitpid.
  [[nodiscard]] int relay_until_end_of(pid_t program) const;

 private:
  [[nodiscard]] bool went_to_whole_group(int signal) const;

  sigset_t caught_{}, inherited_mask_{};
  void (*inherited_on_child_)(int) = nullptr;
  pid_t witness_ = 0;
  Descriptor to_witness_;
};

}  // namespace caulk::audit
