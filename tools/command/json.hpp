// `info` and `bench` gather a report as JSON, and print that or a table made from it.
#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>
#include <string>

#include "base/text.hpp"
#include "caulk/caulk.h"

namespace caulk::command {

using Json = nlohmann::ordered_json;

inline Json new_report(const char* format) {
  return {{"format", format}, {"version", 1}, {"caulk_version", caulk_version()}};
}

inline void print_json(const Json& report) {
  std::puts(report.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
}

inline std::string text_of(const Json& string) { return tools::printable(string.get<std::string>()); }

}  // namespace caulk::command
