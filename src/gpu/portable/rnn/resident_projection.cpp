// The parts of ResidentLayer that run a projected LSTM on a plain sweep.
//
// A cell's output m is projected to h = m P', and the next step multiplies that by W'. So the recurrence is a
// plain one in m, with the *merged* matrix W P, and all of h can be found by one product after the sweep.
// Only an initial h is no projection of any m. Its product is added to the gates of the step that reads it.
//
// Backward is the transpose. What h's gradient gets from outside the sweep goes through P before it, and what
// it gets from the gates is found by one product after it.
#include <algorithm>
#include <array>
#include <cstddef>

#include "gpu/portable/rnn/resident.hpp"

namespace caulk::gpu {

using rnn::BackwardSweep;
using rnn::ConstMatrix;
using rnn::ForwardSweep;
using rnn::Matrix;
using rnn::Pass;
using rnn::Run;
using rnn::Tensor;

namespace {

// Spare rows lie in the order of time, as gate rows do.
rnn::Sequence in_sweep_order(Matrix rows, const rnn::Timeline& time, int64_t batch) {
  const rnn::Sequence steps = rows.in_steps_of(batch);
  if (!time.reversed || time.steps == 0) return steps;
  return {steps.at(time.steps - 1, 0), -steps.step_stride, steps.batch_stride};
}

ConstMatrix gate_rows_of(const BackwardSweep& sweep, int64_t batch) {
  return {sweep.gradients.at(sweep.time.reversed ? sweep.time.steps - 1 : 0, 0), sweep.time.steps * batch,
          sweep.gradients.batch_stride};
}

// Merging costs a few launches and a product as large as the weights. It saves two launches in each step.
bool merging_pays(const DeviceFacts& facts, const rnn::Problem& problem) {
  constexpr double kLaunchesMicroseconds = 15;
  constexpr double kSavedInAStep = 6;
  const double fp32_rate = problem.allows_tf32 ? 1e6 : 0.16e6;
  const double rate = (problem.dtype == Dtype::kF32 ? fp32_rate : 2e6) * facts.multiprocessors;
  const double products = static_cast<double>(problem.extent(0, Tensor::kRecurrent).elements()) *
                          static_cast<double>(problem.hidden);
  return static_cast<double>(problem.max_steps) * kSavedInAStep > kLaunchesMicroseconds + products / rate;
}

}  // namespace

Status check_resident_layer(const DeviceFacts& facts, const rnn::Problem& problem) {
  CAULK_TRY(check_plain_layer(problem));
  if (!problem.projected) return {};
  if (problem.recurrent_dropout != 0)
    return unsupported(
        "recurrent dropout comes between the projection and the matrix that it is merged with");
  if (problem.is_ensemble()) return unsupported("it has no projection in an ensemble");
  if (!problem.selection.is_forced && !merging_pays(facts, problem))
    return unsupported("so few steps do not pay for merging the projection");
  return {};
}

int64_t ResidentLayer::spare_row_bytes() const {
  const rnn::Problem& p = problem();
  return p.projected ? rnn::padded(p.hidden) * p.element_bytes() + rnn::padded(p.output) * p.wide_bytes() : 0;
}

Status ResidentLayer::prepare_projection() {
  const rnn::Problem& p = problem();
  if (!p.projected) return {};
  Projection& own = projection_;
  own.kernels = projection_kernels(p.dtype);
  CAULK_TRY(device().load({own.kernels.load_first_h, own.kernels.add_first_product, own.kernels.end_forward,
                           own.kernels.begin_backward, own.kernels.end_backward}));
  Layout& layout = growing_layout(Pass::kForward);
  own.first_h = layout.add(p.directions, p.max_batch, rnn::padded(p.output), p.element_bytes());
  own.first_product = layout.add(p.max_batch, p.slot_columns(), p.wide_bytes());

  const rnn::Extent recurrent = our_extent(0, Tensor::kRecurrent);
  const rnn::Extent projection = our_extent(0, Tensor::kProjection);
  gemm::Shape merge = shape_of(projection, Form::kTranspose, recurrent.rows);
  merge.output = p.dtype;
  CAULK_TRY(own.merge.plan(device(), {merge, &gemm::Shape::m, 0, p.selection.algorithm}));
  const auto plan = [&](Pass pass, rnn::Extent matrix, Dtype output, RowProduct* planned) {
    return plan_product(pass, matrix, pass == Pass::kForward ? Form::kApply : Form::kTranspose, output,
                        chunk_rows(pass), false, planned);
  };
  CAULK_TRY(plan(Pass::kForward, projection, wide(p.dtype), &own.of_output.forward));
  CAULK_TRY(plan(Pass::kBackward, projection, p.dtype, &own.of_output.backward));
  CAULK_TRY(plan(Pass::kBackward, recurrent, wide(p.dtype), &own.of_gates));
  return plan_product(Pass::kForward, recurrent, Form::kApply, wide(p.dtype), p.max_batch, false,
                      &own.of_first_h);
}

Status ResidentLayer::pack(const rnn::Weights& all, int64_t first_layer, int64_t count, int64_t members,
                           caulk_stream stream) const {
  CAULK_TRY(pack_from(Source::kGiven, all, first_layer, count, members, stream));
  if (!problem().projected) return {};
  for (int64_t layer = first_layer; layer < first_layer + count; ++layer) {
    for (int d = 0; d < problem().directions; ++d) {
      const ConstMatrix left = weights(all, layer, d, Tensor::kRecurrent);
      const ConstMatrix right = weights(all, layer, d, Tensor::kProjection);
      const Matrix merged = merged_matrix(all, layer, d);
      CAULK_TRY(projection_.merge.run(
          left.rows, 1, {strides(left.pitch), strides(right.pitch), strides(merged.pitch)},
          {1, 0, left.data, right.data, merged.data, merged.data}, nullptr, stream));
    }
  }
  return pack_from(Source::kMerged, all, first_layer, count, members, stream);
}

template <class Sweep>
ResidentLayer::SpareRows ResidentLayer::spare_rows(const Run& run, std::span<const Sweep> sweeps,
                                                   int direction) const {
  const int64_t rows_before = direction * sweeps[0].time.steps * run.batch;
  const Matrix rows{run.spare_rows + rows_before * spare_row_bytes(),
                    sweeps[direction].time.steps * run.batch, spare_row_bytes()};
  return {rows, rows.from_byte(rnn::padded(problem().hidden) * problem().element_bytes())};
}

template <class Sweep>
Projecting<Sweep> ResidentLayer::projecting(const Run& run, std::span<const Sweep> sweeps,
                                            int direction) const {
  const Sweep& sweep = sweeps[direction];
  return {sweep, problem().cell_shape(), run.batch, gate_order(),
          in_sweep_order(spare_rows(run, sweeps, direction).projected, sweep.time, run.batch).as_const()};
}

template <class Sweep>
Status ResidentLayer::launch_over(const Run& run, const Kernel<Projecting<Sweep>>& kernel, int64_t steps,
                                  int64_t columns, const Projecting<Sweep>& params) const {
  const int64_t runs = rnn::padded(columns) / units_in_a_run(problem().element_bytes());
  return launch(kernel, device().grid_for(kernel, steps * run.batch * runs), run.stream, params);
}

Status ResidentLayer::add_first_h(const Run& run, int64_t layer, int direction,
                                  const Projecting<ForwardSweep>& given) const {
  const Matrix product{run.scratch[projection_.first_product], run.batch,
                       problem().slot_columns() * problem().wide_bytes()};
  Projecting<ForwardSweep> params = given;
  params.first_product = product.as_const();
  CAULK_TRY(launch_over(run, projection_.kernels.load_first_h, 1, problem().output, params));
  CAULK_TRY(multiply(run, projection_.of_first_h, params.first_h.as_const(),
                     weights(run, layer, direction, Tensor::kRecurrent), product, false));
  return launch_over(run, projection_.kernels.add_first_product, 1, problem().slot_columns(), params);
}

Status ResidentLayer::sweep(const Run& run, int64_t layer, std::span<const ForwardSweep> sweeps) const {
  const rnn::Problem& p = problem();
  if (!p.projected) return sweep_plain(run, layer, sweeps);
  std::array<Projecting<ForwardSweep>, rnn::kMaxDirections> params{};
  std::array<ForwardSweep, rnn::kMaxDirections> plain{};
  for (int d = 0; d < p.directions; ++d) {
    const int64_t pitch = rnn::padded(p.output) * p.element_bytes();
    const Matrix outputs = spare_rows(run, sweeps, d).unprojected;
    params[d] = projecting(run, sweeps, d);
    params[d].first_h = {run.scratch[projection_.first_h] + d * run.batch * pitch, run.batch, pitch};
    plain[d] = sweeps[d];
    plain[d].y = in_sweep_order(outputs, sweeps[d].time, run.batch);
    plain[d].from.h = {};
    plain[d].to.h = {};
    if (outputs.rows == 0) continue;
    if (sweeps[d].from.h.data != nullptr) CAULK_TRY(add_first_h(run, layer, d, params[d]));
    if (const int64_t padding = rnn::padded(p.hidden) - p.hidden; padding > 0)
      CAULK_TRY(clear(run, outputs.from_byte(p.hidden * p.element_bytes()), padding * p.element_bytes()));
  }
  CAULK_TRY(sweep_plain(run, layer, std::span<const ForwardSweep>(plain).first(p.directions)));
  for (int d = 0; d < p.directions; ++d) {
    if (const auto [outputs, projected] = spare_rows(run, sweeps, d); outputs.rows > 0) {
      CAULK_TRY(multiply(run, projection_.of_output.forward, outputs.as_const(),
                         weights(run, layer, d, Tensor::kProjection), projected, false));
    }
    CAULK_TRY(
        launch_over(run, projection_.kernels.end_forward, sweeps[d].time.steps + 1, p.output, params[d]));
  }
  return {};
}

Status ResidentLayer::sweep(const Run& run, int64_t layer, std::span<const BackwardSweep> sweeps) const {
  const rnn::Problem& p = problem();
  if (!p.projected) return sweep_plain(run, layer, sweeps);
  std::array<BackwardSweep, rnn::kMaxDirections> plain{};
  for (int d = 0; d < p.directions; ++d) {
    const Matrix of_outputs = spare_rows(run, sweeps, d).unprojected;
    plain[d] = sweeps[d];
    plain[d].dy = in_sweep_order(of_outputs, sweeps[d].time, run.batch).as_const();
    plain[d].from.h = {};
    plain[d].to.h = {};
    if (of_outputs.rows == 0) continue;
    Projecting<BackwardSweep> params = projecting(run, sweeps, d);
    if (p.lean && activates_recomputed(run)) params.biases = biases(run, layer, d, run.batch).first;
    CAULK_TRY(launch_over(run, projection_.kernels.begin_backward, sweeps[d].time.steps, p.hidden, params));
    const ConstMatrix dh = dh_in(gate_rows_of(sweeps[d], run.batch));
    CAULK_TRY(multiply(run, projection_.of_output.backward, dh, weights(run, layer, d, Tensor::kProjection),
                       of_outputs, false));
  }
  CAULK_TRY(sweep_plain(run, layer, std::span<const BackwardSweep>(plain).first(p.directions)));
  for (int d = 0; d < p.directions; ++d) {
    if (const Matrix projected = spare_rows(run, sweeps, d).projected; projected.rows > 0) {
      CAULK_TRY(multiply(run, projection_.of_gates, gate_rows_of(sweeps[d], run.batch),
                         weights(run, layer, d, Tensor::kRecurrent), projected, false));
    }
    CAULK_TRY(launch_over(run, projection_.kernels.end_backward, sweeps[d].time.steps + 1, p.output,
                          projecting(run, sweeps, d)));
  }
  return {};
}

}  // namespace caulk::gpu
