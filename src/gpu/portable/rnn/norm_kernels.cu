// The layer-normalised LSTM's part of a step.
//
// Work: a block takes a row, and each thread every so many of its units.
//
// Synchronisation: a sum over the row goes through shared memory, with one barrier before the waves' parts
// are read and one before they can be written again.
#include "gpu/portable/rnn/normed_row.cuh"
#include "math/carry.hpp"

namespace caulk::gpu {
namespace {

using rnn::as;

constexpr int kThreads = 512;
constexpr int kLeastWave = 32;

template <class Real>
struct WaveTotals {
  Real at[4][kThreads / kLeastWave];
};

template <class T>
struct BlockRow : UnitAccess<T> {
  using Real = Wide<T>;

  template <class Body>
  CAULK_DEVICE void for_each(Body body) const {
    CAULK_UNROLL_BY(1)
    for (auto unit = static_cast<int>(threadIdx.x); unit < this->padded_hidden; unit += kThreads) body(unit);
  }

  // Every thread adds the same numbers in the same order.
  template <int kCount>
  static CAULK_DEVICE void total(Real (&values)[kCount]) {
    auto& waves = shared_memory<WaveTotals<Real>>();
    const auto thread = static_cast<int>(threadIdx.x);
    CAULK_UNROLL
    for (int i = 0; i < kCount; ++i) {
      for (int distance = 1; distance < wave_size(); distance *= 2)
        values[i] += shuffle_xor(values[i], distance);
      if (thread % wave_size() == 0) waves.at[i][thread / wave_size()] = values[i];
    }
    sync_block();
    CAULK_UNROLL
    for (int i = 0; i < kCount; ++i) {
      values[i] = 0;
      for (int wave = 0; wave < kThreads / wave_size(); ++wave) values[i] += waves.at[i][wave];
    }
    sync_block();
  }

  static CAULK_DEVICE void store_one(Real value, Real* to) {
    if (threadIdx.x == 0) *to = value;
  }
};

template <class T>
CAULK_KERNEL(kThreads) forward_normed(CAULK_PARAMS ForwardStep p) {
  follow_stream();
  const int64_t row = blockIdx.x;
  advance_normed<T>(BlockRow<T>{{anew(p.shape.hidden), anew(p.shape.padded_hidden)}}, p, p.step, row,
                    p.sweep.time.marks(p.step, row));
}

template <class T>
CAULK_KERNEL(kThreads) backward_normed(CAULK_PARAMS BackwardStep p) {
  follow_stream();
  const int64_t row = blockIdx.x;
  retreat_normed<T>(BlockRow<T>{{anew(p.shape.hidden), anew(p.shape.padded_hidden)}}, p, p.step, row,
                    p.sweep.time.marks(p.step, row));
}

// A thread takes one element of a tensor, and depends on no other.
template <class T>
CAULK_KERNEL(kElementwiseThreads) store_sums(CAULK_PARAMS rnn::NormSums p) {
  follow_stream();
  const rnn::NormSums::Tensor& tensor = p.tensors[blockIdx.y];
  if (tensor.to == nullptr) return;
  for_each_element(tensor.runs, p.hidden, [&](int64_t run, int64_t unit) {
    T& to = static_cast<T*>(tensor.to)[run * p.hidden + unit];
    Wide<T> total = p.accumulates ? widen(to) : 0;
    Wide<T> left = 0;
    for (int64_t row = 0; row < p.rows && p.sums != nullptr; ++row) {
      left += as<Wide<T>>(
          p.sums)[(row * rnn::NormLayout::kSumRuns + tensor.first_run + run) * p.padded_hidden + unit];
      carry(left, total);
    }
    to = narrow<T>(total);
  });
}

template <class T>
NormKernels instantiate() {
  return {early_kernel_of<ForwardStep, forward_normed<T>>(kThreads, sizeof(WaveTotals<Wide<T>>)),
          early_kernel_of<BackwardStep, backward_normed<T>>(kThreads, sizeof(WaveTotals<Wide<T>>)),
          early_kernel_of<rnn::NormSums, store_sums<T>>(kElementwiseThreads)};
}

}  // namespace

NormKernels norm_kernels(Dtype dtype) {
  return with_type(dtype, []<class T>() { return instantiate<T>(); });
}

}  // namespace caulk::gpu
