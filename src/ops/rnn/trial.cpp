#include "ops/rnn/trial.hpp"

#include <vector>

#include "ops/rnn/flat.hpp"

namespace caulk::rnn {

Trial::Trial(const Plan& plan) : plan_(plan) {
  const Problem& p = plan.problem;
  const int64_t rows = p.max_steps * p.max_run_batch();
  weights_ = p.stepping ? layout_.add(plan.prepared_bytes)
                        : layout_.add(p.all_members, flat_elements(p), p.element_bytes());
  for (Area<std::byte>* state : {&h_, &c_})
    *state = layout_.add(p.stepping ? p.layers : 0, p.max_run_batch(), p.hidden, size_of(p.state_dtype));
  x_ = layout_.add(rows, p.input, p.element_bytes());
  y_ = layout_.add(rows, p.output_width(), p.element_bytes());
  if (p.training) {
    weight_gradients_ = layout_.add(p.all_members, flat_elements(p), p.element_bytes());
    dx_ = layout_.add(rows, p.input, p.element_bytes());
    saved_ = layout_.add(rows, p.saved_row_bytes());
  }
  workspace_ = layout_.add(workspace_bytes());
}

Status Trial::run(Scratch scratch, caulk_stream stream) const {
  const Problem& p = plan_.problem;
  if (p.stepping) return run_step(scratch, stream);
  std::vector<caulk_rnn_weights> weights(p.layers * p.directions);
  CAULK_TRY(point_into(p, CAULK_RNN_FLAT_NATIVE, scratch[weights_], weights.data(), std::ssize(weights)));
  const caulk_rnn_forward_args forward{
      .stream = stream,
      .steps = p.max_steps,
      .batch = p.max_run_batch(),
      .weights = weights.data(),
      .x = {scratch[x_], p.max_run_batch() * p.input, p.input},
      .y = {scratch[y_], p.max_run_batch() * p.output_width(), p.output_width()},
      .saved = p.training ? scratch[saved_] : nullptr,
      .saved_bytes = p.max_steps * p.max_run_batch() * p.saved_row_bytes(),
      .workspace = scratch[workspace_],
      .workspace_bytes = workspace_bytes(),
      .member_stride = flat_elements(p)};
  CAULK_TRY(plan_.forward(forward));
  return p.training ? run_backward(scratch, forward) : Status{};
}

// Any numbers serve as prepared weights.
Status Trial::run_step(Scratch scratch, caulk_stream stream) const {
  return plan_.step(
      {.stream = stream,
       .batch = plan_.problem.max_batch,
       .prepared = {scratch[weights_], plan_.prepared_bytes, plan_.stamp_for(scratch[weights_])},
       .x = scratch[x_],
       .y = scratch[y_],
       .h = scratch[h_],
       .c = plan_.problem.has_c() ? scratch[c_] : nullptr,
       .workspace = scratch[workspace_],
       .workspace_bytes = workspace_bytes()});
}

// The output stands in for its own gradient.
Status Trial::run_backward(Scratch scratch, const caulk_rnn_forward_args& forward) const {
  const Problem& p = plan_.problem;
  std::vector<caulk_rnn_weight_gradients> gradients(p.layers * p.directions);
  CAULK_TRY(point_into(p, CAULK_RNN_FLAT_NATIVE, scratch[weight_gradients_], gradients.data(),
                       std::ssize(gradients)));
  return plan_.backward({.stream = forward.stream,
                         .steps = forward.steps,
                         .batch = forward.batch,
                         .weights = forward.weights,
                         .x = forward.x,
                         .dy = {forward.y.data, forward.y.step_stride, forward.y.batch_stride},
                         .dx = {scratch[dx_], forward.x.step_stride, forward.x.batch_stride},
                         .weight_gradients = gradients.data(),
                         .saved = forward.saved,
                         .saved_bytes = forward.saved_bytes,
                         .workspace = forward.workspace,
                         .workspace_bytes = forward.workspace_bytes,
                         .member_stride = forward.member_stride});
}

}  // namespace caulk::rnn
