#pragma once

namespace caulk {

// What a step does to a row. All false is a padded step.
struct Marks {
  bool is_active;   // The step lies within the row's length, and no mask skips it.
  bool is_cleared;  // A reset cuts the row after it, whether or not it is active.
  // It is active and not cleared. A short step looks this up, to keep the logic off the path from h to h.
  bool passes;
};

inline constexpr Marks kPlainStep{true, false, true};

}  // namespace caulk
