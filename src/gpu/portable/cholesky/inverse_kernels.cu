// The inverse, and the density's gradients, for real matrices that fit one tile.
//
// Work: a matrix has a lane for each kColumns of its columns, which lie kLanes apart. A lane finds its
// columns of W = L^-1, and then those of W' W. Every entry that it reads from shared memory serves all its
// columns, and those reads are what bounds the time.
//
// Data: the factor is read once, into shared memory, where W then takes its place. The result is symmetric,
// bit for bit, so it goes from registers to whichever axis is contiguous.
//
// Synchronisation: the lanes of a matrix lie within a wave, and matrices share nothing.
#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/tile.cuh"

namespace caulk::gpu {
namespace {

using cholesky::Job;

constexpr int kThreads = 64;

template <class T, int kSize, int kColumns>
class Inverter {
  using G = Group<T, kSize>;
  static constexpr int kCount = kVectorElements<T>;
  using Vector = Pack<T, kCount>;

 public:
  static constexpr int kLanes = G::kLanes / kColumns;
  static constexpr int kMatrices = kThreads / kLanes;
  static_assert(kSize % kCount == 0);

  // Its size puts neighbouring matrices in other banks.
  struct Matrix {
    AlignedTile<T, G::kLanes> tile;
    Vector x[G::kLanes / kCount | 1];
  };

  struct Shared {
    Matrix matrices[kMatrices];
  };

  // A matrix past the last still takes part, as if it had no rows.
  CAULK_DEVICE explicit Inverter(const Job& job)
      : job_(job),
        exists_(index_of(threadIdx.x / kLanes) < job.batch),
        index_(exists_ ? index_of(threadIdx.x / kLanes) : 0),
        n_(exists_ ? job.n : 0),
        own_(shared_memory<Shared>().matrices[threadIdx.x / kLanes]) {}

  // All loads are on their way before the first is waited for.
  CAULK_DEVICE void run() {
    const cholesky::Deriving& d = job_.deriving;
    const bool is_gradient = d.kind == cholesky::Deriving::Kind::kDensityGradient;
    const T weight = is_gradient ? static_cast<const T*>(d.weights)[index_] : 1;
    CAULK_UNROLL
    for (int c = 0; c < kColumns; ++c)
      x_[c] = is_gradient && column(c) < n_ ? static_cast<const T*>(d.x)[index_ * n_ + column(c)] : 0;
    load_factors();
    invert_diagonal();
    const bool has_failed = std::isnan(own_.tile.at[job_.n - 1][job_.n - 1]);
    const bool is_zero = is_gradient && cholesky::has_no_gradients(has_failed, weight);
    invert_factor();
    write_result(is_gradient ? weight * T{-0.5} : 1, is_zero);
    CAULK_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      if (d.db != nullptr && column(c) < n_)
        static_cast<T*>(d.db)[index_ * n_ + column(c)] = is_zero ? 0 : -weight * x_[c];
    }
  }

 private:
  static CAULK_DEVICE int64_t index_of(unsigned matrix) { return int64_t{blockIdx.x} * kMatrices + matrix; }
  static CAULK_DEVICE int column(int c) { return anew(static_cast<int>(threadIdx.x % kLanes)) + c * kLanes; }

  // The lanes of kColumns matrices together are a group, with a lane for each row.
  CAULK_DEVICE void load_factors() const {
    const unsigned first = threadIdx.x / G::kLanes * kColumns;
    typename G::Fetched fetched[kColumns];
    CAULK_UNROLL
    for (int m = 0; m < kColumns; ++m) {
      const bool exists = index_of(first + m) < job_.batch;
      const int n = exists ? job_.n : 0;
      fetched[m] =
          G::fetch(matrix_of<const T>(job_.solving.factor, exists ? index_of(first + m) : 0), {n, n, true});
    }
    CAULK_UNROLL
    for (int m = 0; m < kColumns; ++m) G::put(fetched[m], shared_memory<Shared>().matrices[first + m].tile);
  }

  // The lanes also share x.
  CAULK_DEVICE void invert_diagonal() const {
    CAULK_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      T& entry = own_.tile.at[column(c)][column(c)];
      entry = column(c) < n_ ? reciprocal(entry) : 1;
      own_.x[column(c) / kCount].at[column(c) % kCount] = x_[c];
    }
    sync_wave();
  }

  // Column c is zero above row c kLanes, so those rows take no work and no registers.
  CAULK_DEVICE void invert_factor() {
    CAULK_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      CAULK_UNROLL
      for (int i = 0; i < kSize; ++i)
        w_[c][i] = i >= c * kLanes && i < (c + 1) * kLanes && i == column(c) ? 1 : 0;
    }
    CAULK_UNROLL
    for (int k = 0; k < kSize; ++k) {
      CAULK_UNROLL
      for (int v = 0; v < kSize / kCount; ++v) {
        if (v < k / kCount) continue;
        const Vector factor = reinterpret_cast<const Vector*>(own_.tile.at[k])[v];
        CAULK_UNROLL
        for (int e = 0; e < kCount * kColumns; ++e) {
          const int c = e / kCount;
          const int i = v * kCount + e % kCount;
          if (i == k && k >= c * kLanes) w_[c][k] *= factor.at[e % kCount];
          if (i > k && k >= c * kLanes) w_[c][i] -= factor.at[e % kCount] * w_[c][k];
        }
      }
    }
    sync_wave();
    CAULK_UNROLL
    for (int e = 0; e < kColumns * kSize; ++e) {
      if (e % kSize >= e / kSize * kLanes)
        own_.tile.at[e % kSize][column(e / kSize)] = w_[e / kSize][e % kSize];
    }
    sync_wave();
  }

  // It is scale (W' W - x x'). An entry and its mirror image add the same terms in the same order.
  CAULK_DEVICE void write_result(T scale, bool is_zero) const {
    const MatrixView<T> given = matrix_of<T>(job_.deriving.result, index_);
    const MatrixView<T> result = given.is_column_major() ? given.transposed() : given;
    const int32_t stride = in_register(static_cast<int32_t>(result.row_stride));
    T* tops[kColumns];
    int rows[kColumns];
    CAULK_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      tops[c] = &result(0, column(c));
      rows[c] = in_register(column(c) < n_ ? n_ : 0);
    }
    CAULK_UNROLL
    for (int v = 0; v < kSize / kCount; ++v) {
      const Vector x = own_.x[v];
      T sums[kColumns][kCount];
      CAULK_UNROLL
      for (int e = 0; e < kCount * kColumns; ++e)
        sums[e / kCount][e % kCount] = -x.at[e % kCount] * x_[e / kCount];
      CAULK_UNROLL
      for (int k = 0; k < kSize; ++k) {
        if (k < v * kCount) continue;
        const Vector row = reinterpret_cast<const Vector*>(own_.tile.at[k])[v];
        CAULK_UNROLL
        for (int e = 0; e < kCount * kColumns; ++e) {
          T& sum = sums[e / kCount][e % kCount];
          if (k >= e / kCount * kLanes && k >= v * kCount + e % kCount)
            sum = std::fma(row.at[e % kCount], w_[e / kCount][k], sum);
        }
      }
      CAULK_UNROLL
      for (int e = 0; e < kCount * kColumns; ++e) {
        const int c = e % kColumns;
        const int i = v * kCount + e / kColumns;
        T* to = moved(tops[c], stride, i);
        const T value = is_zero ? 0 : sums[c][e / kColumns] * scale;
        if (i < anew(rows[c])) *to = value;
      }
    }
  }

  const Job& job_;
  const bool exists_;
  const int64_t index_;
  const int n_;
  Matrix& own_;
  T x_[kColumns];
  T w_[kColumns][kSize];
};

template <class T, int kSize, int kColumns>
CAULK_KERNEL(kThreads, kSize * kColumns * sizeof(T) > 128 ? 8 : 12) invert(CAULK_PARAMS Job job) {
  Inverter<T, kSize, kColumns>(job).run();
}

template <class T, int kSize, int kColumns>
InverseKernel instantiate() {
  using I = Inverter<T, kSize, kColumns>;
  return {kernel_of<Job, invert<T, kSize, kColumns>>(kThreads, sizeof(typename I::Shared)), I::kLanes};
}

template <class T, int kSize, int... kLarger>
InverseKernel smallest_of(int n) {
  if constexpr (sizeof...(kLarger) > 0) {
    if (n > kSize) return smallest_of<T, kLarger...>(n);
  }
  // Fewer than eight lanes would write parts of sectors, and two columns of doubles take too many registers.
  return instantiate<T, kSize, sizeof(T) == 4 && kSize >= 16 ? 2 : 1>();
}

}  // namespace

InverseKernel inverse_kernel(Scalar scalar, int n) {
  if (scalar == Scalar::kF32) return smallest_of<float, 4, 8, 16, 24, kTileOrder>(n);
  return smallest_of<double, 4, 8, 16, 24, kTileOrder>(n);
}

}  // namespace caulk::gpu
