// Between the caller's weights and ours, which are wide, padded, and in the order of slots; and the same for
// their gradients. Each function does one task's share.
#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/tasks.hpp"
#include "ops/rnn/kernels.hpp"

#if defined(CAULK_CPU_RNN_WEIGHTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_WEIGHTS_INL
#undef CAULK_CPU_RNN_WEIGHTS_INL
#else
#define CAULK_CPU_RNN_WEIGHTS_INL
#endif

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/rnn/two-step-product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

// Null `from` is zeros, and null `to` is skipped.
template <class T>
void store_row(const Wide<T>* from, T* to, int64_t width, bool accumulates) {
  if (to == nullptr) return;
  if (!accumulates) return convert_row(from, width, to, width);
  if (from != nullptr) add_row(from, width, to);
}

// One of a layer's matrices. Ours has no rows for a slot that its product does not feed.
template <class T>
class WeightMatrix {
  using Real = Wide<T>;

 public:
  WeightMatrix(const rnn::Network& network, int64_t layer, rnn::Tensor matrix)
      : network_(network),
        matrix_(matrix),
        units_(rnn::padded(network.hidden)),
        given_columns_(network.extent(layer, matrix).columns),
        extent_{matrix == rnn::Tensor::kProjection ? rnn::padded(network.output)
                                                   : gate_count(network.cell) * units_,
                rnn::padded(given_columns_)} {}

  [[nodiscard]] rnn::Extent extent() const { return extent_; }

  // For x W', and for g W.
  [[nodiscard]] Panels<Real> applied(Real* data) const { return {data, extent_.columns, extent_.rows}; }
  [[nodiscard]] Panels<Real> transposed(Real* data) const { return {data, extent_.rows, extent_.columns}; }

  // The caller's rows from one of ours to the end of its gate.
  Lines<T> given_rows(const T* given, int64_t first) const {
    const int64_t count =
        matrix_ == rnn::Tensor::kProjection ? network_.output - first : network_.hidden - first % units_;
    return {given_row(given, first), given_columns_, count, given_columns_};
  }

  HWY_NOINLINE void pack_applied(const T* given, Real* data, Task task) const {
    const Range share = task.share_of(extent_.rows, Panels<Real>::kWidest);
    applied(data).columns(share).set_columns([&](int64_t j) { return given_rows(given, share.first + j); });
  }

  HWY_NOINLINE void pack_transposed(const T* given, Real* data, Task task) const {
    const Range share = task.share_of(extent_.rows);
    for (int64_t row = share.first; row < share.end(); ++row) {
      const T* line = given_row(given, row);
      transposed(data).set_row(row, line, line != nullptr ? given_columns_ : 0);
    }
  }

  // The same two for a batch of one, of the recurrent matrix.
  [[nodiscard]] Triangles<Real> applied_triangles(Real* data) const {
    return {data, units_ / kGroupUnits, kGroupUnits, gate_count(network_.cell) * kGroupUnits};
  }
  [[nodiscard]] Triangles<Real> transposed_triangles(Real* data) const {
    return {data, units_ / kGroupUnits, gate_count(network_.cell) * kGroupUnits, kGroupUnits};
  }

  HWY_NOINLINE void pack_applied_triangles(const T* given, Real* data, Task task) const {
    const Triangles<Real> ours = applied_triangles(data);
    const Range share = task.share_of(ours.groups);
    for (int64_t group = share.first; group < share.end(); ++group) {
      for (int64_t column = 0; column < ours.width; column += kLanes<Real>) {
        const Lines<T> lines = given_rows(given, row_in_group(group, column));
        for (int64_t other = 0; other < ours.groups; ++other) {
          Real* to = ours.find(group, other, column);
          convert_columns(lines, {other * kGroupUnits, kGroupUnits}, to, ours.panel_width());
          interleave_terms(ours, to);
        }
      }
    }
  }

  HWY_NOINLINE void pack_transposed_triangles(const T* given, Real* data, Task task) const {
    const Triangles<Real> ours = transposed_triangles(data);
    const int64_t width = ours.panel_width();
    const int64_t to_next_group = kGroupUnits * given_columns_;
    const Range share = task.share_of(ours.groups);
    for (int64_t other = share.first; other < share.end(); ++other) {
      const T* lines[4 * kGroupUnits];
      for (int64_t k = 0; k < ours.depth; ++k) lines[k] = given_row(given, row_in_group(other, k));
      for (int64_t first = 0; first < units_; first += kLanes<Real>) {
        Real* to = ours.find(first / kGroupUnits, other, first % kGroupUnits);
        for (int64_t k = 0; k < ours.depth; ++k) {
          if (lines[k] != nullptr) prefetch(lines[k] + to_next_group + first, 1);
          store(lines[k] != nullptr ? load_first(lines[k] + first, given_columns_ - first)
                                    : hn::Zero(Tag<Real>()),
                to + k * width);
        }
        interleave_terms(ours, to);
      }
    }
  }

  // The columns `part` of x W' from the caller's matrix, with a sum along each of its rows.
  template <class Element>
  HWY_NOINLINE void apply_unpacked(const T* given, int64_t rows, Rows<const Element> x, Rows<Element> result,
                                   Range part) const {
    for (int64_t column = part.first; column < part.end(); column += kLanes<Real>) {
      const Lines<T> lines = given_rows(given, column);
      for (int64_t i = 0; i < rows; ++i) {
        Vector<Real> sums = hn::Zero(Tag<Real>());
        for (int64_t k = 0; k < lines.length && lines.count > 0; k += kLongestPlainSum) {
          const int64_t terms = std::min(lines.length - k, kLongestPlainSum);
          sums += dot_products(Lines<T>{lines.data + k, lines.pitch, lines.count, terms}, x[i] + k);
        }
        store(sums, result[i] + column);
      }
    }
  }

  // Null `sums` is zeros.
  HWY_NOINLINE void store_gradient(const Real* sums, T* given, bool accumulates, Task task) const {
    const Range share = task.share_of(extent_.rows);
    for (int64_t row = share.first; row < share.end(); ++row) {
      store_row(sums != nullptr ? sums + row * extent_.columns : nullptr, given_row(given, row),
                given_columns_, accumulates);
    }
  }

 private:
  // A group's rows are gate after gate.
  [[nodiscard]] int64_t row_in_group(int64_t group, int64_t index) const {
    return index / kGroupUnits * units_ + group * kGroupUnits + index % kGroupUnits;
  }

  // The caller's row for one of ours, or null for padding.
  template <class Element>
  Element* given_row(Element* given, int64_t row) const {
    if (matrix_ == rnn::Tensor::kProjection)
      return row < network_.output ? given + row * given_columns_ : nullptr;
    const auto position = static_cast<int>(row / units_);
    const int gate = matrix_ == rnn::Tensor::kInput ? input_gate(network_.cell, position) : position;
    return row % units_ < network_.hidden ? given + (gate * network_.hidden + row % units_) * given_columns_
                                          : nullptr;
  }

  const rnn::Network& network_;
  rnn::Tensor matrix_;
  int64_t units_, given_columns_;
  rnn::Extent extent_;
};

// Calls `body(the caller's part of a bias, where its slot starts in a gate row)` for each part that there is.
template <class T, class Pointers, class Body>
void for_each_bias(const rnn::Network& network, const Pointers& pointers, Body body) {
  using Element = std::conditional_t<std::is_same_v<Pointers, caulk_rnn_weights>, const T, T>;
  for (int slot = 0; slot < slot_count(network.cell); ++slot) {
    for (const auto& [bias, gate] :
         {std::pair(pointers.input_bias, input_gate(network.cell, slot)),
          std::pair(pointers.recurrent_bias, recurrent_gate(network.cell, slot))}) {
      if (bias != nullptr && gate != kNoGate)
        body(static_cast<Element*>(bias) + gate * network.hidden, slot * rnn::padded(network.hidden));
    }
  }
}

template <class T>
void merge_biases(const rnn::Network& network, const caulk_rnn_weights& weights, Wide<T>* merged) {
  std::fill_n(merged, network.slot_columns(), 0);
  for_each_bias<T>(network, weights,
                   [&](const T* part, int64_t column) { add_row(part, network.hidden, merged + column); });
}

// Leaves the sum of some rows in `total`, and overwrites `sum`.
template <class Real>
void sum_rows(const Real* first, int64_t rows, int64_t pitch, int64_t width, Real* sum, Real* total) {
  std::fill_n(sum, width, 0);
  std::fill_n(total, width, 0);
  Range{0, rows}.for_each_part(rnn::kAdditionsOfACarry, [&](Range some) {
    for (int64_t row = some.first; row < some.end(); ++row) add_row(first + row * pitch, width, sum);
    carry_row(sum, total, width, Carry::kNext);
  });
}

// From `rows` rows of slot sums. `sum` and `total` each have room for one.
template <class T>
void store_bias_gradients(const rnn::Network& network, const Wide<T>* slot_sums, int64_t rows, Wide<T>* sum,
                          Wide<T>* total, const caulk_rnn_weight_gradients& gradients, bool accumulates) {
  sum_rows(slot_sums, rows, network.slot_columns(), network.slot_columns(), sum, total);
  for_each_bias<T>(network, gradients, [&](T* part, int64_t column) {
    store_row(total + column, part, network.hidden, accumulates);
  });
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
