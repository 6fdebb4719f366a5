// Solves with few right-hand sides, for matrices of any order.
//
// Work: a block is one group of 32 lanes, with a row to each. It goes through a whole matrix, or a launch for
// each turn spreads the matrix over the device.
#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/tile.cuh"

namespace caulk::gpu {
namespace {

using cholesky::Job;
using cholesky::view_of;

// Substitutes down the factor and back up it, for kSides right-hand sides. x holds what is known so far, and
// a lane reads only the entries of it that it or an earlier launch wrote.
template <class T, int kSides>
class Solver : Tiles<kTileOrder> {
  using G = Group<T, kTileOrder>;

 public:
  CAULK_DEVICE Solver(const Job& job, int64_t index, int64_t first_side)
      : Tiles(job.n),
        s_(job.solving),
        sides_(s_.right_sides - first_side),
        factor_(view_of<const T>(s_.factor, index)),
        b_(view_of<const T>(s_.b, index).from(G::lane(), first_side)),
        x_(view_of<T>(s_.x, index).from(G::lane(), first_side)) {}

  CAULK_DEVICE void run(const SolveStep& step) const {
    if (s_.ascends && !step.has_ascended) substitute<false>(step.turn, b_);
    const bool is_ready = step.turn == SolveStep::kAllTurns || step.has_ascended || !s_.ascends;
    if (s_.descends && is_ready) substitute<true>(step.turn, s_.ascends ? x_.as_const() : b_);
  }

 private:
  CAULK_DEVICE bool exists(int r, int side) const { return G::lane() < order_of(r) && side < sides_; }

  CAULK_DEVICE void read(MatrixView<const T> from, int r, T (&v)[kSides]) const {
    CAULK_UNROLL
    for (int side = 0; side < kSides; ++side)
      v[side] = exists(r, side) ? s_.adjusted(from(start_of(r), side)) : T{};
  }

  template <bool kAdjoint>
  CAULK_DEVICE void substitute(int only_turn, MatrixView<const T> from) const {
    const bool takes_all = only_turn == SolveStep::kAllTurns;
    const int first = takes_all ? 0 : only_turn + static_cast<int>(blockIdx.y);
    for (int turn = first; turn < (takes_all ? count_ : first + 1); ++turn) {
      solve_rows<kAdjoint>(turn, only_turn > 0 ? only_turn - 1 : 0, takes_all ? turn : only_turn,
                           only_turn > 0 ? x_.as_const() : from);
    }
  }

  // These count turns. The rows are finished if all the turns before theirs are known.
  template <bool kAdjoint>
  CAULK_DEVICE void solve_rows(int turn, int first_known, int end_known, MatrixView<const T> from) const {
    const int r = kAdjoint ? count_ - 1 - turn : turn;
    auto& tile = shared_memory<typename G::Tile>();
    T v[kSides];
    read(from, r, v);
    for (int earlier = first_known; earlier < end_known; ++earlier) {
      const int q = kAdjoint ? count_ - 1 - earlier : earlier;
      T known[kSides];
      read(x_.as_const(), q, known);
      G::load(kAdjoint ? tile_of(factor_, q, r) : tile_of(factor_, r, q),
              kAdjoint ? shape_of(q, r) : shape_of(r, q), tile);
      CAULK_UNROLL
      for (int k = 0; k < kTileOrder; ++k) {
        const T entry = kAdjoint ? conjugate(tile.at[G::lane()][k]) : tile.at[k][G::lane()];
        CAULK_UNROLL
        for (int side = 0; side < kSides; ++side) v[side] = v[side] - entry * G::from_lane(known[side], k);
      }
    }
    if (end_known == turn) {
      G::load(tile_of(factor_, r, r), shape_of(r, r), tile);
      G::template substitute<kAdjoint>(tile, G::inverse_diagonal(tile, order_of(r), s_.has_unit_diagonal), v);
    }
    CAULK_UNROLL
    for (int side = 0; side < kSides; ++side) {
      if (exists(r, side)) x_(start_of(r), side) = s_.adjusted(v[side]);
    }
  }

  const cholesky::Solving& s_;
  const int64_t sides_;
  const MatrixView<const T> factor_, b_;
  const MatrixView<T> x_;
};

template <class T, int kSides>
CAULK_KERNEL(kTileOrder) solve(CAULK_PARAMS SolveStep step) {
  const int64_t parts = ceil_div(step.job.solving.right_sides, kSides);
  follow_stream();
  Solver<T, kSides>(step.job, blockIdx.x / parts, blockIdx.x % parts * kSides).run(step);
}

// From x as it is between the two substitutions.
template <class T>
CAULK_KERNEL(kTileOrder) log_density(CAULK_PARAMS Job job) {
  using G = Group<T, kTileOrder>;
  const MatrixView<const T> factor = view_of<const T>(job.solving.factor, blockIdx.x);
  const MatrixView<T> x = view_of<T>(job.solving.x, blockIdx.x);
  T sum = 0;
  for (int i = G::lane(); i < job.n; i += kTileOrder) sum += cholesky::density_term(x(i, 0), factor(i, i));
  sum = G::reduce(sum, [](T a, T b) { return a + b; });
  if (G::lane() == 0) static_cast<T*>(job.solving.log_densities)[blockIdx.x] = sum;
}

}  // namespace

NarrowKernels narrow_kernels(Scalar scalar) {
  return with_scalar(scalar, []<class T>() -> NarrowKernels {
    constexpr std::size_t kShared = sizeof(typename Group<T, kTileOrder>::Tile);
    return {early_kernel_of<SolveStep, solve<T, 1>>(kTileOrder, kShared),
            early_kernel_of<SolveStep, solve<T, kSidesInAnItem>>(kTileOrder, kShared),
            kernel_of<Job, log_density<RealOf<T>>>(kTileOrder)};
  });
}

}  // namespace caulk::gpu
