#include "base/text.hpp"

#include <clocale>
#include <cwchar>
#include <cwctype>

namespace caulk::tools {

std::string counted(std::uint64_t count, const std::string& noun) {
  return std::to_string(count) + ' ' + noun + (count == 1 ? "" : "s");
}

std::string size_of(std::uint64_t bytes) {
  if (bytes < 1024) return counted(bytes, "byte");
  const char* prefix = "KMGTPE";
  for (; bytes >= 1 << 20; bytes >>= 10) ++prefix;
  return formatted("%.1f %ciB", bytes / 1024.0, *prefix);
}

std::string printable(std::string_view text) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(utf8);
  std::string result;
  while (!text.empty()) {
    std::mbstate_t state{};
    wchar_t letter = 0;
    const std::size_t length = std::mbrtowc(&letter, text.data(), text.size(), &state);
    const bool turns_text = (letter >= 0x202a && letter <= 0x202e) || (letter >= 0x2066 && letter <= 0x2069);
    const bool is_plain = length <= text.size() && std::iswprint(letter) != 0 && !turns_text;
    result += is_plain ? std::string(text.substr(0, length)) : formatted("\\x%02x", text[0] & 0xff);
    text.remove_prefix(is_plain ? length : 1);
  }
  uselocale(before);
  return result;
}

}  // namespace caulk::tools
