// The host's view of a *relay*: a block whose waves take a tile each, and pass on their results in turn.
//
// As many tiles as the block has waves are one *leg* of a substitution. Either a block runs all legs of its
// right-hand sides, or a launch runs one leg. Then the grid's y axis takes that leg and the later ones, which
// it updates with the leg before.
#pragma once

#include <cstdint>

#include "gpu/vendor/kernel.hpp"

namespace caulk::gpu {

inline constexpr int kAllLegs = -1;

// A wave is 32 threads here. Where the device's are wider, a block has only one.
inline constexpr int kRelayLanes = 32;

template <class Params>
struct RelayKernel {
  Kernel<Params> of_one_wave;
  int most_waves = 1;

  [[nodiscard]] Kernel<Params> largest() const { return with_waves(most_waves); }

  [[nodiscard]] Kernel<Params> with_waves(int waves) const {
    Kernel<Params> kernel = of_one_wave;
    kernel.threads *= waves;
    kernel.shared_bytes *= waves;
    return kernel;
  }
};

}  // namespace caulk::gpu
