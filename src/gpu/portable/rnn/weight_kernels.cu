#include "gpu/portable/rnn/weight_kernels.hpp"

#include "gpu/portable/rnn/weight_packing.cuh"
#include "math/carry.hpp"

namespace caulk::gpu {
namespace {

template <class T>
CAULK_KERNEL(kElementwiseThreads) pack(CAULK_PARAMS WeightPacking p) {
  pack_weights<T>(read_anew(p), [](Sharers, int, const GivenMatrices<T>&, std::byte*) {});
}

template <class T>
CAULK_DEVICE void store_matrix_gradient(const GradientStore& p, const GradientStore::Matrix& matrix) {
  for_each_pack({blockIdx.x, gridDim.x}, p, matrix.shape, [&](int64_t ours, int64_t given, int64_t count) {
    T* to = static_cast<T*>(matrix.to) + blockIdx.z * matrix.member_stride + given;
    ours += int64_t{blockIdx.z} * matrix.shape.padded_rows * matrix.shape.padded_columns;
    Pack<Wide<T>, kMovedElements> sums{};
    if (matrix.sums != nullptr)
      sums = load_pack<kMovedElements>(static_cast<const Wide<T>*>(matrix.sums) + ours, count);
    Pack<T, kMovedElements> values = load_pack<kMovedElements>(to, p.accumulates ? count : 0);
    CAULK_UNROLL
    for (int i = 0; i < kMovedElements; ++i) values.at[i] = narrow<T>(widen(values.at[i]) + sums.at[i]);
    store_pack(values, to, count);
  });
}

template <class Real>
struct WaveSums {
  Real at[kElementwiseThreads / 32][kSummedColumns];
};

// The sum of `value` over the threads whose index is the same modulo kSummedColumns, in the first of each.
// Lanes add by shuffles and waves through shared memory, always in the same order. The second barrier keeps
// the next call from overwriting sums that are still being read.
template <class Real>
CAULK_DEVICE Real sum_over_block(Real value) {
  for (int distance = kSummedColumns; distance < wave_size(); distance *= 2)
    value += shuffle_xor(value, distance);
  auto& waves = shared_memory<WaveSums<Real>>();
  const auto thread = static_cast<int>(threadIdx.x);
  if (thread % wave_size() < kSummedColumns) waves.at[thread / wave_size()][thread % wave_size()] = value;
  sync_block();
  Real sum = 0;
  if (thread < kSummedColumns) {
    for (int wave = 0; wave < kElementwiseThreads / wave_size(); ++wave) sum += waves.at[wave][thread];
  }
  sync_block();
  return sum;
}

// A block takes kSummedColumns columns at a time, with its threads spread down the rows.
template <class T>
CAULK_DEVICE void store_bias_gradients(const GradientStore& p, const GradientStore::Biases& bias) {
  const int64_t columns = slot_count(p.cell) * p.gates.padded_hidden;
  const int64_t rows = bias.slot_sums != nullptr ? p.member_rows : 0;
  for (int64_t group = blockIdx.x; group < columns / kSummedColumns; group += gridDim.x) {
    const int64_t column = group * kSummedColumns + threadIdx.x % kSummedColumns;
    Wide<T> sum = 0;
    Wide<T> left = 0;
    for (int64_t row = threadIdx.x / kSummedColumns; row < rows;
         row += kElementwiseThreads / kSummedColumns) {
      left += static_cast<const Wide<T>*>(bias.slot_sums)[(blockIdx.z * rows + row) * columns + column];
      carry(left, sum);
    }
    sum = sum_over_block(sum);
    const auto store = [&](void* to, RowOrder order) {
      const int64_t row = given_row(p.cell, {GateOrder::kByUnit}, order, p.hidden, column);
      if (threadIdx.x >= kSummedColumns || to == nullptr || row == kNoRow) return;
      T& value = static_cast<T*>(to)[blockIdx.z * p.bias_stride + row];
      value = narrow<T>(p.accumulates ? widen(value) + sum : sum);
    };
    store(bias.input, RowOrder::kInputSlots);
    store(bias.recurrent, RowOrder::kRecurrentSlots);
  }
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) store_gradients(CAULK_PARAMS GradientStore p) {
  follow_stream();
  const auto job = static_cast<int>(blockIdx.y);
  if (job < p.matrix_count) return store_matrix_gradient<T>(p, p.matrices[job]);
  store_bias_gradients<T>(p, p.biases[job - p.matrix_count]);
}

template <class T>
WeightKernels instantiate() {
  return {early_kernel_of<WeightPacking, pack<T>>(kElementwiseThreads),
          early_kernel_of<GradientStore, store_gradients<T>>(kElementwiseThreads, sizeof(WaveSums<Wide<T>>))};
}

}  // namespace

WeightKernels weight_kernels(Dtype dtype) {
  return with_type(dtype, []<class T>() { return instantiate<T>(); });
}

}  // namespace caulk::gpu
