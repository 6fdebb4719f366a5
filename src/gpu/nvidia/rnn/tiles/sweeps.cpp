#include "gpu/nvidia/rnn/tiles/sweeps.hpp"

#include <algorithm>
#include <utility>

#include "gpu/nvidia/rnn/streams.hpp"

namespace caulk::gpu::nvidia::tiles {

using rnn::Pass;
using rnn::Run;

namespace {

bool has_whole_runs(const rnn::Problem& problem, rnn::ConstSequence rows) {
  const int64_t sizes = rows.step_stride | rows.batch_stride | problem.hidden * problem.element_bytes();
  return (reinterpret_cast<std::uintptr_t>(rows.data) | sizes) % (kRunUnits * problem.element_bytes()) == 0;
}

bool has_whole_runs(const rnn::Problem& problem, const rnn::ForwardSweep& sweep) {
  return has_whole_runs(problem, sweep.y.as_const()) && has_whole_runs(problem, sweep.cells.as_const());
}

bool has_whole_runs(const rnn::Problem& problem, const rnn::BackwardSweep& sweep) {
  return has_whole_runs(problem, sweep.dy);
}

}  // namespace

TileSweeps::TileSweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision)
    : LayerKernels(device, problem,
                   {.order = kGateOrder, .multiplies_recurrent = false, .fuses_input = true}),
      precision_(precision),
      pack_(slice_packing_kernel(precision)) {}

Status TileSweeps::prepare() {
  lay_out(Pass::kForward);
  forward_ = forward_kernel(precision_, problem().cell, passes_.forward.tile_units);
  CAULK_TRY(load_largest(forward_));
  if (problem().runs(Pass::kBackward)) {
    lay_out(Pass::kBackward);
    backward_ = backward_kernel(precision_, problem().cell, passes_.backward.tile_units);
    CAULK_TRY(load_largest(backward_));
  }
  CAULK_TRY(device().load(pack_));
  return prepare_layers();
}

void TileSweeps::lay_out(Pass pass) {
  const rnn::Problem& p = problem();
  const int64_t rows = p.max_member_rows;
  PassPlan& plan = passes_[pass];
  plan.tile_units = best_tiling(Workload::largest(device().facts(), p, pass)).tile_units;
  plan.weights =
      add_slices(pass, pass == Pass::kForward ? SliceImage::kTilesForward : SliceImage::kTilesBackward,
                 {weight_order(p, pass, 0, plan.tile_units), weight_order(p, pass, 1, plan.tile_units)});
  Layout& layout = growing_layout(pass);
  plan.counters = layout.add(p.directions, ceil_div(rows, 8) + 1, kCounterStride * sizeof(uint32_t));
  for (int d = 0; d < p.directions; ++d) {
    plan.states[d] = layout.add(p.has_c() ? 2 : 1, rows, rnn::padded(p.hidden), sizeof(float));
    plan.exchange[d] = layout.add(pass == Pass::kForward ? 2 : 0, rows, row_bytes());
  }
}

rnn::Image TileSweeps::add_slices(Pass pass, SliceImage image, rnn::PerDepth<WeightOrder> order,
                                  int register_slices) {
  for (const int depth : {0, 1}) packing_.orders[static_cast<int>(image)][depth] = order[depth];
  if (image == SliceImage::kTallTeam) packing_.register_slices = register_slices;
  return add_fragments(pass, static_cast<int>(image), {order.first.bytes(), order.later.bytes()},
                       kPackedSliceBytes);
}

Status TileSweeps::launch_packing(const WeightPacking& common, Grid grid, caulk_stream stream) const {
  SlicePacking packing = packing_;
  static_cast<WeightPacking&>(packing) = common;
  return launch(pack_, grid, stream, packing);
}

Status TileSweeps::load_largest(KernelEntry kernel) const {
  kernel.shared_bytes = device().facts().max_shared_bytes;
  return device().load(kernel);
}

Status TileSweeps::map_steps(rnn::ConstSequence steps, BoxedArray array, bool descends,
                             Operand* operand) const {
  const auto last = static_cast<int>(array.planes) - 1;
  if (steps.step_stride < 0) {
    steps = {steps.at(last, 0), -steps.step_stride, steps.batch_stride};
    descends = !descends;
  }
  array.data = steps.data;
  array.dtype = problem().dtype;
  array.row_bytes = steps.batch_stride;
  array.plane_bytes = steps.step_stride;
  *operand = {.first_plane = descends ? last : 0, .plane_change = descends ? -1 : 1, .plane_mask = -1};
  return vendor::map_tensor(array, &operand->map);
}

Status TileSweeps::map_operands(int64_t layer, int direction, Params<rnn::ForwardSweep>& p) const {
  const rnn::ForwardSweep& sweep = p.layer.sweeps[direction];
  BoxedArray array{.columns = problem().input_width(layer),
                   .rows = p.layer.batch,
                   .planes = sweep.time.steps,
                   .box_rows = p.tiling.height * p.tiling.tile_rows};
  CAULK_TRY(map_steps(sweep.input.from_row(p.first_row), array, false, &p.inputs[direction]));
  array.columns = problem().hidden;
  array.planes = 2;
  CAULK_TRY(map_steps({p.exchange[direction], array.rows * row_bytes(), row_bytes()}, array, false,
                      &p.recurrents[direction]));
  p.recurrents[direction].plane_mask = 1;
  return {};
}

Status TileSweeps::map_operands(int64_t /*layer*/, int direction, Params<rnn::BackwardSweep>& p) const {
  const rnn::BackwardSweep& sweep = p.layer.sweeps[direction];
  const rnn::Sequence fed = sweep.gradients.from_byte(first_recurrent_slot(problem().cell) * row_bytes());
  return map_steps(fed.from_row(p.first_row).as_const(),
                   {.columns = gate_count(problem().cell) * rnn::padded(problem().hidden),
                    .rows = p.layer.batch,
                    .planes = sweep.time.steps,
                    .box_rows = p.tiling.height * p.tiling.tile_rows},
                   true, &p.recurrents[direction]);
}

template <class Sweep>
Status TileSweeps::launch_sweeps(const Run& run, int64_t layer, std::span<const Sweep> sweeps,
                                 Kernel<Params<Sweep>> kernel) const {
  const PassPlan& plan = passes_[run.pass];
  const Workload work{problem(),
                      run.pass,
                      layer,
                      run.member_rows(),
                      multiprocessors_of(device(), run.stream),
                      static_cast<int>(device().facts().max_shared_bytes)};
  Params<Sweep> params{.layer = describe(run, layer, sweeps, plan.weights),
                       .tiling = best_tiling(work, plan.tile_units),
                       .has_whole_runs = std::ranges::all_of(
                           sweeps, [&](const Sweep& sweep) { return has_whole_runs(problem(), sweep); })};
  kernel.shared_bytes = params.tiling.shared_bytes();
  const int64_t words = int64_t{kCounterStride} * params.tiling.counters();
  const int64_t counter_bytes = problem().directions * words * int64_t{sizeof(uint32_t)};
  for (int d = 0; d < problem().directions; ++d) {
    params.counters[d] = rnn::as<uint32_t>(run.scratch[plan.counters]) + d * words;
    params.states[d] = rnn::as<float>(run.scratch[plan.states[d]]);
    params.exchange[d] = run.scratch[plan.exchange[d]];
  }
  return for_each_member(params, run, [&]() -> Status {
    for (int d = 0; d < problem().directions; ++d) {
      if (sweeps[d].time.steps > 0) CAULK_TRY(map_operands(layer, d, params));
    }
    CAULK_TRY(clear(run, {run.scratch[plan.counters], 1, counter_bytes}, counter_bytes));
    return launch(kernel, {params.tiling.blocks, problem().directions}, run.stream, params);
  });
}

Status TileSweeps::sweep(const Run& run, int64_t layer, std::span<const rnn::ForwardSweep> sweeps) const {
  return launch_sweeps(run, layer, sweeps, forward_);
}

Status TileSweeps::sweep(const Run& run, int64_t layer, std::span<const rnn::BackwardSweep> sweeps) const {
  return launch_sweeps(run, layer, sweeps, backward_);
}

Status prepare_sweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision,
                      std::unique_ptr<rnn::Kernels>* kernels) {
  auto sweeps = std::make_unique<TileSweeps>(device, problem, precision);
  CAULK_TRY(sweeps->prepare());
  *kernels = std::move(sweeps);
  return {};
}

}  // namespace caulk::gpu::nvidia::tiles
