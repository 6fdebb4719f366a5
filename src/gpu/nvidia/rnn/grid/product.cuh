// A block's recurrent product for one tile.
//
// Work: the warps split the terms, so each lane needs only its own words of the operand. It copies them from
// L2 to a ring in shared memory, some K tiles ahead: loads to registers would wait for each other. The warps'
// partial sums meet in shared memory, in a fixed order.
//
// Data: a warp's first K tiles of weights stay in registers, the next in shared memory, and any more are read
// from global memory each time. A lane's word is consecutive terms of one row: the weights are packed to
// match.
//
// Synchronisation: one barrier lies between writing and reading the partial sums, and one before the next
// write. That comes as late as it can, so that one warp's product may overlap another's cells; but a lone
// tile has it first, while it must wait for its operand anyway. In the ring a thread reads only what it asked
// for itself.
#pragma once

#include <algorithm>

#include "gpu/nvidia/rnn/grid/exchange.cuh"

namespace caulk::gpu::nvidia::grid {

// racecheck records every store to the ring, so a block that polls at full speed starves the one it waits
// for.
CAULK_DEVICE void pause_for_racecheck([[maybe_unused]] int tries) {
#if CAULK_FOR_RACECHECK
  for (int milliseconds = 4 << min(tries, 8); milliseconds > 0; --milliseconds) __nanosleep(1'000'000);
#endif
}

template <class Arithmetic, int kGates, class Budget>
class Product {
  static constexpr int kRing = kRegisterKTiles;  // So many K tiles of the operand are on their way at once.
  static constexpr int kFragments = 2 * kGates;
  static constexpr int kInRegisters = Budget::kFragments;
  static constexpr int kLeftOver = kRegisterKTiles * kFragments - kInRegisters;
  static constexpr int kKTileStride = kWarps * kTileRows * 64;
  static constexpr int kHalfRows = kTileRows / 2;
  static_assert(kRing % Budget::kCheckedOfHalfATile == 0 && kRing % Budget::kCheckedOfATile == 0,
                "the K tiles that are checked together do not wrap around the ring");
  using Padded = Pack<float, kGates == 1 ? 1 : 4>;

 public:
  using Results = Pack<float, kGates>;

  struct Shared {
    uint4 ring[kRing][2][kThreads];
    uint4 left_over[std::max(kLeftOver * kThreads, 1)];
    Padded partials[kWarps][kTileRows]
                   [kBlockUnits + 4 / (sizeof(Padded) / 4)];  // padded against bank conflicts
  };

  template <class Sweep>
  CAULK_DEVICE Product(const Params<Sweep>& p, const Job& job, Shared& shared, uint4* shared_weights)
      : job_(job),
        shared_(shared),
        k_tiles_(p.crew.k_tiles),
        resident_k_tiles_(kRegisterKTiles + p.shared_k_tiles),
        global_weights_(reinterpret_cast<const uint4*>(p.jobs[blockIdx.y].weights) +
                        blockIdx.x * k_tiles_ * kFragments * kThreads + threadIdx.x),
        shared_weights_(shared_weights + threadIdx.x) {
    const int first_word = 4 * warp_index() + lane_place();
    const int words = p.crew.owners * kBlockUnits * 4 / Arithmetic::kKTileTerms;
    sent_k_tiles_ = in_register(ceil_div(max(words - first_word, 0), 4 * kWarps));
    offset_ = in_register(static_cast<int>(blockIdx.x % p.crew.parts) * p.crew.operand_bytes() +
                          operand_offset(first_word, lane_group()));
  }

  // Asks for the weights. The first product waits for them.
  CAULK_DEVICE void open() {
    for (int i = 0; i < (resident_k_tiles_ - kRegisterKTiles) * kFragments; ++i) {
      ptx::copy_async_if<16>(true, ptx::address_of(shared_weights_ + i * kThreads),
                             global_weights_ + (kRegisterKTiles * kFragments + i) * kThreads);
    }
    CAULK_UNROLL
    for (int i = 0; i < kRegisterKTiles * kFragments; ++i) {
      const bool exists = i < k_tiles_ * kFragments;
      if (i < kInRegisters) {
        weights_[i] = exists ? __ldg(global_weights_ + i * kThreads) : uint4{};
      } else {
        ptx::copy_async_if<16>(exists, ptx::address_of(&first_fragment(i)), global_weights_ + i * kThreads);
      }
    }
    ptx::commit_copies();
  }

  CAULK_DEVICE void close() { ptx::wait_for_copies<0>(); }

  // By the whole block, for every turn and tile in order. Gives the results of the thread's cell.
  CAULK_DEVICE Results multiply(uint32_t turn, int tile) {
    if (!job_.has_tile(1)) sync_block();
    if (job_.rows_from(tile) > kHalfRows) {
      multiply_halves<2>(turn, tile);
    } else {
      multiply_halves<1>(turn, tile);
    }
    sync_block();
    Results results{};
    if (!job_.has_cell(tile)) return results;
    CAULK_UNROLL
    for (int warp = 0; warp < kWarps; ++warp) {
      const Padded partial = shared_.partials[warp][cell_row()][cell_unit()];
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate) results.at[gate] += partial.at[gate];
    }
    return results;
  }

 private:
  CAULK_DEVICE uint4& first_fragment(int i) {
    return i < kInRegisters ? weights_[i] : shared_.left_over[(i - kInRegisters) * kThreads + threadIdx.x];
  }

  // Up to kRing K tiles of a tile's operand, from this lane's first word.
  struct Source {
    const std::byte* words;
    Message message;
    // How many of them each half has. Words past the last block's, or the last row, are never sent.
    int k_tiles[2];
  };

  CAULK_DEVICE Source source_of(uint32_t turn, int tile, int first_k_tile) const {
    const Message message = job_.message(turn, tile);
    const auto k_tiles = [&](int first_row) {
      return first_row + lane_group() < job_.rows_from(tile) ? sent_k_tiles_ - first_k_tile : 0;
    };
    return {message.bytes + static_cast<uint32_t>(offset_ + first_k_tile * kKTileStride),
            message,
            {k_tiles(0), k_tiles(kHalfRows)}};
  }

  // What follows a ring of K tiles.
  CAULK_DEVICE Source source_after(uint32_t turn, int tile, int first_k_tile) const {
    const bool ends_tile = first_k_tile + kRing >= k_tiles_;
    const bool ends_turn = ends_tile && !job_.has_tile(tile + 1);
    return source_of(turn + (ends_turn ? 1 : 0), ends_turn ? 0 : tile + (ends_tile ? 1 : 0),
                     ends_tile ? 0 : first_k_tile + kRing);
  }

  // A word that is never sent arrives as zero.
  template <int kHalves = 2>
  CAULK_DEVICE void request(const Source& source, int stage) {
    CAULK_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      ptx::poll_async_if(stage < source.k_tiles[half],
                         ptx::address_of(&shared_.ring[stage][half][threadIdx.x]),
                         source.words + stage * kKTileStride + operand_offset(0, half * kHalfRows));
    }
  }

  // No other copy may be on its way.
  template <int kHalves>
  CAULK_DEVICE void fetch_from(const Source& source, int first_stage) {
    CAULK_UNROLL
    for (int stage = first_stage; stage < kRing; ++stage) request<kHalves>(source, stage);
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
  }

  // Takes `words` from `stage` on. If one K tile is late then so, most likely, are those after it, and all
  // are asked for again together.
  template <int kStages, int kHalves>
  CAULK_DEVICE void await(const Source& source, int stage, uint4 (&words)[kStages][kHalves]) {
    for (int tries = 0;; ++tries) {
      bool is_late = false;
      CAULK_UNROLL
      for (int i = 0; i < kStages * kHalves; ++i) {
        uint4& word = words[i / kHalves][i % kHalves];
        word = shared_.ring[stage + i / kHalves][i % kHalves][threadIdx.x];
        is_late |= (stage + i / kHalves < source.k_tiles[i % kHalves]) & source.message.lacks(word.x);
      }
      if (!any_in_wave(is_late)) return;
      pause_for_racecheck(tries);
      ptx::wait_for_copies<0>();
      fetch_from<kHalves>(source, stage);
    }
  }

  // kRing K tiles from `first`. Each place in the ring then asks for its next.
  template <int kHalves, bool kIsFirst>
  CAULK_DEVICE void multiply_k_tiles(uint32_t turn, int tile, int first, float (&sums)[kHalves][kGates][4]) {
    const Source source = source_of(turn, tile, first);
    const Source next = source_after(turn, tile, first);
    const bool looks_ahead = first + kRing < k_tiles_ || job_.has_tile(1);
    // A whole tile's later K tiles were asked for too recently to be waited for together.
    constexpr int kTaken =
        kHalves == 1 ? Budget::kCheckedOfHalfATile : (kIsFirst ? Budget::kCheckedOfATile : 1);
    uint4 taken[kTaken][kHalves];
    CAULK_UNROLL
    for (int stage = 0; stage < kRing; ++stage) {
      const int k_tile = first + stage;
      if (stage % kTaken == 0) {
        ptx::wait_for_copies<kRing - kTaken>();
        if (k_tile < k_tiles_) await(source, stage, taken);
      }
      const auto& words = taken[stage % kTaken];
      if (looks_ahead) request(next, stage);
      ptx::commit_copies();
      if (k_tile >= k_tiles_) continue;
      if constexpr (kIsFirst) {
        multiply_k_tile([&](int i) { return first_fragment(stage * kFragments + i); }, words, sums);
      } else if (k_tile < resident_k_tiles_) {
        multiply_k_tile(
            [&](int i) { return shared_weights_[((k_tile - kRegisterKTiles) * kFragments + i) * kThreads]; },
            words, sums);
      } else {
        multiply_k_tile([&](int i) { return global_weights_[(k_tile * kFragments + i) * kThreads]; }, words,
                        sums);
      }
    }
  }

  template <class Fragment, int kHalves>
  static CAULK_DEVICE void multiply_k_tile(Fragment fragment, const uint4 (&words)[kHalves],
                                           float (&sums)[kHalves][kGates][4]) {
    const uint32_t taken = Arithmetic::kIsSplit ? in_register(kTf32Bits) : 0;
    CAULK_UNROLL
    for (int i = 0; i < kFragments; ++i) {
      const uint4 a = fragment(i);
      CAULK_UNROLL
      for (int half = 0; half < kHalves; ++half) {
        const uint4& word = words[half];
        const uint2 b = i < kGates ? uint2{Message::untagged(word.x), word.y} : uint2{word.z, word.w};
        Arithmetic::multiply(sums[half][i % kGates], a, b, taken);
      }
    }
  }

  template <int kHalves>
  CAULK_DEVICE void multiply_halves(uint32_t turn, int tile) {
    // Nothing came before the first tile, and a lone tile's next turn cannot be asked for early.
    if (turn == 0 ? tile == 0 : !job_.has_tile(1)) fetch_from<kHalves>(source_of(turn, tile, 0), 0);
    float sums[kHalves][kGates][4] = {};
    multiply_k_tiles<kHalves, true>(turn, tile, 0, sums);
    CAULK_UNROLL_BY(1)
    for (int first = kRing; first < k_tiles_; first += kRing)
      multiply_k_tiles<kHalves, false>(turn, tile, first, sums);

    if (job_.has_tile(1)) sync_block();
    CAULK_UNROLL
    for (int i = 0; i < 4 * kHalves; ++i) {
      Padded partial{};
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate) partial.at[gate] = sums[i / 4][gate][i % 4];
      shared_.partials[warp_index()][i / 4 * kHalfRows + 2 * lane_place() + i % 2]
                      [lane_group() + i / 2 % 2 * 8] = partial;
    }
  }

  const Job job_;
  Shared& shared_;
  const int k_tiles_, resident_k_tiles_;
  const uint4* const global_weights_;
  uint4* const shared_weights_;
  int sent_k_tiles_, offset_;
  uint4 weights_[kInRegisters];
};

}  // namespace caulk::gpu::nvidia::grid
