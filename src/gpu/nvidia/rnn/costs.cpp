// Times are microseconds for one step of every direction. The rates are those of one multiprocessor of an
// H200, fitted to bench/variants.
#include "gpu/nvidia/rnn/costs.hpp"

#include <algorithm>

#include "gpu/nvidia/rnn/grid/kernels.hpp"
#include "gpu/nvidia/rnn/grid/sweeps.hpp"
#include "gpu/nvidia/rnn/team/tuning.hpp"
#include "gpu/nvidia/rnn/tiles/tiling.hpp"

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

// A step of a family that takes the product of x beforehand, with as many inputs as units. Forward includes
// that product.
struct Fit {
  double fixed, million_cells, billion_terms, million_weights;
};

// These are [16-bit or TF32][forward or backward], for so many multiprocessors.
constexpr double kFittedMultiprocessors = 132;
constexpr Fit kTeams[2][2] = {{{0.41, 2.95, 19.6, 0.04}, {0.69, 0, 15.5, 0.24}},
                              {{0.61, 4.07, 40.3, 0.03}, {1.87, 0, 28.1, 2.33}}};
constexpr Fit kGrid[2][2] = {{{0.62, 63.1, 0, 0.34}, {1.86, 59.6, 0, 0.28}},
                             {{0.95, 47.9, 14, 0.54}, {3.59, 52.7, 1.31, 0.85}}};
constexpr Fit kStepwise[2][2] = {{{2.39, 21.9, 4.42, 0.41}, {7.62, 11.5, 1.19, 0.43}},
                                 {{4.94, 30.1, 9.49, 0.72}, {11.3, 21.2, 0.45, 0.61}}};

bool has_teams(const rnn::Problem& problem, Precision precision) {
  return problem.hidden <=
         (is_16_bit(precision) ? team::most_cluster_units(precision) : team::kMostUnitsInAFullGpu);
}

double unfused_step(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision,
                    rnn::Pass pass) {
  const auto& fits = has_teams(problem, precision)
                         ? kTeams
                         : (grid_beats_stepwise(facts, problem, precision) ? kGrid : kStepwise);
  const Fit& fit = fits[is_16_bit(precision) ? 0 : 1][pass == rnn::Pass::kForward ? 0 : 1];
  const auto hidden = static_cast<double>(problem.hidden);
  const auto cells = static_cast<double>(problem.directions * problem.max_batch) * hidden;
  const double gates = gate_count(problem.cell);
  const int64_t layer = problem.layers - 1;
  const double inputs = problem.skips(layer) ? 0 : static_cast<double>(problem.input_width(layer));
  // The vendor's product takes about half of what each of stepwise's terms does.
  const double more_inputs =
      pass == rnn::Pass::kForward
          ? (inputs - hidden) * kStepwise[is_16_bit(precision) ? 0 : 1][0].billion_terms / 2
          : 0;
  const double work = fit.million_cells * cells / 1e6 +
                      (fit.billion_terms * hidden + more_inputs) * gates * cells / 1e9 +
                      fit.million_weights * problem.directions * gates * hidden * hidden / 1e6;
  return fit.fixed * (&fits == &kStepwise ? problem.directions : 1) +
         work * kFittedMultiprocessors / facts.multiprocessors;
}

// Both of Hopper's families pack the weights, and take longer to start.
double start_per_step(const rnn::Problem& problem) {
  constexpr double kStart = 3;
  constexpr double kPackingRate = 0.83e6;
  const auto weights =
      static_cast<double>(problem.directions * problem.extent(0, rnn::Tensor::kRecurrent).elements());
  return (kStart + weights * static_cast<double>(problem.element_bytes()) / kPackingRate) /
         static_cast<double>(problem.stepping ? 1 : problem.max_steps);
}

double tiles_step(const DeviceFacts& facts, const rnn::Problem& problem, rnn::Pass pass) {
  return tiles::best_tiling(tiles::Workload::largest(facts, problem, pass)).microseconds;
}

}  // namespace

bool tall_team_is_fastest(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision,
                          double team_step) {
  // The other two estimates were fitted to short runs in training, whose steps take so much longer.
  constexpr double kOverheadOfTheFits = 0.45;
  const double step = team_step + kOverheadOfTheFits;
  return step < tiles_step(facts, problem, rnn::Pass::kForward) &&
         step + start_per_step(problem) < unfused_step(facts, problem, precision, rnn::Pass::kForward);
}

bool tiles_are_fastest(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision,
                       rnn::Pass pass) {
  // Weights far beyond L2 are read from memory in each step, and a packed copy of them would raise the peak.
  constexpr int64_t kMostRecurrentBytes = 40'000'000;
  if (problem.extent(0, rnn::Tensor::kRecurrent).elements() * problem.element_bytes() > kMostRecurrentBytes)
    return false;
  // The fits of the grid are too rough to tell a few rows apart, or a near thing in backward.
  constexpr int64_t kFewRows = 32;
  const bool has_grid = !has_teams(problem, precision) && grid_beats_stepwise(facts, problem, precision);
  if (has_grid && problem.directions * problem.max_batch <= kFewRows) return false;
  const double margin = has_grid && pass == rnn::Pass::kBackward ? 1.12 : 1;
  return (tiles_step(facts, problem, pass) + start_per_step(problem)) * margin <
         unfused_step(facts, problem, precision, pass);
}

bool grid_beats_stepwise(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision) {
  if (ceil_div(problem.hidden, grid::kBlockUnits) > facts.multiprocessors) return false;
  const grid::Crew crew = grid::Crew::of(precision, problem.cell, problem.hidden, false);
  return grid_step(facts, problem, precision, crew) <= stepwise_step(facts, problem, precision);
}

}  // namespace caulk::gpu::nvidia
