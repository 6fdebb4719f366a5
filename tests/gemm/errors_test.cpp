// A bad description or argument is refused by name, and nothing is written.
#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <set>

#include "support/gemm_rig.hpp"
#include "support/refusal.hpp"

namespace caulk::test {
namespace {

class GemmErrors : public GemmTest {
 protected:
  template <class Spoil>
  testing::AssertionResult refuses(Spoil spoil, const char* cause,
                                   caulk_status status = CAULK_INVALID_ARGUMENT) const {
    caulk_gemm_desc desc = GemmCase{.batch = 2}.desc(nullptr);
    spoil(desc);
    return refused(caulk_gemm_check(context().get(), &desc), status, cause);
  }
};

TEST_P(GemmErrors, ALeadingDimensionTooSmall) {
  EXPECT_TRUE(refuses([](auto& d) { d.a.leading_dimension = 15; },
                      "a.leading_dimension is 15, but a row of a has 16"));
  EXPECT_TRUE(refuses([](auto& d) { d.b.leading_dimension = 0; }, "b.leading_dimension is 0"));
  EXPECT_TRUE(refuses([](auto& d) { d.c.leading_dimension = 39; }, "c.leading_dimension is 39"));
  EXPECT_TRUE(refuses([](auto& d) { d.d.leading_dimension = -40; }, "d.leading_dimension is -40"));
  EXPECT_TRUE(refuses([](auto& d) { d.transpose_a = CAULK_TRANSPOSE; }, "a row of a has 24"));
  EXPECT_TRUE(refuses([](auto& d) { d.order = CAULK_COLUMN_MAJOR; }, "a column of a has 24"));
}

TEST_P(GemmErrors, MismatchedTypes) {
  EXPECT_TRUE(refuses([](auto& d) { d.b.dtype = CAULK_F16; }, "b.dtype is fp16, but must be a.dtype, fp32"));
  EXPECT_TRUE(refuses([](auto& d) { d.c.dtype = CAULK_F64; }, "c.dtype is fp64, but must be d.dtype, fp32"));
  EXPECT_TRUE(refuses([](auto& d) { d.d.dtype = CAULK_F16; }, "d.dtype is fp16, but must be a.dtype, fp32"));
  EXPECT_TRUE(
      refuses([](auto& d) { d.a.dtype = d.b.dtype = CAULK_F16, d.d.dtype = CAULK_BF16; }, "fp16, or fp32"));
  EXPECT_TRUE(refuses([](auto& d) { d.a.dtype = CAULK_C64; }, "a.dtype is complex", CAULK_UNSUPPORTED));
  EXPECT_TRUE(refuses([](auto& d) { d.d.dtype = 9; }, "d.dtype is 9"));
}

TEST_P(GemmErrors, TheRestOfADescription) {
  EXPECT_TRUE(refuses([](auto& d) { d.k = -1; }, "k is -1"));
  EXPECT_TRUE(refuses([](auto& d) { d.order = 2; }, "order is 2"));
  EXPECT_TRUE(refuses([](auto& d) { d.transpose_b = 2; }, "transpose_b is 2"));
  EXPECT_TRUE(refuses([](auto& d) { d.activation = 6; }, "activation is 6"));
  EXPECT_TRUE(refuses([](auto& d) { d.bias = 3; }, "bias is 3"));
  EXPECT_TRUE(refuses([](auto& d) { d.bias_batch_stride = -1; }, "bias_batch_stride is -1"));
  EXPECT_TRUE(refuses([](auto& d) { d.b.batch_stride = -1; }, "b.batch_stride is -1"));
  EXPECT_TRUE(refuses([](auto& d) { d.d.batch_stride = 0; }, "so its matrices overlap"));
  EXPECT_TRUE(refuses([](auto& d) { d.d.batch_stride -= 1; }, "so its matrices overlap"));
  EXPECT_TRUE(
      refuses([](auto& d) { d.a.leading_dimension = INT64_MAX / 8; }, "a has an extent that overflows"));
  EXPECT_TRUE(refuses([](auto& d) { d.batch = INT64_MAX; }, "overflows"));
  EXPECT_TRUE(refuses([](auto& d) { d.a.reserved = 1; }, "a.reserved is 1", CAULK_UNSUPPORTED));
  EXPECT_TRUE(refuses([](auto& d) { d.variant = "cublaslt:8"; }, "but this back end has"));
}

TEST_P(GemmErrors, ARunsArguments) {
  const GemmCase c{.bias = CAULK_GEMM_BIAS_PER_COLUMN, .beta = 1, .gap = 4};
  const GemmPlan plan(context(), c.desc(nullptr));
  const GemmRig rig(context(), c, plan.info().workspace_bytes);
  const auto run = [&](auto spoil, const char* cause, caulk_status status = CAULK_INVALID_ARGUMENT) {
    caulk_gemm_args args = rig.args;
    spoil(args);
    return refused(caulk_gemm(plan.get(), &args), status, cause);
  };
  const auto within_d = [&](int bytes) { return static_cast<std::byte*>(rig.args.d) + bytes; };
  EXPECT_TRUE(run([](auto& a) { a.a = nullptr; }, "a is null"));
  EXPECT_TRUE(run([](auto& a) { a.c = nullptr; }, "c is null"));
  EXPECT_TRUE(run([](auto& a) { a.d = nullptr; }, "d is null"));
  EXPECT_TRUE(run([](auto& a) { a.bias = nullptr; }, "bias is null"));
  EXPECT_TRUE(run([&](auto& a) { a.d = within_d(2); }, "d is not aligned to 4 bytes"));
  EXPECT_TRUE(run([](auto& a) { a.alpha = 1e300; }, "alpha is 1e+300, which overflows fp32"));
  EXPECT_TRUE(run([](auto& a) { a.a = a.d; }, "d overlaps a"));
  EXPECT_TRUE(run([&](auto& a) { a.b = within_d(400); }, "d overlaps b"));
  EXPECT_TRUE(run([&](auto& a) { a.c = within_d(4); }, "d overlaps c"));
  EXPECT_TRUE(run([](auto& a) { a.bias = a.d; }, "d overlaps bias"));
  EXPECT_TRUE(run([](auto& a) { a.c = a.d; }, "d is the same array as c, but has other strides"));
  if (plan.info().workspace_bytes > 0) {
    EXPECT_TRUE(run([](auto& a) { a.workspace_bytes -= 1; }, "but the run needs", CAULK_INSUFFICIENT_MEMORY));
    EXPECT_TRUE(run([](auto& a) { a.d = a.workspace; }, "d overlaps workspace"));
  }
  caulk_gemm_desc unbiased = c.desc(nullptr);
  unbiased.bias = CAULK_GEMM_NO_BIAS;
  const GemmPlan other(context(), unbiased);
  const Guarded workspace(context(), other.info().workspace_bytes);
  caulk_gemm_args args = rig.args;
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.bytes();
  EXPECT_TRUE(refused(caulk_gemm(other.get(), &args), CAULK_INVALID_ARGUMENT, "bias is given"));
  EXPECT_THAT(rig.result(), testing::Each(testing::IsNan()));
}

// The trailing update of a blocked factorisation, whose three blocks interleave in memory.
TEST_P(GemmErrors, BlocksOfOneMatrixDoNotOverlap) {
  const Guarded matrix(context(), CAULK_F64, {0, 1, 2, 3, 10, 20, 4, 30, 40});
  const GemmPlan plan(context(),
                      {.m = 2, .n = 2, .k = 1, .batch = 1, .a = {3, 0, CAULK_F64}, .b = {3}, .d = {3}});
  const Guarded workspace(context(), plan.info().workspace_bytes);
  const auto at = [&](int row, int column) { return matrix.data() + (3 * row + column) * sizeof(double); };
  plan.run({.alpha = -1,
            .beta = 1,
            .a = at(1, 0),
            .b = at(0, 1),
            .c = at(1, 1),
            .d = at(1, 1),
            .workspace = workspace.data(),
            .workspace_bytes = workspace.bytes()});
  EXPECT_THAT(matrix.values(CAULK_F64), testing::ElementsAre(0, 1, 2, 3, 7, 14, 4, 26, 32));
}

CAULK_TEST_ON(every_device, GemmErrors);

TEST(GemmOverlap, IsRefusedJustWhereAnElementIsShared) {
  const Context context;
  std::vector<float> memory(1000);
  const std::vector<float> b(100);
  const Buffer workspace(context, 1 << 16);
  std::mt19937 random(7);
  const auto from = [&](int64_t least, int64_t choices) {
    return least + static_cast<int64_t>(random() % choices);
  };
  std::array<int, 2> outcomes{};
  for (int i = 0; i < 5000; ++i) {
    caulk_gemm_desc desc{sizeof(desc), from(1, 4), from(1, 3), from(1, 3), from(1, 3)};
    desc.a = {from(desc.k, 12), from(0, 40)};
    desc.b = {desc.n};
    desc.d = {from(desc.n, 12), from(0, 60)};
    if (caulk_gemm_check(context.get(), &desc) != CAULK_OK) continue;
    const auto elements = [&](const caulk_gemm_matrix& matrix, int64_t first, int64_t width) {
      std::set<int64_t> all;
      for (int64_t e = 0; e < desc.batch * desc.m * width; ++e) {
        all.insert(first + e / width / desc.m * matrix.batch_stride +
                   e / width % desc.m * matrix.leading_dimension + e % width);
      }
      return all;
    };
    const int64_t a = from(0, 30);
    const int64_t d = from(0, 30);
    const std::set<int64_t> read = elements(desc.a, a, desc.k);
    const bool overlaps =
        std::ranges::any_of(elements(desc.d, d, desc.n), [&](int64_t e) { return read.contains(e); });
    const caulk_gemm_args args{.struct_size = sizeof(args),
                               .alpha = 1,
                               .a = &memory[a],
                               .b = b.data(),
                               .d = &memory[d],
                               .workspace = workspace.data(),
                               .workspace_bytes = workspace.bytes()};
    ASSERT_EQ(caulk_gemm(GemmPlan(context, desc).get(), &args), overlaps ? CAULK_INVALID_ARGUMENT : CAULK_OK)
        << i;
    ++outcomes[overlaps ? 1 : 0];
  }
  EXPECT_THAT(outcomes, testing::Each(testing::Gt(1000)));
}

}  // namespace
}  // namespace caulk::test
