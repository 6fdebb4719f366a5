#include <span>
#include <utility>

#include "gpu/portable/rnn/fused_sweeps.hpp"
#include "gpu/portable/rnn/resident.hpp"
#include "gpu/portable/rnn/variants.hpp"

namespace caulk::gpu {
namespace {

using rnn::Pass;
using rnn::Run;

class FusedSteps final : public ResidentLayer {
 public:
  FusedSteps(const GpuDevice& device, const rnn::Problem& given)
      : ResidentLayer(device, given, kOrder), fused_(device, problem(), kOrder, given.max_batch) {}

  Status prepare() {
    for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
      if (!problem().runs(pass)) continue;
      terms_[pass] = add_terms(pass);
      CAULK_TRY(fused_.prepare(pass, growing_layout(pass)));
    }
    return prepare_resident();
  }

 private:
  Status sweep_plain(const Run& run, int64_t layer,
                     std::span<const rnn::ForwardSweep> sweeps) const override {
    return fused_.sweep(run, describe(run, layer, sweeps, terms_[run.pass]));
  }
  Status sweep_plain(const Run& run, int64_t layer,
                     std::span<const rnn::BackwardSweep> sweeps) const override {
    return fused_.sweep(run, describe(run, layer, sweeps, terms_[run.pass]));
  }

  static constexpr GateOrder kOrder = GateOrder::kBySlot;

  [[nodiscard]] rnn::Image sweep_image(const rnn::RunTraits& run) const override { return terms_[run.pass]; }

  rnn::PerPass<rnn::Image> terms_;
  FusedSweeps fused_;
};

// It saves a launch a step, and multiplies more slowly than a vendor's library, far more so than matrix
// units.
bool beats_stepwise(const DeviceFacts& facts, const rnn::Problem& problem) {
  const bool has_matrix_units = problem.dtype != Dtype::kF32 || problem.allows_tf32;
  const int64_t most_products = has_matrix_units ? 150'000 : 600'000;  // of a multiprocessor in a step
  const int64_t weights = problem.slot_columns() * rnn::padded(problem.hidden);
  return checked_product(weights, problem.members, round_up(problem.max_member_rows, kSquare)) <=
         most_products * facts.multiprocessors;
}

}  // namespace

Status prepare_fused_step_rnn(const Device& device, const rnn::Problem& problem,
                              std::unique_ptr<rnn::Kernels>* kernels) {
  CAULK_TRY(check_resident_layer(GpuDevice::of(device).facts(), problem));
  if (!problem.selection.is_forced && !beats_stepwise(GpuDevice::of(device).facts(), problem))
    return unsupported("the vendor's product at each step is faster");
  auto fused = std::make_unique<FusedSteps>(GpuDevice::of(device), problem);
  CAULK_TRY(fused->prepare());
  *kernels = std::move(fused);
  return {};
}

}  // namespace caulk::gpu
