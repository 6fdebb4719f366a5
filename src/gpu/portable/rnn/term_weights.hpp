// The recurrent weights as the kernels over unit.cuh read them.
#pragma once

#include <array>
#include <span>

#include "gpu/portable/rnn/layer.hpp"
#include "gpu/portable/rnn/unit_sweeps.hpp"

namespace caulk::gpu {

class TermWeights {
 public:
  TermWeights(const GpuDevice& device, const rnn::Problem& problem)
      : device_(device), problem_(problem), pack_(term_packing_kernel(problem.dtype)) {}

  Status prepare(rnn::Pass pass, Layout& layout);
  Status pack(const rnn::Run& run) const;

  template <class Sweep>
  [[nodiscard]] UnitSweeps<Sweep> unit_sweeps(const rnn::Run& run, std::span<const Sweep> sweeps,
                                              const MergedBiases& biases) const {
    UnitSweeps<Sweep> params{.shape = problem_.cell_shape(), .batch = static_cast<int>(run.batch)};
    for (int d = 0; d < problem_.directions; ++d) {
      params.sweeps[d] = sweeps[d];
      params.weights[d] = run.scratch[packed_[run.pass][d]];
      params.biases[d] = biases[d];
    }
    return params;
  }

 private:
  [[nodiscard]] int64_t packed_elements(rnn::Pass pass) const;

  const GpuDevice& device_;
  const rnn::Problem& problem_;
  Kernel<TermPacking> pack_;
  rnn::PerPass<std::array<Slot<std::byte>, rnn::kMaxDirections>> packed_;
};

}  // namespace caulk::gpu
