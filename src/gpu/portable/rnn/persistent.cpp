#include <algorithm>
#include <span>
#include <utility>

#include "gpu/portable/rnn/persistent_kernels.hpp"
#include "gpu/portable/rnn/resident.hpp"
#include "gpu/portable/rnn/variants.hpp"

namespace caulk::gpu {
namespace {

class Persistent final : public ResidentLayer {
 public:
  Persistent(const GpuDevice& device, const rnn::Problem& given)
      : ResidentLayer(device, given, kPersistentOrder),
        kernels_(persistent_kernels(given.dtype, given.cell, given.hidden)) {}

  Status prepare() {
    CAULK_TRY(prepare_pass(rnn::Pass::kForward, kernels_.forward));
    if (problem().training) CAULK_TRY(prepare_pass(rnn::Pass::kBackward, kernels_.backward));
    choose_layers_at_once();
    return prepare_resident();
  }

 private:
  Status sweep_plain(const rnn::Run& run, int64_t layer,
                     std::span<const rnn::ForwardSweep> sweeps) const override {
    return launch_sweeps(run, kernels_.forward, describe(run, layer, sweeps, terms_[run.pass]));
  }
  Status sweep_plain(const rnn::Run& run, int64_t layer,
                     std::span<const rnn::BackwardSweep> sweeps) const override {
    return launch_sweeps(run, kernels_.backward, describe(run, layer, sweeps, terms_[run.pass]));
  }

  Status prepare_pass(rnn::Pass pass, const KernelEntry& kernel) {
    terms_[pass] = add_terms(pass);
    return device().load(kernel);
  }

  [[nodiscard]] rnn::Image sweep_image(const rnn::RunTraits& run) const override { return terms_[run.pass]; }

  [[nodiscard]] int block_rows(const rnn::RunTraits& run) const {
    const int64_t rows = run.batch * problem().directions * run.wavefront.layers;
    return rows > device().facts().multiprocessors ? kernels_.most_block_rows : 1;
  }

  // The times are an H200's.
  [[nodiscard]] std::optional<rnn::SweepTime> time_of(const rnn::RunTraits& run) const override {
    const int rows = block_rows(run);
    if (ceil_div(run.batch, rows) * run.wavefront.layers > device().facts().multiprocessors) return {};
    const double of_a_row = problem().hidden <= most_persistent_units(problem().cell) / 2 ? 0.55 : 1.3;
    return rnn::SweepTime{of_a_row * (1 + rows) / 2, 9};
  }

  template <class Sweep>
  Status launch_sweeps(const rnn::Run& run, const Kernel<PersistentSweeps<Sweep>>& kernel,
                       const LayerSweeps<Sweep>& sweeps) const {
    const int rows = block_rows(run);
    return launch(kernel, {ceil_div(run.member_rows(), rows), sweeps.count, run.members}, run.stream,
                  {sweeps, rows});
  }

  rnn::PerPass<rnn::Image> terms_;
  PersistentKernels kernels_;
};

}  // namespace

Status prepare_persistent_rnn(const Device& device, const rnn::Problem& problem,
                              std::unique_ptr<rnn::Kernels>* kernels) {
  CAULK_TRY(check_resident_layer(GpuDevice::of(device).facts(), problem));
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
