// `caulk audit`: runs a program under the watcher, and reports.
#pragma once

#include <string>
#include <vector>

namespace caulk::audit {

struct Options {
  std::vector<std::string> command;
  std::string json_file;
  std::vector<std::string> suppression_files;
  bool host = false;
  bool fail_on_vendor_allocations = false;
};

// Returns the exit code. Throws std::runtime_error if the audit cannot be made.
int run(const Options& options);

}  // namespace caulk::audit
