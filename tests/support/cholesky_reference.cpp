// The inputs of cholesky_rig.hpp, and what their results must satisfy.
#include <algorithm>
#include <cmath>

#include "support/cholesky_rig.hpp"
#include "support/numbers.hpp"

namespace caulk::test {
namespace {

// Without the recovery of infinities that makes operator* a call.
Number times_conjugate(Number a, Number b) {
  return {a.real() * b.real() + a.imag() * b.imag(), a.imag() * b.real() - a.real() * b.imag()};
}

class Draw {
 public:
  explicit Draw(const CholeskyCase& c) : c_(c), random_(c.seed) {}

  Dense general(int64_t rows, int64_t columns) {
    Dense m{rows, columns};
    for (Number& entry : m.entries) entry = {uniform(), c_.is_complex() ? uniform() : 0};
    return m;
  }

  Dense matrix(Conditioning conditioning) {
    Dense a = conditioning == Conditioning::kIll ? ill_conditioned()
                                                 : gram(3, conditioning == Conditioning::kLowRank ? 0 : 1);
    for (int64_t i = 0; i < c_.n && conditioning == Conditioning::kBadlyScaled; ++i) {
      const double scale = std::exp2(25 * uniform());
      for (int64_t j = 0; j < c_.n; ++j) a(i, j) *= scale;
      for (int64_t j = 0; j < c_.n; ++j) a(j, i) *= scale;
    }
    // An adjoint's mean cancels a part that changes sign with it.
    const double skew = (c_.options & CAULK_CHOLESKY_SYMMETRIZE) != 0 ? 0.25 : 0;
    for (int64_t i = 0; i < c_.n; ++i) {
      for (int64_t j = 0; j < i; ++j) {
        a(j, i) = std::conj(a(i, j)) * (1 - skew);
        a(i, j) *= 1 + skew;
      }
      a(i, i) = a(i, i).real();
    }
    return exact(a);
  }

  [[nodiscard]] Dense exact(Dense m) const {
    for (Number& entry : m.entries)
      entry = {rounded(c_.real_dtype(), entry.real()), rounded(c_.real_dtype(), entry.imag())};
    return m;
  }

  // As small as a least eigenvalue can safely be, beside entries of about 1.
  [[nodiscard]] double least_eigenvalue() const { return 64 * static_cast<double>(c_.n) * c_.roundoff(); }

 private:
  double uniform() { return std::ldexp(static_cast<double>(random_() >> 11), -52) - 1; }

  // Of low rank, plus a multiple of a dense matrix whose diagonal dominates.
  Dense gram(int64_t rank, double dense_part) {
    const Dense g = general(c_.n, rank);
    Dense a = general(c_.n, c_.n);
    for (int64_t i = 0; i < c_.n; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        a(i, j) = dense_part * (i == j ? 2 : a(i, j) / static_cast<double>(c_.n));
        for (int64_t k = 0; k < rank; ++k) a(i, j) += times_conjugate(g(i, k), g(j, k)) / 4.0;
      }
    }
    return a;
  }

  // Eigenvalues that fall evenly from 1 to the least, turned by two reflections.
  Dense ill_conditioned() {
    Dense a{c_.n, c_.n};
    for (int64_t i = 0; i < c_.n; ++i)
      a(i, i) = std::pow(least_eigenvalue(), static_cast<double>(i) / static_cast<double>(c_.n));
    for (int reflection = 0; reflection < 2; ++reflection) {
      const Dense v = general(c_.n, 1);
      a = reflected_adjoint(reflected_adjoint(a, v), v);
    }
    return a;
  }

  // (A H)^H, where H reflects v.
  [[nodiscard]] Dense reflected_adjoint(const Dense& a, const Dense& v) const {
    double length = 0;
    for (const Number& entry : v.entries) length += std::norm(entry);
    Dense result{c_.n, c_.n};
    for (int64_t i = 0; i < c_.n; ++i) {
      Number along = 0;
      for (int64_t j = 0; j < c_.n; ++j) along += times_conjugate(a(i, j), std::conj(v(j, 0)));
      for (int64_t j = 0; j < c_.n; ++j)
        result(j, i) = std::conj(a(i, j) - times_conjugate(along, v(j, 0)) * (2 / length));
    }
    return result;
  }

  const CholeskyCase& c_;
  std::mt19937_64 random_;
};

// What is to be factored.
Dense effective(const CholeskyCase& c, const CholeskyInputs& inputs, int64_t index) {
  const Dense& given = inputs.a[index];
  Dense a{c.n, c.n};
  for (int64_t i = 0; i < c.n; ++i) {
    for (int64_t j = 0; j < c.n; ++j) a(i, j) = (given(i, j) + std::conj(given(j, i))) / 2.0;
    a(i, i) += c.jitter + (inputs.jitters.empty() ? 0 : inputs.jitters[index]);
  }
  return a;
}

// Keeps a NaN.
void raise_to(double& largest, double value) {
  if (!std::isnan(largest) && !(value <= largest)) largest = value;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const CholeskyCase& c) {
  return out << "dtype " << c.dtype << " n " << c.n << " batch " << c.batch << " right sides "
             << c.right_sides << " triangle " << c.triangle << " options " << c.options << " storage "
             << static_cast<int>(c.input) << static_cast<int>(c.output) << (c.is_in_place ? " in place" : "")
             << (c.solves_apart ? " apart" : "") << " seed " << c.seed;
}

CholeskyInputs draw_inputs(const CholeskyCase& c) {
  Draw draw(c);
  CholeskyInputs inputs;
  for (int64_t index = 0; index < c.batch; ++index) {
    const auto conditioning = static_cast<Conditioning>(index % 4);
    inputs.a.push_back(draw.matrix(conditioning));
    inputs.b.push_back(draw.exact(draw.general(c.n, c.right_sides)));
    if (c.batch >= 4)
      inputs.jitters.push_back(conditioning == Conditioning::kLowRank ? draw.least_eigenvalue() : 0);
  }
  return inputs;
}

// In any order of summation, |A - L L^H| <= (n + 1) u |L| |L^H| to first order, and an entry of |L| |L^H| is
// at most sqrt(a_ii a_jj). The bound adds 8 u for the options and an inexact inverse root, and is tripled for
// complex products and for the rounding of this check. Each of a solve's two substitutions adds as much
// again.
void expect_solved(const CholeskyCase& c, const CholeskyInputs& inputs, const CholeskyResults& results,
                   int64_t index) {
  const double bound = 3 * static_cast<double>(c.n + 9) * c.roundoff();
  const Dense a = effective(c, inputs, index);
  const Dense& l = results.factors[index];
  Values roots;
  double log_determinant = 0;
  double log_magnitude = 0;
  double factor_error = 0;
  for (int64_t i = 0; i < c.n; ++i) {
    roots.push_back(std::sqrt(a(i, i).real()));
    ASSERT_TRUE(l(i, i).real() > 0 && l(i, i).imag() == 0)
        << "matrix " << index << ", diagonal entry " << i << ": " << l(i, i);
    log_determinant += 2 * std::log(l(i, i).real());
    log_magnitude += 1 + 2 * std::abs(std::log(l(i, i).real()));
    for (int64_t j = 0; j <= i; ++j) {
      Number residual = a(i, j);
      for (int64_t k = 0; k <= j; ++k) residual -= times_conjugate(l(i, k), l(j, k));
      raise_to(factor_error, std::sqrt(std::norm(residual)) / (roots[i] * roots[j]));
    }
  }
  EXPECT_LE(factor_error, bound) << "matrix " << index;

  double solve_error = 0;
  for (int64_t side = 0; side < c.right_sides; ++side) {
    for (int64_t i = 0; i < c.n; ++i) {
      Number residual = inputs.b[index](i, side);
      double scale = 0;
      for (int64_t j = 0; j < c.n; ++j) {
        residual -= times_conjugate(results.x[index](j, side), a(j, i));
        scale += roots[i] * roots[j] * std::sqrt(std::norm(results.x[index](j, side)));
      }
      raise_to(solve_error, std::sqrt(std::norm(residual)) / scale);
    }
  }
  EXPECT_LE(solve_error, 3 * bound) << "matrix " << index;
  if (!c.reports) return;
  EXPECT_EQ(results.statuses[index], 0) << "matrix " << index;
  EXPECT_NEAR(results.log_determinants[index], log_determinant, bound * log_magnitude) << "matrix " << index;
}

}  // namespace caulk::test
