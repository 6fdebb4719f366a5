// Solves with few right-hand sides, for matrices of any order.
//
// Work: a block is a relay, and a lane takes one row of its wave's tile.
//
// Data: x holds what is known so far. A wave fetches each tile of the factor while it multiplies by the last,
// or waits for its turn, and has its tile of the diagonal ready from the start.
//
// Synchronisation: as in relay.cuh.
#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/relay.cuh"
#include "gpu/portable/cholesky/tile.cuh"

namespace caulk::gpu {
namespace {

using cholesky::Job;

constexpr int kMostWaves = 8;

// Substitutes down the factor and back up it, for kSides right-hand sides.
template <class T, int kSides>
class Solver : Tiles<kTileOrder> {
  using G = Group<T, kTileOrder>;
  static constexpr bool kFetchesAhead = !kIsComplex<T>;

 public:
  struct Shared {
    typename G::Tile diagonal, other;
  };

  CAULK_DEVICE Solver(const Job& job, int64_t index, int64_t first_side)
      : Tiles(job.n),
        s_(job.solving),
        sides_(s_.right_sides - first_side),
        factor_(matrix_of<const T>(s_.factor, index)),
        b_(matrix_of<const T>(s_.b, index).from(G::lane(), first_side)),
        x_(matrix_of<T>(s_.x, index).from(G::lane(), first_side)) {}

  CAULK_DEVICE void run(const SolveStep& step) const {
    if (s_.ascends && !step.has_ascended) substitute<false>(step.leg, b_);
    const bool is_ready = step.leg == kAllLegs || step.has_ascended || !s_.ascends;
    if (s_.descends && is_ready) substitute<true>(step.leg, s_.ascends ? x_.as_const() : b_);
  }

 private:
  static CAULK_DEVICE Shared& shared() { return shared_memory_of_wave<Shared>(); }

  CAULK_DEVICE bool exists(int r, int side) const { return G::lane() < order_of(r) && side < sides_; }

  CAULK_DEVICE void read(MatrixView<const T> from, int r, T (&v)[kSides]) const {
    CAULK_UNROLL
    for (int side = 0; side < kSides; ++side)
      v[side] = exists(r, side) ? s_.adjusted(from(start_of(r), side)) : T{};
  }

  template <bool kAdjoint>
  CAULK_DEVICE void substitute(int leg, MatrixView<const T> from) const {
    const auto place_of = [&](int tile) { return kAdjoint ? count_ - 1 - tile : tile; };
    // The factor's tile by which one of x counts against another.
    const auto with_link = [&](int tile, int known, auto use) {
      const int r = place_of(kAdjoint ? known : tile);
      const int c = place_of(kAdjoint ? tile : known);
      use(tile_of(factor_, r, c), shape_of(r, c));
    };
    T v[kSides];
    T inverse;
    typename G::Fetched next;
    const auto fetch = [&](int tile, int known) {
      if constexpr (kFetchesAhead) {
        if (known < tile)
          with_link(tile, known, [&](auto view, TileShape shape) { next = G::fetch(view, shape); });
      }
    };
    const auto begin = [&](int tile, bool is_resumed, bool finishes) {
      const int r = place_of(tile);
      read(is_resumed ? x_.as_const() : from, r, v);
      if (finishes) {
        G::load(tile_of(factor_, r, r), shape_of(r, r), shared().diagonal);
        inverse = G::inverse_diagonal(shared().diagonal, order_of(r), s_.has_unit_diagonal);
      }
      fetch(tile, first_known_in(leg));
    };
    const auto subtract = [&](int tile, int first, int end) {
      for (int known = first; known < end; ++known) {
        T x[kSides];
        read(x_.as_const(), place_of(known), x);
        if constexpr (kFetchesAhead) {
          G::put(next, shared().other);
        } else {
          with_link(tile, known, [&](auto view, TileShape shape) { G::load(view, shape, shared().other); });
        }
        fetch(tile, known + 1);
        subtract_product<kAdjoint>(shared().other, x, v);
      }
    };
    const auto end = [&](int tile, bool finishes) {
      if (finishes) G::template substitute<kAdjoint>(shared().diagonal, inverse, v);
      CAULK_UNROLL
      for (int side = 0; side < kSides; ++side) {
        if (exists(place_of(tile), side)) x_(start_of(place_of(tile)), side) = s_.adjusted(v[side]);
      }
    };
    run_relay(leg, count_, begin, subtract, end);
  }

  template <bool kAdjoint>
  static CAULK_DEVICE void subtract_product(const typename G::Tile& tile, const T (&x)[kSides],
                                            T (&v)[kSides]) {
    CAULK_UNROLL
    for (int k = 0; k < kTileOrder; ++k) {
      const T entry = kAdjoint ? conjugate(tile.at[G::lane()][k]) : tile.at[k][G::lane()];
      CAULK_UNROLL
      for (int side = 0; side < kSides; ++side) v[side] = v[side] - entry * G::from_lane(x[side], k);
    }
  }

  const cholesky::Solving& s_;
  const int64_t sides_;
  const MatrixView<const T> factor_, b_;
  const MatrixView<T> x_;
};

template <class T, int kSides>
CAULK_KERNEL((kMostWaves * kTileOrder), sizeof(T) == 4 ? 2 : 1) solve(CAULK_PARAMS SolveStep step) {
  const int64_t parts = ceil_div(step.job.solving.right_sides, kSides);
  follow_stream();
  Solver<T, kSides>(step.job, blockIdx.x / parts, blockIdx.x % parts * kSides).run(step);
}

// From x as it is between the two substitutions.
template <class T>
CAULK_KERNEL(kTileOrder) log_density(CAULK_PARAMS Job job) {
  using G = Group<T, kTileOrder>;
  const MatrixView<const T> factor = matrix_of<const T>(job.solving.factor, blockIdx.x);
  const MatrixView<T> x = matrix_of<T>(job.solving.x, blockIdx.x);
  T sum = 0;
  for (int i = G::lane(); i < job.n; i += kTileOrder) sum += cholesky::density_term(x(i, 0), factor(i, i));
  sum = G::reduce(sum, [](T a, T b) { return a + b; });
  if (G::lane() == 0) static_cast<T*>(job.solving.log_densities)[blockIdx.x] = sum;
}

}  // namespace

NarrowKernels narrow_kernels(Scalar scalar) {
  return with_scalar(scalar, []<class T>() -> NarrowKernels {
    constexpr std::size_t kShared = sizeof(typename Solver<T, 1>::Shared);
    return {{early_kernel_of<SolveStep, solve<T, 1>>(kTileOrder, kShared), kMostWaves},
            {early_kernel_of<SolveStep, solve<T, kSidesInAnItem>>(kTileOrder, kShared), kMostWaves},
            kernel_of<Job, log_density<RealOf<T>>>(kTileOrder)};
  });
}

}  // namespace caulk::gpu
