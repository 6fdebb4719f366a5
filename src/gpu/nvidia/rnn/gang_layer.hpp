// A variant whose blocks wait for each other, so that a *gang* of them must run at once.
//
// A plan is made for the whole GPU, but a stream of a green context has only a part. Where that cannot hold a
// gang, the call takes one launch a step instead, in the same scratch.
#pragma once

#include <span>

#include "gpu/portable/rnn/fused_sweeps.hpp"

namespace caulk::gpu::nvidia {

class GangLayer : public LayerKernels {
 public:
  Status load_weights(const rnn::Run& run, int64_t layer) const final;
  Status sweep(const rnn::Run& run, std::span<const rnn::ForwardSweep> sweeps) const final;
  Status sweep(const rnn::Run& run, std::span<const rnn::BackwardSweep> sweeps) const final;

 protected:
  GangLayer(const GpuDevice& device, const rnn::Problem& given, GateOrder order);

  // In place of prepare_layers, once the variant has laid out its own scratch.
  Status prepare_gangs(bool has_several_blocks);

  [[nodiscard]] int multiprocessors_of(const rnn::Run& run) const;

  // The three after this are called only where it holds.
  [[nodiscard]] virtual bool holds_a_gang(const rnn::Run& run) const = 0;
  virtual Status pack_fragments(const rnn::Run& run) const = 0;
  virtual Status launch_gangs(const rnn::Run& run, std::span<const rnn::ForwardSweep> sweeps) const = 0;
  virtual Status launch_gangs(const rnn::Run& run, std::span<const rnn::BackwardSweep> sweeps) const = 0;

 private:
  FusedSweeps fused_;
};

}  // namespace caulk::gpu::nvidia
