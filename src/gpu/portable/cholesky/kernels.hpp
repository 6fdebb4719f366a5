// The host's view of the Cholesky kernels. None needs any workspace: the factor itself holds what is
// unfinished.
#pragma once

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

inline constexpr int kMostTinyOrder = 7;

// Factors real matrices of exactly this order, a thread to each, where input and factors are both dense.
Kernel<cholesky::Job> tiny_kernel(Scalar scalar, int n);

// One launch's share of a factorisation, in tiles.
struct TileStep {
  cholesky::Job job;
  int panel;
  // `update` alone: it subtracts panels `first_source` up to `panel` from columns `panel` up to `end_column`.
  int first_source, end_column;
  bool reads_input;  // and not what an earlier update left in the factor
};

// For any matrices. A block is 32 threads, and takes one item.
struct TiledKernels {
  Kernel<cholesky::Job> factor_whole;  // an item is a matrix
  Kernel<TileStep> update;       // a tile of each row and updated column; also factors the panel's top tile
  Kernel<TileStep> divide;       // a tile of the panel, under the top one
  Kernel<cholesky::Job> report;  // a matrix
};

// Only `update` has a kernel for tensor cores, and only for real types.
TiledKernels tiled_kernels(Scalar scalar, bool on_tensor_cores);

// One launch's share of a solve. In turn t, a block for each tile of unknowns from the t-th on subtracts the
// one before that, and the first of them finishes its own.
struct SolveStep {
  static constexpr int kAllTurns = -1;  // One block goes through both substitutions.

  cholesky::Job job;
  int turn = kAllTurns;
  bool has_ascended = false;
};

struct NarrowKernels {
  Kernel<SolveStep> solve_one, solve_some;
  Kernel<cholesky::Job> log_density;  // a matrix
};

NarrowKernels narrow_kernels(Scalar scalar);

}  // namespace caulk::gpu
