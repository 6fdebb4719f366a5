// Matrices so small that their lines are shorter than a memory sector, lying end to end.
//
// Work: a thread factors a matrix. Data: the block's matrices are one run of memory, which it copies to
// shared memory and back with every access coalesced. Synchronisation: a barrier on each side of the
// factoring.
#include <cmath>
#include <cstdint>

#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/tile.cuh"

namespace caulk::gpu {
namespace {

using cholesky::Factoring;
using cholesky::Job;

constexpr int kThreads = 64;

template <class T, int kOrder>
struct Tiny {
  static constexpr int kEntries = kOrder * kOrder;

  // The odd pitch puts each thread's matrix in other banks.
  struct Shared {
    T matrices[kThreads][kEntries | 1];
  };

  template <class Matrices>
  static CAULK_DEVICE int place_of(const Matrices& m, int row, int column) {
    return row * static_cast<int>(m.row_stride) + column * static_cast<int>(m.column_stride);
  }

  // Calls `body(turn, index in the run, shared copy)` for this thread's share of the run.
  template <class Body>
  static CAULK_DEVICE void for_each_entry(int matrices, Body body) {
    matrices = anew(matrices);
    CAULK_UNROLL
    for (int turn = 0; turn < kEntries; ++turn) {
      const unsigned i = turn * kThreads + threadIdx.x;
      if (i < static_cast<unsigned>(matrices * kEntries))
        body(turn, i, shared_memory<Shared>().matrices[i / kEntries][i % kEntries]);
    }
  }

  // A bit for each place that the run may write.
  static CAULK_DEVICE uint64_t written_places(const Factoring& f) {
    uint64_t by_rows = 0;
    uint64_t by_columns = 0;
    CAULK_UNROLL
    for (int i = 0; i < kEntries; ++i) (i / kOrder >= i % kOrder ? by_rows : by_columns) |= uint64_t{1} << i;
    CAULK_UNROLL
    for (int i = 0; i < kEntries; i += kOrder + 1) by_columns |= uint64_t{1} << i;
    if (f.zeroes_upper) return by_rows | by_columns;
    return f.factor.column_stride == 1 ? by_rows : by_columns;
  }

  static CAULK_DEVICE void factor(const Factoring& f, int64_t index, T* matrix) {
    const T jitter = f.jitter_of<T>(index);
    T l[kOrder][kOrder];
    T inverses[kOrder];
    int status = 0;
    T log_diagonal = 0;
    CAULK_UNROLL
    for (int i = 0; i < kOrder; ++i) {
      CAULK_UNROLL
      for (int j = 0; j <= i; ++j) {
        T entry = matrix[place_of(f.a, i, j)];
        if (f.symmetrizes) entry = entry * T{0.5} + matrix[place_of(f.a, j, i)] * T{0.5};
        if (i == j) entry += jitter;
        CAULK_UNROLL
        for (int k = 0; k < j; ++k) entry -= l[i][k] * l[j][k];
        if (i == j) inverses[i] = inverse_pivot_root(entry);
        l[i][j] = entry * inverses[j];
      }
      if (status == 0 && std::isnan(l[i][i])) status = i + 1;
      if (f.log_determinants != nullptr) log_diagonal += std::log(l[i][i]);
    }
    f.report(index, status, log_diagonal);
    const bool fills = status != 0 && f.fills_failures;
    CAULK_UNROLL
    for (int i = 0; i < kEntries; ++i) {
      const int row = i / kOrder;
      const int column = i % kOrder;
      matrix[place_of(f.factor, row, column)] =
          column > row ? 0 : (fills ? not_a_number<T>() : l[row][column]);
    }
  }
};

template <class T, int kOrder>
CAULK_KERNEL(kThreads) factor(CAULK_PARAMS Job job) {
  using M = Tiny<T, kOrder>;
  const Factoring& f = job.factoring;
  const int64_t first = int64_t{blockIdx.x} * kThreads;
  const int matrices = job.batch - first < kThreads ? static_cast<int>(job.batch - first) : kThreads;

  // Through registers, so that all of a thread's loads are on their way before it waits for the first.
  const T* from = static_cast<const T*>(f.a.data) + first * M::kEntries;
  T entries[M::kEntries] = {};
  M::for_each_entry(matrices, [&](int turn, unsigned i, T& /*copy*/) { entries[turn] = from[i]; });
  M::for_each_entry(matrices, [&](int turn, unsigned /*i*/, T& copy) { copy = entries[turn]; });
  sync_block();
  if (static_cast<int>(threadIdx.x) < matrices)
    M::factor(f, first + threadIdx.x, shared_memory<typename M::Shared>().matrices[threadIdx.x]);
  sync_block();

  T* to = static_cast<T*>(f.factor.data) + first * M::kEntries;
  const uint64_t written = M::written_places(f);
  M::for_each_entry(matrices, [&](int /*turn*/, unsigned i, const T& copy) {
    if ((written & uint64_t{1} << i % M::kEntries) != 0) to[i] = copy;
  });
}

template <class T, int kOrder = 1>
Kernel<Job> kernel_for(int n) {
  if constexpr (kOrder < kMostTinyOrder) {
    if (n > kOrder) return kernel_for<T, kOrder + 1>(n);
  }
  return kernel_of<Job, factor<T, kOrder>>(kThreads, sizeof(typename Tiny<T, kOrder>::Shared));
}

}  // namespace

Kernel<Job> tiny_kernel(Scalar scalar, int n) {
  if (scalar == Scalar::kF32) return kernel_for<float>(n);
  return kernel_for<double>(n);
}

}  // namespace caulk::gpu
