// Products against the same in double.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "support/gemm_rig.hpp"
#include "support/numbers.hpp"
#include "support/refusal.hpp"

namespace caulk::test {
namespace {

class GemmAccuracy : public GemmTest {};

GemmCase in_layout(GemmCase c, int layout) {
  c.order = layout & 1;
  c.transpose_a = layout >> 1 & 1;
  c.transpose_b = layout >> 2 & 1;
  return c;
}

TEST_P(GemmAccuracy, EveryTypeInEveryLayout) {
  for (const GemmTypes types : kGemmTypes) {
    for (int layout = 0; layout < 8; ++layout) {
      check(in_layout({types, 24, 40, 16}, layout));
      check(in_layout({.types = types, .m = 19, .n = 67, .k = 35, .alpha = -0.7, .beta = 1.3, .gap = 3},
                      layout));
    }
  }
}

TEST_P(GemmAccuracy, SizesAroundEveryTile) {
  int layout = 0;
  for (const int64_t size : {1, 2, 3, 5, 6, 7, 15, 16, 17, 33, 47, 48, 49, 63, 64, 65, 113, 129}) {
    // A GPU has one kernel for a few terms, and another for more.
    for (const int64_t k : {5, 70}) {
      check(in_layout({.m = size, .n = 9, .k = k, .beta = 1}, ++layout));
      check(in_layout({.m = 7, .n = size, .k = k, .beta = 1}, ++layout));
    }
    check(in_layout({.m = 7, .n = 9, .k = size, .beta = 1}, ++layout));
  }
}

TEST_P(GemmAccuracy, MoreThanOneBlockAlongEachAxis) {
  int layout = 0;
  for (const GemmTypes types : kGemmTypes) {
    const GemmCase base{.types = types, .bias = CAULK_GEMM_BIAS_PER_COLUMN, .beta = -1};
    for (const auto& [m, n, k] :
         {std::array{1700, 3, is_slow() ? 3 : 600}, std::array{3, 700, 3}, std::array{50, 8, 1100},
          is_slow() ? std::array{8, 8, 8} : std::array{264, 328, 520}}) {
      GemmCase c = in_layout(base, layout + layout / 8);
      ++layout;
      std::tie(c.m, c.n, c.k) = std::tie(m, n, k);
      check(c);
    }
  }
}

TEST_P(GemmAccuracy, AMatrixByAVector) {
  const int many = is_slow() ? 70 : 1100;
  int layout = 0;
  for (const GemmTypes types : kGemmTypes) {
    for (const auto& [m, n, k] : {std::array{1, many, 37}, std::array{many, 1, 37}, std::array{1, 5, 2100},
                                  std::array{5, 1, 2100}, std::array{1, 1, 50}}) {
      for (int turn = 0; turn < 3; ++turn, ++layout) {
        check(in_layout(
            {.types = types, .m = m, .n = n, .k = k, .batch = 2, .bias = layout % 3, .beta = 1, .gap = turn},
            layout));
      }
    }
  }
}

// The vendor splits such a sum, and adds the parts in its workspace.
TEST_P(GemmAccuracy, ALongSum) {
  for (const GemmTypes types : kGemmTypes) {
    check({.types = types,
           .m = 16,
           .n = 16,
           .k = is_slow() ? 300 : 30000,
           .transpose_a = CAULK_TRANSPOSE,
           .bias = CAULK_GEMM_BIAS_PER_COLUMN,
           .activation = CAULK_ACTIVATION_RELU,
           .beta = 0.5});
  }
}

TEST_P(GemmAccuracy, EveryBiasWithEveryActivation) {
  for (const GemmTypes types : kGemmTypes) {
    for (caulk_activation activation = 0; activation <= CAULK_ACTIVATION_TANH; ++activation) {
      for (caulk_gemm_bias bias = 0; bias <= CAULK_GEMM_BIAS_PER_ROW; ++bias) {
        check({.types = types,
               .m = 8,
               .n = 24,
               .k = 16,
               .order = activation % 2,
               .bias = bias,
               .activation = activation});
        check({.types = types,
               .m = 6,
               .n = 10,
               .k = 4,
               .batch = 3,
               .order = 1 - activation % 2,
               .bias = bias,
               .activation = activation,
               .beta = 2});
      }
    }
  }
}

TEST_P(GemmAccuracy, AnyInputCanBeSharedByTheBatch) {
  for (const GemmTypes types : {GemmTypes{CAULK_F32}, GemmTypes{CAULK_F16}}) {
    for (const unsigned shared : {0U, +kA, +kB, +kC, +kBias, kEveryArray & ~kD}) {
      for (const caulk_order order : {CAULK_ROW_MAJOR, CAULK_COLUMN_MAJOR}) {
        check({.types = types,
               .batch = 3,
               .order = order,
               .bias = CAULK_GEMM_BIAS_PER_COLUMN,
               .activation = CAULK_ACTIVATION_RELU,
               .beta = 1,
               .gap = 8,
               .shared = shared});
      }
    }
  }
}

TEST_P(GemmAccuracy, EachArrayAlignedOnlyToItsElement) {
  for (const GemmTypes types : kGemmTypes) {
    for (const unsigned misaligned : {kA, kB, kC, kD, kBias, kEveryArray}) {
      check({.types = types,
             .bias = CAULK_GEMM_BIAS_PER_COLUMN,
             .activation = CAULK_ACTIVATION_GELU_TANH,
             .beta = 1,
             .misaligned = misaligned});
    }
  }
}

TEST_P(GemmAccuracy, ABatchPastTheLimitOfAGridsLesserAxes) {
  check({.m = 2, .n = 3, .k = 2, .batch = is_slow() ? 40 : 70000, .bias = CAULK_GEMM_BIAS_PER_COLUMN});
  check({.types = {CAULK_F16},
         .m = 8,
         .n = 8,
         .k = 8,
         .batch = is_slow() ? 40 : 70000,
         .activation = CAULK_ACTIVATION_TANH,
         .shared = kB});
}

TEST_P(GemmAccuracy, WithNoTermsOrNoAlphaTheRestStillApplies) {
  for (const GemmTypes types : kGemmTypes) {
    GemmCase c{.types = types,
               .m = 5,
               .n = 21,
               .k = 0,
               .batch = 2,
               .bias = CAULK_GEMM_BIAS_PER_ROW,
               .activation = CAULK_ACTIVATION_SILU,
               .beta = -2};
    c.alpha = std::numeric_limits<double>::infinity();
    check(c);
    c.k = 8;
    c.alpha = 0;
    check(c);
    EXPECT_THAT(check({.types = types, .alpha = 0}), testing::Each(0.0));
  }
}

TEST_P(GemmAccuracy, AnEmptyResultNeedsNoPointers) {
  for (const GemmCase& c : {GemmCase{.m = 0}, GemmCase{.n = 0}, GemmCase{.batch = 0}}) check(c);
  const GemmPlan plan(context(), {.m = 0, .n = 0, .k = 0, .batch = 1});
  const Guarded workspace(context(), plan.info().workspace_bytes);
  EXPECT_NO_THROW(
      plan.run({.alpha = 1, .beta = 1, .workspace = workspace.data(), .workspace_bytes = workspace.bytes()}));
}

TEST_P(GemmAccuracy, ScalarsKeepThePrecisionOfTheSums) {
  check({.types = {CAULK_F64}, .alpha = 1 + 0x1p-40, .beta = 1e-300});
  check({.types = {CAULK_F16, CAULK_F32}, .alpha = 1e20, .beta = -1e19});
}

TEST_P(GemmAccuracy, SeededRandomCases) {
  std::mt19937 random(5);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int i = 0; i < (is_slow() ? 40 : 300); ++i) {
    const int unit = below(2) == 0 ? 1 : 8;
    const auto size = [&] { return unit * (1 + below(72 / unit)); };
    GemmCase c{.types = kGemmTypes[below(kGemmTypes.size())],
               .m = size(),
               .n = size(),
               .k = size(),
               .batch = 1 + below(2),
               .bias = below(3),
               .activation = below(6),
               .alpha = below(9) - 4.25,
               .beta = below(3) - 1.0,
               .gap = unit * below(3),
               .in_place = below(3) == 0};
    c.shared = below(32) & ~kD & (c.in_place ? ~kC : ~0U);
    c.misaligned = below(3) == 0 ? below(32) : 0;
    check(in_layout(c, below(8)));
  }
}

TEST_P(GemmAccuracy, AnyMatricesMayBeArraysOfPointers) {
  for (unsigned pointed = 1; pointed < kBias; ++pointed) {
    const GemmCase c{.types = kGemmTypes[pointed % kGemmTypes.size()],
                     .m = 5,
                     .n = 18,
                     .k = 7,
                     .batch = 1 + pointed % 3,
                     .bias = CAULK_GEMM_BIAS_PER_COLUMN,
                     .beta = 0.5,
                     .gap = 1,
                     .shared = pointed % 2 == 0 ? kB : 0U,
                     .pointed = pointed,
                     .in_place = pointed % 5 == 0};
    const caulk_gemm_desc desc = c.desc(variant());
    if (variant() != nullptr && caulk_gemm_check(context().get(), &desc) == CAULK_UNSUPPORTED)
      GTEST_SKIP() << caulk_last_error();
    check(in_layout(c, static_cast<int>(pointed % 8)));
  }
}

TEST_P(GemmAccuracy, TheHostChecksEachProductsPointers) {
  if (GetParam().backend != CAULK_BACKEND_CPU) GTEST_SKIP() << "needs the CPU";
  const GemmCase c{.m = 4, .n = 4, .k = 4, .batch = 2, .pointed = kA | kD};
  const GemmPlan plan(context(), c.desc(variant()));
  GemmRig rig(context(), c, plan.info().workspace_bytes);
  void** d = static_cast<void**>(rig.args.d);
  d[1] = static_cast<void* const*>(rig.args.a)[1];
  EXPECT_TRUE(
      refused(caulk_gemm(plan.get(), &rig.args), CAULK_INVALID_ARGUMENT, "in product 1, d overlaps a"));
  d[1] = nullptr;
  EXPECT_TRUE(refused(caulk_gemm(plan.get(), &rig.args), CAULK_INVALID_ARGUMENT, "in product 1, d is null"));
}

// Through a product with the identity, so that the vendor's epilogues are met too.
TEST_P(GemmAccuracy, ActivationsSaturateAndKeepANan) {
  constexpr int64_t kOrder = 8;
  constexpr double kLarge = 60000;
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const std::array<std::array<double, 2>, 6> limits{
      {{-kLarge, kLarge}, {0, kLarge}, {0, kLarge}, {0, kLarge}, {0, 1}, {-1, 1}}};
  for (const caulk_dtype dtype : {CAULK_F32, CAULK_F16, CAULK_F64}) {
    Values a(kOrder * kOrder);
    Values identity(kOrder * kOrder);
    for (int64_t i = 0; i < kOrder; ++i) identity[i * kOrder + i] = 1;
    std::tie(a[0], a[1], a[kOrder]) = std::tuple(-kLarge, kLarge, kNan);
    for (caulk_activation activation = 0; activation <= CAULK_ACTIVATION_TANH; ++activation) {
      SCOPED_TRACE(testing::Message() << "type " << dtype << ", activation " << activation);
      const GemmCase c{.types = {dtype}, .m = kOrder, .n = kOrder, .k = kOrder, .activation = activation};
      if (!accepts(c)) continue;
      const GemmPlan plan(context(), c.desc(variant()));
      GemmRig rig(context(), c, plan.info().workspace_bytes);
      const Guarded left(context(), dtype, a);
      const Guarded right(context(), dtype, identity);
      rig.args.a = left.data();
      rig.args.b = right.data();
      plan.run(rig.args);
      const Values d = rig.result();
      EXPECT_NEAR(d[0], limits[activation][0], 1e-30);
      EXPECT_EQ(d[1], limits[activation][1]);
      EXPECT_TRUE(std::isnan(d[kOrder]));
    }
  }
}

TEST_P(GemmAccuracy, SigmoidAndTanhAreRightToAFewUnitsInTheLastPlace) {
  for (const auto& [dtype, epsilon] : {std::pair(CAULK_F32, 0x1p-23), std::pair(CAULK_F64, 0x1p-52)}) {
    Values x;
    for (int i = -2000; i < 2000; ++i) {
      x.push_back(rounded(dtype, 0.039 * i));
      x.push_back(rounded(dtype, std::copysign(std::exp2(-std::abs(0.017 * i)), i)));
    }
    for (const caulk_activation activation : {CAULK_ACTIVATION_SIGMOID, CAULK_ACTIVATION_TANH}) {
      const GemmCase c{.types = {dtype},
                       .m = 1,
                       .n = std::ssize(x),
                       .k = 1,
                       .activation = activation,
                       .alpha = 0,
                       .beta = 1};
      if (!accepts(c)) continue;
      const GemmPlan plan(context(), c.desc(variant()));
      GemmRig rig(context(), c, plan.info().workspace_bytes);
      const Guarded arguments(context(), dtype, x);
      rig.args.c = arguments.data();
      plan.run(rig.args);
      const Values y = rig.result();
      for (std::size_t i = 0; i < x.size(); ++i) {
        const long double wide = x[i];
        const long double exact =
            activation == CAULK_ACTIVATION_TANH ? std::tanh(wide) : 1 / (1 + std::exp(-wide));
        ASSERT_LE(std::abs(y[i] - exact), 4 * epsilon * std::abs(exact)) << activation << " of " << x[i];
      }
    }
  }
}

CAULK_TEST_ON(every_gemm_variant, GemmAccuracy);

class GemmSelection : public GemmTest {};

TEST_P(GemmSelection, WhatTheFirstVariantRefusesGoesToTheNext) {
  for (const GemmTypes types : kGemmTypes) {
    for (const int64_t k : {0, 7})
      EXPECT_THAT(check({.types = types, .m = 3, .n = 5, .k = k, .beta = 1}), testing::SizeIs(15));
  }
  if (GetParam().backend == CAULK_BACKEND_CPU) return;
  // AMD's libraries may be missing, or have nothing for the device.
  const std::vector<std::string> variants = context().gemm_variants();
  const auto first = std::ranges::find_if(variants, [&](const std::string& name) {
    const caulk_gemm_desc desc = GemmCase{}.desc(name.c_str());
    return name == "cublaslt" || caulk_gemm_check(context().get(), &desc) == CAULK_OK;
  });
  ASSERT_NE(first, variants.end());
  EXPECT_EQ(GemmPlan(context(), GemmCase{}.desc(nullptr)).info().variant, *first);
  const GemmCase far_apart{.gap = int64_t{1} << 32};
  EXPECT_STREQ(GemmPlan(context(), far_apart.desc(nullptr)).info().variant, "tiled");
}

CAULK_TEST_ON(every_device, GemmSelection);

}  // namespace
}  // namespace caulk::test
