// Searches, and the plans made from what they list.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "support/cholesky_rig.hpp"
#include "support/gemm_rig.hpp"
#include "support/refusal.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

class Search : public TargetTest {
 protected:
  // In scratch of exactly the size asked for.
  template <class Desc>
  [[nodiscard]] std::vector<caulk_candidate> candidates_for(const Desc& desc) const {
    const Guarded scratch(context(), search_bytes(context(), desc), CAULK_ALIGNMENT);
    std::vector<caulk_candidate> candidates = search(context(), desc, scratch.data(), scratch.bytes());
    scratch.check_guards();
    EXPECT_TRUE(std::ranges::is_sorted(candidates, {}, &caulk_candidate::microseconds));
    EXPECT_GT(candidates.front().microseconds, 0);
    EXPECT_EQ(names_of(candidates).size(), candidates.size());
    return candidates;
  }

  static std::set<std::string> names_of(const std::vector<caulk_candidate>& candidates) {
    std::set<std::string> names;
    for (const caulk_candidate& candidate : candidates) names.insert(candidate.variant);
    return names;
  }

  [[nodiscard]] static bool is_gpu() { return GetParam().backend != CAULK_BACKEND_CPU; }
};

TEST_P(Search, EveryGemmCandidateMakesARightPlanOfItsListedSize) {
  for (const GemmTypes types : kGemmTypes) {
    const GemmCase c{.types = types,
                     .m = 64,
                     .n = 48,
                     .k = is_slow() ? 16 : 2048,
                     .bias = CAULK_GEMM_BIAS_PER_COLUMN,
                     .activation = CAULK_ACTIVATION_GELU_TANH,
                     .beta = 1};
    const auto candidates = candidates_for(c.desc(nullptr));
    EXPECT_THAT(names_of(candidates), testing::Contains(context().gemm_variants().back()));
    if (context().gemm_variants().front() == "cublaslt") {
      EXPECT_THAT(names_of(candidates), testing::IsSupersetOf({"cublaslt", "cublaslt:1"}));
    }
    for (const caulk_candidate& candidate : candidates) {
      SCOPED_TRACE(candidate.variant);
      const GemmPlan plan(context(), c.desc(candidate.variant));
      EXPECT_EQ(plan.info().workspace_bytes, candidate.workspace_bytes);
      EXPECT_THAT(candidate.variant, testing::StartsWith(plan.info().variant));
      const GemmRig rig(context(), c, candidate.workspace_bytes);
      plan.run(rig.args);
      rig.expect_right();
    }
  }
}

TEST_P(Search, EveryRnnCandidateMakesARightPlanOfItsListedSize) {
  const Scenario s{.dtype = CAULK_F16, .hidden = 12, .steps = 2};
  const Inputs inputs = draw_inputs(s);
  const Results expected = run_reference(s, inputs);
  const auto candidates = candidates_for(s.desc(nullptr));
  EXPECT_THAT(names_of(candidates), testing::Contains(is_gpu() ? "stepwise:2" : "baseline"));
  for (const caulk_candidate& candidate : candidates) {
    SCOPED_TRACE(candidate.variant);
    const caulk_rnn_plan_info info = RnnPlan(context(), s.desc(candidate.variant)).info();
    EXPECT_EQ(std::max(info.forward_workspace_bytes, info.backward_workspace_bytes),
              candidate.workspace_bytes);
    expect_close(run_caulk(context(), candidate.variant, s, inputs), expected, s.tolerance());
  }
}

TEST_P(Search, AnRnnCandidateAlsoRunsFewerStepsThanItWasTimedOn) {
  const Scenario s{.hidden = 12, .steps = 3};
  const Inputs inputs = draw_inputs(s);
  caulk_rnn_desc longer = s.desc(is_gpu() ? "stepwise:1" : nullptr);
  longer.max_steps = 11;
  const RnnPlan plan(context(), longer);
  Rig rig(context(), nullptr, s, inputs);
  const Guarded workspace(
      context(), std::max(plan.info().forward_workspace_bytes, plan.info().backward_workspace_bytes));
  rig.forward.workspace = rig.backward.workspace = workspace.data();
  rig.forward.workspace_bytes = rig.backward.workspace_bytes = workspace.bytes();
  plan.forward(rig.forward);
  plan.backward(rig.backward);
  expect_close(rig.results(), run_reference(s, inputs), s.tolerance());
}

TEST_P(Search, CholeskyListsTheVariantsThatTakeTheProblem) {
  for (const caulk_dtype dtype : {CAULK_F32, CAULK_C128}) {
    caulk_cholesky_desc desc{.struct_size = sizeof(desc), .dtype = dtype, .n = 9, .max_batch = 2};
    const std::set<std::string> listed = names_of(candidates_for(desc));
    for (const std::string& variant : context().cholesky_variants()) {
      desc.variant = variant.c_str();
      EXPECT_EQ(listed.contains(variant), caulk_cholesky_check(context().get(), &desc) == CAULK_OK)
          << variant;
    }
  }
}

TEST_P(Search, ANamedVariantOrACapNarrowsIt) {
  const GemmPlan chosen(context(), GemmCase{}.desc(nullptr));
  const char* name = is_gpu() ? chosen.info().variant : "baseline";
  EXPECT_THAT(names_of(candidates_for(GemmCase{}.desc(name))), testing::Each(testing::StartsWith(name)));
  const GemmCase capped{.k = is_slow() ? 200 : 5000, .max_scratch_bytes = 20000};
  for (const caulk_candidate& candidate : candidates_for(capped.desc(nullptr)))
    EXPECT_LE(candidate.workspace_bytes, capped.max_scratch_bytes);
}

TEST_P(Search, WritesNoMoreThanItsCapacityAndNothingWhenItRefuses) {
  caulk_gemm_desc desc = GemmCase{}.desc(nullptr);
  const Guarded scratch(context(), search_bytes(context(), desc));
  std::array<caulk_candidate, 2> candidates{};
  const caulk_search_args good{sizeof(good), nullptr, scratch.data(), scratch.bytes(), candidates.data(), 1};
  int64_t count = -1;
  const auto with = [&](auto spoil) {
    caulk_search_args args = good;
    spoil(args);
    return caulk_gemm_search(context().get(), &desc, &args, &count);
  };
  EXPECT_TRUE(
      refused(with([](auto& a) { a.scratch_bytes -= 1; }), CAULK_INSUFFICIENT_MEMORY, "scratch_bytes is"));
  EXPECT_TRUE(refused(with([](auto& a) { a.scratch = nullptr; }), CAULK_INVALID_ARGUMENT, "scratch is null"));
  EXPECT_TRUE(
      refused(with([](auto& a) { a.candidates = nullptr; }), CAULK_INVALID_ARGUMENT, "candidates is null"));
  EXPECT_TRUE(refused(with([](auto& a) { a.capacity = 0; }), CAULK_INVALID_ARGUMENT, "capacity is 0"));
  EXPECT_TRUE(
      refused(with([&](auto&) { desc.variant = "none"; }), CAULK_INVALID_ARGUMENT, "but this back end has"));
  EXPECT_TRUE(refused(with([&](auto&) { desc = {sizeof(desc), -1}; }), CAULK_INVALID_ARGUMENT, "m is -1"));
  EXPECT_EQ(count, -1);
  EXPECT_EQ(scratch.contents(), Bytes(scratch.bytes(), kUnwritten));

  EXPECT_EQ(with([&](auto&) { desc = GemmCase{}.desc(nullptr); }), CAULK_OK);
  EXPECT_EQ(count, 1);
  EXPECT_STRNE(candidates[0].variant, "");
  EXPECT_STREQ(candidates[1].variant, "");
}

CAULK_TEST_ON(every_device, Search);

}  // namespace
}  // namespace caulk::test
