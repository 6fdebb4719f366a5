// The order in which a relay's waves work. relay.hpp has the words.
//
// Synchronisation: a wave reads only tiles that an earlier launch finished, or that its own block finished
// before the last barrier.
#pragma once

#include "gpu/portable/cholesky/relay.hpp"
#include "gpu/vendor/intrinsics.cuh"

namespace caulk::gpu {

CAULK_DEVICE int relay_waves() { return static_cast<int>(blockDim.x / kRelayLanes); }
CAULK_DEVICE int relay_wave() { return static_cast<int>(threadIdx.x / kRelayLanes); }

template <class Shared>
CAULK_DEVICE Shared& shared_memory_of_wave() {
  return (&shared_memory<Shared>())[relay_wave()];
}

// The first finished tile that a launch has yet to subtract.
CAULK_DEVICE int first_known_in(int leg) { return leg > 0 ? (leg - 1) * relay_waves() : 0; }

// Tiles are numbered in the order of their substitution. For each that it takes, a wave calls
//
//   begin(tile, is_resumed, finishes)   where a resumed tile is what an earlier launch left in the result
//   subtract(tile, first, end)          for the finished tiles in that range, as they become known
//   end(tile, finishes)                 which substitutes if the tile finishes, and writes it
template <class Begin, class Subtract, class End>
CAULK_DEVICE void run_relay(int leg, int tiles, Begin begin, Subtract subtract, End end) {
  const int waves = relay_waves();
  const bool finishes = leg == kAllLegs || blockIdx.y == 0;
  const int own_round = finishes ? relay_wave() : 0;
  int first = leg == kAllLegs ? 0 : (leg + static_cast<int>(blockIdx.y)) * waves;
  for (; first < tiles; first = leg == kAllLegs ? first + waves : tiles) {
    const int tile = first + relay_wave();
    if (tile < tiles) begin(tile, leg > 0, finishes);
    int known = first_known_in(leg);
    int end_known = leg == kAllLegs ? first : leg * waves;
    const int rounds = finishes ? (tiles - first < waves ? tiles - first : waves) : 1;
    CAULK_UNROLL_BY(1)
    for (int round = 0; round < rounds; ++round, known = end_known++) {
      if (tile < tiles && round <= own_round && known < end_known) subtract(tile, known, end_known);
      if (tile < tiles && round == own_round) end(tile, finishes);
      sync_block();
    }
  }
}

}  // namespace caulk::gpu
