// Between the caller's weights and ours: padded, with their rows in the order of a gate row's columns. One
// launch serves a layer.
#pragma once

#include <cstddef>

#include "base/dtype.hpp"
#include "gpu/portable/rnn/gate_order.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

// How many elements of a matrix's row one thread moves.
inline constexpr int kMovedElements = 8;
// How many columns of the slot sums one block adds up.
inline constexpr int kSummedColumns = 8;

enum class RowOrder : std::uint8_t { kInputSlots, kRecurrentSlots, kPlain };

// One matrix, to ours or from its gradient's sums. A gradient with no `from` is zero.
struct MatrixMove {
  const void* from;
  void* to;
  RowOrder order;
  int64_t units;  // the caller's rows, for each gate
  int64_t columns;
  int64_t padded_rows, padded_columns;
};

// The grid's y axis takes the matrices, and then a bias for each direction.
template <class BiasMove>
struct WeightMoves {
  CellKind cell;
  int64_t hidden;
  GateLayout gates;
  int matrix_count;
  MatrixMove matrices[3 * rnn::kMaxDirections];
  BiasMove biases[rnn::kMaxDirections];
};

// to = input + recurrent, slot by slot, in Wide<T>.
struct BiasMerge {
  const void* input;
  const void* recurrent;
  void* to;
};
using WeightPacking = WeightMoves<BiasMerge>;

struct BiasGradient {
  const void* slot_sums;
  void* input;
  void* recurrent;
};

struct GradientStore : WeightMoves<BiasGradient> {
  int64_t batch;
  bool accumulates;
};

// The recurrent matrix with a padded row for each term of a pass's product. Forward that is
// [source][unit][slot], where slot s holds gate s or else zero, and backward [gate][unit][source]. The grid's
// y axis takes the directions.
struct TermPacking {
  const void* from[rnn::kMaxDirections];
  void* to[rnn::kMaxDirections];
  CellKind cell;
  int64_t hidden, padded_hidden;
  bool is_forward;
};

struct WeightKernels {
  Kernel<WeightPacking> pack;
  Kernel<GradientStore> store_gradients;
};

WeightKernels weight_kernels(Dtype dtype);
Kernel<TermPacking> term_packing_kernel(Dtype dtype);

}  // namespace caulk::gpu
