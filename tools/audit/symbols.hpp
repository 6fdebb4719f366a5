// Names and source lines for addresses in ELF files.
#pragma once

#include <map>
#include <memory>

#include "audit/report.hpp"

namespace caulk::audit {

class Symbols {
 public:
  Symbols();
  ~Symbols();

  // At least one frame, and more where functions were inlined.
  const std::vector<Frame>& frames_at(const std::string& binary, std::uint32_t offset);

  bool defines(const std::string& binary, std::string_view function);

 private:
  class Binary;
  Binary& read(const std::string& binary);

  std::map<std::string, std::unique_ptr<Binary>> binaries_;
};

}  // namespace caulk::audit
