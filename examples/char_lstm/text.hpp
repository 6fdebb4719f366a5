// A text file as a sequence of numbered characters.
#pragma once

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "caulk/guard.hpp"

namespace example {

struct Text {
  std::vector<std::string> alphabet;  // UTF-8, and safe to print
  std::vector<int> symbols;
};

// No more than training gets through.
inline std::string read_start(const std::string& path) {
  const caulk::Guard<std::FILE*, std::fclose> file(std::fopen(path.c_str(), "rb"));
  std::string bytes(std::size_t{4} << 20, '\0');
  if (file) bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0)
    throw std::runtime_error("cannot read " + path + ": " + std::strerror(errno));
  if (bytes.find('\0') != std::string::npos)
    throw std::runtime_error(path + " is UTF-16 or binary; give a UTF-8 text");
  return bytes;
}

// Removes a character from the front. Line ends become "\n", and control codes and broken UTF-8 become "?".
inline std::string_view take_character(std::string_view& rest) {
  const auto lead = static_cast<unsigned char>(rest[0]);
  const auto length = static_cast<std::size_t>(std::max(std::countl_one(lead), 1));
  const std::string_view character = rest.substr(0, length);
  // These ranges leave out the forms that are too long, and the surrogates.
  const auto is_within = [character](std::string_view first, std::string_view end) {
    return character >= first && character < end;
  };
  const bool is_legal = lead < 0x80 || is_within("\xC2", "\xE0") || is_within("\xE0\xA0", "\xED\xA0") ||
                        is_within("\xEE", "\xF0") || is_within("\xF0\x90", "\xF4\x90");
  const bool is_whole =
      is_legal && character.size() == length &&
      std::ranges::all_of(character.substr(1), [](char byte) { return (byte & 0xC0) == 0x80; });
  rest.remove_prefix(is_whole ? length + (rest.starts_with("\r\n") ? 1 : 0) : 1);
  if (lead == '\r' || lead == '\n') return "\n";
  const bool is_control =
      (lead < ' ' && lead != '\t') || lead == 0x7F || (lead == 0xC2 && character < "\xC2\xA0");
  return is_whole && !is_control ? character : "?";
}

// The commonest characters make the alphabet, and the rest become "?".
inline Text read_text(const std::string& path, std::size_t most_symbols) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string bytes = read_start(path);
  std::string_view rest = bytes;
  if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());

  std::vector<std::string_view> characters;
  std::map<std::string_view, int> counts;
  while (!rest.empty()) ++counts[characters.emplace_back(take_character(rest))];
  counts.erase("?");

  Text text;
  for (const auto& [character, count] : counts) text.alphabet.emplace_back(character);
  std::ranges::stable_sort(text.alphabet, std::greater(),
                           [&](const std::string& character) { return counts[character]; });
  text.alphabet.insert(text.alphabet.begin(), "?");
  text.alphabet.resize(std::min(text.alphabet.size(), most_symbols));

  std::map<std::string_view, int> numbers;  // zero for any that is missing
  for (int i = 0; i < std::ssize(text.alphabet); ++i) numbers[text.alphabet[i]] = i;
  for (const std::string_view character : characters) text.symbols.push_back(numbers[character]);
  return text;
}

}  // namespace example
