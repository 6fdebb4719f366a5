// How the CPU divides a product, and where the pieces lie in the workspace.
//
// A block of D gets its terms `depth` at a time. For each such step the block's rows of A are packed once,
// and then all of them pass over one group of B's panels after another, while it stays in the second-level
// cache.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/layout.hpp"
#include "ops/gemm/kernels.hpp"

namespace caulk::cpu {

// Rows of A are packed this many at a time: a multiple of every tile's height and of every vector's lanes.
inline constexpr int64_t kStripRows = 48;

template <class Real>
struct GemmBlocks {
  int64_t rows, columns, depth;
  int64_t group_columns;
  // What is used only once takes the room of one strip or one tile, which stays in cache.
  bool keeps_a, keeps_sums;
  int64_t a_pitch;
  Layout layout;
  Slot<Real> panels, a, sums;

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
             halve(group_columns, 4 * lanes) || halve(rows, kStripRows) || halve(depth, lanes);
    }
  };

  // The extra vector keeps rows of A from falling into the same cache sets.
  GemmBlocks(const gemm::Shape& shape, Limits most, int64_t lanes, int64_t tile_rows)
      : rows(even_share(shape.m, most.rows, kStripRows)),
        columns(even_share(shape.n, most.groups * most.group_columns, 4 * lanes)),
        depth(even_share(shape.k, most.depth, lanes)),
        group_columns(std::min(columns, most.group_columns)),
        keeps_a(columns > group_columns),
        keeps_sums(shape.k > depth),
        a_pitch(depth + lanes),
        panels(layout.add<Real>(depth, group_columns)),
        a(layout.add<Real>(std::min(shape.m, keeps_a ? rows : kStripRows), a_pitch)),
        sums(keeps_sums ? layout.add<Real>(std::min(shape.m, rows), columns)
                        : layout.add<Real>(tile_rows, 4 * lanes)) {}

  // So that the last block is no sliver.
  static int64_t even_share(int64_t size, int64_t most, int64_t multiple) {
    return size == 0 ? multiple : round_up(ceil_div(size, ceil_div(size, most)), multiple);
  }
};

}  // namespace caulk::cpu
