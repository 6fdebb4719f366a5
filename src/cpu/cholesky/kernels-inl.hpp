// cholesky::Kernels on the CPU: a few matrices are factored and then, while still in cache, solved with.
#include <algorithm>
#include <cstdint>
#include <memory>

#include "base/layout.hpp"
#include "cpu/threads.hpp"
#include "ops/cholesky/kernels.hpp"

#if defined(CAULK_CPU_CHOLESKY_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_CHOLESKY_KERNELS_INL
#undef CAULK_CPU_CHOLESKY_KERNELS_INL
#else
#define CAULK_CPU_CHOLESKY_KERNELS_INL
#endif

#include "cpu/cholesky/lanes-inl.hpp"
#include "cpu/cholesky/panels-inl.hpp"
#include "cpu/cholesky/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

// A run of right-hand sides at a time, one to a lane, with the factor read where it lies.
template <class T>
class Solver {
  using R = Runs<T>;

 public:
  Solver(const cholesky::Solving& solving, int n, T* memory) : s_(solving), n_(n), memory_(memory) {}

  void run(int64_t index) const {
    const auto factor = cholesky::view_of<const T>(s_.factor, index);
    for (int64_t first = 0; first < s_.right_sides; first += R::kCount) {
      const int64_t sides = std::min(R::kCount, s_.right_sides - first);
      const auto b = cholesky::view_of<const T>(s_.b, index).from(0, first);
      const auto x = cholesky::view_of<T>(s_.x, index).from(0, first);
      for (int64_t i = 0; i < n_; ++i)
        R::write(adjusted(R::gather(&b(i, 0), b.column_stride, sides)), memory_ + i * R::kCount);
      for (int64_t i = 0; i < n_; ++i) substitute<false>(factor, i, 0, i);
      for (int64_t i = n_ - 1; i >= 0; --i) substitute<true>(factor.transposed(), i, i + 1, n_);
      for (int64_t i = 0; i < n_; ++i)
        R::scatter(adjusted(R::read(memory_ + i * R::kCount)), &x(i, 0), x.column_stride, sides);
    }
  }

 private:
  [[nodiscard]] HWY_INLINE typename R::Value adjusted(typename R::Value run) const {
    return s_.conjugates ? R::conjugated(run) : run;
  }

  // Four sums, since each step of one would wait for the last.
  template <bool kConjugates>
  HWY_INLINE void substitute(cholesky::MatrixView<const T> matrix, int64_t i, int64_t k, int64_t end) const {
    typename R::Value sums[4] = {R::read(memory_ + i * R::kCount), R::splat({}), R::splat({}), R::splat({})};
    for (; k + 4 <= end; k += 4) {
      CAULK_UNROLL_ON_CPU
      for (int s = 0; s < 4; ++s) sums[s] = minus_term<kConjugates>(sums[s], matrix(i, k + s), k + s);
    }
    for (; k < end; ++k) sums[0] = minus_term<kConjugates>(sums[0], matrix(i, k), k);
    const T inverse = reciprocal(kConjugates ? conjugate(matrix(i, i)) : matrix(i, i));
    R::write(((sums[0] + sums[1]) + (sums[2] + sums[3])) * R::splat(inverse), memory_ + i * R::kCount);
  }

  template <bool kConjugates>
  HWY_INLINE typename R::Value minus_term(typename R::Value sum, T entry, int64_t k) const {
    return R::minus_product(sum, R::splat(kConjugates ? conjugate(entry) : entry),
                            R::read(memory_ + k * R::kCount));
  }

  const cholesky::Solving& s_;
  int64_t n_;
  T* memory_;
};

// Each task takes a share of the batch.
template <class T, class Factorer>
class CholeskyKernels final : public cholesky::Kernels {
  static constexpr int64_t kAtOnce = Factorer::kMatricesAtOnce;

 public:
  CholeskyKernels(const cholesky::Problem& problem, const Threads& threads)
      : threads_(threads),
        most_tasks_(std::clamp<int64_t>(ceil_div(problem.max_batch, kAtOnce), 1, threads.count())),
        factoring_(layout_.add<T>(Factorer::elements_for(problem.n))),
        solving_(layout_.add<T>(problem.n, Runs<T>::kCount)) {}

  [[nodiscard]] int64_t workspace_bytes() const override {
    return checked_product(most_tasks_, layout_.bytes());
  }

  Status run(const cholesky::Job& job, void* workspace, caulk_stream /*stream*/) const override {
    const int64_t work_of_entry = checked_sum(2 * kWorkOfMove, job.factors ? job.n : 0,
                                              round_up(job.solving.right_sides, Runs<T>::kCount));
    const int64_t tasks = tasks_for(checked_product(job.batch, job.n, job.n, work_of_entry),
                                    std::min(most_tasks_, ceil_div(job.batch, kAtOnce)));
    threads_.run(tasks, FloatMode::current(), [&](Task task) {
      run_share(job, task.share_of(job.batch, kAtOnce), task.scratch(workspace, layout_));
    });
    return {};
  }

 private:
  void run_share(const cholesky::Job& job, Range matrices, Scratch scratch) const {
    const Factorer factorer(job.n, scratch[factoring_]);
    const Solver<T> solver(job.solving, job.n, scratch[solving_]);
    matrices.for_each_part(kAtOnce, [&](Range some) {
      if (job.factors) factorer.run(job.factoring, some.first, some.count);
      if (job.solving.right_sides == 0) return;
      if constexpr (kAtOnce > 1) {
        // Too few to fill the lanes of a Solver.
        if (job.solving.right_sides < kAtOnce)
          return factorer.solve(job, some.first, some.count, scratch[solving_]);
      }
      for (int64_t matrix = some.first; matrix < some.end(); ++matrix) solver.run(matrix);
    });
  }

  const Threads& threads_;
  int64_t most_tasks_;
  Layout layout_;  // of one task
  Area<T> factoring_, solving_;
};

// Lanes win while their triangles stay in cache and the batch fills enough of them.
inline std::unique_ptr<cholesky::Kernels> make_cholesky_kernels(const cholesky::Problem& problem,
                                                                const Threads& threads) {
  return with_scalar(problem.scalar, [&]<class T>() -> std::unique_ptr<cholesky::Kernels> {
    if constexpr (!kIsComplex<T>) {
      constexpr int kMostRowsInLanes = 80;
      constexpr int kMostRowsInIdleLanes = 12;
      const bool fills_lanes = problem.max_batch >= kLanes<T> / 2;
      if (problem.n > 0 && problem.n <= (fills_lanes ? kMostRowsInLanes : kMostRowsInIdleLanes)) {
        return std::make_unique<CholeskyKernels<T, LaneFactorer<T>>>(problem, threads);
      }
    }
    return std::make_unique<CholeskyKernels<T, PanelFactorer<T>>>(problem, threads);
  });
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
