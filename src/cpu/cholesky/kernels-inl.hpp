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
#include "cpu/cholesky/lone-side-inl.hpp"
#include "cpu/cholesky/panels-inl.hpp"
#include "cpu/cholesky/strip-jobs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

// Each task takes a share of the batch or, where that is small, of its strips.
template <class T, class Factorer>
class CholeskyKernels final : public cholesky::Kernels {
  static constexpr int64_t kAtOnce = Factorer::kMatricesAtOnce;
  using Strips = StripJob<T>;

 public:
  CholeskyKernels(const cholesky::Problem& problem, const Threads& threads)
      : threads_(threads),
        most_tasks_(std::clamp<int64_t>(ceil_div(problem.max_batch, kAtOnce), 1, threads.count())),
        factoring_(layout_.add<T>(Factorer::elements_for(problem.n))),
        unknowns_(layout_.add<T>(problem.n, Runs<T>::kCount)),
        strip_(strip_layout_.add<T>(problem.n, std::max(Strips::kWidth, LoneSide<T>::kVectorsOfScratch))) {
    layout_.overlay(strip_layout_);
  }

  // Exported programs hold this size, so it must not grow.
  [[nodiscard]] int64_t workspace_bytes() const override {
    return checked_product(most_tasks_, layout_.bytes());
  }

  Status run(const cholesky::Job& job, void* workspace, caulk_stream /*stream*/) const override {
    const int64_t columns = Strips::strips_of(job) * Strips::kWidth;
    const auto tasks_of = [&](int64_t work_of_entry, int64_t most) {
      return tasks_for(checked_product(job.batch, job.n, job.n, checked_sum(2 * kWorkOfMove, work_of_entry)),
                       most);
    };
    const int64_t most_shares = std::min(most_tasks_, ceil_div(job.batch, kAtOnce));
    const int64_t strips = job.batch * Strips::strips_of(job);
    const int64_t strip_tasks = tasks_of(columns, std::min({threads_.count(), strips, strips_that_fit()}));
    const bool deals_strips = way_of(job) == Way::kStrips && strip_tasks > 1 && most_shares < strip_tasks;
    if (job.factors || !deals_strips) {
      threads_.run(tasks_of((job.factors ? job.n : 0) + (deals_strips ? 0 : columns), most_shares),
                   FloatMode::current(), [&](Task task) {
                     run_share(job, deals_strips ? Way::kNone : way_of(job), task, workspace);
                   });
    }
    for (int phase = 0; deals_strips && phase < Strips::phases_of(job); ++phase) {
      threads_.run(strip_tasks, FloatMode::current(), [&](Task task) {
        const int64_t room = strips_that_fit() / task.count;
        T* memory = Task{task.index * room}.scratch(workspace, strip_layout_)[strip_];
        // The batch's strips are dealt like cards.
        for (int64_t matrix = 0; matrix < job.batch; ++matrix) {
          const int64_t dealt = matrix * Strips::strips_of(job) % task.count;
          Strips(job, matrix, memory, room)
              .run(phase, (task.index + task.count - dealt) % task.count, task.count);
        }
      });
    }
    return {};
  }

 private:
  enum class Way : std::uint8_t { kNone, kLanes, kLoneSides, kStrips };

  static Way way_of(const cholesky::Job& job) {
    constexpr int64_t kMostUnknownsInLanes = 128;
    constexpr int kMostRowsToTranspose = 40;
    const int64_t sides = job.solving.right_sides;
    if (sides == 0) return job.derives() ? Way::kStrips : Way::kNone;
    // Transposing factors into lanes costs more than one substitution along their columns does.
    const cholesky::Solving& s = job.solving;
    const bool is_along_columns =
        s.ascends != s.descends && (s.factor.row_stride < s.factor.column_stride) == s.ascends;
    const bool suits_lanes = job.factors || sides > 1 || !is_along_columns || job.n <= kMostRowsToTranspose;
    if (suits_lanes && sides < kAtOnce && sides * job.n <= kMostUnknownsInLanes) return Way::kLanes;
    return LoneSide<T>::takes(job) ? Way::kLoneSides : Way::kStrips;
  }

  [[nodiscard]] int64_t strips_that_fit() const {
    return workspace_bytes() / std::max<int64_t>(strip_layout_.bytes(), 1);
  }

  void run_share(const cholesky::Job& job, Way way, Task task, void* workspace) const {
    const Scratch scratch = task.scratch(workspace, layout_);
    const Factorer factorer(job.n, scratch[factoring_]);
    T* memory = scratch[strip_];
    const int64_t room = strips_that_fit() / most_tasks_;
    task.share_of(job.batch, kAtOnce).for_each_part(kAtOnce, [&](Range some) {
      if (job.factors) factorer.run(job.factoring, some.first, some.count);
      if constexpr (kAtOnce > 1) {
        if (way == Way::kLanes) return factorer.solve(job, some.first, some.count, scratch[unknowns_]);
      }
      for (int64_t matrix = some.first; matrix < some.end(); ++matrix) {
        if (way == Way::kLoneSides) LoneSide<T>(job, memory).run(matrix);
        for (int phase = 0; way == Way::kStrips && phase < Strips::phases_of(job); ++phase)
          Strips(job, matrix, memory, room).run(phase, 0, 1);
      }
    });
  }

  const Threads& threads_;
  int64_t most_tasks_;
  Layout layout_, strip_layout_;  // Each is one task's. A strip takes the place of a factor that is done.
  Area<T> factoring_, unknowns_, strip_;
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
