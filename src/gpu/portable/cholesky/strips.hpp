// Wide solves, inverses and gradients, which every variant runs on the same kernels.
#pragma once

#include <initializer_list>

#include "gpu/portable/cholesky/strip_kernels.hpp"
#include "gpu/portable/device.hpp"
#include "ops/cholesky/kernels.hpp"

namespace caulk::gpu {

// Before anything is written.
Status check_blocks(const GpuDevice& device, const KernelEntry& kernel, int64_t blocks);

class Strips {
 public:
  // `always_spreads` takes a launch for each leg even where the strips alone fill the device.
  Strips(const GpuDevice& device, const cholesky::Problem& problem, bool always_spreads);

  Status load() const { return device_.load(kernel(kernels_.in_tiles.most_waves)); }

  // It leaves the solves that would fill too few lanes.
  [[nodiscard]] bool takes(const cholesky::Job& job) const;
  Status check(const cholesky::Job& job) const;

  // Whatever the job asks for but its factoring and its densities.
  Status run(const cholesky::Job& job, caulk_stream stream) const;

 private:
  [[nodiscard]] int tiles() const { return ceil_div(n_, kernels_.order); }
  [[nodiscard]] KernelEntry kernel(int waves) const {
    return tiles() > 1 ? KernelEntry{kernels_.in_tiles.with_waves(waves)} : KernelEntry{kernels_.in_one_tile};
  }
  [[nodiscard]] int64_t blocks_for(const cholesky::Job& job) const;
  Status launch_passes(const cholesky::Job& job, std::initializer_list<StripPass> passes, bool publishes,
                       caulk_stream stream) const;

  const GpuDevice& device_;
  StripKernels kernels_;
  int n_;
  bool always_spreads_;
};

}  // namespace caulk::gpu
