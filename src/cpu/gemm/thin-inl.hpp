// A matrix by a vector. Each entry is used once, so the matrix is read where it lies and is never packed.
#include <algorithm>
#include <cstdint>

#include "cpu/tasks.hpp"
#include "ops/gemm/job.hpp"

#if defined(CAULK_CPU_GEMM_THIN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_GEMM_THIN_INL
#undef CAULK_CPU_GEMM_THIN_INL
#else
#define CAULK_CPU_GEMM_THIN_INL
#endif

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class In>
class ThinProduct {
  using Real = Wide<In>;
  static constexpr int64_t kSegment = 1024;  // Sums are carried after this many terms.
  static constexpr int kLinesAtOnce = 8;

 public:
  static constexpr int64_t kMostResults = 1024;

  static bool takes(const gemm::Shape& shape) { return shape.m == 1 || shape.n == 1; }
  // A lone sum is taken along A's row, if that is contiguous.
  static bool gives_a_row(const gemm::Shape& shape) {
    return shape.m == 1 && (shape.n != 1 || shape.transposes_a);
  }

  ThinProduct(const gemm::Job& job, int64_t index) : terms_(job.k) {
    const In* a = gemm::row_of<const In>(job.operands.a, job.a, index, 0);
    const In* b = gemm::row_of<const In>(job.operands.b, job.b, index, 0);
    const bool is_a_row = gives_a_row(job);
    vector_ = is_a_row ? a : b;
    stride_ = is_a_row ? (job.transposes_a ? job.a.pitch : 1) : (job.transposes_b ? 1 : job.b.pitch);
    matrix_ = is_a_row ? b : a;
    pitch_ = is_a_row ? job.b.pitch : job.a.pitch;
    are_lines_sums_ = is_a_row ? job.transposes_b : !job.transposes_a;
  }

  // The sums last until the next run, and a whole vector can be loaded at any of them.
  HWY_NOINLINE Real* run(Range results) {
    const int64_t width = round_up(results.count, kLanes<Real>);
    // Each later segment begins with what the last carry could not keep.
    std::fill_n(sums_, width, Real{0});
    Range{0, terms_}.for_each_part(kSegment, [&](Range terms) {
      if (stride_ == 1)
        convert_row(vector_ + terms.first, terms.count, factors_, round_up(terms.count, kLanes<Real>));
      for (int64_t k = 0; stride_ != 1 && k < terms.count; ++k)
        store_first(load_first(vector_ + (terms.first + k) * stride_, 1), factors_ + k, 1);
      are_lines_sums_ ? sum_lines(results, terms) : add_lines(results, terms);
      if (terms_ <= kSegment) return;
      const Carry later = terms.end() == terms_ ? Carry::kLast : Carry::kNext;
      carry_row(sums_, totals_, width, terms.first == 0 ? Carry::kFirst : later);
    });
    return sums_;
  }

 private:
  HWY_INLINE void sum_lines(Range results, Range terms) {
    results.for_each_part(kLinesAtOnce, [&](Range some) {
      const In* lines[kLinesAtOnce];
      Vector<Real> sums[kLinesAtOnce];
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kLinesAtOnce; ++i) {
        lines[i] = matrix_ + std::min(some.first + i, some.end() - 1) * pitch_ + terms.first;
        sums[i] = hn::Zero(Tag<Real>());
      }
      for_each_vector(terms.count, [&](int64_t k, int64_t count) {
        const Vector<Real> factors = load_first(factors_ + k, count);
        CAULK_UNROLL_ON_CPU
        for (int i = 0; i < kLinesAtOnce; ++i)
          sums[i] = hn::MulAdd(load_first(lines[i] + k, count), factors, sums[i]);
      });
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kLinesAtOnce; ++i) {
        if (i < some.count)
          sums_[some.first - results.first + i] += hn::GetLane(hn::SumOfLanes(Tag<Real>(), sums[i]));
      }
    });
  }

  HWY_INLINE void add_lines(Range results, Range terms) {
    const In* corner = matrix_ + terms.first * pitch_ + results.first;
    int64_t k = 0;
    for (; k + kLinesAtOnce <= terms.count; k += kLinesAtOnce)
      add_some<kLinesAtOnce>(corner, k, results.count);
    for (; k < terms.count; ++k) add_some<1>(corner, k, results.count);
  }

  template <int kLines>
  HWY_INLINE void add_some(const In* corner, int64_t first, int64_t length) {
    Vector<Real> factors[kLines];
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kLines; ++i) factors[i] = hn::Set(Tag<Real>(), factors_[first + i]);
    const In* line = corner + first * pitch_;
    const int64_t pitch = pitch_;
    for_each_vector(length, [&](int64_t j, int64_t count) {
      Vector<Real> sum = load(sums_ + j);
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kLines; ++i)
        sum = hn::MulAdd(load_first(line + i * pitch + j, count), factors[i], sum);
      store(sum, sums_ + j);
    });
  }

  template <class Body>
  static HWY_INLINE void for_each_vector(int64_t length, Body body) {
    int64_t first = 0;
    for (; first + kLanes<Real> <= length; first += kLanes<Real>) body(first, kLanes<Real>);
    if (first < length) body(first, length - first);
  }

  alignas(64) Real factors_[kSegment], totals_[kMostResults], sums_[kMostResults + kLanes<Real>];
  const In *vector_, *matrix_;
  int64_t terms_, stride_, pitch_;
  bool are_lines_sums_;  // Otherwise each line of the matrix has one term of every sum.
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
