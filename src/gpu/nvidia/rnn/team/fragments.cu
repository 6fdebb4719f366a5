// Cuts the caller's recurrent matrix into the fragments of product.cuh, in the order in which a sweep loads
// them. A thread gathers one lane's part of one fragment, and depends on no other.
#include <cstdint>

#include "gpu/nvidia/rnn/arithmetic.cuh"
#include "gpu/nvidia/rnn/team/kernels.hpp"
#include "gpu/portable/rnn/weight_packing.cuh"

namespace caulk::gpu::nvidia::team {
namespace {

// The weight from `source`'s h to one slot of `unit`.
struct Weight {
  int unit, slot, source;
};

struct Fragment {
  int block, warp, m_tile, k_tile, half;
};

// Which of its product's terms a fragment's term is, as Operand::write numbers them.
CAULK_DEVICE int written_term(const FragmentOrder& order, const Fragment& f, int term) {
  if (order.tile_rows == 1) return f.k_tile * 16 + term;
  if (!is_16_bit(order.precision)) return f.k_tile * 16 + (term / 4 * 2 + f.half) * 4 + term % 4;
  return f.k_tile * 32 + (order.tile_rows == 8 ? f.half * 16 + term : term * 2 + f.half);
}

// An M tile's results are two slots for each of a warp's 8 groups, and the terms are all of h.
CAULK_DEVICE Weight forward_weight(const FragmentOrder& order, Fragment f, int result, int term) {
  const int group = (f.block * order.warps + f.warp) * 8 + result % 8;
  f.k_tile = f.k_tile * order.groups_of_a_unit + group % order.groups_of_a_unit;
  return {.unit = group / order.groups_of_a_unit,
          .slot = f.m_tile * 2 + result / 8,
          .source = written_term(order, f, term)};
}

// The terms are the slots of the block's own units. The results are all of h, starting from the block's own
// part so that the blocks of a cluster do not all send to the same one at once.
CAULK_DEVICE Weight backward_weight(const FragmentOrder& order, const Fragment& f, int result, int term) {
  const int slots = order.terms == Terms::kSlots ? 4 : 1;
  const int block_units = order.k_tiles * k_tile_terms(order.precision) / slots;
  const int first_unit = f.block * block_units;
  const int source =
      (first_unit + (f.warp * order.m_tiles + f.m_tile) * 16 + result) % (order.blocks * block_units);
  if (slots == 4 && is_16_bit(order.precision))
    return {first_unit + f.k_tile * 8 + term % 8, term / 8 * 2 + f.half, source};
  const int written = written_term(order, f, term);
  return {first_unit + written / slots, written % slots, source};
}

template <class T>
CAULK_DEVICE void pack_fragments(Sharers blocks, const GateShape& p, const FragmentOrder& order,
                                 RecurrentRows<T> from, std::byte* to) {
  constexpr int kInWord = 4 / sizeof(T);
  const auto hidden = static_cast<int>(p.hidden);
  for_each_element(blocks, 1, order.lane_fragments(), [&](int64_t, int64_t item) {
    int rest = static_cast<int>(item);
    const auto take = [&rest](int extent) {
      const int index = rest % extent;
      rest /= extent;
      return index;
    };
    const int place = take(4);
    const int group = take(8);
    const int in_warp = take(order.warp_fragments());
    const int unfolded = in_warp + (order.fold == Fold::kNone ? 0 : order.k_tiles);
    const bool is_folded = order.fold != Fold::kNone && in_warp < order.k_tiles;
    Fragment fragment{.m_tile = unfolded / 2 / order.k_tiles,
                      .k_tile = is_folded ? in_warp : unfolded / 2 % order.k_tiles,
                      .half = unfolded % 2};
    fragment.warp = take(order.warps);
    fragment.block = rest;

    Pack<T, 4 * kInWord> elements;
    CAULK_UNROLL
    for (int i = 0; i < 4 * kInWord; ++i) {
      const int word = i / kInWord;
      const bool is_lone = order.tile_rows == 1;
      int result = group + (is_lone ? fragment.half : word % 2) * 8;
      if (is_folded) {
        fragment.half = word % 2;
        result = group + (order.fold == Fold::kKeepsSecond ? 8 : 0);
      }
      const int term = is_lone ? place * 4 + word : (place + word / 2 * 4) * kInWord + i % kInWord;
      const Weight w = order.terms == Terms::kSources ? forward_weight(order, fragment, result, term)
                                                      : backward_weight(order, fragment, result, term);
      const int gate = recurrent_gate(p.cell, w.slot);
      const bool exists = gate != kNoGate && w.unit < hidden && w.source < hidden;
      elements.at[i] = packed_weight(exists ? from.row(gate, w.unit)[w.source] : T{}, order.precision);
    }
    static_assert(sizeof(elements) == kPackedBytes);
    rnn::as<decltype(elements)>(to)[item] = elements;
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) pack(CAULK_PARAMS FragmentPacking p) {
  pack_weights<T>(p, [&](Sharers blocks, int order, const GivenMatrices<T>& given, std::byte* to) {
    pack_fragments(blocks, p, p.orders[order], given.recurrent, to);
  });
}

}  // namespace

Kernel<FragmentPacking> packing_kernel(Precision precision) {
  return with_element(
      precision, []<class T>() { return early_kernel_of<FragmentPacking, pack<T>>(kElementwiseThreads); });
}

}  // namespace caulk::gpu::nvidia::team
