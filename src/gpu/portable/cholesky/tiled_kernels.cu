// Matrices of any order, in tiles of 32.
//
// Work: a group of 32 lanes finishes a tile in two stages. *Update* subtracts the products of tiles to its
// left. Then a tile on the diagonal is *factored*, and one under it is *divided* by that. One block can do
// this for a whole matrix, or launches for each panel can spread a matrix over the device. On tensor cores a
// block has several groups, each a wave, and otherwise one.
//
// Data: the tile in hand is in registers, and those that it needs come from the factor through shared memory.
// On tensor cores, it is an update's whole product that passes through shared memory.
//
// Synchronisation: a group reads only tiles that an earlier launch wrote, or that its block wrote before the
// last barrier. The tile that mirrors its own across the diagonal is its own too, so working in place is
// safe.
#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/relay.cuh"
#include "gpu/portable/cholesky/tensor_product.cuh"
#include "gpu/portable/cholesky/tile.cuh"

namespace caulk::gpu {
namespace {

using cholesky::Job;

// About as many as shared memory holds, and as every supported GPU can run.
template <class T>
constexpr int kResidentBlocks = kIsComplex<T> ? 1 : (sizeof(T) == 4 ? 16 : 12);

template <class T, bool kOnTensorCores = false>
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
      : Tiles(job.n), f_(job.factoring), index_(index), factor_(matrix_of<T>(f_.factor, index)) {}

  CAULK_DEVICE void factor_whole() {
    for (int c = 0; c < count_; ++c) {
      for (int r = c; r < count_; ++r) {
        read_updated(r, c, true, 0, c);
        r == c ? factor(c) : divide(c);
        write(r, c, true);
      }
    }
  }

  // The block's waves take a panel's tiles in turn.
  CAULK_DEVICE void factor_whole_in_waves() {
    for (int c = 0; c < count_; ++c) {
      for (int first = c; first < count_; first += relay_waves()) {
        const int r = first + wave();
        if (r < count_) read_updated(r, c, true, 0, c);
        if (r == c) {
          factor(c);
          write(r, c, true);
        }
        if (first == c) sync_block();
        if (r == c || r >= count_) continue;
        divide(c);
        write(r, c, true);
      }
      sync_block();
    }
  }

  CAULK_DEVICE void update_tile(const TileStep& step, int r, int c) {
    read_updated(r, c, reads_input(step.panel, step.span), first_source(step.panel, step.span), step.panel);
    if (r == step.panel) factor(c);
    write(r, c, reads_input(step.panel, step.span));
  }

  CAULK_DEVICE void divide_tile(int r, int c) {
    read(r, c, false);
    divide(c);
    write(r, c, false);
  }

  // What the launch for that panel does with a tile. In one of the panel's own blocks, the first wave has the
  // top tile and all must call this, even those past the last row.
  CAULK_DEVICE void take_for_panel(int panel, int span, int r, int c, bool is_in_panel) {
    if (r < count_) read_updated(r, c, reads_input(panel, span), first_source(panel, span), panel);
    if (r == panel) factor(c);
    if (is_in_panel) {
      auto& top = shared_memory<Shared>().right;
      if (r == panel) {
        G::put_row(row_, G::lane() + 1, top);
        invert_diagonal(top, c);
      }
      sync_block();
      if (r >= count_ || (r == panel && PanelStep::blocks_of_panel(count_ - panel) > 1)) return;
      if (r != panel) divide_by(top, c);
    }
    write(r, c, reads_input(panel, span));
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
  using Top = AlignedTile<T, kTileOrder>;

  static CAULK_DEVICE int wave() { return kOnTensorCores ? relay_wave() : 0; }
  static CAULK_DEVICE Shared& shared() {
    return kOnTensorCores ? shared_memory_of_wave<Shared>() : shared_memory<Shared>();
  }
  static CAULK_DEVICE int first_source(int panel, int span) { return panel > span ? panel - span : 0; }
  static CAULK_DEVICE bool reads_input(int panel, int span) { return panel <= span; }

  CAULK_DEVICE void read(int r, int c, bool is_input) {
    const MatrixView<const T> from = is_input ? matrix_of<const T>(f_.a, index_) : factor_.as_const();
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

  // On tensor cores the product comes first, since the tile in hand would take registers from it.
  CAULK_DEVICE void read_updated(int r, int c, bool is_input, int first_source, int end_source) {
    if constexpr (kOnTensorCores) {
      const int terms = start_of(end_source) - start_of(first_source);
      const auto row_of = [&](int tile) { return tile_of(factor_.as_const(), tile, first_source); };
      if (terms > 0) {
        TensorProduct<T> product;
        product.add({row_of(r)}, {row_of(c)}, terms);
        product.move_to(shared().right);
      }
      read(r, c, is_input);
      if (terms == 0) return;
      CAULK_UNROLL
      for (int j = 0; j < kTileOrder; ++j) row_[j] -= shared().right.at[j][G::lane()];
    } else {
      read(r, c, is_input);
      update(r, c, first_source, end_source);
    }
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

  CAULK_DEVICE void factor(int c) { G::template factor<kOnTensorCores>(row_, order_of(c), shared().columns); }

  CAULK_DEVICE void divide(int c) {
    G::load(tile_of(factor_.as_const(), c, c), shape_of(c, c), shared().right);
    invert_diagonal(shared().right, c);
    divide_by(shared().right, c);
  }

  CAULK_DEVICE void invert_diagonal(Top& top, int c) const {
    top.at[G::lane()][G::lane()] = G::inverse_diagonal(top, order_of(c));
    sync_wave();
  }

  CAULK_DEVICE void divide_by(const Top& top, int c) {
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
  const unsigned rows = step.rows();
  const unsigned other_tiles = rows * step.columns() - 1;
  const bool is_top = blockIdx.x < step.job.batch;
  const auto later = static_cast<unsigned>(blockIdx.x - step.job.batch);
  const unsigned tile = is_top ? 0 : 1 + later % other_tiles;
  const int r = step.panel + static_cast<int>(tile % rows);
  const int c = step.panel + static_cast<int>(tile / rows) * step.span;
  if (r < c) return;
  follow_stream();
  Factorer<T>(step.job, is_top ? blockIdx.x : later / other_tiles).update_tile(step, r, c);
}

template <class T>
CAULK_KERNEL(kTileOrder, kResidentBlocks<T>) divide(CAULK_PARAMS TileStep step) {
  const unsigned rows = step.rows() - 1;
  follow_stream();
  Factorer<T>(step.job, blockIdx.x / rows)
      .divide_tile(step.panel + 1 + static_cast<int>(blockIdx.x % rows), step.panel);
}

template <class T>
CAULK_KERNEL(kTileOrder) report(CAULK_PARAMS Job job) {
  follow_stream();
  Factorer<T>(job, blockIdx.x).report();
}

// Products on tensor cores leave registers for this many in a multiprocessor.
constexpr int kMostWaves = 12;

template <class T>
CAULK_KERNEL((kMostWaves * kTileOrder)) factor_whole_on_tensor_cores(CAULK_PARAMS Job job) {
  Factorer<T, true> factorer(job, blockIdx.x);
  factorer.factor_whole_in_waves();
  if (job.factoring.reports() && relay_wave() == 0) factorer.report();
}

// The panel's blocks take longest, so they come first.
template <class T>
CAULK_KERNEL((PanelStep::kWaves * kTileOrder), kMostWaves / PanelStep::kWaves) factor_panel(
    CAULK_PARAMS PanelStep step) {
  const unsigned rows = step.rows();
  const unsigned blocks = PanelStep::blocks_of_panel(step.rows());
  const auto panel_blocks = static_cast<unsigned>(step.job.batch * blocks);
  const bool is_in_panel = blockIdx.x < panel_blocks;
  const unsigned later = (blockIdx.x - panel_blocks) * PanelStep::kWaves + relay_wave();
  const unsigned index = is_in_panel ? blockIdx.x / blocks : later / step.other_waves();
  const unsigned other = later % step.other_waves();
  int panel = step.panel;
  int r = panel;
  int c = panel;
  if (is_in_panel) {
    if (relay_wave() > 0) r += static_cast<int>(blockIdx.x % blocks) * (PanelStep::kWaves - 1) + relay_wave();
  } else if (other == 0) {
    r = c = --panel;
    if (panel < 0 || PanelStep::blocks_of_panel(step.rows() + 1) == 1) return;
  } else {
    r += static_cast<int>((other - 1) % rows);
    c += static_cast<int>((other - 1) / rows + 1) * step.span;
  }
  if (r < c || index >= step.job.batch) return;
  follow_stream();
  Factorer<T, true>(step.job, index).take_for_panel(panel, step.span, r, c, is_in_panel);
}

template <class T>
TensorKernels instantiate_for_tensor_cores() {
  if constexpr (kMayHaveTensorCores) {
    constexpr std::size_t kShared = sizeof(typename Factorer<T, true>::Shared);
    return {{kernel_of<Job, factor_whole_on_tensor_cores<T>>(kTileOrder, kShared), kMostWaves},
            early_kernel_of<PanelStep, factor_panel<T>>(PanelStep::kWaves * kTileOrder,
                                                        PanelStep::kWaves * kShared)};
  } else {
    return {};
  }
}

}  // namespace

TiledKernels tiled_kernels(Scalar scalar) {
  return with_scalar(scalar, []<class T>() -> TiledKernels {
    constexpr std::size_t kShared = sizeof(typename Factorer<T>::Shared);
    return {kernel_of<Job, factor_whole<T>>(kTileOrder, kShared),
            early_kernel_of<TileStep, update<T>>(kTileOrder, kShared),
            early_kernel_of<TileStep, divide<T>>(kTileOrder, kShared),
            early_kernel_of<Job, report<T>>(kTileOrder)};
  });
}

TensorKernels tensor_kernels(Scalar scalar) {
  return scalar == Scalar::kF32 ? instantiate_for_tensor_cores<float>()
                                : instantiate_for_tensor_cores<double>();
}

}  // namespace caulk::gpu
