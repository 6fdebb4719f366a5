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

constexpr int kThreads = 128;

// Leaves a thread about three times the registers that its row takes.
template <class T, int kSize>
constexpr int kResidentBlocks =
    std::min<int>(512 / (3 * kSize * sizeof(T) / 4 + 6) + (sizeof(T) == 8 ? 1 : 0), 8);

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

  // A group past the last item still takes part, as if in a matrix of no rows.
  struct Item {
    int64_t index = int64_t{blockIdx.x} * kGroups + group();
    bool exists;
    int n;

    CAULK_DEVICE Item(int64_t items, int order) : exists(index < items), n(exists ? order : 0) {
      if (!exists) index = 0;
    }
  };

  // Leaves the factor in the tile.
  static CAULK_DEVICE void factor(const cholesky::Factoring& f, const Item& item) {
    const int n = item.n;
    const MatrixView<const T> a = matrix_of<const T>(f.a, item.index);
    const T shift = G::lane() < n ? f.jitter_of<T>(item.index) : 1;
    T row[kSize];
    G::load_row(a, {n, n, !f.symmetrizes}, shift, tile(), row);
    if (f.symmetrizes) {
      CAULK_UNROLL
      for (int j = 0; j < kSize; ++j) row[j] = row[j] * T{0.5} + tile().at[G::lane()][j] * T{0.5};
    }
    G::factor(row, kSize, shared_memory<Shared>().columns[group()]);
    G::put_row(row, G::lane() + 1, tile());

    const T diagonal = G::lane() < n ? tile().at[G::lane()][G::lane()] : 1;
    const int status = any_in_wave(std::isnan(diagonal)) ? handle_failures(f, diagonal) : 0;
    T log_diagonal = 0;
    if (f.log_determinants != nullptr)
      log_diagonal = G::reduce(std::log(diagonal), [](T x, T y) { return x + y; });
    if (item.exists && G::lane() == 0) f.report(item.index, status, log_diagonal);
    G::store(tile(), {n, n, !f.zeroes_upper}, matrix_of<T>(f.factor, item.index));
  }

  // Returns the group's status.
  static CAULK_DEVICE int handle_failures(const cholesky::Factoring& f, T diagonal) {
    const int first =
        G::reduce(std::isnan(diagonal) ? G::lane() : kSize, [](int x, int y) { return x < y ? x : y; });
    CAULK_UNROLL_BY(1)
    for (int j = 0; j <= G::lane() && first < kSize && f.fills_failures; ++j)
      tile().at[j][G::lane()] = not_a_number<T>();
    sync_wave();
    return first < kSize ? first + 1 : 0;
  }

  static CAULK_DEVICE T read_side(const cholesky::Solving& s, int64_t index, int n, int64_t side) {
    return G::lane() < n && side < s.right_sides ? matrix_of<const T>(s.b, index)(G::lane(), side) : 0;
  }

  // The caller reads the first side along with the matrix, so that it waits for memory only once.
  static CAULK_DEVICE void solve(const cholesky::Solving& s, int64_t index, int n, int64_t first_side,
                                 int sides, T next) {
    const MatrixView<T> x = matrix_of<T>(s.x, index).from(G::lane(), first_side);
    const T inverse = G::inverse_diagonal(tile(), n, s.has_unit_diagonal);
    for (int side = 0; side < sides; ++side) {
      const bool exists = G::lane() < n && first_side + side < s.right_sides;
      T v[1] = {next};
      if (side + 1 < sides) next = read_side(s, index, n, first_side + side + 1);
      if (s.ascends) G::template substitute<false>(tile(), inverse, v);
      if (s.log_densities != nullptr) {
        const T term = exists ? cholesky::density_term(v[0], tile().at[G::lane()][G::lane()]) : 0;
        const T sum = G::reduce(term, [](T one, T other) { return one + other; });
        if (exists && G::lane() == 0) static_cast<T*>(s.log_densities)[index] = sum;
      }
      if (s.descends) G::template substitute<true>(tile(), inverse, v);
      if (exists) x(0, side) = v[0];
    }
  }
};

template <class T, int kSize, bool kSolves>
CAULK_KERNEL(kThreads, kResidentBlocks<T, kSize>) factor(CAULK_PARAMS Job job) {
  using S = Small<T, kSize>;
  const typename S::Item item(job.batch, job.n);
  const T first = kSolves ? S::read_side(job.solving, item.index, item.n, 0) : 0;
  S::factor(job.factoring, item);
  if constexpr (kSolves)
    S::solve(job.solving, item.index, item.n, 0, static_cast<int>(job.solving.right_sides), first);
}

template <class T, int kSize>
CAULK_KERNEL(kThreads) solve(CAULK_PARAMS Job job) {
  using S = Small<T, kSize>;
  const int64_t parts = ceil_div(job.solving.right_sides, kSidesInAnItem);
  const int sides = parts > 1 ? kSidesInAnItem : static_cast<int>(job.solving.right_sides);
  const typename S::Item item(job.batch * parts, job.n);
  const int64_t index = parts > 1 ? item.index / parts : item.index;
  const int64_t first_side = (item.index - index * parts) * kSidesInAnItem;
  const T first = S::read_side(job.solving, index, item.n, first_side);
  S::load(matrix_of<const T>(job.solving.factor, index), {item.n, item.n, true}, S::tile());
  S::solve(job.solving, index, item.n, first_side, sides, first);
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
