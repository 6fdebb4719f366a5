// Kernels that do a step's recurrent product and its cells in one launch.
#pragma once

#include <cstddef>

#include "base/dtype.hpp"
#include "gpu/portable/rnn/layer_sweeps.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"

namespace caulk::gpu {

inline constexpr int kFusedThreads = 256;

// A thread multiplies a *square* of this many rows by as many results.
inline constexpr int kSquare = 4;

// A block's squares. If they are fewer than its threads, several threads share out each one's terms.
struct FusedTile {
  int height, width;  // binary logarithms of the squares down and across

  [[nodiscard]] CAULK_INLINE int rows() const { return kSquare << height; }
  [[nodiscard]] CAULK_INLINE int results() const { return kSquare << width; }
  [[nodiscard]] CAULK_INLINE int squares() const { return 1 << (height + width); }
};

template <class Sweep>
struct FusedStep : LayerSweeps<Sweep> {
  GateOrder order;
  int first_row,
      rows;  // of the part of each member that these launches take, and that the buffers below hold
  FusedTile tile;
  unsigned tiles_across;
  int turn;  // -1 begins the sweep, and the number of steps ends it
  // Each has a *plane* for every member and direction.
  const std::byte* terms;  // [squares of rows][term][row] of fp32
  std::byte* next_terms;
  std::byte* carried;  // [row][unit]
};

template <class Sweep>
struct FusedKernel {
  Kernel<FusedStep<Sweep>> kernel;
  int terms, results, carried_bytes;  // of a unit
};

struct FusedKernels {
  FusedKernel<rnn::ForwardSweep> forward;
  FusedKernel<rnn::BackwardSweep> backward;
};

FusedKernels fused_kernels(Dtype dtype, CellKind cell);

}  // namespace caulk::gpu
