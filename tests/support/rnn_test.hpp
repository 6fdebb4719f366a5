// The fixture of the recurrent networks' tests.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <string>

#include "support/reference.hpp"
#include "support/rig.hpp"
#include "support/targets.hpp"

namespace caulk::test {

inline constexpr std::array<caulk_rnn_cell, 4> kCells{CAULK_RNN_LSTM, CAULK_RNN_GRU, CAULK_RNN_TANH,
                                                      CAULK_RNN_RELU};
inline constexpr std::array<caulk_dtype, 4> kDtypes{CAULK_F32, CAULK_F16, CAULK_BF16, CAULK_F64};

class RnnTest : public TargetTest {
 protected:
  // Every variant takes this problem, where it can run at all.
  void SetUp() override {
    TargetTest::SetUp();
    if (!IsSkipped() && !takes({.dtype = CAULK_F16})) GTEST_SKIP() << caulk_last_error();
  }

  // Only a variant that was forced may refuse.
  [[nodiscard]] bool takes(const Scenario& scenario) const {
    const caulk_rnn_desc desc = scenario.desc(variant());
    return variant() == nullptr || caulk_rnn_check(context().get(), &desc) != CAULK_UNSUPPORTED;
  }

  // The same, for a case that the test will then run.
  [[nodiscard]] bool accepts(const Scenario& scenario) const { return count_case(takes(scenario)); }

  [[nodiscard]] bool is_tuned() const { return !takes({.dtype = CAULK_F64}); }

  // The one that the variant is chiefly for.
  [[nodiscard]] caulk_dtype best_dtype() const { return is_tuned() ? CAULK_F16 : CAULK_F32; }

  [[nodiscard]] Results run(const Scenario& scenario, const Inputs& inputs) const {
    return run_caulk(context(), variant(), scenario, inputs);
  }

  Results check(const Scenario& scenario, double floor = 0) const {  // NOLINT(modernize-use-nodiscard)
    SCOPED_TRACE(scenario);
    const Inputs inputs = draw_inputs(scenario);
    Results results = run(scenario, inputs);
    expect_close(results, run_reference(scenario, inputs), scenario.tolerance(), floor);
    return results;
  }

  // The number that planning names when a cap is too small.
  [[nodiscard]] int64_t least_scratch(Scenario scenario) const {
    scenario.max_scratch_bytes = 1;
    const caulk_rnn_desc desc = scenario.desc(variant());
    EXPECT_EQ(caulk_rnn_check(context().get(), &desc), CAULK_INSUFFICIENT_MEMORY);
    const std::string message = caulk_last_error();
    return std::stoll(message.substr(message.rfind(' ')));
  }
};

}  // namespace caulk::test
