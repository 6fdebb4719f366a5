// Between the caller's weights and our images of them, and from the sums of their gradients to the caller's.
#pragma once

#include <cstddef>

#include "base/dtype.hpp"
#include "gpu/portable/rnn/gate_order.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"
#include "ops/rnn/weights.hpp"

namespace caulk::gpu {

// How many elements of a matrix's row one thread moves.
inline constexpr int kMovedElements = 8;
// How many columns of the slot sums one block adds up.
inline constexpr int kSummedColumns = 8;

enum class RowOrder : std::uint8_t { kInputSlots, kRecurrentSlots, kPlain };

// Ours is padded, and has its rows in the order of a gate row's columns.
struct MatrixShape {
  RowOrder order;
  int32_t units;  // The caller's matrix has this many rows for each gate.
  int32_t columns;
  int32_t padded_rows, padded_columns;
};

struct GateShape {
  CellKind cell;
  int64_t hidden;
  GateLayout gates;
};

enum class ImageKind : std::uint8_t {
  kInput,
  kRecurrent,
  kProjection,
  kMerged,  // The recurrent matrix times the projection. A product writes it.
  kBiases,  // The sum of both, by unit, in Wide<T>.
  // The next two are the recurrent matrix with a padded row for each term of a pass's product.
  kForwardTerms,   // [source][unit][slot], where slot s holds gate s or else zero.
  kBackwardTerms,  // [gate][unit][source].
  kFragments,      // A family's own order of the recurrent matrix.
};

constexpr bool is_swept(ImageKind kind) { return kind >= ImageKind::kForwardTerms; }

// One launch packs some images of several entries, each of which is a layer and direction. The grid's y axis
// takes the entries, its z axis the members, and its x axis the blocks of one image after another.
struct WeightPacking : GateShape {
  static constexpr int kMostEntries = 16;

  struct Job {
    ImageKind kind;
    std::uint8_t order;  // For kFragments, which of the family's orders.
    unsigned blocks;
    int64_t offsets[2];  // From the start of a first layer's entry, and of a later one. Negative for none.
  };

  struct Entry {
    caulk_rnn_weights from;
    std::byte* to;
  };

  unsigned entries_of_first_layer;
  MatrixShape inputs[2], recurrent, projection;
  int64_t gate_stride, unit_stride;  // They are between the rows that terms and fragments are cut from.
  Job jobs[rnn::kMostImages];
  Entry entries[kMostEntries];
  int64_t member_bytes;
  int64_t given_strides[2][rnn::kTensors.size()];  // In elements, for a first layer and for a later one.
};

// One launch serves a layer. The grid's y axis takes the matrices, and then the biases of each direction.
// Its z axis takes the members.
struct GradientStore : GateShape {
  struct Matrix {
    MatrixShape shape;
    const void* sums;  // Null stands for zero.
    void* to;
    int64_t member_stride;  // It is that of `to`, in elements.
  };

  struct Biases {
    const void* slot_sums;
    void* input;
    void* recurrent;
  };

  int64_t member_rows, bias_stride;
  bool accumulates;
  int matrix_count;
  Matrix matrices[3 * rnn::kMaxDirections];
  Biases biases[rnn::kMaxDirections];
};

struct WeightKernels {
  Kernel<WeightPacking> pack;  // It has no fragments.
  Kernel<GradientStore> store_gradients;
};

WeightKernels weight_kernels(Dtype dtype);

}  // namespace caulk::gpu
