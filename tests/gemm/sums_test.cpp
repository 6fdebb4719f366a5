// Sums that go wrong if their terms are simply added in turn, or are rounded before they are whole.
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <random>

#include "support/gemm_rig.hpp"
#include "support/numbers.hpp"

namespace caulk::test {
namespace {

using testing::DoubleNear;
using testing::Each;

class GemmSums : public GemmTest {
 protected:
  // x' x, where the k rows of x repeat those of `period`.
  [[nodiscard]] Values gram(GemmTypes types, const Values& period, int64_t width, int64_t k,
                            int64_t cap = 0) const {
    const Bytes encoded = encode_all(types.input, period);
    Bytes all(k * width * bytes_of(types.input));
    for (std::size_t at = 0; at < all.size(); at += encoded.size())
      std::memcpy(&all[at], encoded.data(), std::min(encoded.size(), all.size() - at));
    GemmCase c{types, width, width, k};
    c.transpose_a = CAULK_TRANSPOSE;
    c.max_scratch_bytes = cap;
    const GemmPlan plan(context(), c.desc(variant()));
    const Guarded x(context(), all);
    const Guarded d(context(), width * width * bytes_of(types.output));
    const Guarded workspace(context(), plan.info().workspace_bytes);
    plan.run({.alpha = 1 / static_cast<double>(k),
              .a = x.data(),
              .b = x.data(),
              .d = d.data(),
              .workspace = workspace.data(),
              .workspace_bytes = workspace.bytes()});
    workspace.check_guards();
    return d.values(types.output);
  }

  // The simulation takes a second for some thousands of terms of our own kernel.
  [[nodiscard]] static int64_t at_most(int64_t k) {
    if (!is_slow()) return k;
    return GetParam().variant == "tiled" ? 2048 : 140288;
  }
};

TEST_P(GemmSums, OnesPastWhereFp32StopsCounting) {
  if (!accepts({})) GTEST_SKIP() << caulk_last_error();
  EXPECT_THAT(gram({}, Values(1024, 1), 1, at_most(int64_t{1} << 25)), Each(DoubleNear(1, 1e-6)));
}

TEST_P(GemmSums, TenMillionPositiveTerms) {
  constexpr int64_t kPeriod = 1024;
  constexpr int64_t kWidth = 4;
  int ran = 0;
  for (const GemmTypes types : {GemmTypes{}, GemmTypes{CAULK_BF16}, GemmTypes{CAULK_F16, CAULK_F32}}) {
    if (!accepts({types})) continue;
    ++ran;
    std::minstd_rand random(1);
    Values period(kPeriod * kWidth);
    for (double& value : period) value = rounded(types.input, std::generate_canonical<double, 24>(random));
    double expected = 0;
    for (int64_t row = 0; row < kPeriod; ++row)
      expected += period[row * kWidth] * period[row * kWidth + 1] / kPeriod;
    const double tolerance = types.input == CAULK_F32 ? 1e-5 : types.output == CAULK_F32 ? 0x1p-11 : 0x1p-8;
    // A tight cap leaves the vendor no room to split the sum.
    for (const int64_t cap : {0, GetParam().backend == CAULK_BACKEND_CPU ? 23000 : 1}) {
      if (cap != 0 && types.input != CAULK_F32) continue;
      EXPECT_NEAR(gram(types, period, kWidth, at_most(10000 * kPeriod), cap)[1] / expected, 1, tolerance)
          << "type " << types.input << ", cap " << cap;
    }
  }
  EXPECT_GT(ran, 0);
}

TEST_P(GemmSums, AnInfiniteTermOfALongSumStaysInfinite) {
  if (!accepts({})) GTEST_SKIP() << caulk_last_error();
  Values period(at_most(100000), 1);
  period[1] = INFINITY;
  EXPECT_THAT(gram({}, period, 1, std::ssize(period)), Each(INFINITY));
}

TEST_P(GemmSums, ABiasMayBringASumBackIntoTheRangeOfFp16) {
  constexpr int64_t kOrder = 16;
  for (const caulk_gemm_bias axis : {CAULK_GEMM_BIAS_PER_ROW, CAULK_GEMM_BIAS_PER_COLUMN}) {
    const GemmCase c{.types = {CAULK_F16}, .m = kOrder, .n = kOrder, .k = kOrder, .bias = axis};
    if (!accepts(c)) GTEST_SKIP() << caulk_last_error();
    const GemmPlan plan(context(), c.desc(variant()));
    const Guarded factors(context(), CAULK_F16, Values(kOrder * kOrder, 65));
    const Guarded bias(context(), CAULK_F16, Values(kOrder, -65504));
    const Guarded d(context(), kOrder * kOrder * 2);
    const Guarded workspace(context(), plan.info().workspace_bytes);
    plan.run({.alpha = 1,
              .a = factors.data(),
              .b = factors.data(),
              .d = d.data(),
              .bias = bias.data(),
              .workspace = workspace.data(),
              .workspace_bytes = workspace.bytes()});
    EXPECT_THAT(d.values(CAULK_F16), Each(16 * 65 * 65 - 65504));
  }
}

// On a GPU this cap holds the wide sums of only a part of each result.
TEST_P(GemmSums, ABiasThatTheVendorLacksIsAddedBlockByBlock) {
  for (int layout = 0; layout < 4; ++layout) {
    const bool is_many = layout == 3;
    check({.types = {CAULK_BF16},
           .m = is_many ? 150 : 280,
           .n = is_many ? 160 : 304,
           .k = 8,
           .batch = is_many ? 3 : 1,
           .transpose_a = layout % 2,
           .transpose_b = layout / 2,
           .bias = CAULK_GEMM_BIAS_PER_ROW,
           .activation = CAULK_ACTIVATION_SILU,
           .beta = 0.5,
           .in_place = layout == 1,
           .max_scratch_bytes = 530000});
  }
}

CAULK_TEST_ON(every_gemm_variant, GemmSums);

}  // namespace
}  // namespace caulk::test
