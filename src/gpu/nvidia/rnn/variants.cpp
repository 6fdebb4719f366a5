#include "gpu/nvidia/rnn/variants.hpp"

#include "gpu/nvidia/rnn/costs.hpp"
#include "gpu/nvidia/rnn/grid/sweeps.hpp"
#include "gpu/nvidia/rnn/tall/sweeps.hpp"
#include "gpu/nvidia/rnn/team/sweeps.hpp"
#include "gpu/nvidia/rnn/tiles/sweeps.hpp"
#include "gpu/portable/rnn/resident.hpp"

namespace caulk::gpu::nvidia {
namespace {

Precision precision_of(const Device& device, const rnn::Problem& problem) {
  const bool takes_tf32 = problem.allows_tf32 && GpuDevice::of(device).facts().allows_tf32;
  if (problem.dtype == Dtype::kF32) return takes_tf32 ? Precision::kTf32 : Precision::kSplitTf32;
  return problem.dtype == Dtype::kF16 ? Precision::kHalf : Precision::kBFloat16;
}

Status check_architecture(const GpuDevice& device, int least) {
  if (device.facts().architecture >= least) return {};
  return unsupported("it needs sm_", least, ", and the device runs sm_", device.facts().architecture);
}

Status check_hopper(const GpuDevice& device, const rnn::Problem& problem) {
  CAULK_TRY(check_plain_layer(problem));
  if (problem.projected) return unsupported("it has no projection");
  if (device.facts().architecture != 90)
    return unsupported("it is only for sm_90, and the device runs sm_", device.facts().architecture);
  if (precision_of(device, problem) == Precision::kSplitTf32)
    return unsupported("it takes fp32 only where TF32 is allowed");
  if (!problem.selection.is_forced && problem.members > 1)
    return unsupported("it takes an ensemble's members one at a time");
  return {};
}

Status check_normed(const rnn::Problem& problem) {
  constexpr int64_t kLeastStepsThatPay = 4;
  CAULK_TRY(check_narrow_type(problem));
  if (!problem.selection.is_forced && problem.max_steps < kLeastStepsThatPay)
    return unsupported("so few steps do not pay for packing the weights");
  return {};
}

struct Family {
  team::Kernels (*kernels)(Precision precision, CellKind cell, int64_t hidden);
  int (*most_units)(Precision precision);
  int least_architecture;
  bool yields_when_crowded = false;
};

Status prepare(const Family& family, const GpuDevice& device, const rnn::Problem& problem,
               std::unique_ptr<rnn::Kernels>* kernels) {
  CAULK_TRY(check_resident_layer(device.facts(), problem));
  CAULK_TRY(check_architecture(device, family.least_architecture));
  const Precision precision = precision_of(device, problem);
  if (problem.hidden > family.most_units(precision)) {
    return unsupported("in ", name_of(problem.dtype), " it takes hidden_size up to ",
                       family.most_units(precision), ", and that is ", problem.hidden);
  }
  return team::prepare_sweeps(device, problem, family.kernels(precision, problem.cell, problem.hidden),
                              family.yields_when_crowded, kernels);
}

}  // namespace

Status prepare_block_rnn(const Device& device, const rnn::Problem& problem,
                         std::unique_ptr<rnn::Kernels>* kernels) {
  return prepare({team::block_kernels, team::most_block_units, 80}, GpuDevice::of(device), problem, kernels);
}

Status prepare_cluster_rnn(const Device& device, const rnn::Problem& problem,
                           std::unique_ptr<rnn::Kernels>* kernels) {
  return prepare({team::cluster_kernels, team::most_cluster_units, 90}, GpuDevice::of(device), problem,
                 kernels);
}

Status prepare_wide_cluster_rnn(const Device& device, const rnn::Problem& problem,
                                std::unique_ptr<rnn::Kernels>* kernels) {
  if (!problem.selection.is_forced && problem.hidden <= team::kMostUnitsForOneBlock)
    return unsupported("one block is faster");
  const bool has_rival = problem.hidden <= team::most_block_units(precision_of(device, problem)) ||
                         problem.hidden > team::kMostUnitsInAFullGpu;
  return prepare({team::wide_cluster_kernels, team::most_wide_cluster_units, 90,
                  has_rival && !problem.selection.is_forced},
                 GpuDevice::of(device), problem, kernels);
}

Status prepare_tall_cluster_rnn(const Device& device, const rnn::Problem& problem,
                                std::unique_ptr<rnn::Kernels>* kernels) {
  const GpuDevice& gpu = GpuDevice::of(device);
  const Precision precision = precision_of(device, problem);
  CAULK_TRY(check_hopper(gpu, problem));
  tall::TimedTeam team{};
  CAULK_TRY(tall::choose_team(gpu, problem, precision, &team));
  if (!problem.selection.is_forced &&
      !tall_team_is_fastest(gpu.facts(), problem, precision, team.microseconds))
    return unsupported("another is faster for a batch of ", problem.max_batch);
  rnn::Problem forward = problem;
  forward.share = rnn::Share::kForward;
  return tall::prepare_sweeps(gpu, forward, precision, team, kernels);
}

Status prepare_tiles_rnn(const Device& device, const rnn::Problem& problem,
                         std::unique_ptr<rnn::Kernels>* kernels) {
  const GpuDevice& gpu = GpuDevice::of(device);
  const Precision precision = precision_of(device, problem);
  CAULK_TRY(check_hopper(gpu, problem));
  const auto takes = [&](rnn::Pass pass) {
    return problem.selection.is_forced || tiles_are_fastest(gpu.facts(), problem, precision, pass);
  };
  if (!takes(problem.share == rnn::Share::kBackward ? rnn::Pass::kBackward : rnn::Pass::kForward))
    return unsupported("another is faster for a batch of ", problem.max_batch);
  rnn::Problem taken = problem;
  if (!takes(rnn::Pass::kBackward)) taken.share = rnn::Share::kForward;
  return tiles::prepare_sweeps(gpu, taken, precision, kernels);
}

Status prepare_grid_rnn(const Device& device, const rnn::Problem& problem,
                        std::unique_ptr<rnn::Kernels>* kernels) {
  const GpuDevice& gpu = GpuDevice::of(device);
  const Precision precision = precision_of(device, problem);
  CAULK_TRY(problem.is_normed() ? check_normed(problem) : check_resident_layer(gpu.facts(), problem));
  CAULK_TRY(check_architecture(gpu, 80));
  if (!problem.selection.is_forced && !grid_beats_stepwise(gpu.facts(), problem, precision))
    return unsupported("the vendor's product at each step is faster");
  return (problem.is_normed() ? grid::prepare_normed_sweeps : grid::prepare_sweeps)(gpu, problem, precision,
                                                                                    kernels);
}

}  // namespace caulk::gpu::nvidia
