// Cuts the caller's recurrent matrix into fragments: [block][span][half][band][thread], a band being 16
// results. A thread gathers one lane's part of both halves of one band, and depends on no other.
#include <bit>

#include "gpu/nvidia/rnn/arithmetic.cuh"
#include "gpu/nvidia/rnn/grid/kernels.hpp"

namespace caulk::gpu::nvidia::grid {
namespace {

// The weights from one word of the operand to one result.
template <class Arithmetic>
CAULK_DEVICE uint4 gather(const FragmentPacking& p, int block, int band, int result, int word) {
  using T = typename Arithmetic::T;
  constexpr int kTerms = 16 / sizeof(T);
  const T* from = static_cast<const T*>(p.from[blockIdx.y]);
  const int64_t hidden = p.hidden;
  const int term = word * kTerms;
  Pack<T, kTerms> weights{};
  if (!p.transposed) {
    const int unit = block * kBlockUnits + result;
    if (unit < hidden && term < hidden)
      weights = load_pack<kTerms>(from + (band * hidden + unit) * hidden + term, hidden - term);
  } else {
    const int part = block % p.crew.parts;
    const int source = (block - part + band) * kBlockUnits + result;
    const int owners_gate = part * p.crew.owners + term / kBlockUnits;
    const int gate = owners_gate % p.crew.gates;
    const int unit = owners_gate / p.crew.gates * kBlockUnits + term % kBlockUnits;
    CAULK_UNROLL
    for (int i = 0; i < kTerms; ++i) {
      if (term < p.crew.owners * kBlockUnits && unit + i < hidden && source < hidden)
        weights.at[i] = from[(gate * hidden + unit + i) * hidden + source];
    }
  }
  CAULK_UNROLL
  for (T& weight : weights.at) weight = Arithmetic::weight(weight);
  return std::bit_cast<uint4>(weights);
}

template <class Arithmetic>
CAULK_KERNEL(kThreads) pack_fragments(CAULK_PARAMS FragmentPacking p) {
  const int gates = p.crew.gates;
  for (int piece = static_cast<int>(blockIdx.x); piece < p.crew.blocks * p.crew.spans * gates;
       piece += static_cast<int>(gridDim.x)) {
    const int band = piece % gates;
    const int span = piece / gates % p.crew.spans;
    const int block = piece / gates / p.crew.spans;
    const int word = (span * kWarps + warp_index()) * 4 + lane_place();
    const uint4 upper = gather<Arithmetic>(p, block, band, lane_group(), word);
    const uint4 lower = gather<Arithmetic>(p, block, band, lane_group() + 8, word);
    uint4* to = rnn::as<uint4>(p.to[blockIdx.y]) + (2 * (piece - band) + band) * kThreads + threadIdx.x;
    to[0] = {upper.x, lower.x, upper.y, lower.y};
    to[gates * kThreads] = {upper.z, lower.z, upper.w, lower.w};
  }
  follow_stream();
}

}  // namespace

Kernel<FragmentPacking> fragment_packing_kernel(Precision precision) {
  return with_precision(precision, []<Precision kPrecision>() {
    return early_kernel_of<FragmentPacking, pack_fragments<Arithmetic<kPrecision>>>(kThreads);
  });
}

}  // namespace caulk::gpu::nvidia::grid
