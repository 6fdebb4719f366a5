// One tile of a strip in the hands of a group: each lane holds one column in registers. Every lane reads the
// factor's entries from shared memory in whole vectors, so a product needs no shuffle.
//
// Like tile.cuh's, these must be called by every lane of a wave together.
#pragma once

#include "gpu/portable/cholesky/tensor_product.cuh"
#include "gpu/portable/cholesky/tile.cuh"

namespace caulk::gpu {

template <class T, int kOrder>
class Strip : protected Tiles<kOrder> {
 protected:
  using G = Group<T, kOrder>;
  using Real = RealOf<T>;
  using View = MatrixView<const T>;
  using Kind = cholesky::Deriving::Kind;
  using Tiles<kOrder>::count_, Tiles<kOrder>::n_, Tiles<kOrder>::order_of, Tiles<kOrder>::shape_of,
      Tiles<kOrder>::start_of, Tiles<kOrder>::tile_of;

 public:
  struct Shared {
    AlignedTile<T, kOrder> common;  // Every lane needs all of its entries.
    typename G::Tile own;           // This is [row][lane].
  };

  // A group past the last matrix still takes part, as if in a strip of no columns. The job must begin the
  // kernel's parameter.
  CAULK_DEVICE Strip(const cholesky::Job& job, Shared& shared, int64_t index, int64_t strip)
      : Tiles<kOrder>(job.n),
        job_(job),
        shared_(shared),
        index_(index < job.batch ? index : 0),
        first_column_(job.derives() ? start_of(static_cast<int>(strip)) : strip * kOrder),
        columns_(index < job.batch ? count_columns(static_cast<int>(strip)) : 0) {}

 protected:
  CAULK_DEVICE const cholesky::Job& job() const { return read_anew(job_); }
  CAULK_DEVICE View factor() const { return matrix_of<const T>(job().solving.factor, index_); }
  CAULK_DEVICE View d_factor() const { return matrix_of<const T>(job().deriving.d_factor, index_); }
  CAULK_DEVICE View sides() const { return matrix_of<const T>(job().solving.b, index_); }
  CAULK_DEVICE MatrixView<T> result() const {
    return matrix_of<T>(job().derives() ? job().deriving.result : job().solving.x, index_);
  }

  // The strip's tile r of a matrix goes to `own`.
  CAULK_DEVICE void stage(View matrix, int r, bool is_lower = false) const {
    G::load(matrix.from(start_of(r), first_column_).transposed(), {columns_, order_of(r), false, is_lower},
            shared_.own);
  }

  CAULK_DEVICE void stage_column() const { G::put_row(column_, kOrder, shared_.own); }

  CAULK_DEVICE void take_staged() {
    CAULK_UNROLL
    for (int i = 0; i < kOrder; ++i) column_[i] = shared_.own.at[i][G::lane()];
  }

  CAULK_DEVICE void read(View matrix, int r) {
    stage(matrix, r);
    take_staged();
  }

  CAULK_DEVICE void write(MatrixView<T> matrix, int r) const {
    stage_column();
    store_staged(matrix, r);
  }

  // The last wait lets other lanes read the tile back.
  CAULK_DEVICE void store_staged(MatrixView<T> matrix, int r) const {
    G::store(shared_.own, {columns_, order_of(r), false},
             matrix.from(start_of(r), first_column_).transposed());
    sync_wave();
  }

  // With a `one` of 1 it is the identity.
  CAULK_DEVICE void set_diagonal(Real one) {
    const int own = anew(G::lane());
    CAULK_UNROLL
    for (int i = 0; i < kOrder; ++i) column_[i] = from_real<T>(i == own ? one : 0);
  }

  CAULK_DEVICE void conjugate_if(bool condition) {
    CAULK_UNROLL
    for (int i = 0; i < kOrder; ++i) column_[i] = condition ? conjugate(column_[i]) : column_[i];
  }

  CAULK_DEVICE void scale(Real factor) {
    CAULK_UNROLL
    for (int i = 0; i < kOrder; ++i) column_[i] = column_[i] * factor;
  }

  // Subtracts conj(M) S, where M is a triangle's tile (r, q), or the transpose of its tile (q, r), and S is
  // what is staged or its conjugate.
  CAULK_DEVICE void subtract(View triangle, int r, int q, bool is_transposed, bool conjugates) {
    G::load(is_transposed ? tile_of(triangle, q, r).transposed() : tile_of(triangle, r, q),
            is_transposed ? shape_of(q, r).transposed() : shape_of(r, q), shared_.common);
    CAULK_UNROLL_BY(4)
    for (int k = 0; k < round_up(order_of(q), 4); ++k) {
      const T multiple = shared_.own.at[k][G::lane()];
      G::subtract_column(column_, conjugates ? conjugate(multiple) : multiple, shared_.common.at[k], 0);
    }
  }

  // Adds the product of a matrix's tiles (r, q) and the strip's tiles q of another, for q in the range.
  CAULK_DEVICE void add_to(TensorProduct<T>& product, View matrix, View other, int r, int first,
                           int end) const {
    product.add({other.from(start_of(first), first_column_).transposed(), columns_},
                {tile_of(matrix, r, first), order_of(r)}, start_of(end) - start_of(first));
  }

  CAULK_DEVICE void subtract(TensorProduct<T>& product) {
    product.move_to(shared_.own);
    CAULK_UNROLL
    for (int i = 0; i < kOrder; ++i) column_[i] -= shared_.own.at[i][G::lane()];
  }

  // Tile r of strip s of StripPass's kProduct. Above the diagonal the two factors change places.
  template <bool kOnTensorCores = false>
  CAULK_DEVICE void multiply(int r, int s) {
    const int first = r > s ? r : s;
    if constexpr (kOnTensorCores) {
      TensorProduct<T> product;
      if (first + 1 < count_)
        add_to(product, (r < s ? d_factor() : factor()).transposed(), r < s ? factor() : d_factor(), r,
               first + 1, count_);
      set_diagonal(0);
      subtract(product);
    } else {
      set_diagonal(0);
    }
    for (int q = first; q < (kOnTensorCores ? first + 1 : count_); ++q) {
      stage(r < s ? factor() : d_factor(), q, q == s);
      subtract(r < s ? d_factor() : factor(), r, q, true, false);
    }
    scale(-0.5);
    if (r != s) return;
    stage_hermitian();
    take_staged();
  }

  CAULK_DEVICE void load_diagonal(int r) const {
    auto& tile = shared_.common;
    G::load(tile_of(factor(), r, r), shape_of(r, r), tile);
    tile.at[G::lane()][G::lane()] =
        conjugate(G::inverse_diagonal(tile, order_of(r), job().solving.has_unit_diagonal));
    sync_wave();
  }

  // These two apply the inverse of that tile's conjugate, or of its adjoint.
  CAULK_DEVICE void ascend(int order) {
    CAULK_UNROLL
    for (int k = 0; k < kOrder; ++k) {
      if (k % G::kExitEvery == 0 && k >= order) break;
      column_[k] = column_[k] * shared_.common.at[k][k];
      G::subtract_column(column_, column_[k], shared_.common.at[k], k + 1);
    }
  }

  // An unknown takes its latest neighbour last, so that the sums of several can overlap.
  CAULK_DEVICE void descend(int order) {
    constexpr int kCount = kVectorElements<T>;
    constexpr int kAtOnce = std::min(G::kExitEvery, kOrder);
    CAULK_UNROLL
    for (int first = kOrder - kAtOnce; first >= 0; first -= kAtOnce) {
      if (first >= order) continue;
      CAULK_UNROLL
      for (int turn = 0; turn < kAtOnce; ++turn) {
        const int k = first + kAtOnce - 1 - turn;
        CAULK_UNROLL
        for (int v = kOrder / kCount - 1; v >= 0; --v) {
          if ((v + 1) * kCount <= k) continue;
          const auto vector = reinterpret_cast<const Pack<T, kCount>*>(shared_.common.at[anew(k)])[v];
          CAULK_UNROLL
          for (int i = kCount - 1; i >= 0; --i) {
            const int j = v * kCount + i;
            if (j > k) column_[k] = column_[k] - column_[j] * conjugate(vector.at[i]);
            if (j == k) column_[k] = column_[k] * vector.at[i];
          }
        }
      }
    }
  }

  CAULK_DEVICE void take_adjoint() {
    stage_column();
    CAULK_UNROLL
    for (int i = 0; i < kOrder; ++i) column_[i] = conjugate(shared_.own.at[G::lane()][i]);
  }

  // What a gradient's rules for zero and for failure make of this matrix.
  struct Verdict {
    bool is_zero = false;
    Real weight = 1;
  };

  CAULK_DEVICE Verdict judge() const {
    if (job().deriving.kind == Kind::kInverse) return {};
    const bool has_failed = cholesky::has_failed(factor(), n_);
    if (job().deriving.kind == Kind::kDensityGradient) {
      const Real weight = static_cast<const Real*>(job().deriving.weights)[index_];
      return {cholesky::has_no_gradients(has_failed, weight), weight};
    }
    if (!any_in_wave(has_failed)) return {};
    int used = 0;
    CAULK_UNROLL_BY(1)
    for (int j = G::lane(); j < n_; j += kOrder) {
      CAULK_UNROLL_BY(1)
      for (int i = j; i < n_; ++i) used |= cholesky::is_used(d_factor()(i, j)) ? 1 : 0;
    }
    used = G::reduce(used, [](int one, int other) { return one | other; });
    return {has_failed && used == 0, has_failed ? not_a_number<Real>() : 1};
  }

  // Writes tile r of strip s, and its mirror image.
  CAULK_DEVICE void publish(int r, int s, Verdict verdict) {
    if constexpr (!kIsComplex<T>) {
      if (job().deriving.kind == Kind::kDensityGradient) subtract_from_square(r, r == s, verdict);
    }
    CAULK_UNROLL
    for (int i = 0; i < kOrder; ++i) column_[i] = verdict.is_zero ? T{} : column_[i] * verdict.weight;
    r == s ? stage_hermitian() : stage_column();
    for (int image = 0; image < (r == s ? 1 : 2); ++image) {
      if (kIsComplex<T> && image == 1) {
        conjugate_if(true);
        stage_column();
      }
      store_staged(image == 0 ? result() : result().transposed(), r);
    }
  }

 private:
  CAULK_DEVICE int count_columns(int strip) const {
    if (job().derives()) return order_of(strip);
    const int64_t left = job().solving.right_sides - first_column_;
    return left < kOrder ? static_cast<int>(left) : kOrder;
  }

  // From the tile's lower triangle. No two lanes write one entry.
  CAULK_DEVICE void stage_hermitian() const {
    const int own = anew(G::lane());
    sync_wave();
    CAULK_UNROLL
    for (int i = 0; i < kOrder; ++i) {
      if (i > own) shared_.own.at[own][i] = conjugate(column_[i]);
      if (i >= own) shared_.own.at[i][own] = i == own ? from_real<T>(real_part(column_[i])) : column_[i];
    }
    sync_wave();
  }

  // From the inverse to (x x' - inverse) / 2. The tile on the diagonal also gives its part of b's gradient.
  CAULK_DEVICE void subtract_from_square(int r, bool is_diagonal, Verdict verdict) {
    const T* x = static_cast<const T*>(job().deriving.x) + index_ * n_;
    const int64_t place = first_column_ + G::lane();
    const T across = G::lane() < columns_ ? x[place] : 0;
    const T down = G::lane() < order_of(r) ? x[start_of(r) + G::lane()] : 0;
    CAULK_UNROLL
    for (int i = 0; i < kOrder; ++i) column_[i] = (G::from_lane(down, i) * across - column_[i]) * T{0.5};
    if (is_diagonal && job().deriving.db != nullptr && G::lane() < columns_)
      static_cast<T*>(job().deriving.db)[index_ * n_ + place] =
          verdict.is_zero ? 0 : -verdict.weight * across;
  }

  const cholesky::Job& job_;
  Shared& shared_;
  const int64_t index_, first_column_;
  const int columns_;
  typename G::Row column_;
};

}  // namespace caulk::gpu
