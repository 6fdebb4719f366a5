#include "gpu/nvidia/rnn/tiles/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace caulk::gpu::nvidia::tiles {
namespace {

// Times are in cycles, and were fitted to an LSTM on an H200.
constexpr double kLatency = 1200;  // A stage is filled again this long after it was given back.
constexpr double kBytesPerCycle = 40;

// Of one stage, when everything that it needs is there.
double product_time(const Tiling& t) {
  const double instruction = t.height == 1 ? std::max(t.tile_columns / 2.0, 36.0)
                                           : std::max<double>(t.tile_columns, 48 + t.tile_columns / 4.0);
  return t.stage_slices() * 4 * instruction;
}

double stage_time(const Tiling& t) {
  const double share = static_cast<double>(t.streamed_stages) / t.stages();
  const double of_weights = t.streamed_stages > 0 ? share * kLatency / (t.weight_ring.stages - 1.5) : 0;
  return std::max({product_time(t), (t.operand_bytes() / 2.0 + share * t.weight_bytes()) / kBytesPerCycle,
                   kLatency / (t.operand_ring.stages - 1.5), of_weights});
}

Ring ring_of(int stages, int item_stages) {
  return stages > 0 ? Ring{stages, item_stages / stages, item_stages % stages} : Ring{};
}

// Deeper rings cover more latency, but leave less room for weights to stay.
Tiling share_out_memory(const Workload& work, Tiling tiling) {
  const int overhang = std::max((kMostTileRows - tiling.tile_rows) * kSliceBytes - tiling.weight_bytes(), 0);
  Tiling best = tiling;
  double best_time = INFINITY;
  for (int stages = kMostStages; stages >= 2; --stages) {
    const int room = work.shared_bytes - kOwnSharedBytes - overhang - stages * tiling.operand_bytes();
    const int places = room / tiling.weight_bytes();
    tiling.operand_ring = ring_of(stages, tiling.stages());
    for (int ring = 0; ring <= std::min({places, stages}); ring += ring == 0 ? 2 : 1) {
      const int stay = tiling.unit_step == 0 ? std::min(places - ring, tiling.stages()) : 0;
      tiling.streamed_stages = tiling.stages() - stay;
      if ((tiling.streamed_stages > 0) != (ring > 0)) continue;
      tiling.weight_ring = ring_of(ring, tiling.streamed_stages);
      // Among equals, less traffic and more slack win.
      const double time =
          stage_time(tiling) * (1 + 0.02 * tiling.streamed_stages / tiling.stages() + 0.02 / stages);
      if (time < best_time) std::tie(best, best_time) = std::pair(tiling, time);
    }
  }
  return best;
}

// What a warpgroup does between its products. Forward's stores grow with the rows, and backward's loads come
// early.
double cells_time(const Workload& work, const Tiling& t) {
  const bool is_narrow = work.network.element_bytes() == 2;
  if (work.pass == rnn::Pass::kBackward) return t.tile_units * (is_narrow ? 144 : 169);
  return 1710 + t.tile_units * (is_narrow ? 50 : 73) * (t.height == 2 ? 1.57 : 1) *
                    (1 + 1.47 * t.tile_rows / kMostTileRows);
}

double step_time(const Workload& work, const Tiling& t) {
  constexpr double kCachedBytes = 20e6;
  const bool is_forward = work.pass == rnn::Pass::kForward;
  const double items = ceil_div(t.items, t.blocks);
  const double turns = t.takes_turns() ? std::ceil(items / 2) : items;
  const double products = t.stages() * stage_time(t);
  const double cells = cells_time(work, t);
  // A step is bound by the multiprocessor, by one warpgroup, or by the way round from h to h.
  const double all = items * (is_forward ? 0.91 * products + 0.58 * cells : products + 0.22 * cells);
  const double round_trip = (is_forward ? 1520 : 2290) + 0.6 * cells + t.recurrent_stages * stage_time(t);
  const double uncached =
      std::max(static_cast<double>(work.network.directions * t.bytes()) - kCachedBytes, 0.0);
  return std::max({all, turns * (products + cells), round_trip}) / kCyclesPerMicrosecond +
         uncached * (is_forward ? 0.11e-6 : 0.07e-6);
}

}  // namespace

WeightOrder weight_order(const rnn::Network& network, rnn::Pass pass, int64_t layer, int tile_units) {
  const int gates = gate_count(network.cell);
  const bool is_forward = pass == rnn::Pass::kForward;
  WeightOrder order{tile_units, is_forward ? gates * tile_units : tile_units,
                    static_cast<int>(round_up(ceil_div(network.hidden, tile_units), kPairBlocks))};
  const auto stages = [&](int64_t terms) {
    return static_cast<int>(ceil_div(terms * network.element_bytes(), order.stage_slices() * kSliceBytes));
  };
  order.input_stages = is_forward && !network.skips(layer) ? stages(network.input_width(layer)) : 0;
  order.recurrent_stages = stages(is_forward ? network.hidden : gates * rnn::padded(network.hidden));
  return order;
}

TimedTiling best_tiling(const Workload& work, int tile_units) {
  const WeightOrder order = weight_order(work.network, work.pass, work.layer, tile_units);
  const int crew = order.unit_tiles;
  const int available =
      std::max(work.multiprocessors / work.network.directions / kPairBlocks, 1) * kPairBlocks;
  TimedTiling best{{}, INFINITY};
  for (int height = 1; height <= kMostHeight; ++height) {
    // Whole crews of blocks keep their weights, but may leave multiprocessors idle.
    for (const int blocks : {available / crew * crew, available}) {
      if (blocks == 0) continue;
      const int64_t rounds = ceil_div(ceil_div(work.rows, kMostTileRows * height) * crew, blocks);
      const int64_t tile_rows = round_up(ceil_div(work.rows, rounds * blocks / crew * height), 8);
      Tiling tiling{order, static_cast<int>(tile_rows), height};
      tiling.items = static_cast<int>(ceil_div(work.rows, tile_rows * height) * crew);
      tiling.blocks = std::min(blocks, tiling.items);
      tiling.row_step = tiling.blocks / crew;
      tiling.unit_step = tiling.blocks % crew;
      tiling = share_out_memory(work, tiling);
      if (const double time = step_time(work, tiling); time < best.microseconds) best = {tiling, time};
    }
  }
  return best;
}

TimedTiling best_tiling(const Workload& work) {
  TimedTiling best{{}, INFINITY};
  for (const int tile_units : kTileUnits) {
    best = std::ranges::min(best, best_tiling(work, tile_units), {}, &TimedTiling::microseconds);
  }
  return best;
}

}  // namespace caulk::gpu::nvidia::tiles
