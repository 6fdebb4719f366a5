// Runs a program under the watcher.
#pragma once

#include "audit/audit.hpp"
#include "audit/report.hpp"

namespace caulk::audit {

// A private temporary folder, removed with all that it holds.
class RecordFolder {
 public:
  RecordFolder();
  RecordFolder(const RecordFolder&) = delete;
  ~RecordFolder();
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

struct Finished {
  int pid;
  Ending ending;
  std::vector<std::string> outliving;  // the processes that it left running, in words
};

// Waits for the program, and passes on the signals that are sent to this process meanwhile.
Finished launch(const Options& options, const RecordFolder& folder);

}  // namespace caulk::audit
