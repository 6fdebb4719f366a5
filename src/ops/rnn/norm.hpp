// Where a layer-normalised LSTM keeps what the other cells lack. Each array here is runs of padded units.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/dtype.hpp"
#include "base/inline.hpp"
#include "caulk/caulk.h"

namespace caulk::rnn {

enum class Norm : std::uint8_t {
  kNone = CAULK_RNN_NO_NORM,
  kSum = CAULK_RNN_NORM_SUM,
  kApart = CAULK_RNN_NORM_APART,
};

struct NormLayout {
  // In place of slots, a record has the normalised gates of the sum or of each product, and then these in
  // Wide<T>.
  static constexpr int kGateScales = 0, kCellMean = 2, kCellScale = 3;
  static constexpr int kStatisticsBytes = 32;

  // In place of slot sums, a row has these runs of sums.
  static constexpr int kBiasSums = 0, kGainSums = 4, kCellGainSums = 12, kCellBiasSums = 13, kSumRuns = 14;

  Norm norm;
  int64_t padded_hidden;

  // A record has so many normalised gates, and backward's gate row so many gradients.
  [[nodiscard]] CAULK_INLINE int64_t gate_columns() const {
    return (norm == Norm::kApart ? 8 : 4) * padded_hidden;
  }

  template <class T, class Byte>
  [[nodiscard]] CAULK_INLINE auto* statistics(Byte* record) const {
    using Real = std::conditional_t<std::is_const_v<Byte>, const Wide<T>, Wide<T>>;
    return reinterpret_cast<Real*>(record + gate_columns() * sizeof(T));
  }
};

// Adds up the rows of those sums into the caller's tensors.
struct NormSums {
  struct Tensor {
    void* to;  // It is null if the gradient is not wanted.
    int first_run, runs;
  };
  static constexpr int kTensors = 6;

  const std::byte* sums;  // Null stands for zero.
  int64_t rows, hidden, padded_hidden;
  bool accumulates;
  Tensor tensors[kTensors];
};

}  // namespace caulk::rnn
