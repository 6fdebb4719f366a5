#include "ops/rnn/frame.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "math/dropout.hpp"
#include "ops/regions.hpp"

namespace caulk::rnn {

Run Frame::place_run(const Plan& plan, RunTraits traits, Scratch scratch, const caulk_rnn_weights* given,
                     Stacking stacking, const caulk_rnn_prepared& prepared) {
  const Kernels& kernels = plan.kernels->of(traits.pass);
  const ImageSet images = kernels.images_for(traits);
  const Workspace& workspace = plan.workspaces[traits.pass];
  Run run{traits, scratch,
          traits.is_prepared ? plan.lasting_weights(traits.pass, prepared.data, nullptr)
                             : Weights::of_run(plan.problem, kernels.weight_layout(), images),
          images, scratch[workspace.spare_rows]};
  if (!traits.is_prepared) run.weights.place(scratch[workspace.weights], given, stacking);
  return run;
}

caulk_dropout Frame::from_first_row(caulk_dropout dropout) const {
  dropout.first_row += first_row_;
  if (dropout.row_keys != nullptr) dropout.row_keys += first_row_;
  return dropout;
}

Layers Frame::front(int64_t index) const {
  const int64_t first =
      (run.pass == Pass::kForward ? index : front_count() - 1 - index) * run.wavefront.layers;
  return {first, std::min(run.wavefront.layers, problem.layers - first)};
}

Status Frame::load(Layers layers) const {
  if (run.is_prepared) return {};
  if (run.weights.lifetime() == Lifetime::kLayer)
    return kernels.pack(run.weights, layers.first, layers.count, run.members, run.stream);
  return layers.first == front(0).first
             ? kernels.pack(run.weights, 0, problem.layers, run.members, run.stream)
             : Status{};
}

KeptUnits Frame::kept_units(int64_t layer, int direction) const {
  if (problem.recurrent_dropout == 0) return {};
  return {run.scratch[workspace.kept[seat(layer, direction)]],
          static_cast<int32_t>(padded(problem.output) / KeptUnits::kWordUnits),
          Scalar::of(dropout_scale(problem.recurrent_dropout))};
}

Status Frame::draw_kept_units(Layers layers) const {
  if (problem.recurrent_dropout == 0 || run.batch == 0) return {};
  caulk_dropout dropout = dropout_;
  dropout.probability = problem.recurrent_dropout;
  dropout.first_step = 0;
  for (int64_t layer = layers.first; layer < layers.end(); ++layer) {
    for (int d = 0; d < problem.directions; ++d)
      CAULK_TRY(kernels.draw(run, {kept_units(layer, d), run.batch, dropout,
                                   kFirstRecurrentMask + layer * problem.directions + d}));
  }
  return {};
}

int64_t Frame::count_chunks(const Plan& plan, const RunTraits& traits, int64_t steps) {
  if (steps == 0 || traits.batch == 0) return 1;
  return ceil_div(steps, std::min(plan.workspaces[traits.pass].chunk_rows / traits.batch,
                                  plan.kernels->of(traits.pass).chunk_preference().steps));
}

Chunk Frame::chunk(int64_t visit, int direction) const {
  const bool reversed = problem.is_reversed(direction);
  const bool descends = reversed == (run.pass == Pass::kForward);
  const int64_t steps = ceil_div(steps_, chunk_count_);
  const int64_t first = (descends ? chunk_count_ - 1 - visit : visit) * steps;
  return {first, std::min(steps, steps_ - first), reversed};
}

Chunk Frame::piece(const Chunk& chunk, int64_t turn) const {
  const int64_t taken = turn * run.wavefront.piece_steps;
  const int64_t steps = std::min(run.wavefront.piece_steps, chunk.steps - taken);
  const bool descends = chunk.reversed == (run.pass == Pass::kForward);
  return {chunk.first + (descends ? chunk.steps - taken - steps : taken), steps, chunk.reversed};
}

ForwardSweep Frame::piece_of(ForwardSweep sweep, int64_t first, int64_t count, const States& carried) {
  if (first > 0) sweep.from = carried.as_const();
  if (first + count < sweep.time.steps) sweep.to = carried;
  sweep.time = sweep.time.piece(first, count);
  sweep.input = sweep.input.from_step(first);
  for (Sequence* output : {&sweep.y, &sweep.records, &sweep.cells}) *output = output->from_step(first);
  return sweep;
}

BackwardSweep Frame::piece_of(BackwardSweep sweep, int64_t first, int64_t count, const States& carried) {
  if (first > 0) sweep.to = carried;
  if (first + count < sweep.time.steps) {
    sweep.from = carried.as_const();
    sweep.is_first = false;
  }
  sweep.time = sweep.time.piece(first, count);
  sweep.gradients = sweep.gradients.from_step(first);
  for (ConstSequence* input : {&sweep.records, &sweep.slots, &sweep.dy, &sweep.dc})
    *input = input->from_step(first);
  return sweep;
}

Timeline Frame::timeline(const Chunk& chunk) const {
  return {.steps = chunk.steps,
          .first_time = chunk.reversed ? chunk.first + chunk.steps - 1 : chunk.first,
          .reversed = chunk.reversed,
          .lengths = lengths_,
          .resets = chunk.in_sweep_order(resets_.from_step(chunk.first)),
          .mask = chunk.in_sweep_order(mask_.from_step(chunk.first))};
}

// A wavefront's layers share one array, since each piece is handed over before the next layer comes to it.
Series Frame::passing_output(int64_t layer) const {
  std::byte* rows = run.scratch[workspace.between_layers[layer / run.wavefront.layers % 2]];
  return {as_sequence(Matrix{rows, steps_ * run.batch, problem.layer_row_bytes()})};
}

Matrix Frame::gate_rows(int64_t layer, int direction, const Chunk& chunk) const {
  return {run.scratch[workspace.gates[seat(layer, direction)]], chunk.steps * run.batch,
          problem.gate_row_bytes(run.pass)};
}

States Frame::carried_states(int64_t layer, int direction) const {
  return {{run.scratch[workspace.carried_h[seat(layer, direction)]], true},
          {problem.has_c() ? run.scratch[workspace.carried_c[seat(layer, direction)]] : nullptr, true}};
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

Status Frame::drop(int64_t layer, Series output, const Chunk& chunk) const {
  if (dropout_.probability == 0 || !has_rows()) return {};
  RowCopy copy = copy_of(chunk, problem.output_width());
  copy.to = output.from_step(chunk.first);
  copy.from = copy.to.as_const();
  copy.dropout = dropout_;
  copy.dropout_layer = layer;
  copy.dropout_scale = dropout_scale(dropout_.probability);
  return kernels.copy(run, copy);
}

}  // namespace caulk::rnn
