// Tells a count that piles up from one that levels off. docs/audit.md states the rule for users.
#pragma once

#include <algorithm>
#include <array>

#include "audit/timeline.hpp"

namespace caulk::audit {

// A timeline's floors, or the sum of several on one clock.
class Curve {
 public:
  Curve() = default;
  explicit Curve(const Timeline& timeline) { add(timeline); }

  void add(const Timeline& timeline) {
    periods_ = timeline.periods();
    for (unsigned i = 0; i < periods_; ++i) floors_[i] += timeline.floor(i);
  }

  // Whether the count has gone on rising to the end, without slowing much.
  [[nodiscard]] bool grows() const {
    if (periods_ == 0) return false;
    const unsigned start = last_zero(), length = periods_ - 1 - start;
    if (length < kLeastPeriods || length * kLeastShareOfRun < periods_) return false;
    const auto [first, second, third, fourth] = rises_from(start);
    const double later = second + third + fourth;
    const bool is_steady = second > 0 && third > 0 && fourth >= std::max(second, third) / 2;
    return is_steady && later >= (later >= first ? kLeastRise : kLeastRiseAfterFilling);
  }

  // Whether others' objects went as these came, as when several call sites share a full cache.
  [[nodiscard]] bool displaces_others_in(const Curve& total) const {
    const auto own = rises_from(last_zero()), all = total.rises_from(last_zero());
    return all[2] < own[2] / 2 && all[3] < own[3] / 2;
  }

  // Objects gained in each period, after the first quarter.
  [[nodiscard]] double slope() const {
    const auto rises = rises_from(last_zero());
    return (rises[1] + rises[2] + rises[3]) / (0.75 * (periods_ - 1 - last_zero()));
  }

 private:
  static constexpr unsigned kLeastPeriods = 4, kLeastShareOfRun = 8;
  // A pool that has filled still takes the odd block later, so that needs more evidence.
  static constexpr double kLeastRise = 4, kLeastRiseAfterFilling = 12;

  [[nodiscard]] unsigned last_zero() const {
    unsigned period = periods_ - 1;
    while (period > 0 && floors_[period] > 0) --period;
    return period;
  }

  // In each quarter of the time from `start` to the end.
  [[nodiscard]] std::array<double, 4> rises_from(unsigned start) const {
    const auto level = [&](unsigned quarters) {
      const unsigned place = 4 * start + quarters * (periods_ - 1 - start), period = place / 4;
      return floors_[period] + (floors_[period + 1] - floors_[period]) * (place % 4) / 4;
    };
    return {level(1) - level(0), level(2) - level(1), level(3) - level(2), level(4) - level(3)};
  }

  std::array<double, Timeline::kPeriods + 1> floors_{};
  unsigned periods_ = 0;
};

}  // namespace caulk::audit
