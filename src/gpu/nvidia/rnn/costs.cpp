// Times are microseconds for one step of every direction. The rates are those of one multiprocessor of an
// H200, fitted to bench/variants.
#include "gpu/nvidia/rnn/costs.hpp"

#include <algorithm>

#include "gpu/nvidia/rnn/grid/kernels.hpp"
#include "gpu/nvidia/rnn/grid/sweeps.hpp"

namespace caulk::gpu::nvidia {
namespace {

double grid_step(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision,
                 const grid::Crew& crew) {
  constexpr double kTile = 0.7;
  constexpr double kOperandKTile = 0.13;
  constexpr double kStreamedGateKTile = 0.15;
  const double gate_k_tile = precision == Precision::kSplitTf32 ? 0.13 : 0.04;
  const auto room =
      static_cast<int>(std::max(facts.max_shared_bytes, grid::kOwnSharedBytes) - grid::kOwnSharedBytes);
  const int streamed = std::max(crew.k_tiles - grid::kRegisterKTiles - room / crew.k_tile_bytes(), 0);
  const auto slices = grid::Slices::of(facts.multiprocessors / crew.blocks,
                                       problem.directions * problem.members, problem.max_member_rows);
  const auto tiles = static_cast<double>(slices.tiles());
  const double filled_tiles = static_cast<double>(slices.rows) / grid::kTileRows;
  return static_cast<double>(slices.launches()) *
         (tiles * (kTile + kStreamedGateKTile * crew.gates * streamed) +
          filled_tiles * crew.k_tiles * (kOperandKTile + gate_k_tile * crew.gates));
}

double stepwise_step(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision) {
  constexpr double kCellRate = 900;
  constexpr double kCachedBytes = 300e3;
  const double launches = is_16_bit(precision) ? 4.6 : 7.4;
  const double product_rate = is_16_bit(precision) ? 2.1e6 : (precision == Precision::kTf32 ? 1e6 : 0.16e6);
  const auto weights = static_cast<double>(problem.extent(0, rnn::Tensor::kRecurrent).elements());
  const auto batch = static_cast<double>(problem.max_batch);
  const double bytes = weights * static_cast<double>(problem.members * problem.element_bytes());
  const double byte_rate = bytes <= kCachedBytes * facts.multiprocessors ? 50e3 : 26e3;
  const double product = std::max(bytes / byte_rate, weights * batch / product_rate);
  const double cells = batch * static_cast<double>(problem.hidden) / kCellRate;
  return problem.directions * (launches + (product + cells) / facts.multiprocessors);
}

}  // namespace

bool grid_beats_stepwise(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision) {
  if (ceil_div(problem.hidden, grid::kBlockUnits) > facts.multiprocessors) return false;
  const grid::Crew crew = grid::Crew::of(precision, problem.cell, problem.hidden, false);
  return grid_step(facts, problem, precision, crew) <= stepwise_step(facts, problem, precision);
}

}  // namespace caulk::gpu::nvidia
