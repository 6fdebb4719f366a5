#include <algorithm>
#include <span>
#include <utility>

#include "gpu/portable/rnn/layer.hpp"
#include "gpu/portable/rnn/persistent_kernels.hpp"
#include "gpu/portable/rnn/variants.hpp"

namespace caulk::gpu {
namespace {

class Persistent final : public LayerKernels {
 public:
  Persistent(const GpuDevice& device, const rnn::Problem& given)
      : LayerKernels(device, given, {.order = kPersistentOrder, .multiplies_recurrent = false}),
        kernels_(persistent_kernels(given.dtype, given.cell, given.hidden)) {}

  Status prepare() {
    CAULK_TRY(prepare_pass(rnn::Pass::kForward, kernels_.forward));
    if (problem().training) CAULK_TRY(prepare_pass(rnn::Pass::kBackward, kernels_.backward));
    return prepare_layers();
  }

  Status sweep(const rnn::Run& run, int64_t layer, std::span<const rnn::ForwardSweep> sweeps) const override {
    return launch_sweeps(run, kernels_.forward, describe(run, layer, sweeps, terms_[run.pass]));
  }
  Status sweep(const rnn::Run& run, int64_t layer,
               std::span<const rnn::BackwardSweep> sweeps) const override {
    return launch_sweeps(run, kernels_.backward, describe(run, layer, sweeps, terms_[run.pass]));
  }

 private:
  Status prepare_pass(rnn::Pass pass, const KernelEntry& kernel) {
    terms_[pass] = add_terms(pass);
    return device().load(kernel);
  }

  [[nodiscard]] rnn::Image sweep_image(const rnn::RunTraits& run) const override { return terms_[run.pass]; }

  template <class Sweep>
  Status launch_sweeps(const rnn::Run& run, const Kernel<PersistentSweeps<Sweep>>& kernel,
                       const LayerSweeps<Sweep>& sweeps) const {
    const bool is_crowded = run.batch * problem().directions > device().facts().multiprocessors;
    const int rows = is_crowded ? kernels_.most_block_rows : 1;
    return launch(kernel, {ceil_div(run.member_rows(), rows), problem().directions, run.members}, run.stream,
                  {sweeps, rows});
  }

  rnn::PerPass<rnn::Image> terms_;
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
