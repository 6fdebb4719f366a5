// Decides when one array of sums over a run's rows is carried into its totals. math/carry.hpp says why.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/rnn/kernels.hpp"

namespace caulk::rnn {

class LongSum {
 public:
  // One that never carries.
  LongSum() = default;
  LongSum(std::byte* sums, std::byte* totals, int64_t elements, int64_t most_additions)
      : next_{sums, totals, elements, Carry::kFirst}, most_additions_(most_additions) {}

  // To be called before so many more additions.
  Status expect(int64_t additions, const Kernels& kernels, const Run& run) {
    if (additions_ >= most_additions_) {
      CAULK_TRY(kernels.carry(run, next_));
      next_.kind = Carry::kNext;
      additions_ = 0;
    }
    additions_ += additions;
    return {};
  }

  // Leaves the result in the sums.
  Status finish(const Kernels& kernels, const Run& run) const {
    if (next_.kind == Carry::kFirst) return {};
    return kernels.carry(run, {next_.sums, next_.totals, next_.elements, Carry::kLast});
  }

 private:
  SumCarry next_{.kind = Carry::kFirst};
  int64_t additions_ = 0, most_additions_ = kOverflow;
};

}  // namespace caulk::rnn
