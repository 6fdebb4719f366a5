// How work and scratch are divided among tasks. The division follows from sizes alone, and tasks never wait
// for each other, so it does not matter which thread does which, or when.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/layout.hpp"
#include "base/sizes.hpp"

namespace caulk::cpu {

struct Range {
  int64_t first, count;

  [[nodiscard]] int64_t end() const { return first + count; }

  // What lies in `other`, counted from its start.
  [[nodiscard]] Range within(Range other) const {
    const int64_t start = std::clamp<int64_t>(first - other.first, 0, other.count);
    return {start, std::clamp<int64_t>(end() - other.first, 0, other.count) - start};
  }

  template <class Body>
  [[gnu::always_inline]] void for_each_part(int64_t most, Body body) const {
    for (int64_t at = first; at < end(); at += most) body(Range{at, std::min(most, end() - at)});
  }
};

struct Task {
  int64_t index = 0, count = 1;

  // It starts at a multiple of `grain`. The first task's is the largest, and the last's may be empty.
  [[nodiscard]] Range share_of(int64_t size, int64_t grain = 1) const {
    const int64_t grains = ceil_div(size, grain);
    const auto start = [&](int64_t i) {
      return std::min(size, (i * (grains / count) + std::min(i, grains % count)) * grain);
    };
    return {start(index), start(index + 1) - start(index)};
  }

  // The tasks as a table of `rows` rows, which divides their count.
  [[nodiscard]] Task row_in(int64_t rows) const { return {index % rows, rows}; }
  [[nodiscard]] Task column_in(int64_t rows) const { return {index / rows, count / rows}; }

  // In memory that holds the layout once for each task.
  [[nodiscard]] Scratch scratch(void* memory, const Layout& layout) const {
    return Scratch(static_cast<std::byte*>(memory) + index * layout.bytes());
  }
};

// Work is counted in the multiply-adds of a large product. Moving an element takes about as long as this
// many.
inline constexpr int64_t kWorkOfMove = 16;

// Each task must repay handing it to another thread.
inline int64_t tasks_for(int64_t work, int64_t most) {
  constexpr int64_t kLeastWork = 1 << 20;
  return std::max<int64_t>(std::min(work / kLeastWork, most), 1);
}

struct Part {
  Range rows, columns;
};

// Tasks share an [m, n] product as a table. Each fetches all of its rows of A and its columns of B, so the
// parts should be square as well as even.
class ProductDivision {
 public:
  ProductDivision(int64_t tasks, int64_t m, int64_t n, int64_t column_grain)
      : m_(m), n_(n), column_grain_(column_grain), table_rows_(tasks) {
    for (int64_t rows = tasks / 2; rows >= 1; --rows) {
      if (tasks % rows == 0 && most_work(tasks, rows) < most_work(tasks, table_rows_)) table_rows_ = rows;
    }
  }

  [[nodiscard]] Part share(Task task) const { return share(task, table_rows_); }

 private:
  [[nodiscard]] Part share(Task task, int64_t table_rows) const {
    return {task.row_in(table_rows).share_of(m_), task.column_in(table_rows).share_of(n_, column_grain_)};
  }

  [[nodiscard]] int64_t most_work(int64_t tasks, int64_t table_rows) const {
    const Part first = share({0, tasks}, table_rows);
    return checked_product(checked_sum(first.rows.count, kWorkOfMove),
                           checked_sum(first.columns.count, kWorkOfMove));
  }

  int64_t m_, n_, column_grain_, table_rows_;
};

}  // namespace caulk::cpu
