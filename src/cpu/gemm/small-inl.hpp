// A product so small that packing would take longer than it does. A tile is kVectors wide.
#include <algorithm>
#include <cstdint>

#include "cpu/tasks.hpp"
#include "ops/gemm/job.hpp"

#if defined(CAULK_CPU_GEMM_SMALL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_GEMM_SMALL_INL
#undef CAULK_CPU_GEMM_SMALL_INL
#else
#define CAULK_CPU_GEMM_SMALL_INL
#endif

#include "cpu/gemm/panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

// B then stays in the first-level cache.
inline bool is_small(const gemm::Job& job) {
  constexpr int64_t kLongestSide = 64;
  return job.multiplies() && !job.transposes_b && job.n > 1 &&
         std::max({job.m, job.n, job.k}) <= kLongestSide &&
         (job.m > 1 || job.n * job.k <= kLongestSide * kLongestSide / 4);
}

template <class Real, int kVectors>
class SmallProduct {
 public:
  static constexpr int kRows = 4;
  static constexpr int64_t kWidth = kVectors * kLanes<Real>;

  SmallProduct(const gemm::Job& job, int64_t index, Range columns)
      : a_(gemm::row_of<const Real>(job.operands.a, job.a, index, 0)),
        b_(gemm::row_of<const Real>(job.operands.b, job.b, index, 0) + columns.first),
        down_(job.transposes_a ? 1 : job.a.pitch),
        across_(job.transposes_a ? job.a.pitch : 1),
        pitch_(job.b.pitch),
        terms_(job.k),
        columns_(columns.count) {}

  // Writes up to kRows rows of its columns.
  HWY_INLINE void run(Range rows, Rows<Real> tile) const {
    columns_ == kWidth ? multiply(rows, kWidth, tile) : multiply(rows, columns_, tile);
  }

 private:
  HWY_INLINE void multiply(Range rows, int64_t columns, Rows<Real> tile) const {
    const Real* lines[kRows];
    Vector<Real> sums[kRows][kVectors];
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kRows; ++i) {
      lines[i] = a_ + std::min(rows.first + i, rows.end() - 1) * down_;
      CAULK_UNROLL_ON_CPU
      for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::Zero(Tag<Real>());
    }
    for (int64_t k = 0; k < terms_; ++k) {
      Vector<Real> terms[kVectors];
      CAULK_UNROLL_ON_CPU
      for (int v = 0; v < kVectors; ++v)
        terms[v] = load_first(b_ + k * pitch_ + v * kLanes<Real>, columns - v * kLanes<Real>);
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kRows; ++i) {
        const Vector<Real> factor = hn::Set(Tag<Real>(), lines[i][k * across_]);
        CAULK_UNROLL_ON_CPU
        for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(factor, terms[v], sums[i][v]);
      }
    }
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int64_t j = i % kVectors * kLanes<Real>;
      if (i / kVectors < rows.count && j < columns)
        store_first(sums[i / kVectors][i % kVectors], tile[i / kVectors] + j, columns - j);
    }
  }

  const Real *a_, *b_;
  int64_t down_, across_, pitch_, terms_, columns_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
