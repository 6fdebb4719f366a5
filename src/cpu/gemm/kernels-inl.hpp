// gemm::Kernels on the CPU. Sums are kept wide, in the workspace, until their last term. The order of a sum's
// terms depends on the shape alone, so neither the sizes of the blocks nor the number of threads changes a
// bit of the result.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "base/layout.hpp"
#include "cpu/gemm/blocks.hpp"
#include "cpu/threads.hpp"
#include "math/activation_kind.hpp"
#include "ops/gemm/kernels.hpp"

#if defined(CAULK_CPU_GEMM_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_GEMM_KERNELS_INL
#undef CAULK_CPU_GEMM_KERNELS_INL
#else
#define CAULK_CPU_GEMM_KERNELS_INL
#endif

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/gemm/small-inl.hpp"
#include "cpu/gemm/thin-inl.hpp"
#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

#include "math/activations.inc"

template <class In, class Out>
class GemmRun {
  using Real = Wide<In>;

 public:
  GemmRun(const gemm::Job& job, const GemmBlocks<Real>& blocks, Scratch scratch)
      : job_(job), blocks_(blocks), scratch_(scratch) {}

  void run(Range matrices, Part share) {
    if constexpr (std::is_same_v<In, Real>) {
      if (is_small(job_)) {
        if (job_.n <= kLanes<Real>) return multiply_small<1>(matrices, share);
        if (job_.n <= 2 * kLanes<Real>) return multiply_small<2>(matrices, share);
        return multiply_small<kHasManyRegisters ? 4 : 2>(matrices, share);
      }
    }
    for (index_ = matrices.first; index_ < matrices.end(); ++index_) {
      if (!job_.multiplies()) {
        finish<false>(share.rows, share.columns, {});
        continue;
      }
      if (ThinProduct<In>::takes(job_)) {
        multiply_thin(share);
        continue;
      }
      share.columns.for_each_part(blocks_.columns, [&](Range columns) {
        share.rows.for_each_part(blocks_.rows, [&](Range rows) {
          Range{0, job_.k}.for_each_part(blocks_.segment, [&](Range segment) {
            segment.for_each_part(blocks_.depth, [&](Range terms) { add_terms(rows, columns, terms); });
          });
        });
      });
    }
  }

 private:
  template <int kVectors>
  HWY_NOINLINE HWY_FLATTEN void multiply_small(Range matrices, Part share) {
    using Small = SmallProduct<Real, kVectors>;
    const bool is_plain = job_.operands.alpha == 1 && job_.operands.beta == 0 &&
                          job_.bias == gemm::Bias::kNone && job_.activation == Activation::kNone;
    Real tile[Small::kRows * Small::kWidth] = {};
    for (index_ = matrices.first; index_ < matrices.end(); ++index_) {
      share.columns.for_each_part(Small::kWidth, [&](Range columns) {
        const Small product(job_, index_, columns);
        share.rows.for_each_part(Small::kRows, [&](Range rows) {
          const Rows<Real> sums{tile, Small::kWidth};
          product.run(rows, is_plain ? Rows<Real>{d_at(rows.first, columns.first), job_.d.pitch} : sums);
          if (!is_plain) finish<true>(rows, columns, sums);
        });
      });
    }
  }

  HWY_NOINLINE void multiply_thin(Part share) const {
    if (share.rows.count == 0 || share.columns.count == 0) return;
    ThinProduct<In> product(job_, index_);
    const bool is_a_row = ThinProduct<In>::gives_a_row(job_);
    (is_a_row ? share.columns : share.rows).for_each_part(ThinProduct<In>::kMostResults, [&](Range results) {
      finish<true>(is_a_row ? share.rows : results, is_a_row ? results : share.columns,
                   {product.run(results), 1});
    });
  }

  void add_terms(Range rows, Range columns, Range terms) {
    // Each step meets the tiles in the same order, so their sums lie end to end.
    Real* sums = scratch_[blocks_.sums];
    columns.for_each_part(blocks_.group_columns, [&](Range group) {
      const Panels<Real> panels = pack_b(terms, group);
      rows.for_each_part(kStripRows, [&](Range strip) {
        const int64_t kept_rows = blocks_.keeps_a ? strip.first - rows.first : 0;
        const Rows<Real> a{scratch_[blocks_.a] + kept_rows * blocks_.a_pitch, blocks_.a_pitch};
        if (group.first == columns.first) pack_a(strip, terms, a);
        strip.for_each_part(kTallestTile, [&](Range tile_rows) {
          sums = multiply_across(tile_rows, group, terms, {a[tile_rows.first - strip.first], a.pitch}, panels,
                                 sums);
        });
      });
    });
  }

  // One tile's rows of A stay in the first-level cache while the panels pass. Returns where the next sums
  // lie.
  Real* multiply_across(Range rows, Range group, Range terms, Rows<const Real> a, const Panels<Real>& panels,
                        Real* sums) const {
    const bool finishes = terms.end() == job_.k;
    const bool carries = job_.k > blocks_.segment && (finishes || terms.end() % blocks_.segment == 0);
    const Carry earlier_kind = terms.first < blocks_.segment ? Carry::kFirst : Carry::kNext;
    for (int64_t column = 0; column < panels.n; column += panels.width_at(column)) {
      const int64_t width = panels.width_at(column);
      const Range columns{group.first + column, std::min(width, group.count - column)};
      const Rows<Real> tile{sums, width};
      Real* totals = scratch_[blocks_.totals] + (sums - scratch_[blocks_.sums]);
      if (carries) prefetch(totals, rows.count * width);
      if (blocks_.keeps_sums) {
        sums += rows.count * width;
        prefetch(sums, rows.count * width);
      }
      for (int64_t i = 0; finishes && i < rows.count; ++i)
        prefetch(d_at(rows.first + i, columns.first), columns.count);
      TileProduct<Real, Rows<const Real>> product{a, panels.data + column * panels.k, panels.k, tile,
                                                  terms.first > 0};
      multiply_panel(rows.count, width, product);
      if (carries) carry_row(tile.data, totals, rows.count * width, finishes ? Carry::kLast : earlier_kind);
      if (finishes) finish<true>(rows, columns, tile);
    }
    return sums;
  }

  Panels<Real> pack_b(Range terms, Range columns) {
    const Panels<Real> panels{scratch_[blocks_.panels], terms.count, round_up(columns.count, kLanes<Real>)};
    const auto [lines, within] = job_.transposes_b ? std::pair(columns, terms) : std::pair(terms, columns);
    const In* corner = gemm::row_of<const In>(job_.operands.b, job_.b, index_, lines.first) + within.first;
    // A B of one group is packed once for all rows, and for a whole batch that shares it.
    const Packed wanted{corner, terms.count, columns.count};
    if (std::exchange(packed_, wanted) == wanted) return panels;
    if (job_.transposes_b) {
      panels.set_columns([&](int64_t j) {
        return Lines<In>{corner + j * job_.b.pitch, job_.b.pitch, columns.count - j, terms.count};
      });
      return panels;
    }
    constexpr int64_t kRowsAhead = 4;
    for (int64_t i = 0; i < terms.count; ++i) {
      if (i + kRowsAhead < terms.count) prefetch(corner + (i + kRowsAhead) * job_.b.pitch, columns.count);
      panels.set_row(i, corner + i * job_.b.pitch, columns.count);
    }
    return panels;
  }

  void pack_a(Range rows, Range terms, Rows<Real> to) const {
    const auto line = [&](int64_t i) { return gemm::row_of<const In>(job_.operands.a, job_.a, index_, i); };
    if (!job_.transposes_a) {
      for (int64_t i = 0; i < rows.count; ++i)
        convert_row(line(rows.first + i) + terms.first, terms.count, to[i], terms.count);
      return;
    }
    terms.for_each_part(kLanes<Real>, [&](Range some) {
      const Lines<In> lines{line(some.first) + rows.first, job_.a.pitch, some.count, rows.count};
      convert_columns(lines, {0, rows.count}, to.data + (some.first - terms.first), to.pitch);
    });
  }

  template <bool kHasSums>
  void finish(Range rows, Range columns, Rows<Real> sums) const {
    const gemm::Operands& o = job_.operands;
    const auto splat = [](double value) { return VectorMath<Real>::constant(value); };
    const Vector<Real> alpha = splat(o.alpha);
    const Vector<Real> beta = splat(o.beta);
    const Activation activation = job_.activation;
    for (int64_t i = 0; i < rows.count; ++i) {
      const int64_t row = rows.first + i;
      const Out* c =
          o.beta != 0 ? gemm::row_of<const Out>(o.c, job_.c, index_, row) + columns.first : nullptr;
      const Out* biases = job_.bias == gemm::Bias::kPerColumn ? bias_at(columns.first) : nullptr;
      const Vector<Real> row_bias =
          job_.bias == gemm::Bias::kPerRow ? splat(hn::GetLane(load_first(bias_at(row), 1))) : splat(0);
      Out* d = d_at(row, columns.first);
      for (int64_t j = 0; j < columns.count; j += kLanes<Real>) {
        const int64_t count = columns.count - j;
        Vector<Real> value = row_bias;
        if constexpr (kHasSums) value = hn::MulAdd(alpha, load(sums[i] + j), value);
        if (c != nullptr) value = hn::MulAdd(beta, load_first(c + j, count), value);
        if (biases != nullptr) value = value + load_first(biases + j, count);
        if (activation != Activation::kNone) value = Activations<VectorMath<Real>>::apply(activation, value);
        store_first(value, d + j, count);
      }
    }
  }

  [[nodiscard]] Out* d_at(int64_t row, int64_t column) const {
    return gemm::row_of<Out>(job_.operands.d, job_.d, index_, row) + column;
  }
  [[nodiscard]] const Out* bias_at(int64_t position) const {
    return static_cast<const Out*>(job_.operands.bias) + index_ * job_.bias_batch_stride + position;
  }

  using Packed = std::tuple<const In*, int64_t, int64_t>;

  const gemm::Job& job_;
  const GemmBlocks<Real>& blocks_;
  Scratch scratch_;
  int64_t index_ = 0;  // in the batch
  Packed packed_;
};

template <class In, class Out>
class GemmKernels final : public gemm::Kernels {
 public:
  GemmKernels(const gemm::Problem& problem, const Threads& threads, int64_t tasks)
      : threads_(threads),
        division_(problem, tasks, Panels<Wide<In>>::kWidest),
        blocks_(GemmBlocks<Wide<In>>::within_cap(division_.largest_part(problem), kLanes<Wide<In>>,
                                                 kTallestTile)) {}

  [[nodiscard]] int64_t workspace_bytes() const override {
    return division_.tasks() * blocks_.layout.bytes();
  }

  Status run(const gemm::Job& job, void* workspace, caulk_stream /*stream*/) const override {
    threads_.run(division_.tasks(), FloatMode::current(), [&](Task task) {
      GemmRun<In, Out>(job, blocks_, task.scratch(workspace, blocks_.layout))
          .run(division_.matrices(task), division_.part(task));
    });
    return {};
  }

 private:
  const Threads& threads_;
  GemmDivision division_;
  GemmBlocks<Wide<In>> blocks_;
};

// Under a cap there are no more tasks than can each have blocks of a useful size.
inline std::unique_ptr<gemm::Kernels> make_gemm_kernels(const gemm::Problem& problem,
                                                        const Threads& threads) {
  constexpr int64_t kUsefulBytes = 256 << 10;  // more than the smallest blocks take
  const int64_t work = checked_product(problem.batch, checked_sum(problem.m, kWorkOfMove), problem.n,
                                       checked_sum(problem.k, kWorkOfMove));
  const int64_t tasks = tasks_for(work, std::min(threads.count(), problem.max_scratch_bytes / kUsefulBytes));
  return gemm::with_types(problem, [&]<class In, class Out>() -> std::unique_ptr<gemm::Kernels> {
    return std::make_unique<GemmKernels<In, Out>>(problem, threads, tasks);
  });
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
