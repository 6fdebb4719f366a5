// One product for a search to time, with beta = 0.
#pragma once

#include <cstddef>

#include "base/layout.hpp"
#include "ops/gemm/plan.hpp"

namespace caulk::gemm {

class Trial {
 public:
  explicit Trial(const Plan& plan)
      : plan_(plan),
        a_(layout_.add(plan.arrays.a.bytes())),
        b_(layout_.add(plan.arrays.b.bytes())),
        bias_(layout_.add(plan.arrays.bias.bytes())),
        d_(layout_.add(plan.arrays.d.bytes())),
        workspace_(layout_.add(workspace_bytes())) {}

  [[nodiscard]] int64_t bytes() const { return layout_.bytes(); }
  [[nodiscard]] int64_t workspace_bytes() const { return plan_.kernels->workspace_bytes(); }
  [[nodiscard]] Dtype dtype() const { return plan_.problem.input; }

  Status run(Scratch scratch, caulk_stream stream) const {
    if (plan_.problem.has_pointers()) return invalid("a search takes no array of pointers");
    return plan_.run({.stream = stream,
                      .alpha = 1,
                      .a = scratch[a_],
                      .b = scratch[b_],
                      .d = scratch[d_],
                      .bias = plan_.problem.bias != Bias::kNone ? scratch[bias_] : nullptr,
                      .workspace = scratch[workspace_],
                      .workspace_bytes = workspace_bytes()});
  }

 private:
  const Plan& plan_;
  Layout layout_;
  Area<std::byte> a_, b_, bias_, d_, workspace_;
};

}  // namespace caulk::gemm
