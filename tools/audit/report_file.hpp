// The file that --json names.
#pragma once

#include <sys/stat.h>

#include <stdexcept>
#include <string_view>
#include <vector>

#include "audit/files.hpp"

namespace caulk::audit {

class ReportFile {
 public:
  // Tries the name now, so that a bad one costs no run, but leaves the file as it is. "-" is standard output.
  ReportFile(const std::string& path, const std::vector<std::string>& inputs) : path_(path) {
    struct stat old{};
    if (path == "-") return;
    if (stat(path.c_str(), &old) != 0) {
      const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      check(file ? unlink(path.c_str()) == 0 : errno == EEXIST, failure());  // EEXIST: a link to nothing yet
      return;
    }
    errno = EISDIR;
    check(!S_ISDIR(old.st_mode) && access(path.c_str(), W_OK) == 0, failure());
    for (const std::string& input : inputs) {
      struct stat other{};
      if (S_ISREG(old.st_mode) && stat(input.c_str(), &other) == 0 && are_same(old, other)) {
        throw std::runtime_error("--json would overwrite " + input);
      }
    }
  }

  void write(std::string_view text) const {
    const int stream = standard_stream();
    const Descriptor file(stream >= 0 ? dup(stream) : creat(path_.c_str(), 0666));
    check(static_cast<bool>(file), failure());
    while (!text.empty()) {
      const ssize_t written = ::write(file.get(), text.data(), text.size());
      check(written > 0, failure());
      text.remove_prefix(written);
    }
  }

 private:
  static bool are_same(const struct stat& a, const struct stat& b) {
    return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
  }

  [[nodiscard]] std::string failure() const { return "cannot write " + path_; }

  // The one that the file already is, if any. The report then follows the program's own output.
  [[nodiscard]] int standard_stream() const {
    if (path_ == "-") return STDOUT_FILENO;
    struct stat file{}, other{};
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
      if (stat(path_.c_str(), &file) == 0 && fstat(stream, &other) == 0 && are_same(file, other))
        return stream;
    }
    return -1;
  }

  std::string path_;
};

}  // namespace caulk::audit
