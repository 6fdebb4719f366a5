#include "ops/rnn/frame.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "math/dropout.hpp"
#include "ops/regions.hpp"

namespace caulk::rnn {

Run Frame::describe_run(const Plan& plan, RunTraits traits, Scratch scratch, const caulk_rnn_weights* given,
                        Stacking stacking, const caulk_rnn_prepared& prepared) {
  const Kernels& kernels = plan.kernels->of(traits.pass);
  const ImageSet images = kernels.images_for(traits);
  if (traits.is_prepared)
    return {traits, scratch, plan.lasting_weights(traits.pass, prepared.data, nullptr), images};
  Run run{traits, scratch, Weights::of_run(plan.problem, kernels.weight_layout(), images), images};
  run.weights.place(scratch[plan.workspaces[traits.pass].weights], given, stacking);
  return run;
}

caulk_dropout Frame::from_first_row(caulk_dropout dropout) const {
  dropout.first_row += first_row_;
  if (dropout.row_keys != nullptr) dropout.row_keys += first_row_;
  return dropout;
}

Status Frame::load_layer(int64_t layer) const {
  if (run.is_prepared) return {};
  if (run.weights.lifetime() == Lifetime::kLayer)
    return kernels.pack(run.weights, layer, 1, run.members, run.stream);
  const bool is_first = layer == (run.pass == Pass::kForward ? 0 : problem.layers - 1);
  return is_first ? kernels.pack(run.weights, 0, problem.layers, run.members, run.stream) : Status{};
}

KeptUnits Frame::kept_units(int direction) const {
  if (problem.recurrent_dropout == 0) return {};
  return {run.scratch[workspace.kept[direction]],
          static_cast<int32_t>(padded(problem.output) / KeptUnits::kWordUnits),
          Scalar::of(dropout_scale(problem.recurrent_dropout))};
}

Status Frame::draw_kept_units(int64_t layer) const {
  if (problem.recurrent_dropout == 0 || run.batch == 0) return {};
  caulk_dropout dropout = dropout_;
  dropout.probability = problem.recurrent_dropout;
  dropout.first_step = 0;
  for (int d = 0; d < problem.directions; ++d)
    CAULK_TRY(kernels.draw(
        run, {kept_units(d), run.batch, dropout, kFirstRecurrentMask + layer * problem.directions + d}));
  return {};
}

int64_t Frame::count_chunks() const {
  if (!has_rows()) return 1;
  return ceil_div(steps_, std::min(workspace.chunk_rows / run.batch, kernels.chunk_preference().steps));
}

Chunk Frame::chunk(int64_t visit, int direction) const {
  const bool reversed = problem.is_reversed(direction);
  const bool descends = reversed == (run.pass == Pass::kForward);
  const int64_t steps = ceil_div(steps_, chunk_count_);
  const int64_t first = (descends ? chunk_count_ - 1 - visit : visit) * steps;
  return {first, std::min(steps, steps_ - first), reversed};
}

Timeline Frame::timeline(const Chunk& chunk) const {
  return {.steps = chunk.steps,
          .first_time = chunk.reversed ? chunk.first + chunk.steps - 1 : chunk.first,
          .reversed = chunk.reversed,
          .lengths = lengths_,
          .resets = chunk.in_sweep_order(resets_.from_step(chunk.first)),
          .mask = chunk.in_sweep_order(mask_.from_step(chunk.first))};
}

Series Frame::passing_output(int64_t layer) const {
  std::byte* rows = run.scratch[workspace.between_layers[layer % 2]];
  return {as_sequence(Matrix{rows, steps_ * run.batch, problem.layer_row_bytes()})};
}

Matrix Frame::gate_rows(int direction, const Chunk& chunk) const {
  return {run.scratch[workspace.gates[direction]], chunk.steps * run.batch, problem.gate_row_bytes(run.pass)};
}

States Frame::carried_states(int direction) const {
  return {{run.scratch[workspace.carried_h[direction]], true},
          {problem.has_c() ? run.scratch[workspace.carried_c[direction]] : nullptr, true}};
}

// Zero unless the rows are evenly spaced, aligned and need no padding.
int64_t Frame::even_pitch(ConstSequence rows, int64_t width, const Chunk& chunk) const {
  Axis inner{"", run.batch, rows.batch_stride};
  Axis outer{"", chunk.steps, rows.step_stride};
  if (run.members > 1) std::swap(inner, outer);
  const int64_t pitch = inner.count == 1 ? outer.stride : inner.stride;
  const bool fits = width == padded(width) && pitch >= width * problem.element_bytes() &&
                    pitch <= std::numeric_limits<int32_t>::max();
  const bool aligned = (reinterpret_cast<std::uintptr_t>(rows.data) | pitch) % CAULK_ALIGNMENT == 0;
  return fits && aligned && (outer.count == 1 || outer.stride == inner.count * pitch) ? pitch : 0;
}

Status Frame::input_rows(int64_t layer, ConstSeries input, const Chunk& chunk, Padding padding,
                         ConstMatrix* rows) const {
  // Above the first layer, padding is our own output and so is zero.
  const bool needs_mask = padding == Padding::kMustBeZero && layer == 0 && (lengths_ != nullptr || mask_);
  *rows = in_place(input, problem.input_width(layer), chunk);
  if (rows->data != nullptr && !needs_mask) return {};
  const Matrix staged = staged_input(layer, chunk);
  *rows = staged.as_const();
  return gather(input, problem.input_width(layer), chunk, staged);
}

Matrix Frame::staged_input(int64_t layer, const Chunk& chunk) const {
  return {run.scratch[workspace.staging], chunk.steps * run.batch,
          padded(problem.input_width(layer)) * problem.element_bytes()};
}

Matrix Frame::staged_output(int direction, const Chunk& chunk) const {
  const Matrix both{run.scratch[workspace.staging], chunk.steps * run.batch, workspace.staging_row_bytes};
  return both.from_byte(direction * padded(problem.output) * problem.element_bytes());
}

Matrix Frame::staged_cells(int direction, const Chunk& chunk) const {
  const int64_t bytes = padded(problem.hidden) * problem.element_bytes();
  const Matrix both{run.scratch[workspace.staged_cells], chunk.steps * run.batch, problem.directions * bytes};
  return both.from_byte(direction * bytes);
}

RowCopy Frame::copy_of(const Chunk& chunk, int64_t width) const {
  RowCopy copy{};
  copy.steps = chunk.steps;
  copy.batch = run.batch;
  copy.width = copy.padded_width = width;
  copy.first_time = chunk.first;
  copy.lengths = lengths_;
  return copy;
}

Status Frame::gather(ConstSeries from, int64_t width, const Chunk& chunk, Matrix to, KeptUnits kept) const {
  RowCopy copy = copy_of(chunk, width);
  copy.mask = mask_.from_step(chunk.first);
  copy.kept = kept;
  copy.from = from.from_step(chunk.first);
  copy.to = {as_sequence(to)};
  copy.padded_width = padded(width);
  return kernels.copy(run, copy);
}

Status Frame::scatter(ConstMatrix from, int64_t width, const Chunk& chunk, Series to,
                      bool accumulates) const {
  RowCopy copy = copy_of(chunk, width);
  copy.from = {as_sequence(from)};
  copy.to = to.from_step(chunk.first);
  copy.accumulates = accumulates;
  return kernels.copy(run, copy);
}

Status Frame::drop(int64_t layer, Series output) const {
  if (dropout_.probability == 0 || !has_rows()) return {};
  RowCopy copy = copy_of({0, steps_, false}, problem.output_width());
  copy.from = output.as_const();
  copy.to = output;
  copy.dropout = dropout_;
  copy.dropout_layer = layer;
  copy.dropout_scale = dropout_scale(dropout_.probability);
  return kernels.copy(run, copy);
}

}  // namespace caulk::rnn
