// What a back end does for a product. One object is one variant, prepared for one problem.
#pragma once

#include <cstdint>

#include "base/status.hpp"
#include "ops/gemm/job.hpp"
#include "ops/variants.hpp"

namespace caulk::gemm {

struct Problem : Shape {
  int64_t max_scratch_bytes;  // kOverflow for no cap
  Selection selection;
};

class Kernels {
 public:
  Kernels() = default;
  Kernels(const Kernels&) = delete;
  Kernels& operator=(const Kernels&) = delete;
  virtual ~Kernels() = default;

  // Within the cap, or else the least that the variant can do with.
  [[nodiscard]] virtual int64_t workspace_bytes() const = 0;
  virtual Status run(const Job& job, void* workspace, caulk_stream stream) const = 0;
};

using Variant = BasicVariant<Problem, Kernels>;

}  // namespace caulk::gemm
