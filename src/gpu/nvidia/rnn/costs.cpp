// Times are microseconds for one step of every direction. The rates are those of one multiprocessor of an
// H200, fitted to bench/variants.
#include "gpu/nvidia/rnn/costs.hpp"

#include <algorithm>
#include <limits>

#include "gpu/nvidia/rnn/grid/kernels.hpp"
#include "gpu/nvidia/rnn/grid/sweeps.hpp"
#include "gpu/nvidia/rnn/team/tuning.hpp"
#include "gpu/nvidia/rnn/tiles/tiling.hpp"

namespace caulk::gpu::nvidia {
namespace {

// Its warps take the tiles side by side, and slow each other once two share a scheduler.
double broad_grid_step(const grid::Crew& crew, double tiles) {
  const double alone = 1.1 + crew.k_tiles * (0.4 + 0.2 * crew.gates);
  return alone * (1 + 0.085 * std::max(tiles - 4, 0.0));
}

double tile_by_tile_grid_step(const DeviceFacts& facts, Precision precision, const grid::Crew& crew,
                              const grid::Slices& slices) {
  constexpr double kOperandKTile = 0.1;
  constexpr double kSharedGateKTile = 0.025;
  constexpr double kStreamedGateKTile = 0.15;
  const double gate_k_tile = precision == Precision::kSplitTf32 ? 0.13 : 0.04;
  const auto room =
      static_cast<int>(std::max(facts.max_shared_bytes, grid::kOwnSharedBytes) - grid::kOwnSharedBytes);
  const int beyond_registers = std::max(crew.k_tiles - grid::kRegisterKTiles, 0);
  const int streamed = std::max(beyond_registers - room / crew.k_tile_bytes(), 0);
  const double tile = (slices.tiles() == 1 ? 0.75 : 0.95) +
                      crew.gates * (kSharedGateKTile * beyond_registers + kStreamedGateKTile * streamed);
  const double filled_tiles = static_cast<double>(slices.rows) / grid::kTileRows;
  return static_cast<double>(slices.tiles()) * tile +
         filled_tiles * crew.k_tiles * (kOperandKTile + gate_k_tile * crew.gates);
}

double grid_step(const DeviceFacts& facts, Precision precision, const grid::Crew& crew,
                 const grid::Slices& slices) {
  constexpr double kSharesExchange = 0.7;
  const double step = grid::kind_for(facts, precision, crew, slices.tiles()) == grid::Kind::kBroad
                          ? broad_grid_step(crew, static_cast<double>(slices.tiles()))
                          : tile_by_tile_grid_step(facts, precision, crew, slices);
  return static_cast<double>(slices.launches()) * (step + (crew.parts > 1 ? kSharesExchange : 0));
}

// It is infinite if a crew does not fit the device.
double grid_step(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision, rnn::Pass pass) {
  const grid::Crew crew =
      grid::Crew::of(precision, problem.cell, problem.hidden, pass == rnn::Pass::kBackward);
  if (crew.blocks > facts.multiprocessors) return std::numeric_limits<double>::infinity();
  return grid_step(facts, precision, crew,
                   grid::Slices::of(facts.multiprocessors / crew.blocks, problem.directions * problem.members,
                                    problem.max_member_rows));
}

double stepwise_step(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision) {
  constexpr double kCellRate = 900;
  constexpr double kUnhiddenShare = 0.4;
  constexpr double kCachedBytes = 300e3;
  const double launches = (is_16_bit(precision) ? 4.6 : 7.4) * (problem.projected ? 2 : 1);
  const double product_rate = is_16_bit(precision) ? 2.1e6 : (precision == Precision::kTf32 ? 1e6 : 0.16e6);
  const auto weights = static_cast<double>(problem.extent(0, rnn::Tensor::kRecurrent).elements() +
                                           problem.extent(0, rnn::Tensor::kProjection).elements());
  const auto batch = static_cast<double>(problem.max_batch);
  const double bytes = weights * static_cast<double>(problem.members * problem.element_bytes());
  const double byte_rate = bytes <= kCachedBytes * facts.multiprocessors ? 50e3 : 26e3;
  const double reading = bytes / byte_rate;
  const double multiplying = weights * batch / product_rate;
  const double product = std::max(reading, multiplying) + kUnhiddenShare * std::min(reading, multiplying);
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
constexpr Fit kStepwise[2][2] = {{{2.39, 21.9, 4.42, 0.41}, {7.62, 11.5, 1.19, 0.43}},
                                 {{4.94, 30.1, 9.49, 0.72}, {11.3, 21.2, 0.45, 0.61}}};

bool has_teams(const rnn::Problem& problem, Precision precision) {
  return problem.hidden <=
         (is_16_bit(precision) ? team::most_cluster_units(precision) : team::kMostUnitsInAFullGpu);
}

// Of whichever of the other families would take the problem.
double unfused_step(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision,
                    rnn::Pass pass) {
  const int type = is_16_bit(precision) ? 0 : 1;
  const auto hidden = static_cast<double>(problem.hidden);
  const auto cells = static_cast<double>(problem.directions * problem.max_batch) * hidden;
  const double gates = gate_count(problem.cell);
  const double size = kFittedMultiprocessors / facts.multiprocessors;
  // The vendor's product takes about half of what each of stepwise's terms does.
  const double of_an_input =
      pass == rnn::Pass::kForward ? kStepwise[type][0].billion_terms / 2 * gates * cells / 1e9 * size : 0;
  const int64_t layer = problem.layers - 1;
  const double inputs = problem.skips(layer) ? 0 : static_cast<double>(problem.input_width(layer));
  const bool takes_teams = has_teams(problem, precision);
  // The fits and the tiles' estimate are of short runs in training, whose steps take so much longer.
  constexpr double kShortRunFactor = 1.2;
  if (!takes_teams && grid_beats_stepwise(facts, problem, precision))
    return (grid_step(facts, problem, precision, pass) + inputs * of_an_input) * kShortRunFactor;

  const Fit& fit = (takes_teams ? kTeams : kStepwise)[type][pass == rnn::Pass::kForward ? 0 : 1];
  const double work = fit.million_cells * cells / 1e6 + fit.billion_terms * hidden * gates * cells / 1e9 +
                      fit.million_weights * problem.directions * gates * hidden * hidden / 1e6;
  return fit.fixed * (takes_teams ? 1 : problem.directions) + work * size + (inputs - hidden) * of_an_input;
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
  return tiles_step(facts, problem, pass) + start_per_step(problem) <
         unfused_step(facts, problem, precision, pass);
}

bool grid_beats_stepwise(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision) {
  return grid_step(facts, problem, precision, rnn::Pass::kForward) <=
         stepwise_step(facts, problem, precision);
}

rnn::SweepTime grid_time(const DeviceFacts& facts, Precision precision, const grid::Crew& crew,
                         const grid::Slices& slices) {
  return {grid_step(facts, precision, crew, slices), 14.0 + crew.k_tiles};
}

}  // namespace caulk::gpu::nvidia
