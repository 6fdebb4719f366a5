// One product: its operands in guarded device memory, with NaN in every gap, and its result in double.
#pragma once

#include <array>
#include <cstdint>
#include <ostream>

#include "support/guarded.hpp"
#include "support/targets.hpp"

namespace caulk::test {

using std::int64_t;

struct GemmTypes {
  caulk_dtype input = CAULK_F32, output = input;
  caulk_math math = CAULK_MATH_STRICT;
};

inline constexpr std::array<GemmTypes, 7> kGemmTypes{{{CAULK_F32},
                                                      {CAULK_F32, CAULK_F32, CAULK_MATH_ALLOW_TF32},
                                                      {CAULK_F64},
                                                      {CAULK_F16},
                                                      {CAULK_F16, CAULK_F32},
                                                      {CAULK_BF16},
                                                      {CAULK_BF16, CAULK_F32}}};

// Sets of a product's arrays.
enum GemmArrays : unsigned { kA = 1, kB = 2, kC = 4, kD = 8, kBias = 16, kEveryArray = 31 };

struct GemmCase {
  GemmTypes types;
  int64_t m = 24, n = 40, k = 16, batch = 1;
  caulk_order order = CAULK_ROW_MAJOR;
  caulk_transpose transpose_a = CAULK_NO_TRANSPOSE, transpose_b = CAULK_NO_TRANSPOSE;
  caulk_gemm_bias bias = CAULK_GEMM_NO_BIAS;
  caulk_activation activation = CAULK_ACTIVATION_NONE;
  double alpha = 1, beta = 0;
  int64_t gap = 0;          // elements after each line and each matrix; C has twice as many
  unsigned shared = 0;      // the inputs that have one matrix for the whole batch
  unsigned misaligned = 0;  // the arrays that start one element past a multiple of 256 bytes
  unsigned pointed = 0;     // the matrices that are given as arrays of pointers
  bool in_place = false;
  bool integers = false;  // small enough that any order of summing is exact
  int64_t max_scratch_bytes = 0;

  [[nodiscard]] caulk_gemm_desc desc(const char* variant) const;
};

std::ostream& operator<<(std::ostream& out, const GemmCase& c);

class GemmRig {
 public:
  // What must not be read holds NaN: C if beta is 0, and A and B if alpha is.
  GemmRig(const Context& context, const GemmCase& c, int64_t workspace_bytes);

  // Row-major and dense. Fails the test if a guard or a gap was written.
  [[nodiscard]] Values result() const;
  // Each element, within a bound that follows from the types and the magnitudes of its terms.
  void expect_right() const;

  caulk_gemm_args args{};
  Guarded workspace;

 private:
  struct Placed {
    Values values;  // as in memory, gaps included
    int64_t batch_stride = 0, row_stride = 0, column_stride = 0;
    Guarded memory, pointers;

    [[nodiscard]] int64_t position(int64_t index, int64_t i, int64_t j) const {
      return index * batch_stride + i * row_stride + j * column_stride;
    }
    [[nodiscard]] double at(int64_t index, int64_t i, int64_t j) const {
      return values[position(index, i, j)];
    }
  };

  struct Expectation {
    double value, tolerance;
  };

  void fill(Placed& placed, const Context& context, GemmArrays which, int64_t rows, int64_t columns,
            bool is_read) const;
  [[nodiscard]] Expectation expected(int64_t index, int64_t i, int64_t j) const;

  GemmCase case_;
  Placed a_, b_, c_, d_, bias_;
};

class GemmTest : public TargetTest {
 protected:
  void SetUp() override;

  // Only a variant that was forced may refuse.
  [[nodiscard]] bool takes(const GemmCase& c) const;
  // The same, for a case that the test will then run.
  [[nodiscard]] bool accepts(const GemmCase& c) const { return count_case(takes(c)); }
  // Empty where the variant refuses the case.
  Values check(const GemmCase& c) const;  // NOLINT(modernize-use-nodiscard)
};

}  // namespace caulk::test
