// A *sheaf* is some strips of one matrix that go through the triangle together, a block of it at a time. Each
// block is copied once to where it stays in cache, and then serves all the strips. The blocks depend on n
// alone, so the number of strips changes no bit of the result.
#include <algorithm>
#include <cstdint>
#include <utility>

#include "cpu/tasks.hpp"
#include "ops/cholesky/job.hpp"

#if defined(CAULK_CPU_CHOLESKY_SHEAF_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_CHOLESKY_SHEAF_INL
#undef CAULK_CPU_CHOLESKY_SHEAF_INL
#else
#define CAULK_CPU_CHOLESKY_SHEAF_INL
#endif

#include "cpu/cholesky/strip-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

// Strips of one width, at even distances in a matrix of n rows and so many columns.
struct SheafShape {
  int64_t n, columns;
  int64_t first_column, distance, strips;
};

template <class T, int kRuns>
class Sheaf {
  using View = cholesky::MatrixView<const T>;
  // A block's columns are the terms of a sum. It and a strip's rows for them about fill the first-level
  // cache.
  static constexpr int64_t kBlockRows = 48;
  static constexpr int64_t kBlockColumns = 512 / sizeof(T);

 public:
  using OneStrip = Strip<T, kRuns>;

  // With `is_lower`, each strip has only the rows from the diagonal down. `memory` has room for all the rows.
  Sheaf(T* memory, const SheafShape& shape, bool is_lower)
      : memory_(memory), shape_(shape), is_lower_(is_lower) {}

  // Calls `body(strip, its first column)`.
  template <class Body>
  HWY_INLINE void for_each(Body body) const {
    for (int64_t i = 0; i < shape_.strips; ++i) {
      const int64_t column = shape_.first_column + i * shape_.distance;
      body(OneStrip(memory_ + i * shape_.n * OneStrip::kWidth, is_lower_ ? column : 0, shape_.n,
                    std::min(OneStrip::kWidth, shape_.columns - column)),
           column);
    }
  }

  void conjugate_if(bool condition) const {
    for_each([&](const OneStrip& strip, int64_t) { strip.conjugate_if(condition); });
  }

  // These two apply the inverse of a lower triangle, or of its transpose.
  void ascend(View lower, bool has_unit_diagonal = false) const {
    for (int64_t block = first_block(); block < blocks(); ++block) {
      const Range known = rows_of(block);
      for_each([&](const OneStrip& strip, int64_t) { strip.ascend(lower, known, has_unit_diagonal); });
      subtract(lower, {known.end(), shape_.n - known.end()}, known);
    }
  }
  void descend(View lower, bool has_unit_diagonal = false) const {
    for (int64_t block = blocks() - 1; block >= first_block(); --block) {
      const Range known = rows_of(block);
      for_each([&](const OneStrip& strip, int64_t) { strip.descend(lower, known, has_unit_diagonal); });
      subtract(lower.transposed(), {top(), known.first - top()}, known);
    }
  }

  // Multiplies by half the transpose of a lower triangle. Rows serve the earlier ones before they change.
  void multiply(View lower) const {
    for (int64_t block = first_block(); block < blocks(); ++block) {
      const Range given = rows_of(block);
      subtract(lower.transposed(), {top(), given.first - top()}, given);
      for_each([&](const OneStrip& strip, int64_t) { strip.multiply_negated(lower, given); });
    }
    for_each([&](const OneStrip& strip, int64_t) { strip.scale_by(-0.5); });
  }

 private:
  [[nodiscard]] int64_t top() const { return is_lower_ ? shape_.first_column : 0; }
  [[nodiscard]] int64_t first_block() const { return top() / kBlockColumns; }
  [[nodiscard]] int64_t blocks() const { return ceil_div(shape_.n, kBlockColumns); }
  [[nodiscard]] Range rows_of(int64_t block) const {
    return {block * kBlockColumns, std::min(kBlockColumns, shape_.n - block * kBlockColumns)};
  }

  // Few strips are bound by reading the triangle, so their blocks follow its lines. A lone one reads it in
  // place, so that the processor fetches ahead while it multiplies. A sum's terms keep their order.
  HWY_INLINE void subtract(View matrix, Range rows, Range all_terms) const {
    if (rows.count == 0) return;
    const int64_t stretch = matrix.is_column_major() && shape_.strips <= 2 ? 4 : 1;
    all_terms.for_each_part(kBlockColumns / stretch, [&](Range terms) {
      if (shape_.strips == 1) return subtract_from_each(matrix.from(rows.first, terms.first), rows, terms);
      rows.for_each_part(kBlockRows * stretch, [&](Range some) { subtract_copy(matrix, some, terms); });
    });
  }

  HWY_INLINE void subtract_from_each(View block, Range rows, Range terms) const {
    for_each([&](const OneStrip& strip, int64_t) { strip.subtract_product(block, rows, terms); });
  }

  // The copy keeps the orientation, and its pitch spreads its lines over the cache's sets.
  HWY_NOINLINE void subtract_copy(View matrix, Range rows, Range terms) const {
    constexpr int64_t kCacheLine = 64 / sizeof(T);
    alignas(64) T copy[(kBlockRows + kCacheLine) * (kBlockColumns + kCacheLine)];
    const View block = matrix.from(rows.first, terms.first);
    const bool by_columns = block.is_column_major();
    const auto [lines, length] =
        by_columns ? std::pair(terms.count, rows.count) : std::pair(rows.count, terms.count);
    const int64_t pitch = (ceil_div(length, kCacheLine) | 1) * kCacheLine;
    copy_lines(by_columns ? block.transposed() : block, lines, length, copy, pitch);
    subtract_from_each(by_columns ? View{copy, 1, pitch} : View{copy, pitch, 1}, rows, terms);
  }

  static HWY_INLINE void copy_lines(View from, int64_t lines, int64_t length, T* to, int64_t pitch) {
    using R = Runs<T>;
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t i = 0; i < length; i += R::kCount)
        R::write(R::gather(&from(line, i), from.column_stride, length - i), to + line * pitch + i);
    }
  }

  T* memory_;
  SheafShape shape_;
  bool is_lower_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
