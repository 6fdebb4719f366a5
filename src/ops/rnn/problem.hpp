// A description that has been checked, and the sizes that follow from it.
#pragma once

#include <array>
#include <cstdint>

#include "base/dtype.hpp"
#include "base/sizes.hpp"
#include "base/status.hpp"
#include "caulk/caulk.h"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"
#include "ops/variants.hpp"

namespace caulk::rnn {

// Every array of ours is padded to this many elements a row, so that no product or vector has a ragged edge.
inline constexpr int64_t kPadding = 16;
constexpr int64_t padded(int64_t width) { return round_up(width, kPadding); }

enum class Tensor : caulk_rnn_tensor {
  kInput = CAULK_RNN_INPUT_MATRIX,
  kRecurrent = CAULK_RNN_RECURRENT_MATRIX,
  kInputBias = CAULK_RNN_INPUT_BIAS,
  kRecurrentBias = CAULK_RNN_RECURRENT_BIAS,
  kProjection = CAULK_RNN_PROJECTION_MATRIX,
};

inline constexpr std::array kTensors{Tensor::kInput, Tensor::kRecurrent, Tensor::kInputBias,
                                     Tensor::kRecurrentBias, Tensor::kProjection};
inline constexpr std::array kMatrices{Tensor::kInput, Tensor::kRecurrent, Tensor::kProjection};

const char* name_of(Tensor tensor);

// The pointer for one tensor in caulk_rnn_weights or caulk_rnn_weight_gradients.
template <class Pointers>
auto& pointer_to(Pointers& pointers, Tensor tensor) {
  switch (tensor) {
    case Tensor::kRecurrent: return pointers.recurrent;
    case Tensor::kInputBias: return pointers.input_bias;
    case Tensor::kRecurrentBias: return pointers.recurrent_bias;
    case Tensor::kProjection: return pointers.projection;
    case Tensor::kInput: break;
  }
  return pointers.input;
}

// Calls `visit(name, pointer, elements)` for each tensor of caulk_rnn_norms or of their gradients, up to the
// first that it refuses.
template <class Norms, class Visit>
Status for_each_norm(const Norms& entry, Norm norm, int64_t hidden, Visit visit) {
  CAULK_TRY(visit("gate_gain", entry.gate_gain, 4 * hidden));
  CAULK_TRY(visit("recurrent_gain", entry.recurrent_gain, norm == Norm::kApart ? 4 * hidden : 0));
  CAULK_TRY(visit("cell_gain", entry.cell_gain, hidden));
  return visit("cell_bias", entry.cell_bias, hidden);
}

struct Extent {
  int64_t rows = 0, columns = 0;
  [[nodiscard]] int64_t elements() const { return rows * columns; }
};

struct Network {
  CellKind cell;
  Dtype dtype, state_dtype;
  int64_t input, hidden, output;  // I, H and P
  int64_t layers;
  int directions;
  bool reverse_only, projected, biased, skips_input;
  Norm norm;

  static Status from(const caulk_rnn_desc& desc, Network* network);

  [[nodiscard]] int element_bytes() const { return size_of(dtype); }
  [[nodiscard]] int wide_bytes() const { return size_of(wide(dtype)); }
  [[nodiscard]] bool has_c() const { return cell == CellKind::kLstm; }
  [[nodiscard]] bool is_reversed(int direction) const { return reverse_only || direction == 1; }
  [[nodiscard]] bool skips(int64_t layer) const { return skips_input && layer == 0; }
  [[nodiscard]] int64_t output_width() const { return directions * output; }
  [[nodiscard]] int64_t input_width(int64_t layer) const { return layer == 0 ? input : output_width(); }
  [[nodiscard]] int64_t slot_columns() const { return slot_count(cell) * padded(hidden); }
  [[nodiscard]] bool is_normed() const { return norm != Norm::kNone; }
  [[nodiscard]] NormLayout norm_layout() const { return {norm, padded(hidden)}; }
  // A row has so many sums of gradients, for the biases and any gains.
  [[nodiscard]] int64_t sum_columns() const {
    return is_normed() ? NormLayout::kSumRuns * padded(hidden) : slot_columns();
  }
  // Where backward's gate row has the recurrent product's own gradient, this many columns come before it.
  [[nodiscard]] int64_t columns_before_recurrent() const { return norm == Norm::kApart ? slot_columns() : 0; }

  // As the caller holds a tensor. No rows if the layer lacks it.
  [[nodiscard]] Extent extent(int64_t layer, Tensor tensor) const;
  // As we hold a matrix or its gradient: a row for every slot, and both axes padded.
  [[nodiscard]] Extent padded_extent(int64_t layer, Tensor matrix) const;
  [[nodiscard]] int64_t most_padded_elements(Tensor matrix) const;
};

enum class Pass : std::uint8_t { kForward, kBackward };

template <class T>
struct PerPass {
  T& operator[](Pass pass) { return pass == Pass::kForward ? forward : backward; }
  const T& operator[](Pass pass) const { return pass == Pass::kForward ? forward : backward; }
  T forward{}, backward{};
};

// The passes that a variant is asked for, or takes. A back end's variants all keep the same records, so one
// that takes only forward leaves backward to the first that accepts it among those after it.
enum class Share : std::uint8_t { kBoth, kForward, kBackward };

struct Problem : Network {
  bool training, lean, stepping, allows_tf32;
  bool gives_cells;
  double recurrent_dropout, cell_clip, norm_epsilon;
  Dtype weight_dtype;
  Selection selection;
  Share share;
  int64_t max_steps;
  int64_t all_members, max_member_rows;
  // A run takes an ensemble's members in *groups*. Kernels see only one, which is at most this large.
  int64_t members, max_batch;
  int64_t max_scratch_bytes;  // kOverflow for no cap

  static Status from(const caulk_rnn_desc& desc, Problem* problem);

  [[nodiscard]] bool is_ensemble() const { return all_members > 1; }
  [[nodiscard]] int64_t max_run_batch() const { return all_members * max_member_rows; }
  void take_members_at_once(int64_t most);

  [[nodiscard]] bool runs(Pass pass) const {
    return pass == Pass::kForward || (training && share != Share::kForward);
  }
  [[nodiscard]] RecordLayout record_layout() const;
  [[nodiscard]] CellShape cell_shape() const;

  // A saved row is a record for each layer and direction, then the output of each layer but the last.
  [[nodiscard]] int64_t record_offset(int64_t layer, int direction) const;
  [[nodiscard]] int64_t saved_output_offset(int64_t layer) const;
  [[nodiscard]] int64_t saved_row_bytes() const;

  [[nodiscard]] int64_t cells_width() const { return directions * hidden; }
  [[nodiscard]] int64_t layer_row_bytes() const { return padded(output_width()) * element_bytes(); }

  // A gate row holds a step's slots. In a projected network's backward pass the step's unprojected output and
  // the gradient of its projected one follow, since they give the projection's gradient.
  [[nodiscard]] int64_t gate_row_bytes(Pass pass) const;
};

Status check_shares(const char* name, int64_t rows, const Problem& problem);

}  // namespace caulk::rnn
