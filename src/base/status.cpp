#include "base/status.hpp"

#include <algorithm>
#include <array>
#include <charconv>

namespace caulk {
namespace {

using Digits = std::array<char, 32>;

template <class Number>
std::string_view spell(Number number, Digits& digits) {
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

}  // namespace

void Message::append(std::string_view text) {
  length_ += text.copy(text_ + length_, sizeof(text_) - 1 - length_);
}

void Message::append(double number) {
  Digits digits;
  append(spell(number, digits));
}

void Message::append_integer(std::int64_t number) {
  Digits digits;
  append(spell(number, digits));
}

Message& last_error() {
  thread_local Message message;
  return message;
}

}  // namespace caulk
