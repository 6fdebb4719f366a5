#include "ops/rnn/wavefront.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/sizes.hpp"

namespace caulk::rnn {

// More pieces cost more launches, and fewer leave more layers idle in the first and last diagonals.
TimedWavefront best_wavefront(int64_t layers, int64_t layers_at_once, int64_t steps, SweepTime time) {
  // A short last piece cannot share the others' product.
  constexpr double kProductMicroseconds = 3;
  const int64_t fronts = ceil_div(layers, layers_at_once);
  const int64_t followers = layers - fronts;
  const auto balanced =
      static_cast<int64_t>(std::sqrt(static_cast<double>(followers * steps) * time.step_microseconds /
                                     (static_cast<double>(fronts) * time.start_microseconds)));
  TimedWavefront best{{}, std::numeric_limits<double>::infinity()};
  for (int64_t pieces = std::max<int64_t>(balanced - 2, 2); pieces <= std::min(balanced + 3, steps);
       ++pieces) {
    const int64_t piece_steps = ceil_div(steps, pieces);
    const double microseconds =
        static_cast<double>(fronts * ceil_div(steps, piece_steps) + followers) * time.of_steps(piece_steps) +
        (steps % piece_steps == 0 ? 0 : static_cast<double>(followers - 1) * kProductMicroseconds);
    if (microseconds < best.microseconds) best = {{layers_at_once, piece_steps}, microseconds};
  }
  return best;
}

}  // namespace caulk::rnn
