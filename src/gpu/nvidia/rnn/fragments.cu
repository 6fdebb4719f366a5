// Cuts the caller's recurrent matrix into the fragments of product.cuh, in the order in which a sweep loads
// them. A thread gathers one lane's part of one fragment, and depends on no other.
#include <cstdint>

#include "gpu/nvidia/rnn/resident.hpp"
#include "gpu/portable/elementwise.cuh"

namespace caulk::gpu::nvidia {
namespace {

// The weight from `source`'s h to one slot of `unit`.
struct Weight {
  int unit, slot, source;
};

struct Fragment {
  int block, warp, band, span, half;
};

// A warp has 8 units. A band's results are two of their slots, and the terms are all of h.
CAULK_DEVICE Weight forward_weight(const FragmentOrder& order, const Fragment& f, int result, int term) {
  return {.unit = (f.block * order.warps + f.warp) * 8 + result % 8,
          .slot = f.band * 2 + result / 8,
          .source = f.span * 32 + (order.rows_per_thread == 2 ? f.half * 16 + term : term * 2 + f.half)};
}

// A span is the slots of 8 of the block's own units. The results are all of h, starting from the block's own
// part so that the blocks of a cluster do not all send to the same one at once.
CAULK_DEVICE Weight backward_weight(const FragmentOrder& order, const Fragment& f, int result, int term) {
  const int first_unit = f.block * order.spans * 8;
  return {.unit = first_unit + f.span * 8 + term % 8,
          .slot = term / 8 * 2 + f.half,
          .source = (first_unit + (f.warp * order.bands + f.band) * 16 + result) %
                    (order.blocks * order.spans * 8)};
}

CAULK_KERNEL(kElementwiseThreads) pack_fragments(CAULK_PARAMS FragmentPacking p) {
  const FragmentOrder& order = p.order;
  const auto* from = static_cast<const std::uint16_t*>(p.from[blockIdx.y]);
  for_each_element(1, order.lane_fragments(), [&](int64_t, int64_t item) {
    int rest = static_cast<int>(item);
    const auto take = [&rest](int extent) {
      const int index = rest % extent;
      rest /= extent;
      return index;
    };
    const int place = take(4);
    const int group = take(8);
    Fragment fragment;
    fragment.half = take(2);
    fragment.span = take(order.spans);
    fragment.band = take(order.bands);
    fragment.warp = take(order.warps);
    fragment.block = rest;

    Pack<std::uint16_t, 8> elements;
    CAULK_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int result = group + i / 2 % 2 * 8;
      const int term = place * 2 + i % 2 + i / 4 * 8;
      const Weight w = order.transposed ? backward_weight(order, fragment, result, term)
                                        : forward_weight(order, fragment, result, term);
      const int gate = recurrent_gate(p.cell, w.slot);
      const bool exists = gate != kNoGate && w.unit < p.hidden && w.source < p.hidden;
      elements.at[i] = exists ? from[(gate * p.hidden + w.unit) * p.hidden + w.source] : 0;
    }
    rnn::as<decltype(elements)>(p.to[blockIdx.y])[item] = elements;
  });
}

}  // namespace

Kernel<FragmentPacking> fragment_packing_kernel() {
  return kernel_of<FragmentPacking, pack_fragments>(kElementwiseThreads);
}

}  // namespace caulk::gpu::nvidia
