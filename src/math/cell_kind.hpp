// How each cell's gates map to slots.
//
// A slot is one pre-activation: input product + recurrent product + biases. The GRU's reset gate multiplies
// only the recurrent part of its new gate, so that gate has two slots, one for each product. Slots are
// ordered so that each product feeds a contiguous range: the input the first `gates`, the recurrence the last
// `gates`.
#pragma once

#include "base/inline.hpp"
#include "caulk/caulk.h"

namespace caulk {

enum class CellKind : caulk_rnn_cell {
  kLstm = CAULK_RNN_LSTM,  // slots i, f, g, o
  kGru = CAULK_RNN_GRU,    // slots n (input), r, z, n (recurrent)
  kTanh = CAULK_RNN_TANH,
  kRelu = CAULK_RNN_RELU,
};

inline constexpr int kNoGate = -1;

CAULK_INLINE constexpr int gate_count(CellKind cell) {
  if (cell == CellKind::kLstm) return 4;
  return cell == CellKind::kGru ? 3 : 1;
}

CAULK_INLINE constexpr int slot_count(CellKind cell) { return cell == CellKind::kGru ? 4 : gate_count(cell); }

// The gate, in the order of the caller's weights, whose input product feeds a slot; or kNoGate.
CAULK_INLINE constexpr int input_gate(CellKind cell, int slot) {
  if (slot >= gate_count(cell)) return kNoGate;
  return cell == CellKind::kGru ? (slot + 2) % 3 : slot;
}

CAULK_INLINE constexpr int first_recurrent_slot(CellKind cell) { return slot_count(cell) - gate_count(cell); }

// Likewise for the recurrent product.
CAULK_INLINE constexpr int recurrent_gate(CellKind cell, int slot) {
  return slot < first_recurrent_slot(cell) || slot >= slot_count(cell) ? kNoGate
                                                                       : slot - first_recurrent_slot(cell);
}

// Calls `function.template operator()<kCell>()`.
template <class Function>
constexpr auto with_cell(CellKind cell, Function function) {
  switch (cell) {
    case CellKind::kGru: return function.template operator()<CellKind::kGru>();
    case CellKind::kTanh: return function.template operator()<CellKind::kTanh>();
    case CellKind::kRelu: return function.template operator()<CellKind::kRelu>();
    case CellKind::kLstm: break;
  }
  return function.template operator()<CellKind::kLstm>();
}

}  // namespace caulk
