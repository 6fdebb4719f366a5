#include "gpu/portable/rnn/weight_kernels.hpp"

#include "gpu/portable/elementwise.cuh"
#include "math/carry.hpp"

namespace caulk::gpu {
namespace {

constexpr int64_t kNoRow = -1;

// The caller's row for one of ours. By slot, we have no rows for a slot that the matrix does not feed.
CAULK_DEVICE int64_t given_row(CellKind cell, GateLayout gates, RowOrder order, int64_t units, int64_t row) {
  if (order == RowOrder::kPlain) return row < units ? row : kNoRow;
  const bool is_input = order == RowOrder::kInputSlots;
  const bool by_unit = gates.order == GateOrder::kByUnit;
  const int64_t unit = by_unit ? row / slot_count(cell) : row % gates.padded_hidden;
  const auto slot =
      static_cast<int>(by_unit ? row % slot_count(cell)
                               : row / gates.padded_hidden + (is_input ? 0 : first_recurrent_slot(cell)));
  const int gate = is_input ? input_gate(cell, slot) : recurrent_gate(cell, slot);
  return gate != kNoGate && unit < units ? gate * units + unit : kNoRow;
}

// Calls `body(offset in ours, offset in the caller's, elements there)` for each few elements of our matrix.
template <class Body>
CAULK_DEVICE void for_each_pack(CellKind cell, GateLayout gates, const MatrixMove& matrix, Body body) {
  for_each_element(matrix.padded_rows, matrix.padded_columns / kMovedElements,
                   [&](int64_t row, int64_t pack) {
                     const int64_t column = pack * kMovedElements;
                     const int64_t given = given_row(cell, gates, matrix.order, matrix.units, row);
                     const bool exists = given != kNoRow && column < matrix.columns;
                     body(row * matrix.padded_columns + column, exists ? given * matrix.columns + column : 0,
                          exists ? matrix.columns - column : 0);
                   });
}

// Each thread moves a few elements, and depends on no other.
template <class T>
CAULK_KERNEL(kElementwiseThreads) pack(CAULK_PARAMS WeightPacking p) {
  follow_stream();
  const auto job = static_cast<int>(blockIdx.y);
  if (job < p.matrix_count) {
    const MatrixMove& matrix = p.matrices[job];
    return for_each_pack(p.cell, p.gates, matrix, [&](int64_t ours, int64_t given, int64_t count) {
      store_pack(load_pack<kMovedElements>(static_cast<const T*>(matrix.from) + given, count),
                 static_cast<T*>(matrix.to) + ours, kMovedElements);
    });
  }
  const BiasMerge& bias = p.biases[job - p.matrix_count];
  for_each_element(1, slot_count(p.cell) * p.gates.padded_hidden, [&](int64_t, int64_t column) {
    const auto part = [&](const void* from, RowOrder order) -> Wide<T> {
      const int64_t row = given_row(p.cell, {GateOrder::kByUnit}, order, p.hidden, column);
      return from != nullptr && row != kNoRow ? widen(static_cast<const T*>(from)[row]) : 0;
    };
    static_cast<Wide<T>*>(bias.to)[column] =
        part(bias.input, RowOrder::kInputSlots) + part(bias.recurrent, RowOrder::kRecurrentSlots);
  });
}

// Likewise. Neighbouring threads write neighbouring elements.
template <class T>
CAULK_KERNEL(kElementwiseThreads) pack_by_term(CAULK_PARAMS TermPacking p) {
  follow_stream();
  const auto read = [&](int64_t gate, int64_t unit, int64_t source) {
    const bool exists = gate < gate_count(p.cell) && unit < p.hidden && source < p.hidden;
    const int64_t first = exists ? (gate * p.hidden + unit) * p.hidden + source : 0;
    return load_pack<kMovedElements>(static_cast<const T*>(p.from[blockIdx.y]) + first,
                                     exists ? p.hidden - source : 0);
  };
  T* to = static_cast<T*>(p.to[blockIdx.y]);
  const int64_t packs = p.padded_hidden / kMovedElements;
  if (!p.is_forward) {
    return for_each_element(gate_count(p.cell) * p.padded_hidden, packs, [&](int64_t row, int64_t pack) {
      store_pack(read(row / p.padded_hidden, row % p.padded_hidden, pack * kMovedElements),
                 to + (row * packs + pack) * kMovedElements, kMovedElements);
    });
  }
  const int64_t results = p.padded_hidden * slot_count(p.cell);
  for_each_element(packs, results, [&](int64_t pack, int64_t result) {
    const auto weights =
        read(result % slot_count(p.cell), result / slot_count(p.cell), pack * kMovedElements);
    CAULK_UNROLL
    for (int i = 0; i < kMovedElements; ++i)
      to[(pack * kMovedElements + i) * results + result] = weights.at[i];
  });
}

template <class T>
CAULK_DEVICE void store_matrix_gradient(const GradientStore& p, const MatrixMove& matrix) {
  for_each_pack(p.cell, p.gates, matrix, [&](int64_t ours, int64_t given, int64_t count) {
    T* to = static_cast<T*>(matrix.to) + given;
    Pack<Wide<T>, kMovedElements> sums{};
    if (matrix.from != nullptr)
      sums = load_pack<kMovedElements>(static_cast<const Wide<T>*>(matrix.from) + ours, count);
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
CAULK_DEVICE void store_bias_gradients(const GradientStore& p, const BiasGradient& bias) {
  const int64_t columns = slot_count(p.cell) * p.gates.padded_hidden;
  const int64_t rows = bias.slot_sums != nullptr ? p.batch : 0;
  for (int64_t group = blockIdx.x; group < columns / kSummedColumns; group += gridDim.x) {
    const int64_t column = group * kSummedColumns + threadIdx.x % kSummedColumns;
    Wide<T> sum = 0;
    Wide<T> left = 0;
    for (int64_t row = threadIdx.x / kSummedColumns; row < rows;
         row += kElementwiseThreads / kSummedColumns) {
      left += static_cast<const Wide<T>*>(bias.slot_sums)[row * columns + column];
      carry(left, sum);
    }
    sum = sum_over_block(sum);
    const auto store = [&](void* to, RowOrder order) {
      const int64_t row = given_row(p.cell, {GateOrder::kByUnit}, order, p.hidden, column);
      if (threadIdx.x >= kSummedColumns || to == nullptr || row == kNoRow) return;
      T& value = static_cast<T*>(to)[row];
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

Kernel<TermPacking> term_packing_kernel(Dtype dtype) {
  return with_type(
      dtype, []<class T>() { return early_kernel_of<TermPacking, pack_by_term<T>>(kElementwiseThreads); });
}

}  // namespace caulk::gpu
