// One dense, row-major batch for a search to factor.
#pragma once

#include <cstddef>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "ops/cholesky/plan.hpp"

namespace caulk::cholesky {

class Trial {
 public:
  explicit Trial(const Plan& plan)
      : plan_(plan), a_(add_batch()), factor_(add_batch()), workspace_(layout_.add(workspace_bytes())) {}

  [[nodiscard]] int64_t bytes() const { return layout_.bytes(); }
  [[nodiscard]] int64_t workspace_bytes() const { return plan_.kernels->workspace_bytes(); }
  [[nodiscard]] Dtype dtype() const { return plan_.problem.real_bytes() == 8 ? Dtype::kF64 : Dtype::kF32; }

  // The jitter makes the diagonal outweigh the rest of its row, so that no matrix fails.
  Status run(Scratch scratch, caulk_stream stream) const {
    const int64_t n = plan_.problem.n;
    return plan_.factor({.stream = stream,
                         .batch = plan_.problem.max_batch,
                         .a = {scratch[a_], nullptr, n * n, n, 1},
                         .factor = {scratch[factor_], nullptr, n * n, n, 1},
                         .jitter = static_cast<double>(n),
                         .workspace = scratch[workspace_],
                         .workspace_bytes = workspace_bytes()});
  }

 private:
  Area<std::byte> add_batch() {
    const Problem& problem = plan_.problem;
    return layout_.add(problem.max_batch, problem.n, problem.n, problem.element_bytes());
  }

  const Plan& plan_;
  Layout layout_;
  Area<std::byte> a_, factor_, workspace_;
};

}  // namespace caulk::cholesky
