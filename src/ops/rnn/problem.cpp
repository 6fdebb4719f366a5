#include "ops/rnn/problem.hpp"

#include <algorithm>
#include <cmath>

#include "ops/types.hpp"

namespace caulk::rnn {
namespace {

// Under these limits an offset within a row fits 32 bits, as does every extent given to a vendor's product.
constexpr int64_t kMaxWidth = int64_t{1} << 24;
constexpr int64_t kMaxBatch = int64_t{1} << 30;
constexpr int64_t kMaxLayers = int64_t{1} << 10;

Status read_stepping(const caulk_rnn_desc& desc, Problem& problem) {
  problem.stepping = desc.mode == CAULK_RNN_STEPPING;
  if (problem.stepping && desc.direction != CAULK_RNN_FORWARD)
    return invalid("a reverse direction starts from the last frame, so it cannot run a step at a time");
  CAULK_TRY(check_real_type("weight_dtype", desc.weight_dtype, "a recurrent network"));
  problem.weight_dtype = dtype_or(desc.weight_dtype, problem.dtype);
  if (problem.weight_dtype == problem.dtype) return {};
  if (problem.dtype != Dtype::kF32 || size_of(problem.weight_dtype) != 2) {
    return invalid("weight_dtype is ", name_of(problem.weight_dtype), " in a network of ",
                   name_of(problem.dtype),
                   ", but must be the network's type, or a 16-bit one in an fp32 network");
  }
  return problem.stepping ? Status{} : unsupported("only a stepping plan takes a weight_dtype");
}

Status read_ensemble(const caulk_rnn_desc& desc, Problem& problem) {
  CAULK_TRY(check_range("members", desc.members, 0, kMaxBatch));
  problem.all_members = std::max(desc.members, 1);
  problem.max_member_rows = desc.max_batch / problem.all_members;
  CAULK_TRY(check_shares("max_batch", desc.max_batch, problem));
  if (problem.is_ensemble() && problem.stepping) return unsupported("a stepping plan takes no ensemble");
  problem.take_members_at_once(1);
  return {};
}

Status read_cell_options(const caulk_rnn_desc& desc, Problem& problem) {
  if (!(desc.recurrent_dropout >= 0 && desc.recurrent_dropout <= 1))
    return invalid("recurrent_dropout is ", desc.recurrent_dropout, ", but must be from 0 to 1");
  if (!(desc.cell_clip >= 0))
    return invalid("cell_clip is ", desc.cell_clip, ", but must be positive, or 0 for none");
  if (!(desc.norm_epsilon >= 0 && std::isfinite(desc.norm_epsilon)))
    return invalid("norm_epsilon is ", desc.norm_epsilon,
                   ", but must be positive and finite, or 0 for the default");
  CAULK_TRY(check_range("cell_states", desc.cell_states, 0, 1));
  if (!problem.has_c() && (desc.cell_clip != 0 || desc.cell_states != 0))
    return invalid(desc.cell_clip != 0 ? "cell_clip" : "cell_states", " is given, but only an LSTM has a c");
  if (problem.stepping && (desc.recurrent_dropout != 0 || desc.cell_states != 0))
    return unsupported("a stepping plan takes no ",
                       desc.cell_states != 0 ? "cell_states" : "recurrent_dropout");
  problem.recurrent_dropout = desc.recurrent_dropout;
  problem.cell_clip = desc.cell_clip != 0 ? desc.cell_clip : INFINITY;
  problem.norm_epsilon = desc.norm_epsilon != 0 ? desc.norm_epsilon : 1e-5;
  problem.gives_cells = desc.cell_states != 0;
  return {};
}

Status check_norm(const Problem& problem) {
  if (!problem.is_normed()) return {};
  for (const auto& [is_asked, what] : {std::pair(problem.projected, "projection"),
                                       {problem.skips_input, "skip input"},
                                       {problem.lean, "lean mode"},
                                       {problem.stepping, "stepping plan"},
                                       {problem.is_ensemble(), "ensemble"}}) {
    if (is_asked) return unsupported("a layer-normalised LSTM has no ", what);
  }
  return {};
}

}  // namespace

Status check_shares(const char* name, int64_t rows, const Problem& problem) {
  if (rows % problem.all_members == 0) return {};
  return invalid(name, " is ", rows, ", which ", problem.all_members, " members cannot share equally");
}

const char* name_of(Tensor tensor) {
  constexpr std::array kNames{"input", "recurrent", "input_bias", "recurrent_bias", "projection"};
  return kNames[static_cast<std::size_t>(tensor)];
}

Status Network::from(const caulk_rnn_desc& desc, Network* network) {
  CAULK_TRY(check_known("cell", desc.cell, CAULK_RNN_RELU));
  CAULK_TRY(check_real_type("dtype", desc.dtype, "a recurrent network"));
  CAULK_TRY(check_real_type("state_dtype", desc.state_dtype, "a recurrent network"));
  CAULK_TRY(check_known("direction", desc.direction, CAULK_RNN_BIDIRECTIONAL));
  CAULK_TRY(check_known("bias", desc.bias, CAULK_RNN_NO_BIAS));
  CAULK_TRY(check_known("input", desc.input, CAULK_RNN_SKIP_INPUT));
  CAULK_TRY(check_known("norm", desc.norm, CAULK_RNN_NORM_APART));
  if (desc.norm != CAULK_RNN_NO_NORM && desc.cell != CAULK_RNN_LSTM)
    return invalid("norm is ", desc.norm, ", but only an LSTM can be normalised");
  CAULK_TRY(check_range("input_size", desc.input_size, 1, kMaxWidth));
  CAULK_TRY(check_range("hidden_size", desc.hidden_size, 1, kMaxWidth));
  CAULK_TRY(check_range("projection_size", desc.projection_size, 0, desc.hidden_size));
  CAULK_TRY(check_range("layers", desc.layers, 1, kMaxLayers));
  if (desc.projection_size != 0 && desc.cell != CAULK_RNN_LSTM) {
    return invalid("projection_size is ", desc.projection_size, ", but only an LSTM has a projection");
  }
  if (desc.input == CAULK_RNN_SKIP_INPUT && desc.input_size != desc.hidden_size) {
    return invalid("input_size is ", desc.input_size, ", but skip input needs it to equal hidden_size, ",
                   desc.hidden_size);
  }
  const Dtype dtype = dtype_or(desc.dtype, Dtype::kF32);
  const Dtype state_dtype = dtype_or(desc.state_dtype, dtype);
  if (state_dtype != dtype && state_dtype != wide(dtype)) {
    return invalid("state_dtype is ", name_of(state_dtype), " in a network of ", name_of(dtype),
                   ", but must be the network's type, or fp32 in a 16-bit network");
  }
  *network = {.cell = static_cast<CellKind>(desc.cell),
              .dtype = dtype,
              .state_dtype = state_dtype,
              .input = desc.input_size,
              .hidden = desc.hidden_size,
              .output = desc.projection_size != 0 ? desc.projection_size : desc.hidden_size,
              .layers = desc.layers,
              .directions = desc.direction == CAULK_RNN_BIDIRECTIONAL ? 2 : 1,
              .reverse_only = desc.direction == CAULK_RNN_REVERSE,
              .projected = desc.projection_size != 0,
              .biased = desc.bias == CAULK_RNN_WITH_BIAS,
              .skips_input = desc.input == CAULK_RNN_SKIP_INPUT,
              .norm = static_cast<Norm>(desc.norm)};
  const int64_t layer_elements =
      network->most_padded_elements(Tensor::kInput) + network->most_padded_elements(Tensor::kRecurrent) +
      network->most_padded_elements(Tensor::kProjection) + 2 * network->slot_columns();
  if (checked_product(layer_elements, desc.layers, network->directions, size_of(dtype)) == kOverflow) {
    return invalid("the weights of ", desc.layers, " layers with hidden_size ", desc.hidden_size,
                   " overflow a 64-bit size");
  }
  return {};
}

Extent Network::extent(int64_t layer, Tensor tensor) const {
  const int64_t gate_rows = gate_count(cell) * hidden;
  switch (tensor) {
    case Tensor::kInput: return {skips(layer) ? 0 : gate_rows, input_width(layer)};
    case Tensor::kRecurrent: return {gate_rows, output};
    case Tensor::kProjection: return {projected ? output : 0, hidden};
    case Tensor::kInputBias:
    case Tensor::kRecurrentBias: break;
  }
  return {biased ? gate_rows : 0, 1};
}

Extent Network::padded_extent(int64_t layer, Tensor matrix) const {
  const Extent given = extent(layer, matrix);
  const int64_t rows = matrix == Tensor::kProjection ? padded(output) : slot_columns();
  return {given.rows == 0 ? 0 : rows, padded(given.columns)};
}

int64_t Network::most_padded_elements(Tensor matrix) const {
  return std::max(padded_extent(0, matrix).elements(), padded_extent(layers - 1, matrix).elements());
}

Status Problem::from(const caulk_rnn_desc& desc, Problem* problem) {
  CAULK_TRY(Network::from(desc, problem));
  CAULK_TRY(check_known("mode", desc.mode, CAULK_RNN_STEPPING));
  CAULK_TRY(read_stepping(desc, *problem));
  problem->max_steps = problem->stepping ? 1 : desc.max_steps;
  CAULK_TRY(check_known("math", desc.math, CAULK_MATH_ALLOW_TF32));
  CAULK_TRY(check_range("max_steps", problem->max_steps, 1, kOverflow));
  CAULK_TRY(check_range("max_batch", desc.max_batch, 1, kMaxBatch));
  CAULK_TRY(check_range("max_scratch_bytes", desc.max_scratch_bytes, 0, kOverflow));
  problem->share = Share::kBoth;
  problem->lean = desc.mode == CAULK_RNN_TRAINING_LEAN;
  problem->training = desc.mode == CAULK_RNN_TRAINING || problem->lean;
  problem->allows_tf32 = desc.math == CAULK_MATH_ALLOW_TF32 && problem->dtype == Dtype::kF32;
  CAULK_TRY(read_ensemble(desc, *problem));
  CAULK_TRY(read_cell_options(desc, *problem));
  CAULK_TRY(check_norm(*problem));
  problem->max_scratch_bytes = desc.max_scratch_bytes != 0 ? desc.max_scratch_bytes : kOverflow;
  const int64_t widest_row = std::max({problem->saved_row_bytes(), problem->layer_row_bytes(),
                                       padded(problem->input) * problem->element_bytes()});
  if (checked_product(problem->max_steps, desc.max_batch, widest_row) == kOverflow) {
    return invalid("max_steps ", desc.max_steps, " times max_batch ", desc.max_batch, " rows of ", widest_row,
                   " bytes overflow a 64-bit size");
  }
  return {};
}

void Problem::take_members_at_once(int64_t most) {
  members = even_part(all_members, most);
  max_batch = members * max_member_rows;
}

RecordLayout Problem::record_layout() const {
  const int64_t slot_bytes =
      is_normed() ? norm_layout().gate_columns() * element_bytes() + NormLayout::kStatisticsBytes
                  : slot_columns() * element_bytes();
  return {lean ? 0 : slot_bytes, has_c() ? padded(hidden) * wide_bytes() : 0,
          padded(output) * element_bytes()};
}

CellShape Problem::cell_shape() const {
  return {.hidden = static_cast<int32_t>(hidden),
          .output = static_cast<int32_t>(output),
          .padded_hidden = static_cast<int32_t>(padded(hidden)),
          .padded_output = static_cast<int32_t>(padded(output)),
          .record = record_layout(),
          .projected = projected,
          .norm = norm,
          .clip = Scalar::of(cell_clip),
          .epsilon = Scalar::of(norm_epsilon),
          .has_forms = std::isfinite(cell_clip) || recurrent_dropout != 0 || gives_cells};
}

int64_t Problem::record_offset(int64_t layer, int direction) const {
  return (layer * directions + direction) * record_layout().bytes();
}

int64_t Problem::saved_output_offset(int64_t layer) const {
  return record_offset(layers, 0) + layer * layer_row_bytes();
}

int64_t Problem::saved_row_bytes() const { return training ? saved_output_offset(layers - 1) : 0; }

int64_t Problem::gate_row_bytes(Pass pass) const {
  const int64_t more = projected ? padded(hidden) + padded(output) : columns_before_recurrent();
  return (slot_columns() + (pass == Pass::kBackward ? more : 0)) * element_bytes();
}

}  // namespace caulk::rnn
