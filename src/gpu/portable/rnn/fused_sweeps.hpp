// Sweeps of one launch a step. No block waits for another, so they run on any part of any GPU.
#pragma once

#include <array>

#include "gpu/portable/device.hpp"
#include "gpu/portable/rnn/fused_kernels.hpp"
#include "ops/rnn/kernels.hpp"

namespace caulk::gpu {

class FusedSweeps {
 public:
  // A member with more than `most_rows` is swept in parts, which bounds the scratch.
  FusedSweeps(const GpuDevice& device, const rnn::Problem& problem, GateOrder order, int64_t most_rows);

  Status prepare(rnn::Pass pass, Layout& layout);

  // Their weights are the pass's image of terms.
  Status sweep(const rnn::Run& run, const LayerSweeps<rnn::ForwardSweep>& sweeps) const;
  Status sweep(const rnn::Run& run, const LayerSweeps<rnn::BackwardSweep>& sweeps) const;

 private:
  struct PassScratch {
    std::array<Area<std::byte>, 2> terms;
    Area<std::byte> carried;
  };

  template <class Sweep>
  Status prepare(const FusedKernel<Sweep>& fused, Layout& layout, PassScratch& scratch);
  template <class Sweep>
  Status launch_steps(const rnn::Run& run, const FusedKernel<Sweep>& fused,
                      const LayerSweeps<Sweep>& sweeps) const;

  const GpuDevice& device_;
  const rnn::Problem& problem_;
  GateOrder order_;
  int64_t most_rows_;
  FusedKernels kernels_;
  rnn::PerPass<PassScratch> scratch_;
};

}  // namespace caulk::gpu
