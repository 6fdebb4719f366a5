// What follows from a factor: triangular solves, the inverse, the density and the gradients.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>
#include <utility>

#include "support/cholesky_rig.hpp"
#include "support/numbers.hpp"
#include "support/refusal.hpp"

namespace caulk::test {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <class Entry>
Dense tabulate(int64_t rows, int64_t columns, Entry entry) {
  Dense m{rows, columns};
  for (int64_t i = 0; i < rows * columns; ++i) m.entries[i] = entry(i / columns, i % columns);
  return m;
}

Dense transposed(const Dense& a, bool conjugates = false) {
  return tabulate(a.columns, a.rows,
                  [&](int64_t i, int64_t j) { return conjugates ? std::conj(a(j, i)) : a(j, i); });
}
Dense adjoint(const Dense& a) { return transposed(a, true); }

Dense operator*(const Dense& a, const Dense& b) {
  return tabulate(a.rows, b.columns, [&](int64_t i, int64_t j) {
    double re = 0;
    double im = 0;
    for (int64_t k = 0; k < a.columns; ++k) {
      re += a(i, k).real() * b(k, j).real() - a(i, k).imag() * b(k, j).imag();
      im += a(i, k).real() * b(k, j).imag() + a(i, k).imag() * b(k, j).real();
    }
    return Number(re, im);
  });
}

Dense identity(int64_t n) {
  return tabulate(n, n, [](int64_t i, int64_t j) { return i == j ? 1.0 : 0.0; });
}

bool is_all(const Dense& m, bool (*holds)(Number)) { return std::ranges::all_of(m.entries, holds); }
bool is_zero(Number z) { return z == 0.0; }
bool is_nan(Number z) { return std::isnan(z.real()); }

// Well-conditioned lower triangles, and a rig that holds them as the case says.
class Factors {
 public:
  Factors(const Context& context, const char* variant, const CholeskyCase& given)
      : c(given), rig(context, variant, given, {}), random_(given.seed) {
    for (int64_t index = 0; index < c.batch; ++index) {
      Dense& l = lower.emplace_back(draw_lower(1 / static_cast<double>(c.n)));
      for (int64_t i = 0; i < c.n; ++i) l(i, i) = rounded(c.real_dtype(), 1.5 + l(i, i).real());
    }
  }

  Dense draw(int64_t columns, double scale = 1) {
    std::uniform_real_distribution<double> uniform(-scale / 2, scale / 2);
    const auto part = [&] { return rounded(c.real_dtype(), uniform(random_)); };
    return tabulate(c.n, columns,
                    [&](int64_t, int64_t) { return Number{part(), c.is_complex() ? part() : 0}; });
  }

  Dense draw_lower(double scale = 1) {
    const Dense all = draw(c.n, scale);
    return tabulate(c.n, c.n, [&](int64_t i, int64_t j) { return i >= j ? all(i, j) : 0; });
  }

  // As the case's triangle, with NaN in the other.
  caulk_const_matrices place(std::vector<Dense> triangles) {
    for (Dense& m : triangles) {
      m = tabulate(c.n, c.n, [&](int64_t i, int64_t j) { return i >= j ? m(i, j) : Number{kNan, kNan}; });
      if (c.triangle == CAULK_UPPER) m = adjoint(m);
    }
    return as_const(rig.place(c.input, c.n, triangles).view);
  }

  template <class Args>
  void run(void (CholeskyPlan::*call)(Args) const, Args args) {
    args.batch = c.batch;
    args.factor = place(lower);
    args.workspace = rig.args.workspace;
    args.workspace_bytes = rig.args.workspace_bytes;
    (rig.plan.*call)(args);
  }

  void expect_near(const Dense& got, const Dense& expected) const {
    double largest = 1;
    for (const Number& entry : expected.entries) largest = std::max(largest, std::abs(entry));
    const double bound = 4 * (static_cast<double>(c.n) + 9) * c.roundoff() * largest;
    for (std::size_t i = 0; i < got.entries.size(); ++i)
      ASSERT_LE(std::abs(got.entries[i] - expected.entries[i]), bound) << "entry " << i;
  }

  const CholeskyCase c;
  CholeskyRig rig;
  std::vector<Dense> lower;

 private:
  std::mt19937_64 random_;
};

class CholeskyDerived : public CholeskyTest {
 protected:
  // Orders lie about the tiles, and right-hand sides about the strips.
  template <class Check>
  void for_seeded_cases(int count, bool is_real, Check check_case) const {
    std::mt19937_64 random(GetParam().device);
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    for (count *= is_slow() ? 1 : 4; count > 0 && !HasFailure();) {
      // Large ones go through tensor cores, and the CPU's blocks. The largest take a launch for each leg.
      const bool is_large = count % (is_slow() || is_real_gpu() ? 12 : 32) == 1;
      const int64_t least = is_slow() ? 97 : (is_real_gpu() && count % 24 == 1 ? 520 : 250);
      const int64_t n =
          is_large ? least + below(10) * (1 + 3 * below(2)) : below(below(4) != 0 ? 1 + (4 << below(4)) : 72);
      const CholeskyCase c{.dtype = kScalars[below(is_real || (is_large && is_slow()) ? 2 : 4)],
                           .n = n,
                           .batch = is_large && !is_real_gpu() ? 1 : 1 + below(n < 17 ? 36 : 3),
                           .right_sides = 1 + below(below(2) == 0 ? 4 : 40),
                           .triangle = static_cast<caulk_triangle>(below(2)),
                           .input = static_cast<Storage>(below(4)),
                           .output = static_cast<Storage>(below(4)),
                           .is_in_place = below(3) == 0,
                           .seed = random()};
      if (!accepts(c)) {
        count -= is_large ? 1 : 0;
        continue;
      }
      SCOPED_TRACE(c);
      Factors f(context(), variant(), c);
      check_case(f);
      --count;
    }
  }

  [[nodiscard]] Guarded reals(const CholeskyCase& c, const Values& values) const {
    return {context(), c.real_dtype(), values};
  }
};

TEST_P(CholeskyDerived, TriangularSolvesWithEveryOption) {
  for_seeded_cases(48, false, [](Factors& f) {
    const CholeskyCase& c = f.c;
    const auto options = static_cast<caulk_triangular_options>(c.seed % 16);
    const auto has = [&](caulk_triangular_options option) { return (options & option) != 0; };
    SCOPED_TRACE(options);
    std::vector<Dense> b;
    for (Dense& l : f.lower) {
      b.push_back(f.draw(c.right_sides));
      for (int64_t i = 0; i < c.n; ++i)
        l(i, i) = has(CAULK_TRIANGULAR_UNIT_DIAGONAL) ? kNan : l(i, i) + Number(0, c.is_complex() ? 0.5 : 0);
    }
    const CholeskyRig::Placed& given = f.rig.place(c.input, c.right_sides, b);
    const CholeskyRig::Placed& found = c.is_in_place ? given : f.rig.place(c.output, c.right_sides, {});
    const auto oriented = [&](caulk_matrices m) {
      if (has(CAULK_TRIANGULAR_RIGHT)) std::swap(m.row_stride, m.column_stride);
      return m;
    };
    f.run(&CholeskyPlan::solve_triangular, {.right_sides = c.right_sides,
                                            .b = as_const(oriented(given.view)),
                                            .x = oriented(found.view),
                                            .options = options});
    const std::vector<Dense> x = f.rig.fetch(found);
    for (int64_t index = 0; index < c.batch; ++index) {
      Dense m = c.triangle == CAULK_UPPER ? adjoint(f.lower[index]) : f.lower[index];
      for (int64_t i = 0; i < c.n && has(CAULK_TRIANGULAR_UNIT_DIAGONAL); ++i) m(i, i) = 1;
      if (has(CAULK_TRIANGULAR_CONJUGATE)) m = transposed(adjoint(m));
      if (has(CAULK_TRIANGULAR_TRANSPOSE)) m = transposed(m);
      f.expect_near(has(CAULK_TRIANGULAR_RIGHT) ? transposed(transposed(x[index]) * m) : m * x[index],
                    b[index]);
    }
  });
}

TEST_P(CholeskyDerived, TheInverseIsExactlyHermitian) {
  for_seeded_cases(20, false, [](Factors& f) {
    const CholeskyRig::Placed& found = f.rig.place(f.c.output, f.c.n, {});
    f.run(&CholeskyPlan::invert, {.inverse = found.view});
    const std::vector<Dense> inverses = f.rig.fetch(found);
    for (int64_t index = 0; index < f.c.batch; ++index) {
      f.expect_near(f.lower[index] * (adjoint(f.lower[index]) * inverses[index]), identity(f.c.n));
      EXPECT_TRUE(inverses[index] == adjoint(inverses[index]));
    }
  });
}

// A change E of L changes A by E L^H + L E^H, so a Hermitian G comes from the gradient 2 G L.
TEST_P(CholeskyDerived, TheFactorsGradientUndoesThatOfTheProduct) {
  for_seeded_cases(20, false, [](Factors& f) {
    std::vector<Dense> expected;
    std::vector<Dense> d_factors;
    for (const Dense& l : f.lower) {
      const Dense half = f.draw(f.c.n);
      const Dense twice =
          tabulate(f.c.n, f.c.n, [&](int64_t i, int64_t j) { return half(i, j) + std::conj(half(j, i)); });
      expected.push_back(tabulate(f.c.n, f.c.n, [&](int64_t i, int64_t j) { return twice(i, j) / 2.0; }));
      d_factors.push_back(twice * l);
    }
    const CholeskyRig::Placed& found = f.rig.place(f.c.output, f.c.n, {});
    f.run(&CholeskyPlan::factor_gradient, {.d_factor = f.place(d_factors), .da = found.view});
    const std::vector<Dense> got = f.rig.fetch(found);
    for (int64_t index = 0; index < f.c.batch; ++index) {
      f.expect_near(got[index], expected[index]);
      EXPECT_TRUE(got[index] == adjoint(got[index]));
    }
  });
}

TEST_P(CholeskyDerived, TheDensityOfAKnownWhitenedResidual) {
  for_seeded_cases(20, true, [&](Factors& f) {
    CholeskyCase c = f.c;
    c.right_sides = 1;
    CholeskyInputs inputs;
    Values expected;
    for (const Dense& l : f.lower) {
      const Dense z = f.draw(1);
      inputs.a.push_back(l * adjoint(l));
      inputs.b.push_back(l * z);
      double& sum = expected.emplace_back(0);
      for (int64_t i = 0; i < c.n; ++i)
        sum -= std::norm(z(i, 0)) / 2 + std::log(l(i, i).real() * std::sqrt(2 * std::numbers::pi));
    }
    if (c.n > 0) inputs.a[0](c.n / 2, c.n / 2) = -1;
    CholeskyRig rig(context(), variant(), c, inputs);
    const Guarded densities = reals(c, Values(c.batch, 7));
    rig.args.log_densities = densities.data();
    const CholeskyResults results = rig.run();
    const Values got = densities.values(c.dtype);
    EXPECT_EQ(std::isnan(got[0]), c.n > 0);
    for (int64_t index = 1; index < c.batch; ++index) {
      EXPECT_NEAR(got[index], expected[index], 30 * c.roundoff() * std::abs(expected[index]));
      f.expect_near(inputs.a[index] * results.x[index], inputs.b[index]);
    }
  });
}

TEST_P(CholeskyDerived, TheDensitysGradients) {
  for_seeded_cases(16, true, [&](Factors& f) {
    const CholeskyCase& c = f.c;
    Values x;
    Values weights;
    for (int64_t index = 0; index < c.batch; ++index) {
      for (const Number& entry : f.draw(1).entries) x.push_back(entry.real());
      weights.push_back(static_cast<double>(index % 5) - 2);
    }
    const Guarded given_x = reals(c, x);
    const Guarded given_weights = reals(c, weights);
    const Guarded db = reals(c, Values(x.size(), kNan));
    const CholeskyRig::Placed& found = f.rig.place(c.output, c.n, {});
    f.run(&CholeskyPlan::gaussian_gradient,
          {.x = given_x.data(), .d_log_densities = given_weights.data(), .da = found.view, .db = db.data()});
    const std::vector<Dense> da = f.rig.fetch(found);
    const Values got = db.values(c.dtype);
    for (int64_t index = 0; index < c.batch; ++index) {
      const double w = weights[index];
      const double* own = x.data() + index * c.n;
      const Dense scaled_inverse = tabulate(
          c.n, c.n, [&](int64_t i, int64_t j) { return w * own[i] * own[j] - 2.0 * da[index](i, j); });
      f.expect_near(f.lower[index] * (adjoint(f.lower[index]) * scaled_inverse),
                    tabulate(c.n, c.n, [&](int64_t i, int64_t j) { return i == j ? w : 0; }));
      for (int64_t i = 0; i < c.n; ++i) ASSERT_EQ(got[index * c.n + i], -w * own[i]);
    }
  });
}

TEST_P(CholeskyDerived, AFailedMatrixHasAGradientOnlyIfItIsUsed) {
  for (const int64_t n : {3, 20, 40}) {
    const CholeskyCase c{.n = n, .batch = 4};
    if (!accepts(c)) continue;
    Factors f(context(), variant(), c);
    std::vector<Dense> d_factors(4, Dense{n, n});
    for (const int index : {0, 1, 2}) f.lower[index](n - 1, n - 1) = f.lower[index](n - 1, 0) = kNan;
    d_factors[1](1, 1) = kNan;
    d_factors[2](n - 1, 1) = d_factors[3](n - 1, 1) = 1;
    const Guarded x = reals(c, Values(4 * n, 1));
    const Guarded weights = reals(c, {0, kNan, 1, 1});
    const CholeskyRig::Placed& of_factor = f.rig.place(c.output, n, {});
    const CholeskyRig::Placed& of_density = f.rig.place(c.output, n, {});
    f.run(&CholeskyPlan::factor_gradient, {.d_factor = f.place(d_factors), .da = of_factor.view});
    f.run(&CholeskyPlan::gaussian_gradient,
          {.x = x.data(), .d_log_densities = weights.data(), .da = of_density.view});
    for (const std::vector<Dense>& da : {f.rig.fetch(of_factor), f.rig.fetch(of_density)}) {
      EXPECT_TRUE(is_all(da[0], is_zero) && is_all(da[1], is_zero)) << n;
      EXPECT_TRUE(is_all(da[2], is_nan)) << n;
      EXPECT_TRUE(std::ranges::none_of(da[3].entries, is_nan) && !is_all(da[3], is_zero)) << n;
    }
  }
}

// Gradients ask only the last pivot whether a matrix failed.
TEST_P(CholeskyDerived, AnInfinitePivotSpoilsTheLastOne) {
  for (const int64_t n : {3, 20, 40}) {
    const CholeskyCase c{.n = n, .batch = 1};
    if (!accepts(c)) continue;
    CholeskyInputs inputs = draw_inputs(c);
    inputs.a[0](n - 2, n - 2) = std::numeric_limits<double>::infinity();
    EXPECT_TRUE(is_nan(run(c, inputs).factors[0](n - 1, n - 1))) << n;
  }
}

TEST_P(CholeskyDerived, BadArgumentsAreRefusedAndNothingIsWritten) {
  Factors f(context(), variant(), {.right_sides = 2});
  const CholeskyRig::Placed& out = f.rig.place(Storage::kRowMajor, 5, {});
  const auto refuses = [&]<class Args>(void (CholeskyPlan::*call)(Args) const, Args args, const char* cause) {
    EXPECT_THAT([&] { f.run(call, args); }, testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  };
  using Solving = caulk_triangular_solve_args;
  refuses(&CholeskyPlan::solve_triangular, Solving{.options = 16}, "options is 16");
  refuses(&CholeskyPlan::solve_triangular, Solving{.right_sides = 2, .x = out.view}, "b is null");
  refuses(&CholeskyPlan::solve_triangular,
          Solving{.right_sides = 2, .b = f.rig.args.b, .x = f.rig.args.x, .options = CAULK_TRIANGULAR_RIGHT},
          "its elements overlap");
  refuses(&CholeskyPlan::invert, caulk_cholesky_inverse_args{}, "inverse is null");
  refuses(&CholeskyPlan::factor_gradient,
          caulk_cholesky_gradient_args{.d_factor = as_const(out.view), .da = out.view},
          "da overlaps d_factor");
  refuses(&CholeskyPlan::gaussian_gradient, caulk_gaussian_gradient_args{.da = out.view}, "x is null");
  caulk_cholesky_factor_args factoring = f.rig.args;
  factoring.log_densities = out.view.data;
  EXPECT_TRUE(refused(caulk_cholesky_factor(f.rig.plan.get(), &factoring), CAULK_INVALID_ARGUMENT,
                      "right_sides is 2, not 1"));
  for (const Dense& m : f.rig.fetch(out)) EXPECT_TRUE(is_all(m, is_nan));
}

CAULK_TEST_ON(every_cholesky_variant, CholeskyDerived);

}  // namespace
}  // namespace caulk::test
