// How many objects a call site had alive over a run of any length, in constant space.
#pragma once

#include <algorithm>
#include <cstdint>

namespace caulk::audit {

// The least count in each of up to 64 equal periods. Taking the least hides whatever a step makes and
// destroys again. Periods double in length as the run goes on.
class Timeline {
 public:
  static constexpr unsigned kPeriods = 64;

  // Notes that the count has been `live` from the last call until the tick `now`.
  void advance(std::uint64_t now, std::uint32_t live) {
    if (now <= ticks_) return;
    while ((now - 1) >> shift_ >= kPeriods) double_periods();
    for (std::uint64_t period = ticks_ >> shift_; period <= (now - 1) >> shift_; ++period) {
      floors_[period] = period << shift_ < ticks_ ? std::min(floors_[period], live) : live;
    }
    ticks_ = now;
  }

  [[nodiscard]] bool is_valid() const { return shift_ < 58 && ticks_ <= std::uint64_t{kPeriods} << shift_; }
  [[nodiscard]] unsigned periods() const { return ticks_ == 0 ? 0 : ((ticks_ - 1) >> shift_) + 1; }
  [[nodiscard]] std::uint64_t period_length() const { return std::uint64_t{1} << shift_; }
  [[nodiscard]] std::uint32_t floor(unsigned period) const { return floors_[period]; }

 private:
  void double_periods() {
    const unsigned used = periods();
    for (unsigned i = 0; i < used; i += 2) {
      floors_[i / 2] = std::min(floors_[i], floors_[std::min(i + 1, used - 1)]);
    }
    ++shift_;
  }

  std::uint64_t ticks_ = 0;
  std::uint32_t shift_ = 0;
  std::uint32_t floors_[kPeriods] = {};
};

}  // namespace caulk::audit
