// The host's view of the kernels for wide solves, inverses and gradients.
//
// A *strip* is as many columns of the result as a tile is wide, and a *pass* substitutes through the factor
// for one. None needs any workspace: the result holds what is unfinished.
#pragma once

#include <cstdint>

#include "gpu/portable/cholesky/relay.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/scalar.hpp"
#include "ops/cholesky/job.hpp"

namespace caulk::gpu {

struct StripPass {
  enum class Source : std::uint8_t {
    kSides,
    kResult,
    kIdentity,
    kProduct,  // This is the Hermitian matrix whose lower triangle is that of L^H dL / 2.
    kAdjointOfResult,
  };

  Source source;
  bool descends;
  bool is_lower;  // It takes only the tiles from the diagonal down.
};

// One launch's share of the passes.
struct StripStep {
  cholesky::Job job;
  StripPass passes[2];
  int pass_count;
  bool publishes;  // It ends by writing both triangles of the result from the lower one.
  int leg;
};

// The grid's x axis takes the strips of one matrix after another.
struct StripKernels {
  int order;   // This is a tile's.
  int groups;  // These share a block.
  // The first is for a matrix of one tile, and a block takes any strips. In the second it takes the same
  // strip of neighbouring matrices.
  Kernel<cholesky::Job> in_one_tile;
  RelayKernel<StripStep> in_tiles;
};

// Only real types have kernels for tensor cores.
StripKernels strip_kernels(Scalar scalar, int n, bool on_tensor_cores);

}  // namespace caulk::gpu
