// A scenario set up on a device: every array guarded, and the arguments ready to run or to spoil.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "caulk/caulk.hpp"
#include "support/guarded.hpp"
#include "support/scenario.hpp"

namespace caulk::test {

class Rig {
 public:
  Rig(const Context& context, const char* variant, const Scenario& scenario, const Inputs& inputs);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  // Forward, and backward if the scenario trains. Fails the test if backward changes what forward saved.
  Results run();
  void run_backward();

  // Fails the test if a guard byte, or a gap between an output's rows, was written.
  [[nodiscard]] Results results() const;
  // Every byte that a run may write.
  [[nodiscard]] std::vector<Bytes> snapshot() const;

  RnnPlan plan;
  Guarded saved, forward_workspace, backward_workspace, deferred, prepared;
  std::vector<caulk_rnn_weights> weights;
  std::vector<caulk_rnn_weight_gradients> gradients;
  std::vector<caulk_rnn_norms> norms;
  std::vector<caulk_rnn_norm_gradients> norm_gradients;
  caulk_rnn_forward_args forward{};
  caulk_rnn_backward_args backward{};

 private:
  // Where the rows of a [T, B, width] array lie.
  struct Placement {
    int64_t width, step_stride, batch_stride, elements;
  };

  struct Output {
    Guarded array;
    caulk_dtype dtype;
    Placement placement;          // of width 0 unless it is a sequence
    int64_t member_elements = 0;  // of a weight's gradient
  };

  void set_up_batch();
  void set_up_forward(const Inputs& inputs);
  void set_up_backward(const Inputs& inputs);

  [[nodiscard]] Placement placement(int64_t width) const;
  [[nodiscard]] int64_t position(const Placement& placement, int64_t step, int64_t row) const;  // -1 for none
  [[nodiscard]] int64_t offset(caulk_dtype dtype) const;
  [[nodiscard]] bool wants_next();
  [[nodiscard]] Values stacked(const Values& tensor, int64_t size) const;

  template <class T>
  const T* input(const std::vector<T>& values);
  const void* input(caulk_dtype dtype, const Values& values);
  caulk_const_sequence input_sequence(const Values& values, int64_t width);
  caulk_const_sequence input_marks(const std::vector<std::uint8_t>& marks);
  void* output(const std::string& name, caulk_dtype dtype, int64_t elements, const Values& old = {});
  caulk_sequence output_sequence(const std::string& name, int64_t width);

  const Context& context_;
  Scenario s_;
  std::vector<int64_t> step_starts_;
  int optional_results_ = 0;
  std::deque<Guarded> inputs_;
  std::map<std::string, Output> outputs_;
};

inline Results run_caulk(const Context& context, const char* variant, const Scenario& scenario,
                         const Inputs& inputs) {
  return Rig(context, variant, scenario, inputs).run();
}

}  // namespace caulk::test
