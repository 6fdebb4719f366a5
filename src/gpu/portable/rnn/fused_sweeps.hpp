// Sweeps of one launch a step. No block waits for another, so they run on any part of any GPU.
#pragma once

#include <array>
#include <span>

#include "gpu/portable/rnn/fused_kernels.hpp"
#include "gpu/portable/rnn/term_weights.hpp"

namespace caulk::gpu {

class FusedSweeps {
 public:
  // A larger batch than `most_rows` is swept in parts, which bounds the scratch.
  FusedSweeps(const GpuDevice& device, const rnn::Problem& problem, GateOrder order, int64_t most_rows);

  Status prepare(rnn::Pass pass, Layout& layout);
  Status pack_weights(const rnn::Run& run) const { return weights_.pack(run); }
  Status sweep(const rnn::Run& run, std::span<const rnn::ForwardSweep> sweeps,
               const MergedBiases& biases) const;
  Status sweep(const rnn::Run& run, std::span<const rnn::BackwardSweep> sweeps,
               const MergedBiases& biases) const;

 private:
  struct PassScratch {
    std::array<Slot<std::byte>, 2> terms;
    Slot<std::byte> carried;
  };

  template <class Sweep>
  Status prepare(const FusedKernel<Sweep>& fused, Layout& layout, PassScratch& scratch);
  template <class Sweep>
  Status launch_steps(const rnn::Run& run, const FusedKernel<Sweep>& fused,
                      const UnitSweeps<Sweep>& sweeps) const;

  const GpuDevice& device_;
  const rnn::Problem& problem_;
  GateOrder order_;
  int64_t most_rows_;
  TermWeights weights_;
  FusedKernels kernels_;
  rnn::PerPass<PassScratch> scratch_;
};

}  // namespace caulk::gpu
