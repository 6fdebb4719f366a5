#include "support/guarded.hpp"

#include <gtest/gtest.h>
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

#include "support/numbers.hpp"

namespace caulk::test {
namespace {

constexpr std::int64_t kGuardBytes = 256;
constexpr std::byte kGuard{0xFE};

}  // namespace

Guarded::Guarded(const Context& context, std::int64_t bytes, std::int64_t offset)
    : buffer_(context, offset + bytes + 2 * kGuardBytes), front_(kGuardBytes + offset), bytes_(bytes) {
  buffer_.write(Bytes(front_, kGuard));
  buffer_.write(Bytes(kGuardBytes, kGuard), front_ + bytes);
  fill(kUnwritten);
  hide_guards(true);
}

Guarded::Guarded(const Context& context, std::span<const std::byte> contents, std::int64_t offset)
    : Guarded(context, std::ssize(contents), offset) {
  buffer_.write(contents, front_);
}

Guarded::Guarded(const Context& context, caulk_dtype dtype, const Values& values, std::int64_t offset) {
  if (!values.empty()) *this = Guarded(context, encode_all(dtype, values), offset);
}

std::byte* Guarded::data() const {
  return buffer_.data() != nullptr ? static_cast<std::byte*>(buffer_.data()) + front_ : nullptr;
}

// The sanitize preset has no real GPU, so all its memory is the host's.
void Guarded::hide_guards([[maybe_unused]] bool hides) const {
#if defined(__SANITIZE_ADDRESS__)
  const auto mark = hides ? __asan_poison_memory_region : __asan_unpoison_memory_region;
  mark(buffer_.data(), front_);
  mark(data() + bytes_, kGuardBytes);
#endif
}

void Guarded::check_guards() const {
  if (data() == nullptr) return;
  Bytes front(front_);
  Bytes back(kGuardBytes);
  hide_guards(false);
  buffer_.read(front);
  buffer_.read(back, front_ + bytes_);
  hide_guards(true);
  EXPECT_TRUE(front == Bytes(front_, kGuard)) << "a byte before an array of " << bytes_ << " was written";
  EXPECT_TRUE(back == Bytes(kGuardBytes, kGuard)) << "a byte after an array of " << bytes_ << " was written";
}

Bytes Guarded::contents() const {
  check_guards();
  Bytes bytes(bytes_);
  if (data() != nullptr) buffer_.read(bytes, front_);
  return bytes;
}

Values Guarded::values(caulk_dtype dtype) const {
  const Bytes bytes = contents();
  Values values(bytes.size() / bytes_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = decode(dtype, &bytes[i * bytes_of(dtype)]);
  return values;
}

void Guarded::fill(std::byte value) {
  const Bytes piece(std::min<std::int64_t>(bytes_, 1 << 24), value);
  for (std::int64_t done = 0; done < bytes_; done += std::ssize(piece)) {
    buffer_.write(std::span(piece).first(std::min(std::ssize(piece), bytes_ - done)), front_ + done);
  }
}

Bytes encode_all(caulk_dtype dtype, const Values& values) {
  Bytes bytes(values.size() * bytes_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) encode(dtype, values[i], &bytes[i * bytes_of(dtype)]);
  return bytes;
}

}  // namespace caulk::test
