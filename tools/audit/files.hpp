// Descriptors and whole files. Failures throw std::system_error, and say what was being done.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "caulk/guard.hpp"

namespace caulk::audit {

using Descriptor = Guard<int, close, -1>;

inline void check(bool succeeded, const std::string& failure) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), failure);
}

inline std::string read_file(const std::string& path, std::size_t most_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  check(static_cast<bool>(file), "cannot read " + path);
  std::string contents;
  char buffer[1 << 16];
  while (const ssize_t count = read(file.get(), buffer, sizeof buffer)) {
    check(count > 0, "cannot read " + path);
    contents.append(buffer, count);
    errno = EFBIG;
    check(contents.size() <= most_bytes, "cannot read " + path);
  }
  return contents;
}

}  // namespace caulk::audit
