// The body of every kernel that packs weights. Each thread moves a few elements, and depends on no other.
#pragma once

#include "gpu/portable/elementwise.cuh"
#include "gpu/portable/rnn/weight_kernels.hpp"

namespace caulk::gpu {

inline constexpr int64_t kNoRow = -1;

// The caller's row for one of ours. By slot, we have no rows for a slot that the matrix does not feed.
CAULK_DEVICE int64_t given_row(CellKind cell, GateLayout gates, RowOrder order, int64_t units, int64_t row) {
  if (order == RowOrder::kPlain) return row < units ? row : kNoRow;
  const bool is_input = order == RowOrder::kInputSlots;
  const bool by_unit = gates.order == GateOrder::kByUnit;
  const int64_t unit = by_unit ? row / slot_count(cell) : row % gates.padded_hidden;
  const auto slot =
      static_cast<int>(by_unit ? row % slot_count(cell)
                               : row / gates.padded_hidden + (is_input ? 0 : first_recurrent_slot(cell)));
  const int gate = is_input ? input_gate(cell, slot) : recurrent_gate(cell, slot);
  return gate != kNoGate && unit < units ? gate * units + unit : kNoRow;
}

// Calls `body(offset in ours, offset in the caller's, elements there)` for each few elements of our matrix.
template <class Body>
CAULK_DEVICE void for_each_pack(Sharers blocks, const GateShape& p, const MatrixShape& matrix, Body body) {
  for_each_element(blocks, matrix.padded_rows, matrix.padded_columns / kMovedElements,
                   [&](int64_t row, int64_t pack) {
                     const int64_t column = pack * kMovedElements;
                     const int64_t given = given_row(p.cell, p.gates, matrix.order, matrix.units, row);
                     const bool exists = given != kNoRow && column < matrix.columns;
                     body(row * matrix.padded_columns + column, exists ? given * matrix.columns + column : 0,
                          exists ? matrix.columns - column : 0);
                   });
}

template <class T>
CAULK_DEVICE void pack_matrix(Sharers blocks, const GateShape& p, const MatrixShape& matrix, const void* from,
                              T* to) {
  for_each_pack(blocks, p, matrix, [&](int64_t ours, int64_t given, int64_t count) {
    *reinterpret_cast<Pack<T, kMovedElements>*>(to + ours) =
        load_pack<kMovedElements>(static_cast<const T*>(from) + given, count);
  });
}

template <class T>
CAULK_DEVICE void merge_biases(Sharers blocks, const GateShape& p, const T* input, const T* recurrent,
                               Wide<T>* to) {
  for_each_element(blocks, 1, slot_count(p.cell) * p.gates.padded_hidden, [&](int64_t, int64_t column) {
    const auto part = [&](const T* bias, RowOrder order) -> Wide<T> {
      const int64_t row = given_row(p.cell, {GateOrder::kByUnit}, order, p.hidden, column);
      return bias != nullptr && row != kNoRow ? widen(bias[row]) : 0;
    };
    to[column] = part(input, RowOrder::kInputSlots) + part(recurrent, RowOrder::kRecurrentSlots);
  });
}

// The square recurrent matrix that a sweep multiplies by: the caller's, or else the merged one.
template <class T>
struct RecurrentRows {
  const T* first;
  int64_t gate_stride, unit_stride;

  [[nodiscard]] CAULK_DEVICE const T* row(int64_t gate, int64_t unit) const {
    return first + gate * gate_stride + unit * unit_stride;
  }
};

// Neighbouring threads write neighbouring elements.
template <class T>
CAULK_DEVICE void pack_terms(Sharers blocks, const GateShape& p, bool is_forward, RecurrentRows<T> from,
                             T* to) {
  const auto read = [&](int64_t gate, int64_t unit, int64_t source) {
    const bool exists = gate < gate_count(p.cell) && unit < p.hidden && source < p.hidden;
    return load_pack<kMovedElements>(exists ? from.row(gate, unit) + source : from.first,
                                     exists ? p.hidden - source : 0);
  };
  const int64_t units = p.gates.padded_hidden;
  const int64_t packs = units / kMovedElements;
  if (!is_forward) {
    return for_each_element(blocks, gate_count(p.cell) * units, packs, [&](int64_t row, int64_t pack) {
      reinterpret_cast<Pack<T, kMovedElements>*>(to)[row * packs + pack] =
          read(row / units, row % units, pack * kMovedElements);
    });
  }
  const int64_t results = units * slot_count(p.cell);
  for_each_element(blocks, packs, results, [&](int64_t pack, int64_t result) {
    const auto weights =
        read(result % slot_count(p.cell), result / slot_count(p.cell), pack * kMovedElements);
    CAULK_UNROLL
    for (int i = 0; i < kMovedElements; ++i)
      to[(pack * kMovedElements + i) * results + result] = weights.at[i];
  });
}

template <class T>
struct GivenMatrices {
  const T* input;
  RecurrentRows<T> recurrent;
  int depth;  // It is 0 in the first layer, and 1 in the rest.
};

// `pack_fragments(blocks, order, given matrices, image)` does the jobs of that kind.
template <class T, class PackFragments>
CAULK_DEVICE void pack_weights(const WeightPacking& p, PackFragments pack_fragments) {
  const WeightPacking::Job* job = p.jobs;
  unsigned block = blockIdx.x;
  for (; block >= job->blocks; ++job) block -= job->blocks;
  const Sharers blocks{block, job->blocks};
  const int depth = blockIdx.y < p.entries_of_first_layer ? 0 : 1;
  const caulk_rnn_weights& from = p.entries[blockIdx.y].from;
  follow_stream();
  if (job->offsets[depth] < 0) return;

  std::byte* to = p.entries[blockIdx.y].to + job->offsets[depth] + blockIdx.z * p.member_bytes;
  const auto own = [&](const void* first, caulk_rnn_tensor tensor) {
    return first != nullptr ? static_cast<const T*>(first) + blockIdx.z * p.given_strides[depth][tensor]
                            : nullptr;
  };
  const RecurrentRows<T> recurrent{own(from.recurrent, CAULK_RNN_RECURRENT_MATRIX), p.gate_stride,
                                   p.unit_stride};
  const T* input = own(from.input, CAULK_RNN_INPUT_MATRIX);
  const ImageKind kind = job->kind;
  if (kind == ImageKind::kFragments)
    return pack_fragments(blocks, job->order, GivenMatrices<T>{input, recurrent, depth}, to);
  if (kind == ImageKind::kBiases) {
    return merge_biases(blocks, p, own(from.input_bias, CAULK_RNN_INPUT_BIAS),
                        own(from.recurrent_bias, CAULK_RNN_RECURRENT_BIAS), rnn::as<Wide<T>>(to));
  }
  if (kind == ImageKind::kForwardTerms || kind == ImageKind::kBackwardTerms)
    return pack_terms(blocks, p, kind == ImageKind::kForwardTerms, recurrent, rnn::as<T>(to));
  const bool is_input = kind == ImageKind::kInput;
  const bool is_recurrent = kind == ImageKind::kRecurrent;
  const MatrixShape& other = is_recurrent ? p.recurrent : p.projection;
  const T* other_source = is_recurrent ? recurrent.first : own(from.projection, CAULK_RNN_PROJECTION_MATRIX);
  pack_matrix(blocks, p, is_input ? p.inputs[depth] : other, is_input ? input : other_source, rnn::as<T>(to));
}

}  // namespace caulk::gpu
