// Matrices that cannot be factored, calls that are refused, and the memory contract.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <thread>

#include "support/cholesky_rig.hpp"
#include "support/refusal.hpp"

namespace caulk::test {
namespace {

class CholeskyFailure : public CholeskyTest {
 protected:
  // Sets one entry, and its mirror, of the middle matrix.
  void expect_status(const CholeskyCase& c, int64_t i, int64_t j, double value, int expected) const {
    SCOPED_TRACE(testing::Message() << c << ", entry " << i << " " << j << " = " << value);
    CholeskyInputs inputs = draw_inputs(c);
    CholeskyResults clean = run(c, inputs);
    inputs.a[4](i, j) = inputs.a[4](j, i) = value;
    CholeskyResults results = run(c, inputs);

    EXPECT_EQ(results.statuses[4], expected);
    EXPECT_TRUE(std::isnan(results.log_determinants[4]));
    const auto is_nan = [](Number entry) { return std::isnan(entry.real()); };
    EXPECT_TRUE(std::ranges::all_of(results.x[4].entries, is_nan));
    if ((c.options & CAULK_CHOLESKY_NAN_ON_FAILURE) != 0) {
      EXPECT_EQ(std::ranges::count_if(results.factors[4].entries, is_nan), c.n * (c.n + 1) / 2);
    }
    for (const int64_t other : {0, 3, 5}) {
      EXPECT_TRUE(results.factors[other] == clean.factors[other] && results.x[other] == clean.x[other]);
      EXPECT_EQ(results.statuses[other], 0);
      EXPECT_EQ(results.log_determinants[other], clean.log_determinants[other]);
    }
  }
};

TEST_P(CholeskyFailure, AStatusNamesTheMinorAndNeighboursAreUntouched) {
  int turn = 0;
  for (const int64_t n : {1, 5, 32, 67}) {
    for (const double value : {-1.0, 0.0, double{NAN}, double{INFINITY}}) {
      for (const int64_t k : {int64_t{0}, n / 2, n - 1}) {
        ++turn;
        const CholeskyCase c{.dtype = kScalars[turn % 7 % 4],
                             .n = n,
                             .batch = turn % 3 == 0 ? 6 : 9,
                             .right_sides = 2,
                             .triangle = turn % 2,
                             .options = static_cast<caulk_cholesky_options>(turn % 5 * 2 % 8),
                             .solves_apart = turn % 4 < 2};
        if (!accepts(c) || (is_slow() && turn % 3 != n % 3)) continue;
        expect_status(c, k, k, value, static_cast<int>(k + 1));
        if (k > 0 && !std::isfinite(value)) expect_status(c, k, 0, value, static_cast<int>(k + 1));
      }
    }
  }
}

TEST_P(CholeskyFailure, AJitterCanMendAMatrix) {
  CholeskyCase c{.n = 2, .batch = 1};
  const CholeskyInputs singular{.a = {Dense{2, 2, {1, 1, 1, 1}}}};
  EXPECT_EQ(run(c, singular).statuses[0], 2);
  c.jitter = 0x1p-10;
  expect_solved(c, singular, run(c, singular), 0);
}

TEST_P(CholeskyFailure, ThreadsShareAPlanAndGetTheSameBits) {
  const CholeskyCase c{.n = takes({.n = 40}) ? 40 : 20, .right_sides = 3};
  const CholeskyInputs inputs = draw_inputs(c);
  const CholeskyResults alone = run(c, inputs);
  const CholeskyPlan shared(Context(GetParam().backend, GetParam().device), c.desc(variant()));
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const CholeskyRig rig(context(), variant(), c, inputs);
      shared.factor(rig.args);
      EXPECT_TRUE(rig.results().factors == alone.factors && rig.results().x == alone.x);
    });
  }
}

TEST_P(CholeskyFailure, BadRunsAreNamedAndWriteNothing) {
  const CholeskyCase c{.right_sides = 2};
  const CholeskyRig rig(context(), variant(), c, draw_inputs(c));
  const std::vector<Bytes> before = rig.snapshot();
  using Args = caulk_cholesky_factor_args;
  const auto expect_refused = [&](const char* cause, const std::function<void(Args&)>& spoil,
                                  caulk_status status = CAULK_INVALID_ARGUMENT) {
    Args args = rig.args;
    spoil(args);
    EXPECT_TRUE(refused(caulk_cholesky_factor(rig.plan.get(), &args), status, cause));
  };
  expect_refused("batch is -1", [](Args& a) { a.batch = -1; });
  expect_refused("max_batch, 4", [](Args& a) { ++a.batch; });
  expect_refused("right_sides is -1", [](Args& a) { a.right_sides = -1; });
  expect_refused("overflows", [](Args& a) { a.right_sides = INT64_MAX / 2; });
  expect_refused("a is null", [](Args& a) { a.a.data = nullptr; });
  expect_refused("x is null", [](Args& a) { a.x.data = nullptr; });
  expect_refused("both data and pointers", [](Args& a) { a.factor.pointers = &a.factor.data; });
  expect_refused("b is not aligned", [](Args& a) { a.b.data = static_cast<const char*>(a.b.data) + 2; });
  expect_refused("a.row_stride is -5", [](Args& a) { a.a.row_stride = -5; });
  expect_refused("a has an extent that overflows", [](Args& a) { a.a.batch_stride = INT64_MAX / 2; });
  expect_refused("its elements overlap", [](Args& a) { --a.factor.row_stride; });
  expect_refused("its elements overlap", [](Args& a) { a.x.batch_stride = 0; });
  expect_refused("has other strides", [](Args& a) { a.a = {a.factor.data, nullptr, 25, 1, 5}; });
  expect_refused("x overlaps factor", [](Args& a) { a.x.data = a.factor.data; });
  expect_refused("factor overlaps a", [](Args& a) {
    a.batch = 3;
    a.a.data = static_cast<float*>(a.factor.data) + 25;
  });
  expect_refused("x overlaps b", [](Args& a) {
    a.batch = 3;
    a.b.data = static_cast<float*>(a.x.data) + 1;
  });
  expect_refused("factor overlaps b", [](Args& a) { a.b.data = a.factor.data; });
  expect_refused("log_determinants overlaps statuses", [](Args& a) { a.log_determinants = a.statuses; });
  expect_refused("log_determinants overlaps jitters", [](Args& a) { a.jitters = a.log_determinants; });
  expect_refused("b is given, but right_sides is 0", [](Args& a) { a.right_sides = 0; });
  expect_refused("a.column_stride is 0", [](Args& a) { a.a.column_stride = 0; });
  expect_refused("b.row_stride is 0", [](Args& a) { a.b.row_stride = 0; });
  expect_refused("jitter is 1e+300", [](Args& a) { a.jitter = 1e300; });
  expect_refused(
      "stride of 2147483648", [](Args& a) { a.a = {nullptr, &a.a.data, 0, int64_t{1} << 31, 1}; },
      CAULK_UNSUPPORTED);
  expect_refused("unknown bit", [](Args& a) { a.options = 8; });
  expect_refused("jitter is nan", [](Args& a) { a.jitter = NAN; });
  if (rig.args.workspace_bytes > 0) {
    expect_refused("workspace_bytes is", [](Args& a) { --a.workspace_bytes; }, CAULK_INSUFFICIENT_MEMORY);
    expect_refused("workspace is null", [](Args& a) { a.workspace = nullptr; });
    expect_refused("log_determinants overlaps workspace", [](Args& a) { a.log_determinants = a.workspace; });
  }
  caulk_cholesky_solve_args solve{.struct_size = sizeof(solve),
                                  .batch = 1,
                                  .right_sides = 2,
                                  .b = rig.args.b,
                                  .x = rig.args.x,
                                  .workspace = rig.args.workspace,
                                  .workspace_bytes = rig.args.workspace_bytes};
  EXPECT_TRUE(
      refused(caulk_cholesky_solve(rig.plan.get(), &solve), CAULK_INVALID_ARGUMENT, "factor is null"));
  EXPECT_TRUE(before == rig.snapshot());
}

TEST_P(CholeskyFailure, BadArraysOfPointersAreNamed) {
  const CholeskyCase c{.input = Storage::kPointers, .output = Storage::kPointers};
  const CholeskyRig rig(context(), variant(), c, draw_inputs(c));
  caulk_cholesky_factor_args args = rig.args;
  const auto is_refused = [&](const char* cause) {
    return refused(caulk_cholesky_factor(rig.plan.get(), &args), CAULK_INVALID_ARGUMENT, cause);
  };
  args.batch = 2;
  args.a.pointers = args.factor.pointers + 1;
  EXPECT_TRUE(is_refused("factor overlaps a"));
  if (GetParam().backend != CAULK_BACKEND_CPU) return;
  std::array<const void*, 2> given{rig.args.a.pointers[0], nullptr};
  args.a.pointers = given.data();
  EXPECT_TRUE(is_refused("a.pointers[1] is null"));
  given[1] = static_cast<float*>(args.factor.pointers[1]) + 1;
  EXPECT_TRUE(is_refused("in system 1, factor overlaps a"));
}

CAULK_TEST_ON(every_cholesky_variant, CholeskyFailure);

class CholeskyPlans : public CholeskyTest {};

TEST_P(CholeskyPlans, BadDescriptionsAreNamed) {
  const auto plan = [&](const CholeskyCase& c, const char* forced = nullptr) {
    const caulk_cholesky_desc desc = c.desc(forced);
    return caulk_cholesky_check(context().get(), &desc);
  };
  EXPECT_TRUE(refused(plan({.dtype = 9}), CAULK_INVALID_ARGUMENT, "dtype is 9"));
  EXPECT_TRUE(refused(plan({.dtype = CAULK_BF16}), CAULK_UNSUPPORTED, "16-bit"));
  EXPECT_TRUE(refused(plan({.triangle = 2}), CAULK_INVALID_ARGUMENT, "triangle is 2"));
  EXPECT_TRUE(refused(plan({.n = -1}), CAULK_INVALID_ARGUMENT, "n is -1"));
  EXPECT_TRUE(refused(plan({.batch = -1}), CAULK_INVALID_ARGUMENT, "max_batch is -1"));
  EXPECT_TRUE(refused(plan({.batch = INT64_MAX / 4}), CAULK_INVALID_ARGUMENT, "overflow"));
  EXPECT_TRUE(refused(plan({}, "best"), CAULK_INVALID_ARGUMENT, "this back end has"));
}

TEST_P(CholeskyPlans, WorkspaceNeverGrowsWithTheBatchAndAGpuNeedsNone) {
  for (const caulk_dtype dtype : kScalars) {
    for (const int64_t n : {1, 32, 33, 128, 1000}) {
      const auto bytes = [&](int64_t batch) {
        return CholeskyPlan(context(), CholeskyCase{.dtype = dtype, .n = n, .batch = batch}.desc(nullptr))
            .info()
            .workspace_bytes;
      };
      EXPECT_EQ(bytes(1000), bytes(1000000000));
      EXPECT_TRUE(GetParam().backend == CAULK_BACKEND_CPU || bytes(1) + bytes(1000) == 0);
    }
  }
}

TEST_P(CholeskyPlans, ThePlansOwnChoiceIsRightOnBothSidesOfEachChange) {
  for (const int64_t n : {32, 33, 64, 65, 128, 129}) {
    for (const int64_t batch : {1, 4, 131, 132, 530}) {
      if (batch <= 4 || (!is_slow() && (is_real_gpu() || batch < 500))) check({.n = n, .batch = batch});
    }
  }
}

CAULK_TEST_ON(every_device, CholeskyPlans);

}  // namespace
}  // namespace caulk::test
