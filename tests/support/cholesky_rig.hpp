// A batch of Cholesky problems on a device, and bounds on their residuals that follow from n and epsilon.
#pragma once

#include <array>
#include <complex>
#include <cstdint>
#include <deque>
#include <ostream>
#include <random>
#include <vector>

#include "caulk/caulk.hpp"
#include "support/guarded.hpp"
#include "support/targets.hpp"

namespace caulk::test {

using std::int64_t;
using Number = std::complex<double>;

struct Dense {
  int64_t rows = 0, columns = 0;
  std::vector<Number> entries = std::vector<Number>(rows * columns);

  Number& operator()(int64_t i, int64_t j) { return entries[i * columns + j]; }
  const Number& operator()(int64_t i, int64_t j) const { return entries[i * columns + j]; }
  bool operator==(const Dense&) const = default;
};

inline constexpr std::array<caulk_dtype, 4> kScalars{CAULK_F32, CAULK_F64, CAULK_C64, CAULK_C128};

enum class Storage : std::uint8_t { kRowMajor, kColumnMajor, kGapped, kPointers };
enum class Conditioning : std::uint8_t { kGood, kIll, kBadlyScaled, kLowRank };

struct CholeskyCase {
  caulk_dtype dtype = CAULK_F32;
  int64_t n = 5, batch = 4;
  int64_t right_sides = 0;
  caulk_triangle triangle = CAULK_LOWER;
  caulk_cholesky_options options = 0;
  double jitter = 0;
  Storage input = Storage::kRowMajor, output = Storage::kRowMajor;  // the first for both where in place
  bool is_in_place = false, solves_apart = false, reports = true;
  std::uint64_t seed = 1;

  [[nodiscard]] bool is_complex() const { return dtype == CAULK_C64 || dtype == CAULK_C128; }
  [[nodiscard]] caulk_dtype real_dtype() const {
    return dtype == CAULK_F32 || dtype == CAULK_C64 ? CAULK_F32 : CAULK_F64;
  }
  [[nodiscard]] double roundoff() const { return real_dtype() == CAULK_F32 ? 0x1p-24 : 0x1p-53; }
  [[nodiscard]] caulk_cholesky_desc desc(const char* variant) const {
    return {sizeof(caulk_cholesky_desc), dtype, triangle, n, batch, variant};
  }
};

std::ostream& operator<<(std::ostream& out, const CholeskyCase& c);

// Exact in the case's type. A matrix is Hermitian unless the case symmetrizes it.
struct CholeskyInputs {
  std::vector<Dense> a, b;
  Values jitters;
};

// Matrix i has Conditioning i % 4.
CholeskyInputs draw_inputs(const CholeskyCase& c);

struct CholeskyResults {
  std::vector<Dense> factors;  // L, which is U^H where the case is upper, with zeros above
  std::vector<Dense> x;
  std::vector<std::int32_t> statuses;
  Values log_determinants;
};

inline caulk_const_matrices as_const(const caulk_matrices& m) {
  return {m.data, m.pointers, m.batch_stride, m.row_stride, m.column_stride};
}

class CholeskyRig {
 public:
  // Unless the case symmetrizes, the triangle that must not be read holds NaN.
  CholeskyRig(const Context& context, const char* variant, const CholeskyCase& c,
              const CholeskyInputs& inputs);

  CholeskyResults run() const;  // NOLINT(modernize-use-nodiscard)
  // Fails the test if a guard, a gap or the other triangle was written, or that was not zeroed when it should
  // be.
  [[nodiscard]] CholeskyResults results() const;
  [[nodiscard]] std::vector<Bytes> snapshot() const;

  CholeskyPlan plan;
  caulk_cholesky_factor_args args{};

  // More matrices of n rows, for the other calls. Without any, it holds NaN.
  struct Placed {
    Guarded memory, pointers;
    caulk_matrices view{};
    int64_t columns = 0;
    bool is_reversed = false;
  };

  const Placed& place(Storage storage, int64_t columns, const std::vector<Dense>& matrices);
  [[nodiscard]] std::vector<Dense> fetch(const Placed& placed) const;

 private:
  [[nodiscard]] int64_t position(const Placed& placed, int64_t index, int64_t i, int64_t j) const;

  const Context& context_;
  CholeskyCase c_;
  std::deque<Placed> placed_;
  const Placed* factor_ = nullptr;
  const Placed* x_ = nullptr;
  Guarded jitters_, statuses_, log_determinants_, workspace_;
};

// Of one matrix of the batch: its status, factor, log determinant and solution.
void expect_solved(const CholeskyCase& c, const CholeskyInputs& inputs, const CholeskyResults& results,
                   int64_t index);

class CholeskyTest : public TargetTest {
 protected:
  void SetUp() override;

  // Only a variant that was forced may refuse.
  [[nodiscard]] bool takes(const CholeskyCase& c) const;
  // The same, for a case that the test will then run.
  [[nodiscard]] bool accepts(const CholeskyCase& c) const { return count_case(takes(c)); }
  [[nodiscard]] CholeskyResults run(const CholeskyCase& c, const CholeskyInputs& inputs) const {
    return CholeskyRig(context(), variant(), c, inputs).run();
  }
  // Every matrix, if the variant takes the case.
  void check(const CholeskyCase& c) const;
};

}  // namespace caulk::test
