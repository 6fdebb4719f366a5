// What a back end does for an operation that is one call. One object is one variant, prepared for one
// problem.
#pragma once

#include <cstdint>

#include "base/status.hpp"
#include "caulk/caulk.h"

namespace caulk {

template <class Job>
class JobKernels {
 public:
  JobKernels() = default;
  JobKernels(const JobKernels&) = delete;
  JobKernels& operator=(const JobKernels&) = delete;
  virtual ~JobKernels() = default;

  // Within the problem's cap, if it has one, or else the least that the variant can do with.
  [[nodiscard]] virtual std::int64_t workspace_bytes() const = 0;
  virtual Status run(const Job& job, void* workspace, caulk_stream stream) const = 0;
};

}  // namespace caulk
