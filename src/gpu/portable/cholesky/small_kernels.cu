// Matrices that fit one tile.
//
// Work: a group of 4 to 32 lanes takes a matrix, a row to a lane. Data: the matrix is read once and written
// once, and is in registers in between. Synchronisation: groups share nothing, and a group lies within a
// wave.
#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/tile.cuh"

namespace caulk::gpu {
namespace {

using cholesky::Job;
using cholesky::view_of;

constexpr int kThreads = 128;

template <class T, int kSize>
struct Small : Group<T, kSize> {
  using G = Group<T, kSize>;
  static constexpr int kGroups = kThreads / G::kLanes;

  struct Shared {
    typename G::Columns columns[kGroups];
    typename G::Tile tiles[kGroups];
  };

  static CAULK_DEVICE int group() { return static_cast<int>(threadIdx.x / G::kLanes); }
  static CAULK_DEVICE typename G::Tile& tile() { return shared_memory<Shared>().tiles[group()]; }

  // Calls `body(item, n)`. A group past the last item still takes part, as if in a matrix of no rows.
  template <class Body>
  static CAULK_DEVICE void for_each_item(int64_t items, int n, Body body) {
    for (int64_t first = int64_t{blockIdx.x} * kGroups; first < items;
         first += int64_t{gridDim.x} * kGroups) {
      const bool exists = first + group() < items;
      body(exists ? first + group() : 0, exists ? n : 0, exists);
    }
  }

  // Leaves the factor in the tile.
  static CAULK_DEVICE void factor(const cholesky::Factoring& f, int64_t index, int n, bool exists) {
    const MatrixView<const T> a = view_of<const T>(f.a, index);
    const T shift = G::lane() < n ? f.jitter_of<T>(index) : 1;
    T row[kSize];
    G::load_row(a, {n, n, true}, tile(), row);
    if (f.symmetrizes) G::symmetrize(a, {n, n, true}, tile(), row);
    const T diagonal = G::factor(row, shift, shared_memory<Shared>().columns[group()]);

    // Every pivot after a failed one fails too, so the last says whether any did.
    const bool has_failed = std::isnan(shuffle(diagonal, kSize - 1, G::kLanes));
    int status = 0;
    if (any_in_wave(has_failed)) {
      status =
          G::reduce(std::isnan(diagonal) ? G::lane() + 1 : n, [](int x, int y) { return x < y ? x : y; });
      CAULK_UNROLL
      for (T& entry : row) entry = has_failed && f.fills_failures ? not_a_number<T>() : entry;
    }
    T log_diagonal = 0;
    if (f.log_determinants != nullptr)
      log_diagonal = G::reduce(std::log(diagonal), [](T x, T y) { return x + y; });
    if (exists && G::lane() == 0) f.report(index, has_failed ? status : 0, log_diagonal);

    G::put_row(row, G::lane() + 1, tile());
    G::store(tile(), {n, n, !f.zeroes_upper}, view_of<T>(f.factor, index));
  }

  static CAULK_DEVICE void solve(const cholesky::Solving& s, int64_t index, int n, int64_t first_side,
                                 int sides) {
    const MatrixView<const T> b = view_of<const T>(s.b, index).from(G::lane(), first_side);
    const MatrixView<T> x = view_of<T>(s.x, index).from(G::lane(), first_side);
    const T inverse = G::inverse_diagonal(tile(), n);
    for (int side = 0; side < sides; ++side) {
      const bool exists = G::lane() < n && first_side + side < s.right_sides;
      T v[1] = {exists ? b(0, side) : 0};
      G::template substitute<false>(tile(), inverse, v);
      G::template substitute<true>(tile(), inverse, v);
      if (exists) x(0, side) = v[0];
    }
  }
};

template <class T, int kSize, bool kSolves>
CAULK_KERNEL(kThreads) factor(CAULK_PARAMS Job job) {
  using S = Small<T, kSize>;
  S::for_each_item(job.batch, job.n, [&](int64_t index, int n, bool exists) {
    S::factor(job.factoring, index, n, exists);
    if constexpr (kSolves) S::solve(job.solving, index, n, 0, static_cast<int>(job.solving.right_sides));
  });
}

template <class T, int kSize>
CAULK_KERNEL(kThreads) solve(CAULK_PARAMS Job job) {
  using S = Small<T, kSize>;
  const int64_t parts = ceil_div(job.solving.right_sides, kSidesInAnItem);
  const int sides = parts > 1 ? kSidesInAnItem : static_cast<int>(job.solving.right_sides);
  S::for_each_item(job.batch * parts, job.n, [&](int64_t item, int n, bool /*exists*/) {
    const int64_t index = parts > 1 ? item / parts : item;
    S::load(view_of<const T>(job.solving.factor, index), {n, n, true}, S::tile());
    S::solve(job.solving, index, n, (item - index * parts) * kSidesInAnItem, sides);
  });
}

template <class T, int kSize, int... kLarger>
SmallKernels smallest_of(int n) {
  if constexpr (sizeof...(kLarger) > 0) {
    if (n > kSize) return smallest_of<T, kLarger...>(n);
  }
  constexpr std::size_t kShared = sizeof(typename Small<T, kSize>::Shared);
  return {kernel_of<Job, factor<T, kSize, false>>(kThreads, kShared),
          kernel_of<Job, factor<T, kSize, true>>(kThreads, kShared),
          kernel_of<Job, solve<T, kSize>>(kThreads, kShared), Group<T, kSize>::kLanes};
}

template <class T>
SmallKernels kernels_for(int n) {
  return smallest_of<T, 2, 3, 4, 6, 8, 12, 16, 24, kTileOrder>(n);
}

}  // namespace

SmallKernels small_kernels(Scalar scalar, int n) {
  if (scalar == Scalar::kF32) return kernels_for<float>(n);
  return kernels_for<double>(n);
}

}  // namespace caulk::gpu
