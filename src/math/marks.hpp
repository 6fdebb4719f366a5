#pragma once

namespace caulk {

// What a step does to a row.
struct Marks {
  bool is_active = false;  // The step lies within the row's length.
  bool passes = false;     // It is active, and no reset cuts the row after it.
};

inline constexpr Marks kPlainStep{true, true};

}  // namespace caulk
