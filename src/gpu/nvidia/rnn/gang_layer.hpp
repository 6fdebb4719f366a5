// A variant whose blocks wait for each other, so that a *gang* of them must run at once.
//
// Where a stream cannot hold a gang, the call takes one launch a step instead, in the same scratch.
#pragma once

#include <span>

#include "gpu/portable/rnn/fused_sweeps.hpp"
#include "gpu/portable/rnn/resident.hpp"

namespace caulk::gpu::nvidia {

class GangLayer : public ResidentLayer {
 protected:
  GangLayer(const GpuDevice& device, const rnn::Problem& given, GateOrder order);

  // In place of prepare_resident, once the variant has laid out its own scratch.
  Status prepare_gangs(bool has_several_blocks);

  [[nodiscard]] bool runs_gangs(const rnn::Run& run) const { return !run.images.has(terms_[run.pass]); }

  // Whether the run's stream has room for one.
  [[nodiscard]] virtual bool holds_a_gang(const rnn::RunTraits& run) const = 0;
  [[nodiscard]] virtual rnn::Image fragments_for(const rnn::RunTraits& run) const = 0;
  virtual Status launch_gangs(const rnn::Run& run, const LayerSweeps<rnn::ForwardSweep>& sweeps) const = 0;
  virtual Status launch_gangs(const rnn::Run& run, const LayerSweeps<rnn::BackwardSweep>& sweeps) const = 0;

 private:
  [[nodiscard]] rnn::Image sweep_image(const rnn::RunTraits& run) const final;
  [[nodiscard]] bool has_whole_device(caulk_stream stream) const final;
  Status sweep_plain(const rnn::Run& run, int64_t layer,
                     std::span<const rnn::ForwardSweep> sweeps) const final;
  Status sweep_plain(const rnn::Run& run, int64_t layer,
                     std::span<const rnn::BackwardSweep> sweeps) const final;

  template <class Sweep>
  Status sweep_either_way(const rnn::Run& run, int64_t layer, std::span<const Sweep> sweeps) const;

  rnn::PerPass<rnn::Image> terms_;
  FusedSweeps fused_;
};

}  // namespace caulk::gpu::nvidia
