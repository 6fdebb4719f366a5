// Numbers and other people's text, as the command prints them.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

namespace caulk::tools {

// For short results, such as numbers.
std::string formatted(const char* format, auto... values) {
  char text[64];
  std::snprintf(text, sizeof text, format, values...);
  return text;
}

// "1 call", "2 calls"
std::string counted(std::uint64_t count, const std::string& noun);

// "12 bytes", "1.5 MiB"
std::string size_of(std::uint64_t bytes);

// With control codes, and bytes that are not UTF-8, written as \xNN.
std::string printable(std::string_view text);

}  // namespace caulk::tools
