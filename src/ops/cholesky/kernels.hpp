// What a back end does for a batch of Cholesky factors. One object is one variant, prepared for one problem.
#pragma once

#include <cstdint>

#include "math/scalar.hpp"
#include "ops/cholesky/job.hpp"
#include "ops/job_kernels.hpp"
#include "ops/variants.hpp"

namespace caulk::cholesky {

struct Problem {
  Scalar scalar;
  int32_t n;
  int64_t max_batch;
  bool is_upper;
  Selection selection;

  [[nodiscard]] bool is_complex() const { return scalar == Scalar::kC64 || scalar == Scalar::kC128; }
  [[nodiscard]] int real_bytes() const { return scalar == Scalar::kF32 || scalar == Scalar::kC64 ? 4 : 8; }
  [[nodiscard]] int element_bytes() const { return (is_complex() ? 2 : 1) * real_bytes(); }
};

using Kernels = JobKernels<Job>;
using Variant = BasicVariant<Problem, Kernels>;

}  // namespace caulk::cholesky
