#include "ops/rnn/lengths.hpp"

#include "ops/rnn/views.hpp"

namespace caulk::rnn {

Status check_lengths(const int32_t* lengths, int64_t steps, int64_t batch, caulk_packing packing) {
  const ConstSeries series{{}, packing, steps};
  for (int64_t row = 0; lengths != nullptr && row < batch; ++row) {
    if (lengths[row] < 0 || lengths[row] > steps) {
      return invalid("lengths[", row, "] is ", lengths[row], ", but must be from 0 to the number of steps, ",
                     steps);
    }
    for (int64_t step = 0; series.is_packed() && step < lengths[row]; ++step) {
      if (!series.has_place(step, row)) {
        return invalid("lengths[", row, "] is ", lengths[row], ", but packing has no place for step ", step,
                       " of that row");
      }
    }
  }
  return {};
}

}  // namespace caulk::rnn
