// A block's recurrent product for one tile.
//
// Work: the warps split the terms, so each lane needs only its own words of the operand. It polls them from
// L2 straight into registers, which hold a *ring* of K tiles. Each pair of those is asked for again
// as soon as it has been multiplied. The warps' partial sums meet in shared memory, in a fixed order.
//
// Data: a warp's first K tiles of weights stay in registers, the next in shared memory, and any more are read
// from global memory each time. A lane's word is consecutive terms of one row: the weights are packed to
// match.
//
// Synchronisation: one barrier lies between writing and reading the partial sums, and one before the next
// write. That comes as late as it can, so that one warp's product may overlap another's cells; but a lone
// tile has it first, while it must wait for its operand anyway.
#pragma once

#include <algorithm>
#include <bit>

#include "gpu/nvidia/rnn/grid/exchange.cuh"

namespace caulk::gpu::nvidia::grid {

template <class Arithmetic, int kGates, Limits kLimits>
class Product {
  static constexpr int kRing = kRegisterKTiles;
  static constexpr int kPair = 2;
  static constexpr int kFragments = 2 * kGates;
  static constexpr int kInRegisters =
      std::min(register_fragments(Arithmetic::kIsSplit, kGates), kLimits.register_fragments);
  static constexpr int kLeftOver = kRing * kFragments - kInRegisters;
  static constexpr int kKTileStride = kWarps * kTileRows * 64;
  static constexpr int kHalfRows = kTileRows / 2;
  static_assert(kRing == 2 * kPair);
  using Padded = Pack<float, kGates == 1 ? 1 : 4>;

 public:
  using Results = Pack<float, kGates>;

  struct Shared {
    uint4 left_over[std::max(kLeftOver * kThreads, 1)];
    Padded partials[kWarps][kTileRows]
                   [kBlockUnits + 4 / (sizeof(Padded) / 4)];  // padded against bank conflicts
  };

  // A tile's cells follow its product by `lag` tiles, if there are several.
  template <class Sweep>
  CAULK_DEVICE Product(const Params<Sweep>& p, const Job& job, Shared& shared, uint4* shared_weights, int lag)
      : job_(job),
        shared_(shared),
        lag_(lag),
        k_tiles_(min(p.crew.k_tiles, kLimits.k_tiles)),
        resident_k_tiles_(min(kRing + p.shared_k_tiles, kLimits.k_tiles)),
        global_weights_(reinterpret_cast<const uint4*>(p.jobs[blockIdx.y].weights) +
                        blockIdx.x * k_tiles_ * kFragments * kThreads + threadIdx.x),
        shared_weights_(shared_weights + threadIdx.x) {
    const int first_word = 4 * warp_index() + lane_place();
    const int words = p.crew.owners * kBlockUnits * 4 / Arithmetic::kKTileTerms;
    sent_k_tiles_ = in_register(ceil_div(max(words - first_word, 0), 4 * kWarps));
    offset_ = in_register(static_cast<int>(blockIdx.x % p.crew.parts) * p.crew.operand_bytes() +
                          operand_offset(first_word, 0));
  }

  // Loads the weights, and asks for the first operand.
  CAULK_DEVICE void open() {
    for (int i = 0; i < (resident_k_tiles_ - kRing) * kFragments; ++i) {
      ptx::copy_async_if<16>(true, ptx::address_of(shared_weights_ + i * kThreads),
                             global_weights_ + (kRing * kFragments + i) * kThreads);
    }
    CAULK_UNROLL
    for (int i = 0; i < kRing * kFragments; ++i) {
      const bool exists = i < k_tiles_ * kFragments;
      if (i < kInRegisters) {
        weights_[i] = exists ? __ldg(global_weights_ + i * kThreads) : uint4{};
      } else {
        ptx::copy_async_if<16>(exists, ptx::address_of(&first_fragment(i)), global_weights_ + i * kThreads);
      }
    }
    ptx::commit_copies();
    request_ring({0, 0});
    ptx::wait_for_copies<0>();
  }

  // The next three are by the whole block, for every place in order. `meanwhile` may start reads, which then
  // need not queue behind the next operand.
  template <class Meanwhile>
  CAULK_DEVICE void multiply(Place place, Meanwhile meanwhile) {
    if (job_.rows_from(place.tile) > kHalfRows) {
      multiply_halves<2>(place, meanwhile);
    } else {
      multiply_halves<1>(place, meanwhile);
    }
  }
  CAULK_DEVICE void multiply(Place place) {
    multiply(place, [] {});
  }

  CAULK_DEVICE void await_results() const { sync_block(); }

  // After the block has sent a tile's terms. `next` is the place of its next product.
  CAULK_DEVICE void follow_sending(Place next) {
    if (looks_ahead()) return;
    if (!job_.has_tile(1)) sync_block();
    request_ring(next);
  }

  // They are those of the thread's cell, if its warp has any.
  CAULK_DEVICE Results results() const {
    Results results;
    CAULK_UNROLL
    for (int warp = 0; warp < kWarps; ++warp) {
      const Padded partial = shared_.partials[warp][cell_row()][cell_unit()];
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate)
        results.at[gate] = warp == 0 ? partial.at[gate] : results.at[gate] + partial.at[gate];
    }
    return results;
  }

 private:
  // This lane's first word in each half of a tile's operand. A lane past the last row reads that one's.
  struct Source {
    const std::byte* halves[2];
    uint32_t tag;
  };

  // Whether the next product's operand was sent before this product began.
  CAULK_DEVICE bool looks_ahead() const { return job_.has_tile(1 + lag_); }

  CAULK_DEVICE uint4& first_fragment(int i) {
    return i < kInRegisters ? weights_[i] : shared_.left_over[(i - kInRegisters) * kThreads + threadIdx.x];
  }

  CAULK_DEVICE Source source_of(Place place) const {
    const auto half = [&](int first_row) {
      const int row = min(first_row + lane_group(), job_.rows_from(place.tile) - 1);
      return job_.message(place, offset_ + operand_offset(0, row));
    };
    return {{half(0).bytes, half(kHalfRows).bytes}, half(0).tag};
  }

  // Here and below, `first` is the K tile at the ring's start.
  template <int kHalves>
  CAULK_DEVICE void request_pair(const Source& source, int first, int stage) {
    CAULK_UNROLL
    for (int i = stage; i < stage + kPair; ++i) {
      if (i > stage && first + i >= k_tiles_) return;
      CAULK_UNROLL
      for (int half = 0; half < kHalves; ++half)
        ring_[i][half] = ptx::poll(source.halves[half] + (first + i) * kKTileStride);
    }
  }

  template <int kHalves>
  CAULK_DEVICE void request_halves(const Source& source, int first) {
    request_pair<kHalves>(source, first, 0);
    if (first + kPair < k_tiles_) request_pair<kHalves>(source, first, kPair);
  }

  CAULK_DEVICE void request_ring(Place place) {
    if (job_.rows_from(place.tile) > kHalfRows) {
      request_halves<2>(source_of(place), 0);
    } else {
      request_halves<1>(source_of(place), 0);
    }
  }

  // Words past the last block's are never sent, and stay zero. To wait for one read is to wait for all, so
  // the whole ring is checked before any of it is asked for again.
  template <int kHalves>
  CAULK_DEVICE bool is_late(const Source& source, int first) const {
    uint32_t differences = 0;
    CAULK_UNROLL
    for (int i = 0; i < kRing * kHalves; ++i) {
      if (first + i / kHalves < sent_k_tiles_)
        differences |= ptx::parts_of(ring_[i / kHalves][i % kHalves]).x ^ source.tag;
    }
    return any_in_wave((differences & 1) != 0);
  }

  template <int kHalves, bool kIsFirst>
  CAULK_DEVICE void multiply_ring(const Source& source, int first, float (&sums)[kHalves][kGates][4]) {
    for (Patience patience; is_late<kHalves>(source, first); patience.spend())
      request_halves<kHalves>(source, first);
    CAULK_UNROLL
    for (int pair = 0; pair < kRing; pair += kPair) {
      if (pair > 0 && first + pair >= k_tiles_) return;
      CAULK_UNROLL
      for (int stage = pair; stage < pair + kPair; ++stage) {
        const int k_tile = first + stage;
        if (stage > pair && k_tile >= k_tiles_) return;
        if constexpr (kIsFirst) {
          multiply_k_tile([&](int i) { return first_fragment(stage * kFragments + i); }, stage, sums);
        } else if (k_tile < resident_k_tiles_) {
          multiply_k_tile(
              [&](int i) { return shared_weights_[((k_tile - kRing) * kFragments + i) * kThreads]; }, stage,
              sums);
        } else {
          multiply_k_tile([&](int i) { return global_weights_[(k_tile * kFragments + i) * kThreads]; }, stage,
                          sums);
        }
      }
      if (kLimits.k_tiles > kRing && first + kRing + pair < k_tiles_)
        request_pair<kHalves>(source, first + kRing, pair);
    }
  }

  template <class Fragment, int kHalves>
  CAULK_DEVICE void multiply_k_tile(Fragment fragment, int stage, float (&sums)[kHalves][kGates][4]) const {
    const uint32_t taken = Arithmetic::kIsSplit ? in_register(kTf32Bits) : 0;
    CAULK_UNROLL
    for (int i = 0; i < kFragments; ++i) {
      const uint4 a = fragment(i);
      CAULK_UNROLL
      for (int half = 0; half < kHalves; ++half) {
        const uint4 word = ptx::parts_of(ring_[stage][half]);
        const uint2 b = i < kGates ? uint2{Message::untagged(word.x), word.y} : uint2{word.z, word.w};
        Arithmetic::multiply(sums[half][i % kGates], a, b, taken);
      }
    }
  }

  template <int kHalves, class Meanwhile>
  CAULK_DEVICE void multiply_halves(Place place, Meanwhile meanwhile) {
    const Source source = source_of(place);
    float sums[kHalves][kGates][4] = {};
    multiply_ring<kHalves, true>(source, 0, sums);
    CAULK_UNROLL_BY(1)
    for (int first = kRing; first < k_tiles_; first += kRing)
      multiply_ring<kHalves, false>(source, first, sums);

    meanwhile();
    if (job_.has_tile(1)) {
      if (looks_ahead()) request_ring(job_.after(place));
      sync_block();
    }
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
  const int lag_, k_tiles_, resident_k_tiles_;
  const uint4* const global_weights_;
  uint4* const shared_weights_;
  int sent_k_tiles_, offset_;
  uint4 weights_[kInRegisters];
  ptx::WideWord ring_[kRing][2] = {};
};

}  // namespace caulk::gpu::nvidia::grid
