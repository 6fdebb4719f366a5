// A network's large products, over the rows of a chunk. Each function does one task's share.
#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cpu/tasks.hpp"
#include "ops/rnn/views.hpp"

#if defined(CAULK_CPU_RNN_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_PRODUCTS_INL
#undef CAULK_CPU_RNN_PRODUCTS_INL
#else
#define CAULK_CPU_RNN_PRODUCTS_INL
#endif

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/rnn/weights-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class Element, class Byte>
Rows<Element> rows_of(rnn::BasicMatrix<Byte> matrix) {
  return {reinterpret_cast<Element*>(matrix.data), matrix.pitch / int64_t{sizeof(Element)}};
}

template <class T>
class ChunkProducts {
  using Real = Wide<T>;

 public:
  // Two blocks of scratch, each of `block_rows` rows as wide as any operand, and at least kStripRows.
  ChunkProducts(int64_t block_rows, Rows<Real> left, Rows<Real> other, Task task)
      : block_rows_(block_rows), left_(left), other_(other), task_(task) {}

  [[nodiscard]] Part share_of(int64_t m, int64_t n) const {
    return ProductDivision(task_.count, m, n, Panels<Real>::kWidest).share(task_);
  }

  // A part of result = left right.
  HWY_NOINLINE void multiply_rows(rnn::ConstMatrix left, const Panels<Real>& right, rnn::Matrix result,
                                  bool accumulates, Part part) const {
    const Range all_rows = part.rows;
    const Range columns = part.columns;
    const Panels<Real> panels = right.columns(columns);
    all_rows.for_each_part(even_part(all_rows.count, block_rows_, kTallestTile), [&](Range rows) {
      const Rows<T> to = rows_of<T>(result).moved(rows.first, columns.first);
      if constexpr (std::is_same_v<T, Real>) {
        multiply(rows.count, widened(left, rows, right.k), panels, to, accumulates);
      } else {
        multiply(rows.count, widened(left, rows, right.k), panels, other_, false);
        for (int64_t i = 0; i < rows.count; ++i) store_row(other_[i], to[i], columns.count, accumulates);
      }
    });
  }

  // sums = gradient' operand
  HWY_NOINLINE void sum_gradient(rnn::ConstMatrix gradient, rnn::ConstMatrix operand, Real* sums,
                                 rnn::Extent extent, bool accumulates) const {
    const Part part = share_of(extent.rows, extent.columns);
    const Range rows = part.rows;
    const Range columns = part.columns;
    Range{0, gradient.rows}.for_each_part(even_part(gradient.rows, block_rows_), [&](Range terms) {
      const Panels<Real> right{other_.data, terms.count, columns.count};
      for (int64_t k = 0; k < terms.count; ++k) {
        prefetch(rnn::as<T>(operand.at(terms.first + k + kRowsAhead)) + columns.first, columns.count);
        right.set_row(k, rnn::as<T>(operand.at(terms.first + k)) + columns.first, columns.count);
      }
      if (!are_finite(right.data, right.k * right.n)) clear_unused(gradient, terms, extent.rows, right);
      rows.for_each_part(kStripRows, [&](Range strip) {
        pack_strip(gradient, terms, strip);
        multiply_strip(strip.count, right,
                       {sums + strip.first * extent.columns + columns.first, extent.columns},
                       accumulates || terms.first > 0);
      });
    });
  }

  // Rows of one block in Wide<T>: where they lie, or else in the left block.
  [[nodiscard]] Rows<const Real> widened(rnn::ConstMatrix matrix, Range rows, int64_t width) const {
    if constexpr (std::is_same_v<T, Real>) {
      return rows_of<const Real>(matrix).moved(rows.first, 0);
    } else {
      for (int64_t i = 0; i < rows.count; ++i)
        convert_row(rnn::as<T>(matrix.at(rows.first + i)), width, left_[i], width);
      return left_.as_const();
    }
  }

 private:
  static constexpr int64_t kRowsAhead = 8;

  // A row whose gradient is zero must add nothing, but 0 x NaN is NaN.
  HWY_NOINLINE void clear_unused(rnn::ConstMatrix gradient, Range rows, int64_t width,
                                 const Panels<Real>& operand) const {
    for (int64_t k = 0; k < rows.count; ++k) {
      const Real* line = widened(gradient, {rows.first + k, 1}, width).data;
      if (std::count(line, line + width, Real{0}) == width) operand.set_row(k, line, 0);
    }
  }

  // Columns of the matrix become rows of a Strip in the left block.
  HWY_NOINLINE void pack_strip(rnn::ConstMatrix matrix, Range rows, Range columns) const {
    Real* to = left_.data;
    for (int64_t row = rows.first; row < rows.end(); ++row, to += kStripRows) {
      const T* line = rnn::as<T>(matrix.at(row)) + columns.first;
      if (columns.count < kStripRows) {
        convert_row(line, columns.count, to, columns.count);
        continue;
      }
      prefetch(rnn::as<T>(matrix.at(row + kRowsAhead)) + columns.first, kStripRows);
      for (int64_t i = 0; i < kStripRows; i += kLanes<Real>) store(load(line + i), to + i);
    }
  }

  // The panels are in cache already, so it fetches the next strip's sums instead, unless other tasks have
  // columns between them.
  HWY_NOINLINE void multiply_strip(int64_t rows, const Panels<Real>& right, Rows<Real> sums,
                                   bool accumulates) const {
    const bool is_dense = right.n == sums.pitch;
    const Real* ahead = is_dense ? sums[rows] : right.data;
    constexpr int64_t kSumsOfTile = kTallestTile * Panels<Real>::kWidest;
    const int64_t ahead_step = is_dense ? ceil_div(2 * kSumsOfTile, right.k) : 0;
    for (int64_t column = 0; column < right.n; column += right.width_at(column)) {
      TileProduct<Real, Strip<const Real>> product{.a = {left_.data},
                                                   .panel = right.data + column * right.k,
                                                   .depth = right.k,
                                                   .c = sums.moved(0, column),
                                                   .accumulates = accumulates,
                                                   .ahead = ahead,
                                                   .ahead_step = ahead_step};
      multiply_panel(rows, right.width_at(column), product);
      ahead = product.ahead;
    }
  }

  int64_t block_rows_;
  Rows<Real> left_, other_;
  Task task_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
