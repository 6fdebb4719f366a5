// Cuts the caller's recurrent matrix into fragments: [block][K tile][half][M tile][thread]. A thread gathers
// one lane's part of both halves of one M tile, and depends on no other.
#include <bit>

#include "gpu/nvidia/rnn/arithmetic.cuh"
#include "gpu/nvidia/rnn/grid/kernels.hpp"
#include "gpu/portable/rnn/weight_packing.cuh"

namespace caulk::gpu::nvidia::grid {
namespace {

static_assert(kThreads == kElementwiseThreads, "a block packs what one of a sweep's blocks loads at once");

template <class T>
class FragmentPacker {
 public:
  CAULK_DEVICE FragmentPacker(const FragmentPacking& p, int order, RecurrentRows<T> from)
      : crew_(p.crews[order]),
        is_transposed_(order == 1),
        precision_(p.precision),
        hidden_(p.hidden),
        from_(from) {}

  CAULK_DEVICE void pack(Sharers blocks, uint4* image) const {
    const int gates = crew_.gates;
    for (int piece = static_cast<int>(blocks.index); piece < crew_.blocks * crew_.k_tiles * gates;
         piece += static_cast<int>(blocks.count)) {
      const int m_tile = piece % gates;
      const int k_tile = piece / gates % crew_.k_tiles;
      const int block = piece / gates / crew_.k_tiles;
      const int word = (k_tile * kWarps + warp_index()) * 4 + lane_place();
      const uint4 upper = gather(block, m_tile, lane_group(), word);
      const uint4 lower = gather(block, m_tile, lane_group() + 8, word);
      uint4* to = image + (2 * (piece - m_tile) + m_tile) * kThreads + threadIdx.x;
      to[0] = {upper.x, lower.x, upper.y, lower.y};
      to[gates * kThreads] = {upper.z, lower.z, upper.w, lower.w};
    }
  }

 private:
  // The weights from one word of the operand to one result.
  CAULK_DEVICE uint4 gather(int block, int m_tile, int result, int word) const {
    constexpr int kTerms = 16 / sizeof(T);
    const int term = word * kTerms;
    Pack<T, kTerms> weights{};
    if (!is_transposed_) {
      const int unit = block * kBlockUnits + result;
      if (unit < hidden_ && term < hidden_)
        weights = load_pack<kTerms>(from_.row(m_tile, unit) + term, hidden_ - term);
    } else {
      const int part = block % crew_.parts;
      const int source = (block - part + m_tile) * kBlockUnits + result;
      const int owners_gate = part * crew_.owners + term / kBlockUnits;
      const int gate = owners_gate % crew_.gates;
      const int unit = owners_gate / crew_.gates * kBlockUnits + term % kBlockUnits;
      CAULK_UNROLL
      for (int i = 0; i < kTerms; ++i) {
        if (term < crew_.owners * kBlockUnits && unit + i < hidden_ && source < hidden_)
          weights.at[i] = from_.row(gate, unit + i)[source];
      }
    }
    CAULK_UNROLL
    for (T& weight : weights.at) weight = packed_weight(weight, precision_);
    return std::bit_cast<uint4>(weights);
  }

  const Crew crew_;
  const bool is_transposed_;
  const Precision precision_;
  const int64_t hidden_;
  const RecurrentRows<T> from_;
};

template <class T>
CAULK_KERNEL(kThreads) pack(CAULK_PARAMS FragmentPacking p) {
  pack_weights<T>(p, [&](Sharers blocks, int order, const GivenMatrices<T>& given, std::byte* to) {
    FragmentPacker<T>(p, order, given.recurrent).pack(blocks, rnn::as<uint4>(to));
  });
}

}  // namespace

Kernel<FragmentPacking> packing_kernel(Precision precision) {
  return with_element(precision,
                      []<class T>() { return early_kernel_of<FragmentPacking, pack<T>>(kThreads); });
}

}  // namespace caulk::gpu::nvidia::grid
