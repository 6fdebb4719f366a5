// The host's view of the kernels that take a layer-normalised LSTM through a sweep. They stand in for the
// steps of `stepwise`, and work in its scratch. A crew has one tile.
#pragma once

#include "gpu/nvidia/rnn/grid/kernels.hpp"
#include "gpu/portable/rnn/step_kernels.hpp"

namespace caulk::gpu::nvidia::grid::normed {

// In one step, a block posts at most so many words of partial sums for each row.
inline constexpr int kPosts = 4;

CAULK_INLINE int posted_bytes(const Crew& crew) { return kPosts * kTileRows * crew.owners * 16; }

template <class Sweep>
struct Params : grid::Params<Sweep> {
  StepParams<Sweep> step;
  std::byte* posts;  // It has those for each crew, and starts as zero.
};

struct Kernels {
  Kernel<Params<rnn::ForwardSweep>> forward;
  Kernel<Params<rnn::BackwardSweep>> backward;
};

Kernels kernels(Precision precision);

}  // namespace caulk::gpu::nvidia::grid::normed
