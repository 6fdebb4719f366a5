// What the CPU's kernels do in their own way, on each instruction set.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "support/gemm_rig.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

std::vector<Target> every_instruction_set() {
  std::vector<Target> targets = every_rnn_variant();
  std::erase_if(targets, [](const Target& target) { return target.backend != CAULK_BACKEND_CPU; });
  return targets;
}

class CpuKernels : public RnnTest {
 protected:
  // activation(scale x), as a product of one term.
  template <class Real>
  [[nodiscard]] std::vector<Real> apply(caulk_activation activation, const std::vector<Real>& x,
                                        Real scale = 1) const {
    const GemmCase c{.types = {sizeof(Real) == 4 ? CAULK_F32 : CAULK_F64},
                     .m = 1,
                     .n = std::ssize(x),
                     .k = 1,
                     .activation = activation};
    const GemmPlan plan(context(), c.desc(variant()));
    const Guarded workspace(context(), plan.info().workspace_bytes);
    std::vector<Real> y(x.size());
    plan.run({.alpha = 1,
              .a = &scale,
              .b = x.data(),
              .d = y.data(),
              .workspace = workspace.data(),
              .workspace_bytes = workspace.bytes()});
    return y;
  }

  template <class Real>
  void expect_exact_functions() const {
    using Limits = std::numeric_limits<Real>;
    std::vector<Real> x;
    for (int i = -4000; i <= 4000; ++i)
      x.insert(x.end(), {i / Real{51}, i / Real{2001}, std::ldexp(Real{0.7}, -std::abs(i) % 100)});
    const std::vector<Real> sigmoids = apply(CAULK_ACTIVATION_SIGMOID, x);
    const std::vector<Real> tanhs = apply(CAULK_ACTIVATION_TANH, x);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const long double sigmoid = 1 / (1 + std::exp(-static_cast<long double>(x[i])));
      const long double tanh = std::tanh(static_cast<long double>(x[i]));
      ASSERT_LE(std::abs(sigmoids[i] - sigmoid), 4 * Limits::epsilon() * sigmoid) << x[i];
      ASSERT_LE(std::abs(tanhs[i] - tanh), 4 * Limits::epsilon() * std::abs(tanh)) << x[i];
      ASSERT_LE(std::max(sigmoids[i], std::abs(tanhs[i])), 1) << x[i];
    }
    const std::vector<Real> extremes{Limits::infinity(), Limits::lowest(), Limits::quiet_NaN()};
    EXPECT_THAT(apply(CAULK_ACTIVATION_TANH, extremes), testing::ElementsAre(1, -1, testing::IsNan()));
    EXPECT_THAT(apply(CAULK_ACTIVATION_SIGMOID, extremes),
                testing::ElementsAre(1, testing::Lt(1e-30), testing::IsNan()));
  }
};

TEST_P(CpuKernels, SigmoidAndTanhAreRightToAFewUnitsInTheLastPlace) {
  expect_exact_functions<float>();
  expect_exact_functions<double>();
}

TEST_P(CpuKernels, ABatchOfOneWithEveryCellAndWidthOfPanel) {
  for (const caulk_rnn_cell cell : kCells) {
    for (const caulk_dtype dtype : {CAULK_F32, CAULK_F64, CAULK_BF16}) {
      for (const int64_t hidden : {16, 41})
        check({.cell = cell, .dtype = dtype, .hidden = hidden, .steps = 5, .batch = 1});
    }
  }
}

// A step leaves half of the next one's product, which must survive padding and chunks, but not a reset.
TEST_P(CpuKernels, ABatchOfOneAcrossResetsPaddingAndChunks) {
  for (const caulk_rnn_cell cell : {CAULK_RNN_LSTM, CAULK_RNN_GRU}) {
    for (const caulk_rnn_mode mode : {CAULK_RNN_TRAINING, CAULK_RNN_TRAINING_LEAN}) {
      Scenario s{.cell = cell,
                 .hidden = 35,
                 .steps = 10,
                 .batch = 1,
                 .direction = CAULK_RNN_BIDIRECTIONAL,
                 .mode = mode,
                 .lengths = {8},
                 .resets = {0, 0, 1, 0, 0, 1, 0, 0, 0, 1}};
      check(s);
      s.max_scratch_bytes = least_scratch(s) + 4000;
      s.has_initial_states = false;
      check(s);
    }
  }
}

TEST_P(CpuKernels, APlanOfAFewRowsReadsTheWeightsWhereTheyLie) {
  for (const caulk_rnn_cell cell : kCells) {
    for (const caulk_dtype dtype : {CAULK_F32, CAULK_F64, CAULK_F16}) {
      check({.cell = cell, .dtype = dtype, .input = 70, .hidden = 35, .steps = 1, .batch = 1});
      check({.cell = cell,
             .dtype = dtype,
             .hidden = 32,
             .projection = cell == CAULK_RNN_LSTM ? 19 : 0,
             .layers = 2,
             .steps = 2,
             .batch = 2,
             .direction = CAULK_RNN_BIDIRECTIONAL,
             .mode = CAULK_RNN_TRAINING_LEAN});
    }
  }
  const Scenario large{.input = 512, .hidden = 512, .steps = 1, .batch = 1};
  EXPECT_LT(RnnPlan(context(), large.desc(variant())).info().forward_workspace_bytes, 100'000);
}

TEST_P(CpuKernels, EveryHeightOfTile) {
  for (int64_t batch = 2; batch <= 13; ++batch)
    check({.hidden = 48, .steps = 3, .batch = batch, .distinct_rows = 2});
}

TEST_P(CpuKernels, FadingSignalsSkipTheDenormalNumbers) {
  const auto is_denormal = [](double x) { return std::fpclassify(static_cast<float>(x)) == FP_SUBNORMAL; };
  for (const int64_t batch : {1, 2}) {
    const Scenario s{.cell = CAULK_RNN_GRU, .steps = 400, .batch = batch, .biased = false, .has_dy = false};
    Inputs inputs = draw_inputs(s);
    std::ranges::fill(inputs.x, 0);
    const Results exact = run_reference(s, inputs);
    const Results results = run(s, inputs);
    for (const char* name : {"y", "dx"}) {
      EXPECT_TRUE(std::ranges::any_of(exact.at(name), is_denormal)) << name;
      EXPECT_TRUE(std::ranges::none_of(results.at(name), is_denormal)) << name;
      EXPECT_LT(relative_error(results.at(name), exact.at(name)), s.tolerance()) << name;
    }
  }
}

TEST_P(CpuKernels, AProductKeepsThemAlsoAfterANetwork) {
  check({});
  EXPECT_THAT(apply<float>(CAULK_ACTIVATION_NONE, {0x1p-140F, 0x1p-126F}, 0.5F),
              testing::ElementsAre(0x1p-141F, 0x1p-127F));
}

CAULK_TEST_ON(every_instruction_set, CpuKernels);

}  // namespace
}  // namespace caulk::test
