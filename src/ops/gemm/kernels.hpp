// What a back end does for a product. One object is one variant, prepared for one problem.
#pragma once

#include <cstdint>

#include "ops/gemm/job.hpp"
#include "ops/job_kernels.hpp"
#include "ops/variants.hpp"

namespace caulk::gemm {

struct Problem : Shape {
  int64_t max_scratch_bytes;  // kOverflow for no cap
  Selection selection;
};

using Kernels = JobKernels<Job>;
using Variant = BasicVariant<Problem, Kernels>;

}  // namespace caulk::gemm
