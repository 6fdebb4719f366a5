// multiply: a block takes one tile of D at a time, as tile_product.cuh describes.
//
// multiply_small: the time of a small product is all latency, so a block reads all its terms at once, and has
// one barrier.
//
// finish: each thread takes a few elements of one row, and depends on no other.
#include "gpu/portable/gemm/kernels.hpp"

#include "gpu/portable/elementwise.cuh"
#include "gpu/portable/exact_math.cuh"
#include "gpu/portable/gemm/tile_product.cuh"
#include "math/activation_kind.hpp"

namespace caulk::gpu {
namespace {

#include "math/activations.inc"

using gemm::Job;
using gemm::row_of;
using namespace tile_product;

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
CAULK_KERNEL(kElementwiseThreads) finish(CAULK_PARAMS Finishing p) {
  constexpr int kCount = kFinishedBytes / sizeof(Out);
  const Job& job = p.job;
  for_each_element(job.batch * job.m, ceil_div(job.n, kCount), [&](int64_t line, int64_t run) {
    const int64_t index = line / job.m;
    const int64_t row = line % job.m;
    const int64_t column = run * kCount;
    Pack<Wide<Out>, kCount> sums{};
    if (p.sums != nullptr)
      sums =
          load_pack<kCount>(row_of<const Wide<Out>>(p.sums, p.strides, index, row) + column, job.n - column);
    finish_run<Out, kCount>(job, index, row, column, sums);
  });
}

template <class In, class Out>
CAULK_DEVICE void multiply_tile(const Job& job, int64_t index, int64_t top, int64_t left) {
  using Real = Wide<In>;
  const gemm::Operands& o = job.operands;
  Square<Real> sums = sum_square<In>(
      {row_of<const In>(o.a, job.a, index, 0), job.a.pitch, !job.transposes_a, top, job.m, job.k},
      {row_of<const In>(o.b, job.b, index, 0), job.b.pitch, job.transposes_b, left, job.n, job.k}, job.k,
      [](Real a, Real b) { return a * b; });

  const Job& rest = read_anew(job);
  const int64_t column = left + first_column();
  CAULK_UNROLL
  for (int i = 0; i < kSquare; ++i) {
    const int64_t row = top + first_row() + i;
    CAULK_UNROLL
    for (Real& sum : sums.rows[i].at) sum *= static_cast<Real>(rest.operands.alpha);
    if (row < rest.m && column < rest.n) finish_run<Out, kSquare>(rest, index, row, column, sums.rows[i]);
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

template <class Real>
struct SmallPanels {
  // The last run of a line only spreads stores over the banks.
  using Panel = Pack<Real, 2>[kSmallTerms][kSmallTile / 2 + 1];
  Panel a, b;
};

// A thread's share of one of those. Neighbouring threads read neighbouring elements, whichever way those lie.
template <class In>
class PanelShare {
  static constexpr int kShare = kSmallTile * kSmallTerms / kThreads;

 public:
  CAULK_DEVICE PanelShare(const In* matrix, int64_t pitch, bool has_contiguous_terms, int first,
                          int64_t lines, int64_t k)
      : has_contiguous_terms_(has_contiguous_terms) {
    CAULK_UNROLL
    for (int i = 0; i < kShare; ++i) {
      const int term = term_of(i);
      const int line = first + line_of(i);
      const int64_t offset = has_contiguous_terms ? line * pitch + term : term * pitch + line;
      share_[i] = line < lines && term < k ? matrix[offset] : In{};
    }
  }

  CAULK_DEVICE void stage(typename SmallPanels<Wide<In>>::Panel& panel) const {
    CAULK_UNROLL
    for (int i = 0; i < kShare; ++i) panel[term_of(i)][line_of(i) / 2].at[line_of(i) % 2] = widen(share_[i]);
  }

 private:
  [[nodiscard]] CAULK_DEVICE int term_of(int i) const {
    const unsigned element = i * kThreads + threadIdx.x;
    return static_cast<int>(has_contiguous_terms_ ? element % kSmallTerms : element / kSmallTile);
  }
  [[nodiscard]] CAULK_DEVICE int line_of(int i) const {
    const unsigned element = i * kThreads + threadIdx.x;
    return static_cast<int>(has_contiguous_terms_ ? element / kSmallTerms : element % kSmallTile);
  }

  bool has_contiguous_terms_;
  In share_[kShare];
};

template <class In, class Out>
CAULK_KERNEL(kThreads) multiply_small(CAULK_PARAMS Job job) {
  static_assert(kThreads * 4 == kSmallTile * kSmallTile, "a thread has two rows of two results");
  using Real = Wide<In>;
  follow_stream();
  const gemm::Operands& o = job.operands;
  const auto top = static_cast<int>(blockIdx.y) * kSmallTile;
  const auto left = static_cast<int>(blockIdx.x) * kSmallTile;
  const PanelShare<In> a(row_of<const In>(o.a, job.a, blockIdx.z, 0), job.a.pitch, !job.transposes_a, top,
                         job.m, job.k);
  const PanelShare<In> b(row_of<const In>(o.b, job.b, blockIdx.z, 0), job.b.pitch, job.transposes_b, left,
                         job.n, job.k);
  auto& panels = shared_memory<SmallPanels<Real>>();
  a.stage(panels.a);
  b.stage(panels.b);
  sync_block();

  const auto down = static_cast<int>(threadIdx.x) / (kSmallTile / 2);
  const auto across = static_cast<int>(threadIdx.x) % (kSmallTile / 2);
  Pack<Real, 2> sums[2] = {};
  CAULK_UNROLL_BY(8)
  for (int term = 0; term < round_up(static_cast<int>(job.k), 8); ++term) {
    const Pack<Real, 2> rows = panels.a[term][down];
    const Pack<Real, 2> columns = panels.b[term][across];
    CAULK_UNROLL
    for (int i = 0; i < 4; ++i) sums[i / 2].at[i % 2] += rows.at[i / 2] * columns.at[i % 2];
  }
  CAULK_UNROLL
  for (int i = 0; i < 2; ++i) {
    const int row = top + 2 * down + i;
    CAULK_UNROLL
    for (Real& sum : sums[i].at) sum *= static_cast<Real>(o.alpha);
    if (row < job.m && left + 2 * across < job.n)
      finish_run<Out, 2>(job, blockIdx.z, row, left + 2 * across, sums[i]);
  }
}

}  // namespace

GemmKernels gemm_kernels(const gemm::Shape& shape) {
  return gemm::with_types(shape, []<class In, class Out>() {
    return GemmKernels{kernel_of<Job, multiply<In, Out>>(kThreads, sizeof(Slices<Wide<In>>)),
                       early_kernel_of<Job, multiply_small<In, Out>>(kThreads, sizeof(SmallPanels<Wide<In>>)),
                       kernel_of<Finishing, finish<Out>>(kElementwiseThreads)};
  });
}

}  // namespace caulk::gpu
