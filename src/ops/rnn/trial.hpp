// One run of the largest size for a search to time: forward and, in training, backward to every gradient.
#pragma once

#include <algorithm>
#include <cstddef>

#include "base/layout.hpp"
#include "ops/rnn/plan.hpp"

namespace caulk::rnn {

class Trial {
 public:
  explicit Trial(const Plan& plan);

  [[nodiscard]] int64_t bytes() const { return layout_.bytes(); }
  [[nodiscard]] int64_t workspace_bytes() const {
    return std::max(plan_.workspaces.forward.bytes, plan_.workspaces.backward.bytes);
  }
  [[nodiscard]] Dtype dtype() const { return plan_.problem.dtype; }

  Status run(Scratch scratch, caulk_stream stream) const;

 private:
  Status run_step(Scratch scratch, caulk_stream stream) const;
  Status run_backward(Scratch scratch, const caulk_rnn_forward_args& forward) const;

  const Plan& plan_;
  Layout layout_;
  Area<std::byte> weights_, x_, y_, h_, c_, weight_gradients_, dx_, saved_, workspace_;
};

}  // namespace caulk::rnn
