// Lays the caller's matrices out as WeightOrder says, so that one copy moves a stage. A thread gathers one
// *word*, which is 16 bytes of one column, and depends on no other.
#include "gpu/nvidia/rnn/hopper/packing.hpp"

#include <bit>

#include "gpu/nvidia/rnn/arithmetic.cuh"
#include "gpu/portable/rnn/weight_packing.cuh"

namespace caulk::gpu::nvidia {
namespace {

constexpr int kWords = kSliceBytes / kPackedSliceBytes;

template <class T>
constexpr int kWordTerms = kPackedSliceBytes / sizeof(T);
template <class T>
using Word = Pack<T, kWordTerms<T>>;

struct Column {
  int gate, unit;  // The unit counts from its tile's first.
};

// tiles/cells.cuh says why each 16 units are in this order.
CAULK_DEVICE Column column_of_a_tile(int column, int tile_units) {
  const int place = column % tile_units;
  return {column / tile_units, place / 16 * 16 + place / 2 % 4 * 4 + place / 8 % 2 * 2 + place % 2};
}

// tall/forward.cuh draws this order.
CAULK_DEVICE Column column_of_a_tall_team(int column, CellKind cell, bool is_input) {
  const int slot = column % 2 + column / 8 % 2 * 2;
  return {is_input ? input_gate(cell, slot) : recurrent_gate(cell, slot), column / 16 * 4 + column % 8 / 2};
}

template <class T>
CAULK_DEVICE Word<T> forward_word(const SlicePacking& p, const GivenMatrices<T>& given, bool is_input,
                                  int gate, int unit, int64_t term) {
  const int64_t terms = is_input ? p.inputs[given.depth].columns : p.hidden;
  if (gate == kNoGate || unit >= p.hidden || term >= terms) return {};
  const T* row = is_input ? given.input + (gate * p.hidden + unit) * terms : given.recurrent.row(gate, unit);
  return load_pack<kWordTerms<T>>(row + term, terms - term);
}

template <class T>
CAULK_DEVICE Word<T> backward_word(const SlicePacking& p, const T* recurrent, int source, int term) {
  const int gate = term / p.gates.padded_hidden;
  const int unit = term % p.gates.padded_hidden;
  Word<T> word{};
  CAULK_UNROLL
  for (int i = 0; i < kWordTerms<T>; ++i) {
    if (gate < gate_count(p.cell) && unit + i < p.hidden && source < p.hidden)
      word.at[i] = recurrent[(gate * p.hidden + unit + i) * p.hidden + source];
  }
  return word;
}

// As wgmma takes A from registers: [two words][thread][word][column / 8 % 2], in pieces of 4 bytes.
CAULK_DEVICE void store_as_fragments(const Pack<uint32_t, 4>& pieces, int column, int word, uint32_t* slice) {
  const int first_thread = column / 16 * kLanes + column % 8 * 4;
  CAULK_UNROLL
  for (int q = 0; q < 4; ++q)
    slice[(word / 2 * 4 * kLanes + first_thread + q) * 4 + word % 2 * 2 + column / 8 % 2] = pieces.at[q];
}

// A warp takes 16 columns by two words, so that in either pass it reads and writes whole sectors.
template <class T>
CAULK_DEVICE void pack_slices(Sharers blocks, const SlicePacking& p, SliceImage image,
                              const GivenMatrices<T>& given, Word<T>* to) {
  const WeightOrder& order = p.orders[static_cast<int>(image)][given.depth];
  const bool is_tall = image == SliceImage::kTallTeam;
  const int slices = order.stages() * order.stage_slices();
  const int input_slices = order.input_stages * order.stage_slices();
  for_each_element(blocks, 1, order.bytes() / kPackedSliceBytes, [&](int64_t, int64_t item) {
    const auto slices_before = static_cast<unsigned>(item / (16 * kWords)) / (order.tile_columns / 16);
    const auto in_slice = static_cast<int>(item - int64_t{slices_before} * order.tile_columns * kWords);
    const int column = in_slice / (16 * kWords) * 16 + in_slice / 2 % 16;
    const int word = in_slice / kLanes % (kWords / 2) * 2 + in_slice % 2;
    const auto slice = static_cast<int>(slices_before % slices);
    const bool is_input = slice < input_slices;
    const int term = ((is_input ? slice : slice - input_slices) * kWords + word) * kWordTerms<T>;
    const Column own = is_tall ? column_of_a_tall_team(column, p.cell, is_input)
                               : column_of_a_tile(column, order.tile_units);
    const int unit = static_cast<int>(slices_before / slices) * order.tile_units + own.unit;
    Word<T> weights = image == SliceImage::kTilesBackward
                          ? backward_word(p, given.recurrent.first, unit, term)
                          : forward_word(p, given, is_input, own.gate, unit, term);
    CAULK_UNROLL
    for (T& weight : weights.at) weight = packed_weight(weight, Precision::kTf32);
    Word<T>* const first = to + (item - in_slice);
    if (is_tall && (!is_input || slice < p.register_slices)) {
      store_as_fragments(std::bit_cast<Pack<uint32_t, 4>>(weights), column, word,
                         reinterpret_cast<uint32_t*>(first));
    } else {
      first[column * kWords + (word ^ column % 8)] = weights;
    }
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) pack(CAULK_PARAMS SlicePacking p) {
  pack_weights<T>(p, [&](Sharers blocks, int image, const GivenMatrices<T>& given, std::byte* to) {
    pack_slices(blocks, p, static_cast<SliceImage>(image), given, rnn::as<Word<T>>(to));
  });
}

}  // namespace

Kernel<SlicePacking> slice_packing_kernel(Precision precision) {
  return with_element(precision,
                      []<class T>() { return early_kernel_of<SlicePacking, pack<T>>(kElementwiseThreads); });
}

}  // namespace caulk::gpu::nvidia
