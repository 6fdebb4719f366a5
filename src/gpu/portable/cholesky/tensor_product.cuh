// The product of two rows of tiles, U V', on tensor cores.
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
  // Both have kTileOrder rows, and the same strides.
  CAULK_DEVICE TensorProduct(MatrixView<const T> u, MatrixView<const T> v, int terms)
      : u_(u), v_(v), terms_(terms), layout_(layout_of(u, v, terms)) {}

  // Each step's loads overlap the last one's products.
  CAULK_DEVICE void run(AlignedTile<T, kTileOrder>& result) {
    int k = terms_ - round_up(terms_, kStep);
    Block u = load(u_, k);
    Block v = load(v_, k);
    CAULK_UNROLL_BY(1)
    for (k += kStep; k <= terms_; k += kStep) {
      const Block last_u = u;
      const Block last_v = v;
      if (k < terms_) {
        u = load(u_, k);
        v = load(v_, k);
      }
      add(last_u, last_v);
    }
    sync_wave();
    CAULK_UNROLL
    for (int j = 0; j < 8; ++j) {
      CAULK_UNROLL
      for (int i = 0; i < 4; ++i)
        result.at[8 * t() + j][4 * g() + i] = sums_[i / 2][j % 4][i % 2 * 2 + j / 4];
    }
    sync_wave();
  }

 private:
  enum class Layout : std::uint8_t { kVectorsInRows, kVectorsInColumns, kAny };

  struct Block {
    T at[4][kDepth];
  };

  static CAULK_DEVICE int g() { return Group<T, kTileOrder>::lane() / 4; }
  static CAULK_DEVICE int t() { return Group<T, kTileOrder>::lane() % 4; }

  // Steps end at the last term, so it is there that they must be aligned.
  static CAULK_DEVICE Layout layout_of(MatrixView<const T> u, MatrixView<const T> v, int terms) {
    const auto address = [&](MatrixView<const T> m) {
      return reinterpret_cast<std::uintptr_t>(&m(0, terms));
    };
    if ((address(u) | address(v)) % sizeof(Vector) != 0) return Layout::kAny;
    if (u.column_stride == 1 && u.row_stride % kDepth == 0) return Layout::kVectorsInRows;
    return u.row_stride == 1 && u.column_stride % kDepth == 0 ? Layout::kVectorsInColumns : Layout::kAny;
  }

  // The first step may begin before the first term.
  CAULK_DEVICE Block load(MatrixView<const T> matrix, int first) const {
    const int k = first + kDepth * t();
    Block block;
    if (layout_ == Layout::kAny || first < 0) {
      CAULK_UNROLL
      for (int e = 0; e < 4 * kDepth; ++e)
        block.at[e % 4][e / 4] = k + e / 4 >= 0 ? matrix(4 * g() + e % 4, k + e / 4) : 0;
      return block;
    }
    const T* corner = &matrix(4 * g(), k);
    if (layout_ == Layout::kVectorsInRows) {
      CAULK_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Vector vector = *reinterpret_cast<const Vector*>(corner + i * matrix.row_stride);
        CAULK_UNROLL
        for (int d = 0; d < kDepth; ++d) block.at[i][d] = vector.at[d];
      }
      return block;
    }
    CAULK_UNROLL
    for (int e = 0; e < 4 * kDepth; e += kDepth) {
      const Vector vector = *reinterpret_cast<const Vector*>(corner + e / 4 * matrix.column_stride + e % 4);
      CAULK_UNROLL
      for (int i = 0; i < kDepth; ++i) block.at[e % 4 + i][e / 4] = vector.at[i];
    }
    return block;
  }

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

  const MatrixView<const T> u_, v_;
  const int terms_;
  const Layout layout_;
  T sums_[2][4][4] = {};
};

}  // namespace caulk::gpu
