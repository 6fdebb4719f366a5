// multiply: a block takes one tile of D at a time, and each thread keeps a small square of it in registers.
// Slices of A and B pass through shared memory, widened, while the next pair is already on its way to
// registers. One barrier comes before a slice is overwritten, and one before it is read.
//
// finish: each thread takes a few elements of one row, and depends on no other.
#include "gpu/portable/gemm/kernels.hpp"

#include "gpu/portable/elementwise.cuh"
#include "gpu/portable/exact_math.cuh"
#include "math/activation_kind.hpp"

namespace caulk::gpu {
namespace {

#include "math/activations.inc"

using gemm::Job;
using gemm::row_of;

constexpr int kSquare = 4;
constexpr int kSquaresInALine = kProductTile / kSquare;
constexpr int kThreads = kSquaresInALine * kSquaresInALine;
constexpr int kDepth = 16;

// Applies beta, the bias and the activation to the scaled sums of some neighbours in a row, and stores those
// that the row has.
template <class Out, int kCount>
CAULK_DEVICE void finish_run(const Job& job, int64_t index, int64_t row, int64_t column,
                             Pack<Wide<Out>, kCount> values) {
  using Real = Wide<Out>;
  const gemm::Operands& o = job.operands;
  const int64_t count = job.n - column;
  if (o.beta != 0) {
    const auto c = load_pack<kCount>(row_of<const Out>(o.c, job.c, index, row) + column, count);
    CAULK_UNROLL
    for (int i = 0; i < kCount; ++i) values.at[i] += static_cast<Real>(o.beta) * widen(c.at[i]);
  }
  if (job.bias != gemm::Bias::kNone) {
    const Out* bias = static_cast<const Out*>(o.bias) + index * job.bias_batch_stride;
    const bool is_per_row = job.bias == gemm::Bias::kPerRow;
    const auto biases = load_pack<kCount>(bias + (is_per_row ? row : column), is_per_row ? 1 : count);
    CAULK_UNROLL
    for (int i = 0; i < kCount; ++i) values.at[i] += widen(is_per_row ? biases.at[0] : biases.at[i]);
  }
  Pack<Out, kCount> results;
  CAULK_UNROLL
  for (int i = 0; i < kCount; ++i)
    results.at[i] = narrow<Out>(Activations<ExactMath<Real>>::apply(job.activation, values.at[i]));
  store_pack(results, row_of<Out>(o.d, job.d, index, row) + column, count);
}

template <class Out>
CAULK_KERNEL(kElementwiseThreads) finish(CAULK_PARAMS Job job) {
  constexpr int kCount = kFinishedBytes / sizeof(Out);
  for_each_element(job.batch * job.m, ceil_div(job.n, kCount), [&](int64_t line, int64_t run) {
    finish_run<Out, kCount>(job, line / job.m, line % job.m, run * kCount, {});
  });
}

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
CAULK_DEVICE void add_products(const Slices<Real>& slices, int down, int across,
                               Pack<Real, kSquare> (&sums)[kSquare]) {
  CAULK_UNROLL
  for (int term = 0; term < kDepth; ++term) {
    const Pack<Real, kSquare> a = slices.a.runs[term][down];
    const Pack<Real, kSquare> b = slices.b.runs[term][across];
    CAULK_UNROLL
    for (int i = 0; i < kSquare; ++i) {
      CAULK_UNROLL
      for (int j = 0; j < kSquare; ++j) sums[i].at[j] += a.at[i] * b.at[j];
    }
  }
}

template <class In, class Out>
CAULK_DEVICE void multiply_tile(const Job& job, int64_t index, int64_t top, int64_t left) {
  using Real = Wide<In>;
  auto& slices = shared_memory<Slices<Real>>();
  const int down = static_cast<int>(threadIdx.x) / kSquaresInALine;
  const int across = static_cast<int>(threadIdx.x) % kSquaresInALine;
  const gemm::Operands& o = job.operands;
  SliceReader a(row_of<const In>(o.a, job.a, index, 0), job.a.pitch, !job.transposes_a, top, job.m, job.k);
  SliceReader b(row_of<const In>(o.b, job.b, index, 0), job.b.pitch, job.transposes_b, left, job.n, job.k);

  Pack<Real, kSquare> sums[kSquare] = {};
  a.fetch(0);
  b.fetch(0);
  for (int64_t term = 0; term < job.k; term += kDepth) {
    sync_block();
    a.stage(slices.a);
    b.stage(slices.b);
    sync_block();
    a.fetch(term + kDepth);
    b.fetch(term + kDepth);
    add_products(slices, down, across, sums);
  }

  const Job& rest = read_anew(job);
  const int64_t column = left + int64_t{across} * kSquare;
  CAULK_UNROLL
  for (int i = 0; i < kSquare; ++i) {
    const int64_t row = top + int64_t{down} * kSquare + i;
    CAULK_UNROLL
    for (Real& sum : sums[i].at) sum *= static_cast<Real>(rest.operands.alpha);
    if (row < rest.m && column < rest.n) finish_run<Out, kSquare>(rest, index, row, column, sums[i]);
  }
}

template <class In, class Out>
CAULK_KERNEL(kThreads, 2) multiply(CAULK_PARAMS Job job) {
  const int64_t across = ceil_div(job.n, kProductTile);
  const int64_t tiles = ceil_div(job.m, kProductTile) * across;
  for (int64_t item = blockIdx.x; item < job.batch * tiles; item += gridDim.x) {
    const int64_t tile = item % tiles;
    multiply_tile<In, Out>(job, item / tiles, tile / across * kProductTile, tile % across * kProductTile);
  }
}

}  // namespace

GemmKernels gemm_kernels(const gemm::Shape& shape) {
  return gemm::with_types(shape, []<class In, class Out>() {
    return GemmKernels{kernel_of<Job, multiply<In, Out>>(kThreads, sizeof(Slices<Wide<In>>)),
                       kernel_of<Job, finish<Out>>(kElementwiseThreads)};
  });
}

}  // namespace caulk::gpu
