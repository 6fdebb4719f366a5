// A variant whose sweeps multiply by the recurrent matrix themselves, and take gate rows. Around such sweeps
// this class builds wavefronts and projections, so that their kernels know of neither.
#pragma once

#include <optional>
#include <span>

#include "gpu/portable/rnn/layer.hpp"
#include "gpu/portable/rnn/projection_kernels.hpp"

namespace caulk::gpu {

// Refuses what only `stepwise` takes, or does better.
Status check_resident_layer(const DeviceFacts& facts, const rnn::Problem& problem);

class ResidentLayer : public LayerKernels {
 public:
  // These two are in resident_wavefront.cpp.
  [[nodiscard]] rnn::Wavefront wavefront_for(const rnn::RunTraits& run, int64_t steps,
                                             bool has_dropout) const final;
  Status hand_over(const rnn::Run& run, std::span<const rnn::Handover> pieces) const final;

  // The rest are in resident_projection.cpp.
  [[nodiscard]] int64_t spare_row_bytes() const final;
  Status pack(const rnn::Weights& all, int64_t first_layer, int64_t count, int64_t members,
              caulk_stream stream) const final;
  Status sweep(const rnn::Run& run, int64_t layer, std::span<const rnn::ForwardSweep> sweeps) const final;
  Status sweep(const rnn::Run& run, int64_t layer, std::span<const rnn::BackwardSweep> sweeps) const final;

 protected:
  ResidentLayer(const GpuDevice& device, const rnn::Problem& problem, GateOrder order)
      : LayerKernels(device, problem, {.order = order, .multiplies_recurrent = false}) {}

  // A variant calls this once `time_of` can answer, and before it lays out what depends on `largest_run`.
  void choose_layers_at_once();
  [[nodiscard]] rnn::RunTraits largest_run(rnn::Pass pass) const;

  // In place of prepare_layers.
  Status prepare_resident() {
    CAULK_TRY(prepare_layers());
    CAULK_TRY(plan_handovers());
    return prepare_projection();
  }

  // Of one launch for `run.wavefront.layers` layers, on the whole device. It is empty if they would crowd it.
  [[nodiscard]] virtual std::optional<rnn::SweepTime> time_of(const rnn::RunTraits& /*run*/) const {
    return {};
  }
  [[nodiscard]] virtual bool has_whole_device(caulk_stream /*stream*/) const { return true; }

  // These sweep a network that has no projection.
  virtual Status sweep_plain(const rnn::Run& run, int64_t layer,
                             std::span<const rnn::ForwardSweep> sweeps) const = 0;
  virtual Status sweep_plain(const rnn::Run& run, int64_t layer,
                             std::span<const rnn::BackwardSweep> sweeps) const = 0;

 private:
  struct Handovers {
    RowProduct product;
    int64_t most_rows = 0;
  };

  struct Projection {
    ProjectionKernels kernels;
    RowProduct merge, of_first_h;
    rnn::PerPass<RowProduct> of_output;
    RowProduct of_gates;
    Area<std::byte> first_h, first_product;
  };

  // A sweep's spare rows have two parts.
  struct SpareRows {
    rnn::Matrix unprojected, projected;
  };

  // It is empty where layers in turn would be about as fast.
  [[nodiscard]] std::optional<rnn::TimedWavefront> time_wavefront(rnn::RunTraits run, int64_t layers,
                                                                  int64_t steps, bool has_dropout) const;
  Status plan_handovers();

  Status prepare_projection();
  template <class Sweep>
  [[nodiscard]] SpareRows spare_rows(const rnn::Run& run, std::span<const Sweep> sweeps, int direction) const;
  template <class Sweep>
  [[nodiscard]] Projecting<Sweep> projecting(const rnn::Run& run, std::span<const Sweep> sweeps,
                                             int direction) const;
  template <class Sweep>
  Status launch_over(const rnn::Run& run, const Kernel<Projecting<Sweep>>& kernel, int64_t steps,
                     int64_t columns, const Projecting<Sweep>& params) const;
  Status add_first_h(const rnn::Run& run, int64_t layer, int direction,
                     const Projecting<rnn::ForwardSweep>& given) const;

  rnn::PerPass<Handovers> handovers_;
  Projection projection_;
};

}  // namespace caulk::gpu
