// A warp's recurrent product for its tile.
//
// Work: the warp polls the slabs from L2 into registers, which hold a *ring* of them, and asks for more as
// soon as it has multiplied some. The units are so ordered along mma's N that a thread's results are those of
// a run.
//
// Data: all of the block's weights lie in shared memory, as [slab][gate][lane]. Each warp reads all of them.
#pragma once

#include "gpu/nvidia/rnn/grid/broad/tile.cuh"

namespace caulk::gpu::nvidia::grid::broad {

// One lane's view of an operand. The ring has the slabs from `first` on, in *stages*.
class Operand {
 public:
  static constexpr int kStageSlabs = 8, kStages = 2;
  static constexpr int kRingSlabs = kStages * kStageSlabs;

  // The message is at the lane's word of the first slab.
  CAULK_DEVICE Operand(const Message& message, int slabs) : message_(message), slabs_(slabs) {
    request_ring(0);
  }

  CAULK_DEVICE bool has(int first, int stage) const { return first + stage * kStageSlabs < slabs_; }

  CAULK_DEVICE void request(int first, int stage) {
    CAULK_UNROLL
    for (int i = stage * kStageSlabs; i < (stage + 1) * kStageSlabs; ++i)
      ring_[i] = ptx::poll(message_.bytes + (first + i) * kSlabBytes);
  }

  CAULK_DEVICE void await(int first) {
    for (Patience patience; is_late(first); patience.spend()) request_ring(first);
  }

  // No product reads the lowest bit of an fp32 term.
  CAULK_DEVICE uint4 factor(int i, bool is_16_bit) const {
    const uint4 word = ptx::parts_of(ring_[i]);
    return {is_16_bit ? Message::untagged(word.x) : word.x, word.y, word.z, word.w};
  }

 private:
  CAULK_DEVICE void request_ring(int first) {
    CAULK_UNROLL
    for (int stage = 0; stage < kStages && has(first, stage); ++stage) request(first, stage);
  }

  // Slabs past the last block's are never sent, and stay zero.
  CAULK_DEVICE bool is_late(int first) const {
    uint32_t differences = 0;
    CAULK_UNROLL
    for (int i = 0; i < kRingSlabs; ++i) {
      if (i < slabs_ - first) differences |= ptx::parts_of(ring_[i]).x ^ message_.tag;
    }
    return any_in_wave((differences & 1) != 0);
  }

  const Message message_;
  const int slabs_;
  ptx::WideWord ring_[kRingSlabs] = {};
};

template <class Arithmetic, int kGates>
class Product {
 public:
  using Results = Run<Pack<float, kGates>>[kRows];

  CAULK_DEVICE Product(const Crew& crew, const Tile& tile, uint4* weights)
      : tile_(tile),
        weights_(weights),
        slabs_(crew.owners * kSlabsOfABlock<Arithmetic>),
        offset_(in_register(static_cast<int>(blockIdx.x % crew.parts) * crew.operand_bytes() +
                            16 * lane_index())) {}

  // By the whole block, before a barrier. The fragments were packed as mma's first factor, for the other
  // kernels. Here they become its second.
  CAULK_DEVICE void load(const Crew& crew, const std::byte* fragments) const {
    constexpr int kFragments = 2 * kGates;
    const uint4* from =
        rnn::as<uint4>(fragments) + blockIdx.x * crew.k_tiles * kFragments * kThreads + threadIdx.x;
    const int column = lane_group() / 4 * 2 + lane_group() % 2;
    for (int k_tile = 0; k_tile < crew.k_tiles; ++k_tile) {
      uint4 loaded[kFragments];
      CAULK_UNROLL
      for (int i = 0; i < kFragments; ++i) loaded[i] = __ldg(from + (k_tile * kFragments + i) * kThreads);
      CAULK_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        const int half = i / kGates;
        const int slab =
            2 * (k_tile * kWarps + warp_index()) + (Arithmetic::kIs16Bit ? lane_place() / 2 : half);
        const int place = Arithmetic::kIs16Bit ? lane_place() % 2 * 2 + half : lane_place();
        uint2* to =
            reinterpret_cast<uint2*>(weights_ + (slab * kGates + i % kGates) * kLanes + 4 * column + place);
        to[lane_group() / 2 % 2] = {loaded[i].x, loaded[i].z};
        to[lane_group() / 2 % 2 + kLanes] = {loaded[i].y, loaded[i].w};
      }
    }
  }

  // By the whole warp.
  CAULK_DEVICE void multiply(int turn, Results& results) const {
    Sums sums = {};
    multiply_slabs(turn, sums);
    CAULK_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      CAULK_UNROLL
      for (int i = 0; i < kRows * kRunUnits; ++i) {
        const int j = i / kRunUnits, u = i % kRunUnits;
        results[j].at[u].at[gate] = sums[gate][u / 2][2 * j + u % 2];
      }
    }
  }

 private:
  using Sums = float[kGates][2][4];

  CAULK_DEVICE void multiply_slabs(int turn, Sums& sums) const {
    Operand operand(tile_.message(turn, offset_), slabs_);
    CAULK_UNROLL_BY(1)
    for (int first = 0; first < slabs_; first += Operand::kRingSlabs) {
      operand.await(first);
      CAULK_UNROLL
      for (int stage = 0; stage < Operand::kStages && operand.has(first, stage); ++stage) {
        CAULK_UNROLL
        for (int i = stage * Operand::kStageSlabs; i < (stage + 1) * Operand::kStageSlabs; ++i)
          multiply_slab(operand.factor(i, Arithmetic::kIs16Bit), first + i, sums);
        if (operand.has(first + Operand::kRingSlabs, stage))
          operand.request(first + Operand::kRingSlabs, stage);
      }
    }
  }

  CAULK_DEVICE void multiply_slab(const uint4& factor, int slab, Sums& sums) const {
    CAULK_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      const uint4 weights = weights_[(slab * kGates + gate) * kLanes + lane_index()];
      Arithmetic::multiply(sums[gate][0], factor, {weights.x, weights.y});
      Arithmetic::multiply(sums[gate][1], factor, {weights.z, weights.w});
    }
  }

  const Tile tile_;
  uint4* const weights_;
  const int slabs_, offset_;
};

}  // namespace caulk::gpu::nvidia::grid::broad
