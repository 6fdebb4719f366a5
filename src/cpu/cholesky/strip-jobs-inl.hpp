// Wide solves, inverses and gradients, a sheaf at a time. The strips of one *phase* depend on no other, and
// each phase takes what the last one left in the result.
#include <algorithm>
#include <cstdint>

#include "ops/cholesky/job.hpp"

#if defined(CAULK_CPU_CHOLESKY_STRIP_JOBS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_CHOLESKY_STRIP_JOBS_INL
#undef CAULK_CPU_CHOLESKY_STRIP_JOBS_INL
#else
#define CAULK_CPU_CHOLESKY_STRIP_JOBS_INL
#endif

#include "cpu/cholesky/sheaf-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T>
class StripJob {
  using Real = RealOf<T>;
  using Kind = cholesky::Deriving::Kind;
  using Narrow = Sheaf<T, 1>;
  using Broad = Sheaf<T, kIsComplex<T> ? 1 : 2>;

 public:
  static constexpr int64_t kWidth = Broad::OneStrip::kWidth;

  static int64_t strips_of(const cholesky::Job& job) { return ceil_div(columns_of(job), kWidth); }
  static int phases_of(const cholesky::Job& job) {
    return job.deriving.kind == Kind::kFactorGradient ? 3 : 1;
  }

  // `memory` has room for so many strips, each n rows of kWidth.
  StripJob(const cholesky::Job& job, int64_t index, T* memory, int64_t room)
      : job_(job),
        index_(index),
        factor_(cholesky::view_of<const T>(job.solving.factor, index)),
        memory_(memory),
        // Those of a small matrix gain nothing from each other, and would crowd the cache.
        most_strips_(job.n > kMostRowsOfLoneStrips ? std::min(room, kMostBytesInARow / kStripBytes) : 1) {}

  // Takes the strip `first`, and every `step`-th after it.
  void run(int phase, int64_t first, int64_t step) const {
    const int64_t columns = columns_of(job_);
    SheafShape shape{job_.n, columns, first * kWidth, step * kWidth};
    for (; shape.first_column < columns; shape.first_column += shape.strips * shape.distance) {
      const int64_t broad_columns = columns - Narrow::OneStrip::kWidth - shape.first_column;
      shape.strips = broad_columns > shape.distance && most_strips_ > 1
                         ? std::min(most_strips_, ceil_div(broad_columns, shape.distance))
                         : 1;
      broad_columns > 0 ? run<Broad>(phase, shape) : run<Narrow>(phase, shape);
    }
  }

 private:
  static constexpr int64_t kMostRowsOfLoneStrips = 128;
  static constexpr int64_t kStripBytes = kWidth * sizeof(T);
  static constexpr int64_t kMostBytesInARow = 2048;

  static int64_t columns_of(const cholesky::Job& job) {
    return job.derives() ? job.n : job.solving.right_sides;
  }

  template <class S>
  HWY_NOINLINE void run(int phase, const SheafShape& shape) const {
    const S whole(memory_, shape, false);
    if (!job_.derives()) return solve(whole);
    // A Hermitian result needs only the rows from the diagonal down.
    const S lower(memory_, shape, true);
    if (job_.deriving.kind == Kind::kFactorGradient) return differentiate(phase, whole, lower);
    lower.for_each([](const auto& strip, int64_t) { strip.set_identity(); });
    lower.ascend(factor_);
    descend_with_adjoint(lower);
    lower.for_each([&](const auto& strip, int64_t first) {
      if (job_.deriving.kind == Kind::kDensityGradient) weigh(strip, first);
      publish(strip, first);
    });
  }

  template <class S>
  static void read(const S& sheaf, cholesky::MatrixView<const T> from) {
    sheaf.for_each([&](const auto& strip, int64_t first) { strip.read(from.from(0, first)); });
  }

  template <class S>
  static void write(const S& sheaf, cholesky::MatrixView<T> to) {
    sheaf.for_each([&](const auto& strip, int64_t first) { strip.write(to.from(0, first)); });
  }

  template <class S>
  void solve(const S& sheaf) const {
    const cholesky::Solving& s = job_.solving;
    read(sheaf, cholesky::view_of<const T>(s.b, index_));
    sheaf.conjugate_if(s.conjugates);
    if (s.ascends) sheaf.ascend(factor_, s.has_unit_diagonal);
    if (s.descends) descend_with_adjoint(sheaf);
    sheaf.conjugate_if(s.conjugates);
    write(sheaf, cholesky::view_of<T>(s.x, index_));
  }

  template <class S>
  void descend_with_adjoint(const S& sheaf) const {
    sheaf.conjugate_if(true);
    sheaf.descend(factor_, job_.solving.has_unit_diagonal);
    sheaf.conjugate_if(true);
  }

  // With M the Hermitian matrix whose lower triangle is that of L^H dL / 2, the phases give M, then
  // H = L^-H M, and then L^-H H^H.
  template <class S>
  void differentiate(int phase, const S& whole, const S& lower) const {
    const auto d_factor = cholesky::view_of<const T>(job_.deriving.d_factor, index_);
    if (cholesky::has_failed(factor_, job_.n)) {
      if (phase != 0) return;
      const T value = is_any_used(d_factor) ? not_a_number<T>() : T{};
      lower.for_each([&](const auto& strip, int64_t) { strip.fill(value); });
    } else if (phase == 1) {
      read(whole, result().as_const());
      descend_with_adjoint(whole);
      return write(whole, result());
    } else if (phase == 0) {
      read(lower, d_factor);
      lower.conjugate_if(true);
      lower.multiply(factor_);
    } else {
      read(lower, result().transposed().as_const());
      lower.descend(factor_);
    }
    lower.conjugate_if(true);
    lower.for_each([&](const auto& strip, int64_t first) { publish(strip, first); });
  }

  [[nodiscard]] bool is_any_used(cholesky::MatrixView<const T> lower) const {
    for (int64_t i = 0; i < job_.n; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        if (cholesky::is_used(lower(i, j))) return true;
      }
    }
    return false;
  }

  // From the inverse to the density's gradients.
  template <class S>
  void weigh(const S& strip, int64_t first) const {
    const cholesky::Deriving& d = job_.deriving;
    const Real* x = static_cast<const Real*>(d.x) + index_ * job_.n;
    const Real weight = static_cast<const Real*>(d.weights)[index_];
    const bool is_zero = cholesky::has_no_gradients(cholesky::has_failed(factor_, job_.n), weight);
    is_zero ? strip.fill({}) : strip.subtract_from_square(x, weight / 2);
    for (int64_t i = first; d.db != nullptr && i < first + strip.columns(); ++i)
      static_cast<Real*>(d.db)[index_ * job_.n + i] = is_zero ? 0 : -weight * x[i];
  }

  // The mirror image goes first, so that the lower triangle then overwrites what it put under the diagonal.
  template <class S>
  void publish(const S& strip, int64_t first) const {
    const bool is_transposed = result().is_column_major();
    const auto rows = is_transposed ? result().transposed() : result();
    strip.conjugate_if(!is_transposed);
    strip.write(rows.transposed().from(0, first));
    strip.conjugate_if(true);
    strip.make_diagonal_real();
    strip.write(rows.from(0, first), true);
  }

  [[nodiscard]] cholesky::MatrixView<T> result() const {
    return cholesky::view_of<T>(job_.deriving.result, index_);
  }

  const cholesky::Job& job_;
  int64_t index_;
  cholesky::MatrixView<const T> factor_;
  T* memory_;
  int64_t most_strips_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
