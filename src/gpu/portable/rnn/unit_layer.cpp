#include "gpu/portable/rnn/unit_layer.hpp"

namespace caulk::gpu {

using rnn::Pass;

UnitLayer::UnitLayer(const GpuDevice& device, const rnn::Problem& problem)
    : LayerKernels(device, problem, {.order = kUnitOrder, .multiplies_recurrent = false}),
      pack_(term_packing_kernel(problem.dtype)) {}

int64_t UnitLayer::packed_elements(Pass pass) const {
  return (pass == Pass::kForward ? slot_count(problem().cell) : gate_count(problem().cell)) * units() *
         units();
}

Status UnitLayer::prepare_units() {
  for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
    for (int d = 0; d < problem().directions; ++d)
      packed_[pass][d] = growing_layout(pass).add(packed_elements(pass), problem().element_bytes());
  }
  CAULK_TRY(device().load(pack_));
  return prepare_layers();
}

Status UnitLayer::load_weights(const rnn::Run& run, int64_t layer) const {
  CAULK_TRY(LayerKernels::load_weights(run, layer));
  TermPacking packing{.cell = problem().cell,
                      .hidden = problem().hidden,
                      .padded_hidden = units(),
                      .is_forward = run.pass == Pass::kForward};
  for (int d = 0; d < problem().directions; ++d) {
    packing.from[d] = run.weights[d].recurrent;
    packing.to[d] = run.scratch[packed_[run.pass][d]];
  }
  const Grid grid =
      device().grid_for(pack_, packed_elements(run.pass) / kMovedElements, problem().directions);
  return launch(pack_, grid, run.stream, packing);
}

}  // namespace caulk::gpu
