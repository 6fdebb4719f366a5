#include "gpu/nvidia/rnn/gang_layer.hpp"

#include "gpu/nvidia/rnn/streams.hpp"

namespace caulk::gpu::nvidia {

using rnn::Pass;
using rnn::Run;

namespace {

// Few enough that every plan can afford their scratch.
constexpr int64_t kMostFusedRows = 32;

}  // namespace

GangLayer::GangLayer(const GpuDevice& device, const rnn::Problem& given, GateOrder order)
    : ResidentLayer(device, given, order), fused_(device, problem(), order, kMostFusedRows) {}

Status GangLayer::prepare_gangs(bool has_several_blocks) {
  for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
    if (!has_several_blocks || !problem().runs(pass)) continue;
    terms_[pass] = add_terms(pass);
    Layout instead;
    CAULK_TRY(fused_.prepare(pass, instead));
    growing_layout(pass).overlay(instead);
  }
  return prepare_resident();
}

rnn::Image GangLayer::sweep_image(const rnn::RunTraits& run) const {
  return holds_a_gang(run) ? fragments_for(run) : terms_[run.pass];
}

bool GangLayer::has_whole_device(caulk_stream stream) const {
  return multiprocessors_of(device(), stream) >= device().facts().multiprocessors;
}

template <class Sweep>
Status GangLayer::sweep_either_way(const Run& run, int64_t layer, std::span<const Sweep> sweeps) const {
  if (runs_gangs(run)) return launch_gangs(run, describe(run, layer, sweeps, fragments_for(run)));
  return fused_.sweep(run, describe(run, layer, sweeps, terms_[run.pass]));
}

Status GangLayer::sweep_plain(const Run& run, int64_t layer,
                              std::span<const rnn::ForwardSweep> sweeps) const {
  return sweep_either_way(run, layer, sweeps);
}

Status GangLayer::sweep_plain(const Run& run, int64_t layer,
                              std::span<const rnn::BackwardSweep> sweeps) const {
  return sweep_either_way(run, layer, sweeps);
}

}  // namespace caulk::gpu::nvidia
