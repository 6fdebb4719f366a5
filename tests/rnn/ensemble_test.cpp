// Several networks in one run. property_test.cpp draws their options.
#include <algorithm>
#include <cmath>
#include <limits>

#include "support/numbers.hpp"
#include "support/refusal.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

class Ensemble : public RnnTest {
 protected:
  [[nodiscard]] Scenario typical() const {
    return {.dtype = best_dtype(), .input = 16, .hidden = 16, .batch = 9, .members = 3};
  }
};

TEST_P(Ensemble, MayHaveMoreMembersThanTheDeviceHoldsAtOnce) {
  const int members = is_slow() ? 12 : 4100;
  check({.cell = CAULK_RNN_GRU, .dtype = best_dtype(), .steps = 2, .batch = members, .members = members});
}

TEST_P(Ensemble, TakesItsMembersInGroupsUnderACap) {
  Scenario s = typical();
  s.members = 5;
  s.batch = 10;
  s.layers = 2;
  s.lengths = {4, 0, 1, 2, 3, 4, 4, 2, 1, 3};
  s.dropout = {.probability = 0.3, .seed = 7};
  const int64_t least = least_scratch(s);
  for (const int64_t times : {1, 2, 3}) {
    s.max_scratch_bytes = least * times;
    check(s);
  }
}

// Only the last member has a step to mend.
TEST_P(Ensemble, AStepThatNothingUsesAddsNothingWhateverItHolds) {
  Scenario s = typical();
  s.has_final_gradients = false;
  Inputs inputs = draw_inputs(s);
  std::fill(inputs.dy.end() - s.hidden, inputs.dy.end(), 0);
  const Results expected = run_reference(s, inputs);
  inputs.x.back() = kNan;
  Results results = run(s, inputs);
  std::erase_if(results, [](const auto& result) { return !result.first.starts_with("d_"); });
  results["y"] = expected.at("y");
  expect_close(results, expected, s.tolerance());
}

TEST_P(Ensemble, OneMembersNanReachesNoOther) {
  const Scenario s = typical();
  Inputs inputs = draw_inputs(s);
  const Results clean = run(s, inputs);
  inputs.weights[0][kRecurrentMatrix].front() = kNan;
  const Results results = run(s, inputs);
  for (const Tensor tensor : {kInputMatrix, kRecurrentMatrix, kInputBias}) {
    const Values& got = results.at(gradient_name(0, tensor));
    const int64_t size = s.elements(0, tensor);
    EXPECT_TRUE(std::isnan(got.front()));
    EXPECT_TRUE(std::equal(got.begin() + size, got.end(), clean.at(gradient_name(0, tensor)).begin() + size));
  }
}

TEST_P(Ensemble, CarriesEachMembersLongSums) {
  if (hardware() == Hardware::kSimulated && GetParam().variant != "persistent")
    GTEST_SKIP() << "too long for this device";
  Scenario s{.cell = CAULK_RNN_TANH, .input = 16, .hidden = 16, .steps = 1100, .batch = 2, .members = 2};
  if (!takes(s)) GTEST_SKIP() << caulk_last_error();
  Scenario merged = s;
  merged.members = 1;
  s.max_scratch_bytes = 2 * least_scratch(merged) + 14000;
  check(s);
}

TEST_P(Ensemble, RefusesWhatItCannotShareOut) {
  const Scenario s = typical();
  caulk_rnn_desc desc = s.desc(variant());
  desc.max_batch = 10;
  EXPECT_TRUE(refused(caulk_rnn_check(context().get(), &desc), CAULK_INVALID_ARGUMENT,
                      "max_batch is 10, which 3 members cannot share"));
  desc.members = -1;
  EXPECT_TRUE(refused(caulk_rnn_check(context().get(), &desc), CAULK_INVALID_ARGUMENT, "members is -1"));

  Rig rig(context(), variant(), s, draw_inputs(s));
  const auto before = rig.snapshot();
  const auto refuses = [&](caulk_status status, const char* cause, auto spoil) {
    caulk_rnn_backward_args args = rig.backward;
    spoil(args);
    EXPECT_TRUE(refused(caulk_rnn_backward(rig.plan.get(), &args), status, cause));
  };
  const int64_t start = 0;
  refuses(CAULK_INVALID_ARGUMENT, "batch is 8, which 3 members", [](auto& a) { a.batch = 8; });
  refuses(CAULK_INVALID_ARGUMENT, "member_stride is -1", [](auto& a) { a.member_stride = -1; });
  refuses(CAULK_INVALID_ARGUMENT, "but member_stride is 5", [](auto& a) { a.member_stride = 5; });
  refuses(CAULK_INVALID_ARGUMENT, "overflow", [](auto& a) { a.member_stride = int64_t{1} << 62; });
  refuses(CAULK_UNSUPPORTED, "packed", [&](auto& a) { a.packing.step_starts = &start; });
  refuses(CAULK_UNSUPPORTED, "prepared", [&](auto& a) { a.prepared.data = &start; });
  refuses(CAULK_UNSUPPORTED, "defer", [&](auto& a) { a.deferred = rig.saved.data(); });
  // It lies over the last member's part of the other gradient.
  caulk_rnn_weight_gradients crossed = rig.gradients[0];
  crossed.input_bias =
      static_cast<std::byte*>(crossed.input) + 2 * s.elements(0, kInputMatrix) * bytes_of(s.dtype);
  refuses(CAULK_INVALID_ARGUMENT, "overlaps", [&](auto& a) { a.weight_gradients = &crossed; });
  EXPECT_EQ(rig.snapshot(), before);
}

CAULK_TEST_ON(every_rnn_variant, Ensemble);

}  // namespace
}  // namespace caulk::test
