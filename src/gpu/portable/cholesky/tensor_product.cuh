// Sums of products of two rows of tiles, U V', on tensor cores.
//
// Data: operands go from global memory straight to registers. Terms may be summed in any order, and rows
// numbered in any way, so lane 4 g + t takes rows 4 g to 4 g + 3 of a vector's width of columns. That is
// whole vectors in either orientation.
//
// Accuracy: a float is split into two TF32 parts, of which three products are kept. Tensor cores round toward
// zero, so they sum only one step's terms, small ones first.
#pragma once

#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/tile.cuh"

namespace caulk::gpu {

template <class T>
class TensorProduct {
  static constexpr int kDepth = kVectorElements<T>;
  static constexpr int kStep = 4 * kDepth;
  using Vector = Pack<T, kDepth>;

 public:
  // Its strides fit 32 bits. From `rows` up to kTileOrder it counts as zero.
  struct Operand {
    MatrixView<const T> view;
    int rows = kTileOrder;
  };

  // Each step's loads overlap the last one's products.
  CAULK_DEVICE void add(const Operand& u, const Operand& v, int terms) {
    Reader left(u, terms);
    Reader right(v, terms);
    CAULK_UNROLL_BY(1)
    for (int steps = ceil_div(terms, kStep); steps > 0; --steps) {
      const Block left_block = left.block();
      const Block right_block = right.block();
      if (steps > 1) {
        left.advance();
        right.advance();
      }
      add(left_block, right_block);
    }
  }

  // Leaves the sums as [V's row][U's row], and starts again from zero. A lane writes its four rows in an
  // order of its own, so that no two lanes meet in a bank.
  template <class Tile>
  CAULK_DEVICE void move_to(Tile& tile) {
    sync_wave();
    CAULK_UNROLL
    for (int j = 0; j < 8; ++j) {
      T rows[4];
      CAULK_UNROLL
      for (int i = 0; i < 4; ++i) {
        rows[i] = sums_[i / 2][j % 4][i % 2 * 2 + j / 4];
        sums_[i / 2][j % 4][i % 2 * 2 + j / 4] = 0;
      }
      CAULK_UNROLL
      for (int i = 0; i < 4; ++i) {
        const T near = t() % 2 != 0 ? rows[i ^ 1] : rows[i];
        const T far = t() % 2 != 0 ? rows[i ^ 3] : rows[i ^ 2];
        tile.at[8 * t() + j][4 * g() + (i ^ t())] = t() >= 2 ? far : near;
      }
    }
    sync_wave();
  }

 private:
  struct Block {
    T at[4][kDepth];
  };

  static CAULK_DEVICE int g() { return Group<T, kTileOrder>::lane() / 4; }
  static CAULK_DEVICE int t() { return Group<T, kTileOrder>::lane() % 4; }

  // It holds one step's block as that lay in memory, since moving a value to its place would wait for it.
  class Reader {
   public:
    // Steps end at the last term, so it is there that they must be aligned.
    CAULK_DEVICE Reader(const Operand& operand, int terms) : rows_(operand.rows - 4 * g()) {
      const MatrixView<const T>& m = operand.view;
      const bool is_aligned =
          operand.rows == kTileOrder && reinterpret_cast<std::uintptr_t>(&m(0, terms)) % sizeof(Vector) == 0;
      is_transposed_ = is_aligned && m.row_stride == 1 && m.column_stride % kDepth == 0;
      has_vectors_ = is_transposed_ || (is_aligned && m.column_stride == 1 && m.row_stride % kDepth == 0);
      column_stride_ = static_cast<int32_t>(m.column_stride);
      line_stride_ = in_register(static_cast<int32_t>(is_transposed_ ? m.column_stride : m.row_stride));
      // The first step may begin before the first term.
      const int first = terms - round_up(terms, kStep);
      corner_ = &m(4 * g(), first + kDepth * t());
      first == 0 ? load() : load_from(-first - kDepth * t());
    }

    CAULK_DEVICE void advance() {
      corner_ = moved(corner_, column_stride_, kStep);
      load();
    }

    CAULK_DEVICE Block block() const {
      Block block;
      CAULK_UNROLL
      for (int e = 0; e < 4 * kDepth; ++e) {
        const T of_column = vectors_[e / kDepth].at[e % kDepth];
        const T of_row = vectors_[e % 4].at[e / 4];
        block.at[e % 4][e / 4] = is_transposed_ ? of_column : of_row;
      }
      return block;
    }

   private:
    CAULK_DEVICE void load() {
      if (!has_vectors_) return load_entries(0);
      CAULK_UNROLL
      for (int v = 0; v < 4; ++v) load_vector(v);
    }

    // These two leave the lane's terms before `first` as they are.
    CAULK_DEVICE void load_from(int first) {
      if (!is_transposed_) return load_entries(first);
      CAULK_UNROLL
      for (int v = 0; v < 4; ++v) {
        if (v * kDepth / 4 >= first) load_vector(v);
      }
    }

    // The compiler would keep all the entries' offsets in registers if it knew that the strides stay the
    // same.
    CAULK_DEVICE void load_entries(int first) {
      const int32_t down = in_register(line_stride_);
      const int32_t across = in_register(column_stride_);
      const int rows = in_register(rows_);
      CAULK_UNROLL
      for (int i = 0; i < 4; ++i) {
        const T* row = moved(corner_, down, i);
        if (i >= rows) continue;
        CAULK_UNROLL
        for (int d = 0; d < kDepth; ++d) {
          if (d >= first) vectors_[i].at[d] = *moved(row, across, d);
        }
      }
    }

    // A column of four doubles is two vectors.
    CAULK_DEVICE void load_vector(int v) {
      const T* from = moved(corner_, line_stride_, v);
      if (kDepth == 2 && is_transposed_) from = moved(corner_, line_stride_, v / 2) + v % 2 * 2;
      vectors_[v] = *reinterpret_cast<const Vector*>(from);
    }

    const T* corner_;
    int32_t line_stride_, column_stride_;
    int rows_;  // These count from the lane's first.
    bool has_vectors_, is_transposed_;
    Vector vectors_[4] = {};
  };

  // Rows 2 m and 2 m + 1 of one block by row n of the other.
  static CAULK_DEVICE void multiply_add(T (&c)[4], const Block& u, int m, const Block& v, int n) {
    CAULK_UNROLL
    for (int d = 0; d < kDepth; d += 2) {
      tensor_multiply_add<T>(c,
                             {u.at[2 * m][d], u.at[2 * m + 1][d], u.at[2 * m][d + 1], u.at[2 * m + 1][d + 1]},
                             {v.at[n][d], v.at[n][d + 1]});
    }
  }

  struct Parts {
    Block high, low;
  };

  // Infinity and NaN leave NaN in the low part.
  static CAULK_DEVICE Parts split(const Block& block) {
    constexpr std::uint32_t kLastPlace = 1U << 13;
    Parts parts;
    CAULK_UNROLL
    for (int e = 0; e < 4 * kDepth; ++e) {
      const float whole = block.at[e / kDepth][e % kDepth];
      const auto high =
          std::bit_cast<float>((std::bit_cast<std::uint32_t>(whole) + kLastPlace / 2) & -kLastPlace);
      parts.high.at[e / kDepth][e % kDepth] = high;
      parts.low.at[e / kDepth][e % kDepth] = whole - high;
    }
    return parts;
  }

  CAULK_DEVICE void add(const Block& u, const Block& v) {
    if constexpr (std::is_same_v<T, double>) {
      CAULK_UNROLL
      for (int part = 0; part < 8; ++part) multiply_add(sums_[part / 4][part % 4], u, part / 4, v, part % 4);
    } else {
      const Parts left = split(u);
      const Parts right = split(v);
      CAULK_UNROLL
      for (int part = 0; part < 8; ++part) {
        T c[4] = {};
        multiply_add(c, left.low, part / 4, right.high, part % 4);
        multiply_add(c, left.high, part / 4, right.low, part % 4);
        multiply_add(c, left.high, part / 4, right.high, part % 4);
        CAULK_UNROLL
        for (int i = 0; i < 4; ++i) sums_[part / 4][part % 4][i] += c[i];
      }
    }
  }

  T sums_[2][4][4] = {};
};

}  // namespace caulk::gpu
