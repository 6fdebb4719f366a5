// The host's view of the GEMM kernels. None needs any workspace.
#pragma once

#include "gpu/vendor/kernel.hpp"
#include "ops/gemm/job.hpp"

namespace caulk::gpu {

// A block of `multiply` takes a square of D of this order.
inline constexpr int kProductTile = 64;

// The same for `multiply_small`, which takes at most kSmallTerms terms. The grid's axes take the columns, the
// rows and the batch.
inline constexpr int kSmallTile = 32;
inline constexpr int kSmallTerms = 64;

// A thread of `finish` takes this much of a row.
inline constexpr int kFinishedBytes = 16;

// D = activation(sums + beta C + bias)
struct Finishing {
  gemm::Job job;
  const void* sums = nullptr;  // These are wide, and null stands for zero.
  gemm::Strides strides{};
};

struct GemmKernels {
  Kernel<gemm::Job> multiply, multiply_small;
  Kernel<Finishing> finish;
};

GemmKernels gemm_kernels(const gemm::Shape& shape);

}  // namespace caulk::gpu
