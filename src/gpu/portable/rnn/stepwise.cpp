#include "gpu/portable/rnn/stepwise.hpp"

#include <utility>

#include "gpu/portable/rnn/stepper.hpp"
#include "gpu/portable/rnn/variants.hpp"

namespace caulk::gpu {

using rnn::ConstMatrix;
using rnn::Matrix;
using rnn::Pass;
using rnn::Run;
using rnn::Tensor;

Stepwise::Stepwise(const GpuDevice& device, const rnn::Problem& problem)
    : LayerKernels(device, problem, {.order = kStepOrder, .multiplies_recurrent = true}),
      forward_(forward_step_kernels(problem.dtype, problem.cell)),
      backward_(backward_step_kernels(problem.dtype, problem.cell)),
      normed_(norm_kernels(problem.dtype)) {
  if (!problem.is_normed()) return;
  forward_.cell = normed_.forward;
  backward_.cell = normed_.backward;
}

template <class Params>
Status Stepwise::prepare_pass(Pass pass, const StepKernels<Params>& kernels, Form form) {
  const rnn::Problem& p = problem();
  const auto add_rows = [&](int64_t pitch) {
    return Rows{growing_layout(pass).add(p.max_batch, pitch), pitch};
  };
  const int64_t units = rnn::padded(p.hidden);
  PassPlan& plan = passes_[pass];
  plan.h = add_rows(rnn::padded(p.output) * p.wide_bytes());
  plan.c = add_rows(units * p.wide_bytes());
  if (pass == Pass::kForward) {
    plan.product = add_rows(p.slot_columns() * p.wide_bytes());
    plan.operand = add_rows(rnn::padded(p.output) * p.element_bytes());
    plan.unprojected = add_rows(p.projected ? units * p.element_bytes() : 0);
  } else {
    if (p.projected || p.is_normed())
      plan.product = add_rows((p.projected ? units : p.slot_columns()) * p.wide_bytes());
    if (p.recurrent_dropout != 0) plan.dropped = add_rows(plan.h.pitch);
  }
  CAULK_TRY(device().load({kernels.begin, kernels.cell, kernels.projection, kernels.end}));
  CAULK_TRY(plan_product(pass, our_extent(0, Tensor::kRecurrent), form, wide(p.dtype), p.max_batch, true,
                         &plan.recurrent));
  return plan_product(pass, our_extent(0, Tensor::kProjection), form, wide(p.dtype), p.max_batch, true,
                      &plan.projection);
}

Status Stepwise::prepare() {
  CAULK_TRY(prepare_layers());
  if (problem().is_normed()) CAULK_TRY(device().load(normed_.store_sums));
  CAULK_TRY(prepare_pass(Pass::kForward, forward_, Form::kApply));
  return problem().training ? prepare_pass(Pass::kBackward, backward_, Form::kTranspose) : Status{};
}

Status Stepwise::store_norm_gradients(const Run& run, const rnn::NormSums& sums) const {
  return launch(normed_.store_sums,
                device().grid_for(normed_.store_sums, problem().slot_columns(), rnn::NormSums::kTensors),
                run.stream, sums);
}

Status Stepwise::make_stepper(std::unique_ptr<rnn::Stepper>* stepper) const {
  return make_joined_stepper(device(), problem(), stepper);
}

template <class Params>
Status Stepwise::launch_step(const Run& run, const Kernel<Params>& kernel, const Params& step) const {
  return launch(kernel, device().grid_for(kernel, run.batch * runs_in_a_row()), run.stream, step);
}

template <class Params>
Status Stepwise::launch_cells(const Run& run, const Kernel<Params>& kernel, const Params& step) const {
  return problem().is_normed() ? launch(kernel, {run.batch}, run.stream, step)
                               : launch_step(run, kernel, step);
}

template <class Sweep>
Status Stepwise::sweep_each(const Run& run, int64_t layer, std::span<const Sweep> sweeps,
                            const StepKernels<StepParams<Sweep>>& kernels) const {
  const PassPlan& plan = passes_[run.pass];
  for (int d = 0; d < problem().directions; ++d) {
    const StepParams<Sweep> step{.sweep = sweeps[d],
                                 .shape = problem().cell_shape(),
                                 .batch = run.batch,
                                 .h = plan.h.in(run),
                                 .c = plan.c.in(run),
                                 .product = plan.product.in(run),
                                 .is_biased = problem().biased,
                                 .biases = biases(run, layer, d, run.batch),
                                 .dropped = plan.dropped.in(run),
                                 .operand = plan.operand.in(run),
                                 .unprojected = plan.unprojected.in(run)};
    CAULK_TRY(launch_step(run, kernels.begin, step));
    CAULK_TRY(take_steps(run, layer, d, step));
    CAULK_TRY(launch_step(run, kernels.end, step));
  }
  return {};
}

Status Stepwise::sweep(const Run& run, int64_t layer, std::span<const rnn::ForwardSweep> sweeps) const {
  return sweep_each(run, layer, sweeps, forward_);
}

Status Stepwise::sweep(const Run& run, int64_t layer, std::span<const rnn::BackwardSweep> sweeps) const {
  return sweep_each(run, layer, sweeps, backward_);
}

Status Stepwise::take_steps(const Run& run, int64_t layer, int direction, ForwardStep step) const {
  const PassPlan& plan = passes_[run.pass];
  const auto apply = [&](const RowProduct& planned, Matrix operand, Tensor matrix) {
    return multiply(run, planned, operand.as_const(), weights(run, layer, direction, matrix), step.product,
                    false);
  };
  for (step.step = 0; step.step < step.sweep.time.steps; ++step.step) {
    CAULK_TRY(apply(plan.recurrent, step.operand, Tensor::kRecurrent));
    CAULK_TRY(launch_cells(run, forward_.cell, step));
    if (!problem().projected) continue;
    CAULK_TRY(apply(plan.projection, step.unprojected, Tensor::kProjection));
    CAULK_TRY(launch_step(run, forward_.projection, step));
  }
  return {};
}

Status Stepwise::take_steps(const Run& run, int64_t layer, int direction, BackwardStep step) const {
  const PassPlan& plan = passes_[run.pass];
  const int64_t recurrent_offset = problem().columns_before_recurrent() * problem().element_bytes();
  const bool drops = problem().recurrent_dropout != 0;
  for (step.step = step.sweep.time.steps - 1; step.step >= 0; --step.step) {
    const ConstMatrix gradients{step.sweep.gradients.at(step.step, 0), run.batch,
                                step.sweep.gradients.batch_stride};
    if (problem().projected) {
      CAULK_TRY(launch_step(run, backward_.projection, step));
      CAULK_TRY(multiply(run, plan.projection, dh_in(gradients),
                         weights(run, layer, direction, Tensor::kProjection), step.product, false));
    }
    CAULK_TRY(launch_cells(run, backward_.cell, step));
    CAULK_TRY(
        multiply(run, plan.recurrent, columns_of(gradients.from_byte(recurrent_offset), Tensor::kRecurrent),
                 weights(run, layer, direction, Tensor::kRecurrent), drops ? step.dropped : step.h, !drops));
  }
  return {};
}

Status prepare_stepwise_rnn(const Device& device, const rnn::Problem& problem,
                            std::unique_ptr<rnn::Kernels>* kernels) {
  auto stepwise = std::make_unique<Stepwise>(GpuDevice::of(device), problem);
  CAULK_TRY(stepwise->prepare());
  *kernels = std::move(stepwise);
  return {};
}

}  // namespace caulk::gpu
