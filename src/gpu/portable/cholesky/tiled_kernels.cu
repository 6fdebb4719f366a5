// Matrices of any order, in tiles of 32.
//
// Work: a block is one group of 32 lanes, and finishes a tile in two stages. *Update* subtracts the products
// of tiles to its left. Then a tile on the diagonal is *factored*, and one under it is *divided* by that. One
// block can do this for a whole matrix, or a launch for each stage of each panel can spread a matrix over the
// device.
//
// Data: the tile in hand is in registers, and those that it needs come from the factor through shared memory.
//
// Synchronisation: in any one launch, a block reads only tiles that it or an earlier launch wrote. The tile
// that mirrors its own across the diagonal is its own too, so working in place is safe.
#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/tile.cuh"

namespace caulk::gpu {
namespace {

using cholesky::Job;
using cholesky::view_of;

// About as many as shared memory holds, and as every supported GPU can run.
template <class T>
constexpr int kResidentBlocks = kIsComplex<T> ? 1 : (sizeof(T) == 4 ? 16 : 12);

template <class T>
class Factorer : Tiles<kTileOrder> {
  using G = Group<T, kTileOrder>;
  using Real = RealOf<T>;

 public:
  struct Shared {
    AlignedTile<T, kTileOrder> right;  // the tile whose entries every lane needs
    typename G::Columns columns;
    typename G::Tile own;
  };

  CAULK_DEVICE Factorer(const Job& job, int64_t index)
      : Tiles(job.n), f_(job.factoring), index_(index), factor_(view_of<T>(f_.factor, index)) {}

  CAULK_DEVICE void factor_whole() {
    for (int c = 0; c < count_; ++c) {
      for (int r = c; r < count_; ++r) {
        read(r, c, true);
        update(r, c, 0, c);
        if (r == c) {
          G::factor(row_, order_of(c), shared().columns);
        } else {
          divide(c);
        }
        write(r, c, true);
      }
    }
  }

  CAULK_DEVICE void update_tile(const TileStep& step, int r, int c) {
    read(r, c, step.reads_input);
    update(r, c, step.first_source, step.panel);
    if (r == step.panel) G::factor(row_, order_of(c), shared().columns);
    write(r, c, step.reads_input);
  }

  CAULK_DEVICE void divide_tile(int r, int c) {
    read(r, c, false);
    divide(c);
    write(r, c, false);
  }

  // From the finished factor's diagonal.
  CAULK_DEVICE void report() const {
    sync_wave();
    int first_failed = n_;
    Real log_diagonal = 0;
    for (int i = G::lane(); i < n_; i += kTileOrder) {
      const Real entry = real_part(factor_(i, i));
      if (std::isnan(entry) && i < first_failed) first_failed = i;
      if (f_.log_determinants != nullptr) log_diagonal += std::log(entry);
    }
    first_failed = G::reduce(first_failed, [](int x, int y) { return x < y ? x : y; });
    log_diagonal = G::reduce(log_diagonal, [](Real x, Real y) { return x + y; });
    if (G::lane() == 0) f_.report(index_, first_failed < n_ ? first_failed + 1 : 0, log_diagonal);
    if (first_failed == n_ || !f_.fills_failures) return;
    for (int row = 0; row < n_; ++row) {
      for (int column = G::lane(); column <= row; column += kTileOrder)
        factor_(row, column) = not_a_number<T>();
    }
  }

 private:
  static CAULK_DEVICE Shared& shared() { return shared_memory<Shared>(); }

  CAULK_DEVICE void read(int r, int c, bool is_input) {
    const MatrixView<const T> from = is_input ? view_of<const T>(f_.a, index_) : factor_.as_const();
    Real shift = r == c && is_input ? f_.jitter_of<Real>(index_) : 0;
    if (r == c && G::lane() >= order_of(r)) shift = 1;
    G::load_row(tile_of(from, r, c), shape_of(r, c), shift, shared().own, row_);
    if (is_input && f_.symmetrizes)
      G::symmetrize(tile_of(from, c, r), shape_of(r, c), shift, shared().own, row_);
  }

  // The last wait lets other lanes read the tile back.
  CAULK_DEVICE void write(int r, int c, bool is_first_time) const {
    G::put_row(row_, r == c ? G::lane() + 1 : kTileOrder, shared().own);
    G::store(shared().own, {order_of(r), order_of(c), r == c && !f_.zeroes_upper}, tile_of(factor_, r, c));
    if (is_first_time && f_.zeroes_upper && r != c) G::fill({}, shape_of(c, r), tile_of(factor_, c, r));
    sync_wave();
  }

  CAULK_DEVICE void update(int r, int c, int first_source, int end_source) {
    for (int source = first_source; source < end_source; ++source) {
      G::load(tile_of(factor_.as_const(), c, source), shape_of(c, source), shared().right);
      if (r != c) G::load(tile_of(factor_.as_const(), r, source), shape_of(r, source), shared().own);
      const T* left = r != c ? &shared().own.at[0][G::lane()] : &shared().right.at[0][G::lane()];
      const auto pitch =
          static_cast<int>((r != c ? sizeof(shared().own.at[0]) : sizeof(shared().right.at[0])) / sizeof(T));
      CAULK_UNROLL_BY(4)
      for (int k = 0; k < round_up(order_of(source), 4); ++k)
        G::subtract_column(row_, left[k * pitch], shared().right.at[k], 0);
    }
  }

  CAULK_DEVICE void divide(int c) {
    auto& top = shared().right;
    G::load(tile_of(factor_.as_const(), c, c), shape_of(c, c), top);
    top.at[G::lane()][G::lane()] = G::inverse_diagonal(top, order_of(c));
    sync_wave();
    CAULK_UNROLL
    for (int k = 0; k < kTileOrder; ++k) {
      if (k % G::kExitEvery == 0 && k >= order_of(c)) break;
      row_[k] = row_[k] * real_part(top.at[k][k]);
      G::subtract_column(row_, row_[k], top.at[k], k + 1);
    }
  }

  const cholesky::Factoring& f_;
  const int64_t index_;
  const MatrixView<T> factor_;
  typename G::Row row_;
};

template <class T>
CAULK_KERNEL(kTileOrder, kResidentBlocks<T>) factor_whole(CAULK_PARAMS Job job) {
  Factorer<T> factorer(job, blockIdx.x);
  factorer.factor_whole();
  if (job.factoring.reports()) factorer.report();
}

// The panel's top tiles take longest, so they come first.
template <class T>
CAULK_KERNEL(kTileOrder, kResidentBlocks<T>) update(CAULK_PARAMS TileStep step) {
  const unsigned rows = ceil_div(step.job.n, kTileOrder) - step.panel;
  const unsigned other_tiles = rows * (step.end_column - step.panel) - 1;
  const bool is_top = blockIdx.x < step.job.batch;
  const auto later = static_cast<unsigned>(blockIdx.x - step.job.batch);
  const unsigned tile = is_top ? 0 : 1 + later % other_tiles;
  const int r = step.panel + static_cast<int>(tile % rows);
  const int c = step.panel + static_cast<int>(tile / rows);
  if (r >= c) Factorer<T>(step.job, is_top ? blockIdx.x : later / other_tiles).update_tile(step, r, c);
}

template <class T>
CAULK_KERNEL(kTileOrder, kResidentBlocks<T>) divide(CAULK_PARAMS TileStep step) {
  const unsigned rows = ceil_div(step.job.n, kTileOrder) - step.panel - 1;
  Factorer<T>(step.job, blockIdx.x / rows)
      .divide_tile(step.panel + 1 + static_cast<int>(blockIdx.x % rows), step.panel);
}

template <class T>
CAULK_KERNEL(kTileOrder) report(CAULK_PARAMS Job job) {
  Factorer<T>(job, blockIdx.x).report();
}

// Substitutes down the factor and back up it, for kSides right-hand sides. x holds what is known so far, and
// a lane reads only the entries of it that it wrote.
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

  CAULK_DEVICE void run() const {
    for (int r = 0; s_.ascends && r < count_; ++r) solve_rows<false>(r, 0, r, b_);
    for (int r = count_ - 1; s_.descends && r >= 0; --r)
      solve_rows<true>(r, r + 1, count_, s_.ascends ? x_.as_const() : b_);
  }

 private:
  CAULK_DEVICE bool exists(int r, int side) const { return G::lane() < order_of(r) && side < sides_; }

  CAULK_DEVICE void read(MatrixView<const T> from, int r, T (&v)[kSides]) const {
    CAULK_UNROLL
    for (int side = 0; side < kSides; ++side)
      v[side] = exists(r, side) ? s_.adjusted(from(start_of(r), side)) : T{};
  }

  template <bool kAdjoint>
  CAULK_DEVICE void solve_rows(int r, int first_known, int end_known, MatrixView<const T> from) const {
    auto& tile = shared_memory<typename G::Tile>();
    T v[kSides];
    read(from, r, v);
    for (int q = first_known; q < end_known; ++q) {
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
    G::load(tile_of(factor_, r, r), shape_of(r, r), tile);
    G::template substitute<kAdjoint>(tile, G::inverse_diagonal(tile, order_of(r), s_.has_unit_diagonal), v);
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
CAULK_KERNEL(kTileOrder) solve(CAULK_PARAMS Job job) {
  const int64_t parts = ceil_div(job.solving.right_sides, kSides);
  Solver<T, kSides>(job, blockIdx.x / parts, blockIdx.x % parts * kSides).run();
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

template <class T>
TiledKernels instantiate() {
  constexpr std::size_t kFactoring = sizeof(typename Factorer<T>::Shared);
  constexpr std::size_t kSolving = sizeof(typename Group<T, kTileOrder>::Tile);
  return {kernel_of<Job, factor_whole<T>>(kTileOrder, kFactoring),
          kernel_of<TileStep, update<T>>(kTileOrder, kFactoring),
          kernel_of<TileStep, divide<T>>(kTileOrder, kFactoring),
          kernel_of<Job, report<T>>(kTileOrder),
          kernel_of<Job, solve<T, 1>>(kTileOrder, kSolving),
          kernel_of<Job, solve<T, kSidesInAnItem>>(kTileOrder, kSolving),
          kernel_of<Job, log_density<RealOf<T>>>(kTileOrder)};
}

}  // namespace

TiledKernels tiled_kernels(Scalar scalar) {
  return with_scalar(scalar, []<class T>() { return instantiate<T>(); });
}

}  // namespace caulk::gpu
