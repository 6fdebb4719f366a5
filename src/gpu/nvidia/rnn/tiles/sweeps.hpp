// A network's sweeps on the tile kernels.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "gpu/nvidia/rnn/hopper/packing.hpp"
#include "gpu/nvidia/rnn/tiles/tiling.hpp"
#include "gpu/portable/rnn/layer.hpp"

namespace caulk::gpu::nvidia::tiles {

class TileSweeps : public LayerKernels {
 public:
  TileSweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision);

  Status prepare();

  Status sweep(const rnn::Run& run, int64_t layer, std::span<const rnn::ForwardSweep> sweeps) const override;
  Status sweep(const rnn::Run& run, int64_t layer, std::span<const rnn::BackwardSweep> sweeps) const override;

 protected:
  [[nodiscard]] rnn::Image sweep_image(const rnn::RunTraits& run) const override {
    return passes_[run.pass].weights;
  }

  rnn::Image add_slices(rnn::Pass pass, SliceImage image, rnn::PerDepth<WeightOrder> order,
                        int register_slices = 0);
  [[nodiscard]] const WeightOrder& order_of(SliceImage image, int64_t layer) const {
    return packing_.orders[static_cast<int>(image)][layer == 0 ? 0 : 1];
  }

  // Plans of every size share a kernel, and so its limit of shared memory.
  Status load_largest(KernelEntry kernel) const;

  // A map ends with its member's last row, so each member has a launch of its own.
  template <class AnyParams, class Launch>
  Status for_each_member(AnyParams& params, const rnn::Run& run, Launch launch_one) const {
    for (int64_t member = 0; member < run.members; ++member) {
      params.first_row = static_cast<int>(member * run.member_rows());
      for (int d = 0; d < problem().directions && member > 0; ++d) {
        params.layer.weights[d] += params.layer.member_bytes;
        if (run.pass == rnn::Pass::kForward) params.layer.biases[d] += params.layer.member_bytes;
      }
      CAULK_TRY(launch_one());
    }
    return {};
  }

  // Maps the steps of a sequence, which the turns take in order or else from the last.
  Status map_steps(rnn::ConstSequence steps, BoxedArray array, bool descends, Operand* operand) const;

 private:
  struct PassPlan {
    int tile_units = 0;  // The weights' order depends on it, so every batch has the largest's.
    rnn::Image weights;
    Area<std::byte> counters;
    std::array<Area<std::byte>, rnn::kMaxDirections> states, exchange;
  };

  Status launch_packing(const WeightPacking& common, Grid grid, caulk_stream stream) const final;
  void lay_out(rnn::Pass pass);
  [[nodiscard]] int64_t row_bytes() const {
    return rnn::padded(problem().hidden) * problem().element_bytes();
  }
  Status map_operands(int64_t layer, int direction, Params<rnn::ForwardSweep>& p) const;
  Status map_operands(int64_t layer, int direction, Params<rnn::BackwardSweep>& p) const;

  template <class Sweep>
  Status launch_sweeps(const rnn::Run& run, int64_t layer, std::span<const Sweep> sweeps,
                       Kernel<Params<Sweep>> kernel) const;

  Precision precision_;
  Kernel<Params<rnn::ForwardSweep>> forward_;
  Kernel<Params<rnn::BackwardSweep>> backward_;
  Kernel<SlicePacking> pack_;
  SlicePacking packing_{};
  rnn::PerPass<PassPlan> passes_;
};

Status prepare_sweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision,
                      std::unique_ptr<rnn::Kernels>* kernels);

}  // namespace caulk::gpu::nvidia::tiles
