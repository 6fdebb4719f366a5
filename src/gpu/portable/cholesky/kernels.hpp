// The host's view of the Cholesky kernels. None needs any workspace: the factor itself holds what is
// unfinished.
#pragma once

#include "gpu/portable/cholesky/relay.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/scalar.hpp"
#include "ops/cholesky/job.hpp"

namespace caulk::gpu {

inline constexpr int kTileOrder = 32;

// A work item of a solve is one matrix and up to this many right-hand sides.
inline constexpr int kSidesInAnItem = 4;

// For real matrices that fit one tile. A group of lanes takes each item.
struct SmallKernels {
  Kernel<cholesky::Job> factor;
  Kernel<cholesky::Job> factor_and_solve;  // for up to kSidesInAnItem
  Kernel<cholesky::Job> solve;
  int lanes;  // of a group
};

SmallKernels small_kernels(Scalar scalar, int n);

// The inverse of the same matrices, or their densities' gradients.
struct InverseKernel {
  Kernel<cholesky::Job> invert;
  int lanes;  // of a matrix
};

InverseKernel inverse_kernel(Scalar scalar, int n);

inline constexpr int kMostTinyOrder = 7;

// Factors real matrices of exactly this order, a thread to each, where input and factors are both dense.
Kernel<cholesky::Job> tiny_kernel(Scalar scalar, int n);

// One launch's share of a factorisation, in tiles. An update subtracts the `span` panels before this one from
// this column and from every `span`-th after it. So a tile is read and written once in `span` launches, and
// each launch has other work to do while its top tile is factored.
struct TileStep {
  cholesky::Job job;
  int panel, span;

  [[nodiscard]] CAULK_INLINE int rows() const { return ceil_div(job.n, kTileOrder) - panel; }
  [[nodiscard]] CAULK_INLINE int columns() const { return panel == 0 ? 1 : ceil_div(rows(), span); }
};

// For any matrices. A block is 32 threads.
struct TiledKernels {
  Kernel<cholesky::Job> factor_whole;  // A block takes a matrix.
  Kernel<TileStep> update;  // A block takes a tile of each row and column. The panel's top one is factored.
  Kernel<TileStep> divide;  // A block takes a tile of the panel, under the top one.
  Kernel<cholesky::Job> report;  // A block takes a matrix.
};

TiledKernels tiled_kernels(Scalar scalar);

// One launch can both update and divide, if each block of the panel factors the top tile for itself. That
// tile must then stay as it is until they have all read it, so the next launch factors it once more and
// writes it.
struct PanelStep : TileStep {
  static constexpr int kWaves = 4;

  [[nodiscard]] static CAULK_INLINE int blocks_of_panel(int rows) {
    return rows > 1 ? ceil_div(rows - 1, kWaves - 1) : 1;
  }
  // A matrix has a wave for the last panel's top tile, and one for each row of each later column.
  [[nodiscard]] CAULK_INLINE int other_waves() const { return 1 + rows() * (columns() - 1); }
  [[nodiscard]] CAULK_INLINE int64_t blocks() const {
    return job.batch * blocks_of_panel(rows()) + ceil_div(job.batch * other_waves(), kWaves);
  }
};

// For real matrices, on a device that has wide tensor cores.
struct TensorKernels {
  RelayKernel<cholesky::Job> factor_whole;  // A block takes a matrix.
  Kernel<PanelStep> factor_panel;
};

TensorKernels tensor_kernels(Scalar scalar);

// One launch's share of a solve. With all legs it goes through both substitutions.
struct SolveStep {
  cholesky::Job job;
  int leg = kAllLegs;
  bool has_ascended = false;
};

struct NarrowKernels {
  RelayKernel<SolveStep> solve_one, solve_some;
  Kernel<cholesky::Job> log_density;  // A block takes a matrix.
};

NarrowKernels narrow_kernels(Scalar scalar);

}  // namespace caulk::gpu
