// The sums of one tile of a product, by one block.
//
// Each thread keeps a small square of the tile in registers. Slices of A and B pass through shared memory,
// widened, while the next pair is already on its way to registers. One barrier comes before a slice is
// overwritten, and one before it is read.
#pragma once

#include "gpu/portable/elementwise.cuh"
#include "gpu/portable/gemm/kernels.hpp"
#include "math/carry.hpp"

namespace caulk::gpu::tile_product {

inline constexpr int kSquare = 4;
inline constexpr int kSquaresInALine = kProductTile / kSquare;
inline constexpr int kThreads = kSquaresInALine * kSquaresInALine;
inline constexpr int kDepth = 16;
inline constexpr int kTermsOfACarry = 256;

// Where this thread's square starts in its tile.
CAULK_DEVICE int first_row() { return static_cast<int>(threadIdx.x) / kSquaresInALine * kSquare; }
CAULK_DEVICE int first_column() { return static_cast<int>(threadIdx.x) % kSquaresInALine * kSquare; }

// kDepth terms of a tile's rows of op(A), or of its columns of op(B). The last run of a line only spreads
// stores over the banks.
template <class Real>
struct Slice {
  Pack<Real, kSquare> runs[kDepth][kSquaresInALine + 1];
};

template <class Real>
struct Slices {
  Slice<Real> a, b;
};

// A thread's share of each slice. Neighbouring threads read neighbouring elements, whichever way those lie.
template <class In>
class SliceReader {
  static constexpr int kShare = kProductTile * kDepth / kThreads;

 public:
  // Of the `lines` rows or columns from `first`, whose `k` terms are contiguous or else `pitch` apart.
  CAULK_DEVICE SliceReader(const In* matrix, int64_t pitch, bool has_contiguous_terms, int64_t first,
                           int64_t lines, int64_t k)
      : matrix_(matrix + (has_contiguous_terms ? first * pitch : first)),
        pitch_(pitch),
        lines_(lines - first),
        k_(k),
        has_contiguous_terms_(has_contiguous_terms) {}

  // What lies outside the matrix is zero.
  CAULK_DEVICE void fetch(int64_t first_term) {
    CAULK_UNROLL
    for (int i = 0; i < kShare; ++i) {
      const int64_t term = first_term + term_of(i);
      const int64_t line = line_of(i);
      const int64_t offset = has_contiguous_terms_ ? line * pitch_ + term : term * pitch_ + line;
      share_[i] = line < lines_ && term < k_ ? matrix_[offset] : In{};
    }
  }

  CAULK_DEVICE void stage(Slice<Wide<In>>& slice) const {
    CAULK_UNROLL
    for (int i = 0; i < kShare; ++i)
      slice.runs[term_of(i)][line_of(i) / kSquare].at[line_of(i) % kSquare] = widen(share_[i]);
  }

 private:
  [[nodiscard]] CAULK_DEVICE int term_of(int i) const {
    const unsigned element = i * kThreads + threadIdx.x;
    return static_cast<int>(has_contiguous_terms_ ? element % kDepth : element / kProductTile);
  }
  [[nodiscard]] CAULK_DEVICE int line_of(int i) const {
    const unsigned element = i * kThreads + threadIdx.x;
    return static_cast<int>(has_contiguous_terms_ ? element / kDepth : element % kProductTile);
  }

  const In* matrix_;
  int64_t pitch_, lines_, k_;
  bool has_contiguous_terms_;
  In share_[kShare] = {};
};

template <class Real>
struct Square {
  Pack<Real, kSquare> rows[kSquare];
};

template <class Real, class Times>
CAULK_DEVICE void add_products(const Slices<Real>& slices, Times times, Square<Real>& sums) {
  CAULK_UNROLL
  for (int term = 0; term < kDepth; ++term) {
    const Pack<Real, kSquare> a = slices.a.runs[term][first_row() / kSquare];
    const Pack<Real, kSquare> b = slices.b.runs[term][first_column() / kSquare];
    CAULK_UNROLL
    for (int i = 0; i < kSquare; ++i) {
      CAULK_UNROLL
      for (int j = 0; j < kSquare; ++j) sums.rows[i].at[j] += times(a.at[i], b.at[j]);
    }
  }
}

// By the whole block, whose shared memory is one Slices. `times(a, b)` gives each term.
template <class In, class Times>
CAULK_DEVICE Square<Wide<In>> sum_square(SliceReader<In> a, SliceReader<In> b, int64_t k, Times times) {
  auto& slices = shared_memory<Slices<Wide<In>>>();
  Square<Wide<In>> sums{};
  Square<Wide<In>> totals{};
  a.fetch(0);
  b.fetch(0);
  for (int64_t term = kDepth; term < k + kDepth; term += kDepth) {
    sync_block();
    a.stage(slices.a);
    b.stage(slices.b);
    sync_block();
    a.fetch(term);
    b.fetch(term);
    add_products(slices, times, sums);
    if (term % kTermsOfACarry != 0 && term < k) continue;
    CAULK_UNROLL
    for (int i = 0; i < kSquare * kSquare; ++i)
      carry(sums.rows[i / kSquare].at[i % kSquare], totals.rows[i / kSquare].at[i % kSquare]);
  }
  return totals;
}

}  // namespace caulk::gpu::tile_product
