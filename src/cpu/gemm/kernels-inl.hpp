// gemm::Kernels on the CPU, on the calling thread. Sums are kept wide, in the workspace, until their last
// term. Each is added up in the order of k, so the sizes of the blocks change no bit of the result.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>

#include "base/layout.hpp"
#include "cpu/gemm/blocks.hpp"
#include "math/activation_kind.hpp"
#include "ops/gemm/kernels.hpp"

#if defined(CAULK_CPU_GEMM_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_GEMM_KERNELS_INL
#undef CAULK_CPU_GEMM_KERNELS_INL
#else
#define CAULK_CPU_GEMM_KERNELS_INL
#endif

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

#include "math/activations.inc"

struct Range {
  int64_t first, count;

  [[nodiscard]] int64_t end() const { return first + count; }

  template <class Body>
  HWY_INLINE void for_each_part(int64_t most, Body body) const {
    for (int64_t at = first; at < end(); at += most) body(Range{at, std::min(most, end() - at)});
  }
};

template <class In, class Out>
class GemmRun {
  using Real = Wide<In>;

 public:
  GemmRun(const gemm::Job& job, const GemmBlocks<Real>& blocks, Scratch scratch)
      : job_(job), blocks_(blocks), scratch_(scratch) {}

  void run() {
    for (index_ = 0; index_ < job_.batch; ++index_) {
      if (!job_.multiplies()) {
        finish<false>({0, job_.m}, {0, job_.n}, {});
        continue;
      }
      Range{0, job_.n}.for_each_part(blocks_.columns, [&](Range columns) {
        Range{0, job_.m}.for_each_part(blocks_.rows, [&](Range rows) {
          Range{0, job_.k}.for_each_part(blocks_.depth,
                                         [&](Range terms) { add_terms(rows, columns, terms); });
        });
      });
    }
  }

 private:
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
  Real* multiply_across(Range rows, Range group, Range terms, Strided<Real> a, const Panels<Real>& panels,
                        Real* sums) const {
    const bool finishes = terms.end() == job_.k;
    for (int64_t column = 0; column < panels.n; column += panels.width_at(column)) {
      const int64_t width = panels.width_at(column);
      const Range columns{group.first + column, std::min(width, group.count - column)};
      const Rows<Real> tile{sums, width};
      if (blocks_.keeps_sums) {
        sums += rows.count * width;
        prefetch(sums, rows.count * width);
      }
      for (int64_t i = 0; finishes && i < rows.count; ++i)
        prefetch(d_at(rows.first + i, columns.first), columns.count);
      const Real* panel = panels.data + column * panels.k;
      multiply_panel<false>(rows.count, a, panel, panels.k, width, tile, terms.first > 0);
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
      panels.set_columns([&](int64_t j) { return j < columns.count ? corner + j * job_.b.pitch : nullptr; },
                         terms.count);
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
      const In* lines[kLanes<Real>] = {};
      for (int64_t i = 0; i < some.count; ++i) lines[i] = line(some.first + i) + rows.first;
      convert_columns(lines, rows.count, to.data + (some.first - terms.first), to.pitch, rows.count);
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
  explicit GemmKernels(const gemm::Problem& problem)
      : blocks_(GemmBlocks<Wide<In>>::within_cap(problem, kLanes<Wide<In>>, kTallestTile)) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return blocks_.layout.bytes(); }

  Status run(const gemm::Job& job, void* workspace, caulk_stream /*stream*/) const override {
    GemmRun<In, Out>(job, blocks_, Scratch(workspace)).run();
    return {};
  }

 private:
  GemmBlocks<Wide<In>> blocks_;
};

inline std::unique_ptr<gemm::Kernels> make_gemm_kernels(const gemm::Problem& problem) {
  return gemm::with_types(problem, [&]<class In, class Out>() -> std::unique_ptr<gemm::Kernels> {
    return std::make_unique<GemmKernels<In, Out>>(problem);
  });
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
