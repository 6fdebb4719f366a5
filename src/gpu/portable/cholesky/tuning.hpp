// How the Cholesky kernels' work is spread over a device. The numbers were measured on Hopper.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/relay.hpp"
#include "gpu/vendor/runtime.hpp"
#include "ops/cholesky/kernels.hpp"

namespace caulk::gpu {

inline bool multiplies_on_tensor_cores(const DeviceFacts& device, const cholesky::Problem& problem) {
  return device.has_wide_tensor_cores && !problem.is_complex() && problem.n > 2 * kTileOrder;
}

// The same kernel, with no more waves than the device can give one block.
template <class Params>
RelayKernel<Params> fitted(const DeviceFacts& device, RelayKernel<Params> kernel) {
  const auto held = device.max_shared_bytes / std::max<std::size_t>(kernel.of_one_wave.shared_bytes, 1);
  kernel.most_waves =
      device.wave_size == kRelayLanes ? std::clamp(static_cast<int>(held), 1, kernel.most_waves) : 1;
  return kernel;
}

// A block gets as many as let all the blocks run at once.
inline int waves_for(const DeviceFacts& device, int most_waves, int64_t blocks) {
  return static_cast<int>(std::max<int64_t>(most_waves / ceil_div(blocks, device.multiprocessors), 1));
}

// Whether a block for each matrix is faster than launches for each panel. Two panels have nothing to do side
// by side. Past the most, the last matrices would keep the device waiting.
inline bool suits_whole_matrices(const DeviceFacts& device, const cholesky::Problem& problem) {
  const int64_t panels = ceil_div(problem.n, kTileOrder);
  if (multiplies_on_tensor_cores(device, problem))
    return panels <= 32 && problem.max_batch >= 3 * device.multiprocessors / 4;
  return panels <= 2 || (panels <= 16 && problem.max_batch >= panels * device.multiprocessors);
}

// One wave, which uses no tensor cores, is fastest for very many small matrices.
inline int waves_of_whole_matrix(const DeviceFacts& device, int most_waves, int64_t batch, int panels) {
  if (panels <= 10 && batch >= 3 * int64_t{panels} * device.multiprocessors / 2) return 1;
  // Where the blocks cannot all run at once anyway, each has enough waves to end soon.
  const int at_once = waves_for(device, most_waves, batch);
  return std::min({at_once > 1 ? at_once : (panels > 4 ? 4 : 2), most_waves, panels});
}

// Whether the panel alone has enough tiles for each launch.
inline bool suits_looking_left(const DeviceFacts& device, const cholesky::Problem& problem) {
  const int64_t multiprocessors = device.multiprocessors;
  const int64_t panel_tiles = problem.max_batch * ceil_div(problem.n, kTileOrder);
  return problem.max_batch >= multiprocessors ||
         (problem.max_batch >= multiprocessors / 4 && panel_tiles >= 12 * multiprocessors);
}

// A longer span moves tiles less often, but each panel then waits for a longer product.
inline int span_for(const DeviceFacts& device, int64_t batch, int panels) {
  const double tiles = static_cast<double>(batch) * panels * panels / 2 / device.multiprocessors;
  return static_cast<int>(std::clamp(std::round(std::sqrt(tiles / 7)), 1.0, 6.0));
}

struct Pace {
  int waves;
  int launches;  // There is one for each leg, or else one for all.
};

// Blocks are uneven where each takes only the tiles from the diagonal down.
enum class Blocks : std::uint8_t { kEven, kUneven, kAlwaysSpread };

// A lone block's time grows with the square of the tiles, and that of the launches with their number.
inline Pace pace_of(const DeviceFacts& device, int most_waves, int64_t blocks, int tiles, Blocks kind) {
  constexpr int kMostLegsOfAGrid = 0xFFFF;
  constexpr int kWavesOfALeg = 4;
  const int64_t multiprocessors = device.multiprocessors;
  const bool leaves_many_idle = 4 * blocks < 3 * round_up(blocks, multiprocessors);
  const bool is_faster = most_waves > 1 ? tiles > 16 && (leaves_many_idle || kind == Blocks::kUneven)
                                        : tiles > 6 && blocks < 3 * multiprocessors;
  const int waves = std::min({most_waves, kWavesOfALeg, ceil_div(tiles, 2)});
  if ((is_faster || kind == Blocks::kAlwaysSpread) && ceil_div(tiles, waves) <= kMostLegsOfAGrid)
    return {waves, ceil_div(tiles, waves)};
  return {ceil_div(tiles, ceil_div(tiles, waves_for(device, most_waves, blocks))), 1};
}

}  // namespace caulk::gpu
