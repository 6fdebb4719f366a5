// A square tile in the hands of a group of lanes: each holds one row in registers. Shared memory lies between
// those and global memory, so that global accesses run along whichever axis is contiguous.
//
// Every lane of a wave must call these together. Each waits for its group before it overwrites shared memory,
// and again before anyone reads what it wrote.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "gpu/portable/elementwise.cuh"
#include "gpu/vendor/intrinsics.cuh"
#include "ops/cholesky/job.hpp"

namespace caulk::gpu {

using cholesky::MatrixView;

template <class T, class Matrices>
CAULK_DEVICE MatrixView<T> matrix_of(const Matrices& matrices, int64_t index) {
  MatrixView<T> view = cholesky::view_of<T>(matrices, index);
  view.data = in_global_memory(view.data);
  return view;
}

// By `count` strides, as one multiply-add of 32 bits into 64.
template <class T>
CAULK_DEVICE T* moved(T* pointer, int32_t stride, int count) {
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(pointer) +
                              int64_t{stride} * static_cast<int32_t>(count * sizeof(T)));
}

// A pivot needs no test, since any bad one times this is NaN, and so is every later pivot. The product with
// zero is what makes an infinite one spread.
template <class Real>
CAULK_DEVICE Real inverse_pivot_root(Real pivot) {
  return inverse_root(std::fma(pivot, Real{0}, pivot));
}

// How many elements one 16-byte access moves.
template <class T>
inline constexpr int kVectorElements = 16 / sizeof(T);

// [column][row]. With the odd pitch, a group reads along either axis without bank conflicts.
template <class T, int kLanes, int kPitch = kLanes + 1>
struct alignas(kPitch % kVectorElements<T> == 0 ? 16 : alignof(T)) SharedTile {
  T at[kLanes][kPitch];
};

// For a tile whose columns every lane reads in whole vectors.
template <class T, int kLanes>
using AlignedTile = SharedTile<T, kLanes, kLanes + kVectorElements<T>>;

// The entries of a tile that exist.
struct TileShape {
  int rows, columns;
  bool is_lower;  // only those on and under the diagonal
  bool is_upper = false;

  [[nodiscard]] CAULK_DEVICE TileShape transposed() const { return {columns, rows, is_upper, is_lower}; }
};

// The first tile is the one that may be small. Its column then costs only its share, whereas a small last row
// of tiles would leave lanes idle and cost as much as a whole one.
template <int kOrder>
class Tiles {
 public:
  CAULK_DEVICE explicit Tiles(int n) : n_(n), count_(ceil_div(n, kOrder)), shortfall_(count_ * kOrder - n) {}

 protected:
  CAULK_DEVICE int start_of(int tile) const { return tile == 0 ? 0 : tile * kOrder - shortfall_; }
  CAULK_DEVICE int order_of(int tile) const { return tile == 0 ? kOrder - shortfall_ : kOrder; }
  CAULK_DEVICE TileShape shape_of(int r, int c) const { return {order_of(r), order_of(c), r == c}; }

  template <class Element>
  CAULK_DEVICE MatrixView<Element> tile_of(MatrixView<Element> matrix, int r, int c) const {
    return matrix.from(start_of(r), start_of(c));
  }

  const int n_, count_, shortfall_;
};

template <class T, int kSize>
struct Group {
  using Real = RealOf<T>;
  using Row = T[kSize];
  static constexpr int kLanes = std::bit_ceil(static_cast<unsigned>(kSize));
  using Tile = SharedTile<T, kLanes>;

  // Shuffles cost one access an element, and shared memory one a vector but also a wait.
  static constexpr bool kSharesColumns = kSize > 16;
  static constexpr int kExitEvery = 8;  // columns; more branches would keep them from overlapping
  struct Columns {
    Pack<T, kVectorElements<T>> vectors[kSharesColumns ? 2 : 1]
                                       [kSharesColumns ? kLanes / kVectorElements<T> : 1];
  };

  static CAULK_DEVICE int lane() { return static_cast<int>(threadIdx.x % kLanes); }

  static CAULK_DEVICE T from_lane(T value, int source) {
    if constexpr (kIsComplex<T>) {
      return {shuffle(value.re, source, kLanes), shuffle(value.im, source, kLanes)};
    } else {
      return shuffle(value, source, kLanes);
    }
  }

  // A tile on its way to shared memory. Nothing waits for its loads until it is put there.
  struct Fetched {
    T values[kSize];
    bool is_column_major;
  };

  // What does not exist becomes zero.
  static CAULK_DEVICE Fetched fetch(MatrixView<const T> view, TileShape shape) {
    const Lines<const T> lines(view, shape);
    Fetched fetched;
    fetched.is_column_major = view.is_column_major();
    CAULK_UNROLL
    for (int i = 0; i < kSize; ++i) fetched.values[i] = lines.has(i) ? lines[i] : T{};
    return fetched;
  }

  template <class Shared>
  static CAULK_DEVICE void put(const Fetched& fetched, Shared& tile) {
    sync_wave();
    put_lines(fetched.values, 0, fetched.is_column_major, tile);
    sync_wave();
  }

  // The same two in one, and in pieces where a whole tile would take too many registers.
  template <class Shared>
  static CAULK_DEVICE void load(MatrixView<const T> view, TileShape shape, Shared& tile) {
    constexpr int kAtOnce = std::min<int>(kSize, 256 / sizeof(T));
    Lines<const T> lines(view, shape);
    CAULK_UNROLL
    for (int first = 0; first < kSize; first += kAtOnce) {
      T values[kAtOnce];
      CAULK_UNROLL
      for (int i = 0; i < kAtOnce; ++i) values[i] = lines.has(first + i) ? lines[first + i] : T{};
      if (first == 0) sync_wave();
      put_lines(values, first, view.is_column_major(), tile);
    }
    sync_wave();
  }

  static CAULK_DEVICE void store(const Tile& tile, TileShape shape, MatrixView<T> view) {
    const Lines<T> lines(view, shape);
    const T* from = view.is_column_major() ? &tile.at[0][lane()] : &tile.at[lane()][0];
    const int step = anew(view.is_column_major() ? kLanes + 1 : 1);
    CAULK_UNROLL
    for (int line = 0; line < kSize; ++line) {
      const T value = from[line * step];
      if (lines.has(line)) lines[line] = value;
    }
  }

  static CAULK_DEVICE void fill(T value, TileShape shape, MatrixView<T> view) {
    const Lines<T> lines(view, shape);
    CAULK_UNROLL
    for (int line = 0; line < kSize; ++line) {
      if (lines.has(line)) lines[line] = value;
    }
  }

  // Adds `shift` to the lane's entry on the tile's diagonal. Past the edge of a matrix, that should be 1.
  static CAULK_DEVICE void load_shifted(MatrixView<const T> view, TileShape shape, Real shift, Tile& tile) {
    load(view, shape, tile);
    tile.at[lane()][lane()] = tile.at[lane()][lane()] + from_real<T>(shift);
  }

  static CAULK_DEVICE void load_row(MatrixView<const T> view, TileShape shape, Real shift, Tile& tile,
                                    Row& row) {
    load_shifted(view, shape, shift, tile);
    CAULK_UNROLL
    for (int j = 0; j < kSize; ++j) row[j] = tile.at[j][lane()];
  }

  // Entries from `end` on become zero.
  template <class Shared>
  static CAULK_DEVICE void put_row(const Row& row, int end, Shared& tile) {
    end = anew(end);
    sync_wave();
    CAULK_UNROLL
    for (int j = 0; j < kSize; ++j) tile.at[j][lane()] = j < end ? row[j] : T{};
    sync_wave();
  }

  // The mean of the row and of the same in the adjoint.
  static CAULK_DEVICE void symmetrize(MatrixView<const T> mirror, TileShape shape, Real shift, Tile& tile,
                                      Row& row) {
    load_shifted(mirror.transposed(), shape, shift, tile);
    CAULK_UNROLL
    for (int j = 0; j < kSize; ++j) row[j] = row[j] * Real{0.5} + conjugate(tile.at[j][lane()]) * Real{0.5};
  }

  // Factors the first `order` columns of the lower triangle, or a few more. What lies above the diagonal is
  // ignored, and left as anything.
  // With kHurries the next pivot does not wait for shared memory, since its lane has all that it needs. That
  // shortens a lone tile's time, and takes registers.
  template <bool kHurries = false>
  static CAULK_DEVICE void factor(Row& row, int order, Columns& columns) {
    const int own = anew(lane());
    Real pivot = 0;
    CAULK_UNROLL
    for (int k = 0; k < kSize; ++k) {
      if (k % kExitEvery == 0 && k >= order) break;
      if (kIsComplex<T> && own == k) row[k] = from_real<T>(real_part(row[k]));
      if (!kHurries || k == 0) pivot = shuffle(real_part(row[k]), k, kLanes);
      row[k] = row[k] * inverse_pivot_root(pivot);
      if (kHurries && k + 1 < kSize)
        pivot = shuffle(real_part(row[k + 1] - row[k] * conjugate(row[k])), k + 1, kLanes);
      if constexpr (kSharesColumns) {
        // Two buffers, so that one wait serves for both the writes of this column and the reads of the last.
        T* column = reinterpret_cast<T*>(columns.vectors[k % 2]);
        column[lane()] = row[k];
        sync_wave();
        subtract_column(row, row[k], column, k + 1);
      } else {
        CAULK_UNROLL
        for (int j = k + 1; j < kSize; ++j) row[j] = row[j] - row[k] * conjugate(from_lane(row[k], j));
      }
    }
  }

  // row[j] -= multiple conj(column[j]) from j = `first` on. The column is in shared memory, and aligned.
  static CAULK_DEVICE void subtract_column(Row& row, T multiple, const T* column, int first) {
    constexpr int kCount = kVectorElements<T>;
    CAULK_UNROLL
    for (int v = 0; v < kSize / kCount; ++v) {
      if ((v + 1) * kCount <= first) continue;
      const auto vector = reinterpret_cast<const Pack<T, kCount>*>(column)[v];
      CAULK_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (v * kCount + i >= first)
          row[v * kCount + i] = row[v * kCount + i] - multiple * conjugate(vector.at[i]);
      }
    }
  }

  // Of a factored tile's entry on this lane's diagonal; 1 past the edge.
  template <class Shared>
  static CAULK_DEVICE T inverse_diagonal(const Shared& tile, int rows, bool is_unit = false) {
    return lane() < rows && !is_unit ? reciprocal(tile.at[lane()][lane()]) : from_real<T>(1);
  }

  // The lane's entry of L^-1 v or, if kAdjoint, of L^-H v, for some vectors v and a factored tile.
  template <bool kAdjoint, int kVectors>
  static CAULK_DEVICE void substitute(const Tile& tile, T inverse, T (&v)[kVectors]) {
    if (kAdjoint) inverse = conjugate(inverse);
    const int own = anew(lane());
    CAULK_UNROLL
    for (int turn = 0; turn < kSize - 1; ++turn) {
      const int k = kAdjoint ? kSize - 1 - turn : turn;
      const T entry = kAdjoint ? conjugate(tile.at[lane()][k]) : tile.at[k][lane()];
      CAULK_UNROLL
      for (T& value : v) {
        const T known = from_lane(value * inverse, k);
        if (kAdjoint ? own < k : own > k) value = value - entry * known;
      }
    }
    CAULK_UNROLL
    for (T& value : v) value = value * inverse;
  }

  template <class Value, class Combine>
  static CAULK_DEVICE Value reduce(Value value, Combine combine) {
    CAULK_UNROLL
    for (int distance = 1; distance < kLanes; distance *= 2)
      value = combine(value, shuffle_xor(value, distance));
    return value;
  }

 private:
  template <int kLines, class Shared>
  static CAULK_DEVICE void put_lines(const T (&values)[kLines], int first, bool are_columns, Shared& tile) {
    const int own = anew(lane());
    if (are_columns) {
      CAULK_UNROLL
      for (int i = 0; i < kLines; ++i) tile.at[first + i][own] = values[i];
    } else {
      CAULK_UNROLL
      for (int i = 0; i < kLines; ++i) tile.at[own][first + i] = values[i];
    }
  }

  // The lane's entry in each of a tile's contiguous lines: its columns, or else its rows.
  template <class Element>
  class Lines {
   public:
    CAULK_DEVICE Lines(MatrixView<Element> view, TileShape shape) {
      const bool are_columns = view.is_column_major();
      first_ = view.data +
               int64_t{lane()} * static_cast<int32_t>(are_columns ? view.row_stride : view.column_stride);
      stride_ = in_register(static_cast<int32_t>(are_columns ? view.column_stride : view.row_stride));
      const bool is_inside = lane() < (are_columns ? shape.rows : shape.columns);
      present_ = is_inside ? first_bits(are_columns ? shape.columns : shape.rows) : 0;
      if (shape.is_lower) present_ &= are_columns ? first_bits(lane() + 1) : ~first_bits(lane());
      if (shape.is_upper) present_ &= are_columns ? ~first_bits(lane()) : first_bits(lane() + 1);
      present_ = static_cast<uint32_t>(anew(static_cast<int>(present_)));
    }

    CAULK_DEVICE bool has(int line) const { return (present_ & 1U << line) != 0; }
    CAULK_DEVICE Element& operator[](int line) const { return *moved(first_, stride_, line); }

   private:
    static CAULK_DEVICE uint32_t first_bits(int count) {
      return static_cast<uint32_t>((uint64_t{1} << count) - 1);
    }

    Element* first_;
    int32_t stride_;
    uint32_t present_;
  };
};

}  // namespace caulk::gpu
