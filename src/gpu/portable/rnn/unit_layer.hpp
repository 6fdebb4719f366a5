// What the variants over unit.cuh share on the host.
#pragma once

#include <array>
#include <span>

#include "gpu/portable/rnn/layer.hpp"
#include "gpu/portable/rnn/unit_sweeps.hpp"

namespace caulk::gpu {

class UnitLayer : public LayerKernels {
 public:
  Status load_weights(const rnn::Run& run, int64_t layer) const final;

 protected:
  UnitLayer(const GpuDevice& device, const rnn::Problem& problem);

  // In place of prepare_layers.
  Status prepare_units();

  [[nodiscard]] int64_t units() const { return rnn::padded(problem().hidden); }

  template <class Sweep>
  [[nodiscard]] UnitSweeps<Sweep> unit_sweeps(const rnn::Run& run, std::span<const Sweep> sweeps) const {
    UnitSweeps<Sweep> params{.shape = problem().cell_shape(), .batch = static_cast<int>(run.batch)};
    for (int d = 0; d < problem().directions; ++d) {
      params.sweeps[d] = sweeps[d];
      params.weights[d] = run.scratch[packed_[run.pass][d]];
      params.biases[d] = merged_biases(run, d);
    }
    return params;
  }

 private:
  [[nodiscard]] int64_t packed_elements(rnn::Pass pass) const;

  Kernel<TermPacking> pack_;
  rnn::PerPass<std::array<Slot<std::byte>, rnn::kMaxDirections>> packed_;
};

}  // namespace caulk::gpu
