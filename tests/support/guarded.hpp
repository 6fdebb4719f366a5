// Device memory of exactly the size asked for, full of NaN, between guard bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "caulk/caulk.hpp"

namespace caulk::test {

using Values = std::vector<double>;
using Bytes = std::vector<std::byte>;

// NaN in every element type.
inline constexpr std::byte kUnwritten{0xFF};

class Guarded {
 public:
  Guarded() = default;
  // Starts `offset` bytes past a multiple of 256. Under ASan, reading a guard byte is an error too.
  Guarded(const Context& context, std::int64_t bytes, std::int64_t offset = 0);
  Guarded(const Context& context, std::span<const std::byte> contents, std::int64_t offset = 0);
  // Holds nothing, and has null data, if there are no values.
  Guarded(const Context& context, caulk_dtype dtype, const Values& values, std::int64_t offset = 0);

  [[nodiscard]] std::byte* data() const;
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

  // Each of these fails the test if a guard byte has changed.
  [[nodiscard]] Bytes contents() const;
  [[nodiscard]] Values values(caulk_dtype dtype) const;
  void check_guards() const;

  void fill(std::byte value);

 private:
  void hide_guards(bool hides) const;

  Buffer buffer_;
  std::int64_t front_ = 0, bytes_ = 0;
};

Bytes encode_all(caulk_dtype dtype, const Values& values);

}  // namespace caulk::test
