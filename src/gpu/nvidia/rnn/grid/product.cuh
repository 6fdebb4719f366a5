// A block's recurrent product for one tile.
//
// Work: the warps split the terms, so each needs only its own part of the operand, which it reads from L2
// straight into mma's registers. Their partial sums meet in shared memory, in a fixed order.
//
// Data: a warp's first spans of weights stay in registers, the next in shared memory, and any more are read
// from global memory each time. A lane's word is consecutive terms of one row: the weights are packed to
// match.
//
// Synchronisation: one barrier lies between writing and reading the partial sums, and one before the next
// write.
#pragma once

#include "gpu/nvidia/rnn/grid/exchange.cuh"

namespace caulk::gpu::nvidia::grid {

template <class Arithmetic, int kGates>
class Product {
  static constexpr int kRing = 4;  // spans of the operand on their way at once
  static constexpr int kFragments = 2 * kGates;
  static constexpr int kSpanStride = kWarps * kTileRows * 64;
  static constexpr int kHalfRows = kTileRows / 2;
  static_assert(kRegisterSpans <= kRing);
  using Padded = Pack<float, kGates == 1 ? 1 : 4>;

 public:
  using Results = Pack<float, kGates>;

  struct Shared {
    Padded partials[kWarps][kTileRows]
                   [kBlockUnits + 4 / (sizeof(Padded) / 4)];  // padded against bank conflicts
  };

  template <class Sweep>
  CAULK_DEVICE Product(const Params<Sweep>& p, const Job& job, Shared& shared, uint4* shared_weights)
      : job_(job),
        shared_(shared),
        spans_(p.crew.spans),
        resident_spans_(kRegisterSpans + p.shared_spans),
        global_weights_(reinterpret_cast<const uint4*>(p.fragments[job.direction]) +
                        blockIdx.x * spans_ * kFragments * kThreads + threadIdx.x),
        shared_weights_(shared_weights + threadIdx.x) {
    const int first_word = 4 * warp_index() + lane_place();
    const int words = p.crew.blocks * kBlockUnits * 4 / Arithmetic::kSpanTerms;
    last_span_ = pinned(max(words - 1 - first_word, 0) / (4 * kWarps));
    offset_ = pinned(static_cast<int>(blockIdx.x % p.crew.parts) * p.crew.operand_bytes() +
                     operand_offset(min(first_word, words - 1), 0));

    for (int i = 0; i < p.shared_spans * kFragments; ++i) {
      ptx::copy_async_if<16>(true, ptx::address_of(shared_weights_ + i * kThreads),
                             global_weights_ + (kRegisterSpans * kFragments + i) * kThreads);
    }
    ptx::commit_copies();
    CAULK_UNROLL
    for (int span = 0; span < kRegisterSpans; ++span) {
      CAULK_UNROLL
      for (int i = 0; i < kFragments; ++i)
        weights_[span][i] =
            span < spans_ ? __ldg(global_weights_ + (span * kFragments + i) * kThreads) : uint4{};
    }
    ptx::wait_for_copies<0>();
  }

  // By the whole block, for a turn's tiles in order. Gives the results of the thread's cell.
  CAULK_DEVICE Results multiply(uint32_t turn, int tile) {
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
  // A tile's operand, from this lane's first word of each half. Where nobody sends a word, the lane reads
  // another in its place: the result is then of a row that is not there, or the weights are zero.
  struct Source {
    Message message;
    uint32_t offsets[2];
  };

  CAULK_DEVICE Source source_of(uint32_t turn, int tile) const {
    const auto offset = [&](int half) -> uint32_t {
      return offset_ + operand_offset(0, min(half * kHalfRows + lane_group(), job_.rows_from(tile) - 1));
    };
    return {job_.message(turn, tile), {offset(0), offset(1)}};
  }

  template <int kHalves>
  CAULK_DEVICE void request(const Source& source, int span, uint4 (&words)[2]) const {
    CAULK_UNROLL
    for (int half = 0; half < kHalves; ++half)
      words[half] =
          ptx::poll(source.message.bytes + (source.offsets[half] + min(span, last_span_) * kSpanStride));
  }

  // If one span is late then so, most likely, are those after it, and all are asked for again together.
  template <int kHalves>
  CAULK_DEVICE void await(const Source& source, int first, int slot) {
    const Message& message = source.message;
    while (any_in_wave(message.lacks(ring_[slot][0].x) | message.lacks(ring_[slot][kHalves - 1].x))) {
      CAULK_UNROLL
      for (int later = slot; later < kRing; ++later) {
        if (later == slot || first + later < spans_) request<kHalves>(source, first + later, ring_[later]);
      }
    }
  }

  // kRing spans from `first`. Each place in the ring then asks for its next span, which may be the next
  // tile's.
  template <int kHalves, bool kIsFirst>
  CAULK_DEVICE void multiply_spans(uint32_t turn, int tile, int first, float (&sums)[kHalves][kGates][4]) {
    CAULK_UNROLL
    for (int slot = 0; slot < kRing; ++slot) {
      const int span = first + slot;
      if (span >= spans_) return;
      const uint4* stored = span < resident_spans_
                                ? shared_weights_ + (span - kRegisterSpans) * kFragments * kThreads
                                : global_weights_ + span * kFragments * kThreads;
      uint4 a[kFragments];
      CAULK_UNROLL
      for (int i = 0; i < kFragments; ++i)
        a[i] = kIsFirst && slot < kRegisterSpans ? weights_[slot % kRegisterSpans][i] : stored[i * kThreads];

      await<kHalves>(source_of(turn, tile), first, slot);
      const uint32_t taken = Arithmetic::kIsSplit ? pinned(kTf32Bits) : 0;
      CAULK_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        CAULK_UNROLL
        for (int half = 0; half < kHalves; ++half) {
          const uint4& word = ring_[slot][half];
          const uint2 b = i < kGates ? uint2{Message::untagged(word.x), word.y} : uint2{word.z, word.w};
          Arithmetic::multiply(sums[half][i % kGates], a[i], b, taken);
        }
      }
      const bool has_more = span + kRing < spans_;
      if (has_more || (kHalves == 2 && job_.has_tile(tile + 1)))
        request<kHalves>(source_of(turn, has_more ? tile : tile + 1), has_more ? span + kRing : slot,
                         ring_[slot]);
    }
  }

  template <int kHalves>
  CAULK_DEVICE void multiply_halves(uint32_t turn, int tile) {
    if (tile == 0) {
      CAULK_UNROLL
      for (int slot = 0; slot < kRing; ++slot) {
        if (slot < spans_) request<kHalves>(source_of(turn, tile), slot, ring_[slot]);
      }
    }
    float sums[kHalves][kGates][4] = {};
    multiply_spans<kHalves, true>(turn, tile, 0, sums);
    CAULK_UNROLL_BY(1)
    for (int first = kRing; first < spans_; first += kRing)
      multiply_spans<kHalves, false>(turn, tile, first, sums);

    sync_block();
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
  const int spans_, resident_spans_;
  const uint4* const global_weights_;
  uint4* const shared_weights_;
  int last_span_, offset_;
  uint4 weights_[kRegisterSpans][kFragments];
  uint4 ring_[kRing][2];
};

}  // namespace caulk::gpu::nvidia::grid
