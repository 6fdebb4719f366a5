// How the CPU divides a product, and where the pieces lie in the workspace.
//
// A block of D gets its terms `depth` at a time. For each such step the block's rows of A are packed once,
// and then all of them pass over one group of B's panels after another, while it stays in the second-level
// cache. After each *segment* of terms, the block's sums are carried into totals.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "base/layout.hpp"
#include "cpu/tasks.hpp"
#include "ops/gemm/kernels.hpp"

namespace caulk::cpu {

// Rows of A are packed this many at a time: a multiple of every tile's height and of every vector's lanes.
inline constexpr int64_t kStripRows = 48;

// Tasks divide a batch into teams as far as that is even, and a team divides each of its products.
class GemmDivision {
 public:
  GemmDivision(const gemm::Shape& shape, int64_t tasks, int64_t column_grain)
      : tasks_(tasks),
        batch_(shape.batch),
        teams_(shape.batch >= kEvenEnough * tasks ? tasks : std::gcd(shape.batch, tasks)),
        in_team_(tasks / teams_, shape.m, shape.n, column_grain) {}

  [[nodiscard]] int64_t tasks() const { return tasks_; }
  [[nodiscard]] Range matrices(Task task) const { return task.row_in(teams_).share_of(batch_); }
  [[nodiscard]] Part part(Task task) const { return in_team_.share(task.column_in(teams_)); }

  // What the busiest task has of a problem.
  [[nodiscard]] gemm::Problem largest_part(gemm::Problem problem) const {
    const Part first = part({0, tasks_});
    problem.m = first.rows.count;
    problem.n = first.columns.count;
    problem.max_scratch_bytes /= tasks_;
    return problem;
  }

 private:
  static constexpr int64_t kEvenEnough = 8;  // products for each task

  int64_t tasks_, batch_, teams_;
  ProductDivision in_team_;
};

// Of one task.
template <class Real>
struct GemmBlocks {
  // The segments depend on k alone, so a cap changes no bit of a result.
  static constexpr int64_t kLongestSegment = 1024;

  int64_t rows, columns, segment, depth;
  int64_t group_columns;
  // What is used only once takes the room of one strip or one tile, which stays in cache.
  bool keeps_a, keeps_sums;
  int64_t a_pitch;
  Layout layout;
  Area<Real> panels, a, sums, totals;

  // The fastest sizes, halved until they meet the cap or can be no smaller.
  static GemmBlocks within_cap(const gemm::Problem& problem, int64_t lanes, int64_t tile_rows) {
    Limits most{
        .rows = 16 * kStripRows, .groups = 4, .group_columns = 1024 / int64_t{sizeof(Real)}, .depth = 512};
    for (;;) {
      const GemmBlocks blocks(problem, most, lanes, tile_rows);
      if (blocks.layout.bytes() <= problem.max_scratch_bytes || !most.shrink(lanes)) return blocks;
    }
  }

 private:
  struct Limits {
    int64_t rows, groups, group_columns, depth;

    // Gives up first what costs the least speed.
    bool shrink(int64_t lanes) {
      const auto halve = [](int64_t& size, int64_t least) { return size > least && (size /= 2) != 0; };
      return halve(groups, 1) || halve(rows, 4 * kStripRows) || halve(depth, 128) ||
             halve(group_columns, 4 * lanes) || halve(rows, kStripRows) || halve(depth, lanes) ||
             halve(rows, kStripRows / 2);
    }
  };

  // The extra vector keeps rows of A from falling into the same cache sets.
  GemmBlocks(const gemm::Shape& shape, Limits most, int64_t lanes, int64_t tile_rows)
      : rows(even_part(shape.m, most.rows, std::min(most.rows, kStripRows))),
        columns(even_part(shape.n, most.groups * most.group_columns, 4 * lanes)),
        segment(even_part(shape.k, kLongestSegment, 2 * lanes)),
        depth(even_part(std::min(shape.k, segment), most.depth, lanes)),
        group_columns(std::min(columns, most.group_columns)),
        keeps_a(columns > group_columns),
        keeps_sums(shape.k > depth),
        a_pitch(depth + lanes),
        panels(layout.add<Real>(depth, group_columns)),
        a(layout.add<Real>(std::min(shape.m, keeps_a ? rows : std::min(rows, kStripRows)), a_pitch)),
        sums(keeps_sums ? layout.add<Real>(std::min(shape.m, rows), columns)
                        : layout.add<Real>(tile_rows, 4 * lanes)),
        totals(layout.add<Real>(shape.k > segment ? std::min(shape.m, rows) : 0, columns)) {}
};

}  // namespace caulk::cpu
