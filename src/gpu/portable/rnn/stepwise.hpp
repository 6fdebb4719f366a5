// The variant that takes every problem: a vendor product and an elementwise kernel for each step.
#pragma once

#include <span>

#include "gpu/portable/rnn/layer.hpp"
#include "gpu/portable/rnn/step_kernels.hpp"

namespace caulk::gpu {

class Stepwise : public LayerKernels {
 public:
  Stepwise(const GpuDevice& device, const rnn::Problem& problem);

  Status prepare();

  Status store_norm_gradients(const rnn::Run& run, const rnn::NormSums& sums) const final;
  Status make_stepper(std::unique_ptr<rnn::Stepper>* stepper) const final;
  Status sweep(const rnn::Run& run, int64_t layer, std::span<const rnn::ForwardSweep> sweeps) const final;
  Status sweep(const rnn::Run& run, int64_t layer, std::span<const rnn::BackwardSweep> sweeps) const final;

 protected:
  // All the steps of one direction, from and to the states in scratch. A variant may have a faster way.
  virtual Status take_steps(const rnn::Run& run, int64_t layer, int direction, ForwardStep step) const;
  virtual Status take_steps(const rnn::Run& run, int64_t layer, int direction, BackwardStep step) const;

 private:
  // A matrix with a row for each of the batch's.
  struct Rows {
    Area<std::byte> area;
    int64_t pitch = 0;

    [[nodiscard]] rnn::Matrix in(const rnn::Run& run) const { return {run.scratch[area], run.batch, pitch}; }
  };

  struct PassPlan {
    Rows h, c, product, operand, unprojected, dropped;
    RowProduct recurrent, projection;
  };

  template <class Params>
  Status prepare_pass(rnn::Pass pass, const StepKernels<Params>& kernels, Form form);
  template <class Sweep>
  Status sweep_each(const rnn::Run& run, int64_t layer, std::span<const Sweep> sweeps,
                    const StepKernels<StepParams<Sweep>>& kernels) const;
  template <class Params>
  Status launch_step(const rnn::Run& run, const Kernel<Params>& kernel, const Params& step) const;
  template <class Params>
  Status launch_cells(const rnn::Run& run, const Kernel<Params>& kernel, const Params& step) const;

  StepKernels<ForwardStep> forward_;
  StepKernels<BackwardStep> backward_;
  NormKernels normed_;
  rnn::PerPass<PassPlan> passes_;
};

}  // namespace caulk::gpu
