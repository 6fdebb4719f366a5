// How a step is cut into tiles, and how long it then takes.
#pragma once

#include "gpu/nvidia/rnn/tiles/kernels.hpp"
#include "gpu/vendor/runtime.hpp"
#include "ops/rnn/problem.hpp"

namespace caulk::gpu::nvidia::tiles {

struct Workload {
  const rnn::Network& network;
  rnn::Pass pass;
  int64_t layer;
  int64_t rows;
  int multiprocessors;
  int shared_bytes;

  static Workload largest(const DeviceFacts& facts, const rnn::Problem& problem, rnn::Pass pass) {
    return {problem,
            pass,
            problem.layers - 1,
            problem.max_member_rows,
            facts.multiprocessors,
            static_cast<int>(facts.max_shared_bytes)};
  }
};

struct TimedTiling : Tiling {
  double microseconds;  // for one step of every direction
};

WeightOrder weight_order(const rnn::Network& network, rnn::Pass pass, int64_t layer, int tile_units);

// The fastest with tiles of so many units, and the fastest of all.
TimedTiling best_tiling(const Workload& work, int tile_units);
TimedTiling best_tiling(const Workload& work);

}  // namespace caulk::gpu::nvidia::tiles
