#include <algorithm>
#include <span>
#include <utility>

#include "gpu/portable/rnn/persistent_kernels.hpp"
#include "gpu/portable/rnn/term_weights.hpp"
#include "gpu/portable/rnn/variants.hpp"

namespace caulk::gpu {
namespace {

class Persistent final : public LayerKernels {
 public:
  Persistent(const GpuDevice& device, const rnn::Problem& given)
      : LayerKernels(device, given, {.order = kPersistentOrder, .multiplies_recurrent = false}),
        weights_(device, problem()),
        kernels_(persistent_kernels(given.dtype, given.cell, given.hidden)) {}

  Status prepare() {
    CAULK_TRY(prepare_pass(rnn::Pass::kForward, kernels_.forward));
    if (problem().training) CAULK_TRY(prepare_pass(rnn::Pass::kBackward, kernels_.backward));
    return prepare_layers();
  }

  Status load_weights(const rnn::Run& run, int64_t layer) const override {
    CAULK_TRY(LayerKernels::load_weights(run, layer));
    return weights_.pack(run);
  }

  Status sweep(const rnn::Run& run, std::span<const rnn::ForwardSweep> sweeps) const override {
    return launch_sweeps(run, kernels_.forward, sweeps);
  }
  Status sweep(const rnn::Run& run, std::span<const rnn::BackwardSweep> sweeps) const override {
    return launch_sweeps(run, kernels_.backward, sweeps);
  }

 private:
  Status prepare_pass(rnn::Pass pass, const KernelEntry& kernel) {
    CAULK_TRY(device().load(kernel));
    return weights_.prepare(pass, growing_layout(pass));
  }

  template <class Sweep>
  Status launch_sweeps(const rnn::Run& run, const Kernel<PersistentSweeps<Sweep>>& kernel,
                       std::span<const Sweep> sweeps) const {
    const bool is_crowded = run.batch * problem().directions > device().facts().multiprocessors;
    const int rows = is_crowded ? kernels_.most_block_rows : 1;
    return launch(kernel, {ceil_div(run.batch, rows), problem().directions}, run.stream,
                  {weights_.unit_sweeps(run, sweeps, merged_biases(run)), rows});
  }

  TermWeights weights_;
  PersistentKernels kernels_;
};

}  // namespace

Status prepare_persistent_rnn(const Device& device, const rnn::Problem& problem,
                              std::unique_ptr<rnn::Kernels>* kernels) {
  CAULK_TRY(check_plain_layer(problem));
  if (problem.hidden > most_persistent_units(problem.cell)) {
    return unsupported("for this cell it takes hidden_size up to ", most_persistent_units(problem.cell),
                       ", and that is ", problem.hidden);
  }
  auto persistent = std::make_unique<Persistent>(GpuDevice::of(device), problem);
  CAULK_TRY(persistent->prepare());
  *kernels = std::move(persistent);
  return {};
}

}  // namespace caulk::gpu
