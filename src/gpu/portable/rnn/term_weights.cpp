#include "gpu/portable/rnn/term_weights.hpp"

namespace caulk::gpu {

using rnn::Pass;

int64_t TermWeights::packed_elements(Pass pass) const {
  const int64_t units = rnn::padded(problem_.hidden);
  return (pass == Pass::kForward ? slot_count(problem_.cell) : gate_count(problem_.cell)) * units * units;
}

Status TermWeights::prepare(Pass pass, Layout& layout) {
  for (int d = 0; d < problem_.directions; ++d)
    packed_[pass][d] = layout.add(packed_elements(pass), problem_.element_bytes());
  return device_.load(pack_);
}

Status TermWeights::pack(const rnn::Run& run) const {
  TermPacking packing{.cell = problem_.cell,
                      .hidden = problem_.hidden,
                      .padded_hidden = rnn::padded(problem_.hidden),
                      .is_forward = run.pass == Pass::kForward};
  for (int d = 0; d < problem_.directions; ++d) {
    packing.from[d] = run.weights[d].recurrent;
    packing.to[d] = run.scratch[packed_[run.pass][d]];
  }
  const Grid grid = device_.grid_for(pack_, packed_elements(run.pass) / kMovedElements, problem_.directions);
  return launch(pack_, grid, run.stream, packing);
}

}  // namespace caulk::gpu
