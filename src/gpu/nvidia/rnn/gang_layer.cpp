#include "gpu/nvidia/rnn/gang_layer.hpp"

namespace caulk::gpu::nvidia {

using rnn::Pass;
using rnn::Run;

namespace {

// Few enough that every plan can afford their scratch.
constexpr int64_t kMostFusedRows = 64;

}  // namespace

GangLayer::GangLayer(const GpuDevice& device, const rnn::Problem& given, GateOrder order)
    : LayerKernels(device, given, {.order = order, .multiplies_recurrent = false}),
      fused_(device, problem(), order, kMostFusedRows) {}

Status GangLayer::prepare_gangs(bool has_several_blocks) {
  for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
    if (!has_several_blocks || !problem().runs(pass)) continue;
    Layout instead;
    CAULK_TRY(fused_.prepare(pass, instead));
    growing_layout(pass).overlay(instead);
  }
  return prepare_layers();
}

int GangLayer::multiprocessors_of(const Run& run) const {
  return vendor::count_multiprocessors(run.stream).value_or(device().facts().multiprocessors);
}

Status GangLayer::load_weights(const Run& run, int64_t layer) const {
  CAULK_TRY(LayerKernels::load_weights(run, layer));
  return holds_a_gang(run) ? pack_fragments(run) : fused_.pack_weights(run);
}

Status GangLayer::sweep(const Run& run, std::span<const rnn::ForwardSweep> sweeps) const {
  return holds_a_gang(run) ? launch_gangs(run, sweeps) : fused_.sweep(run, sweeps, merged_biases(run));
}

Status GangLayer::sweep(const Run& run, std::span<const rnn::BackwardSweep> sweeps) const {
  return holds_a_gang(run) ? launch_gangs(run, sweeps) : fused_.sweep(run, sweeps, merged_biases(run));
}

}  // namespace caulk::gpu::nvidia
