// A run as kernels see it. They know only the lower triangle: the upper is the same with the strides swapped.
//
// A failed pivot leaves NaN on the factor's diagonal, and that spreads to the solution. So the diagonal alone
// says whether and where a matrix failed, and no kernel has to carry a status.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/inline.hpp"
#include "base/sizes.hpp"
#include "caulk/caulk.h"
#include "math/scalar.hpp"

namespace caulk::cholesky {

template <class T>
struct MatrixView {
  T* data;
  int64_t row_stride, column_stride;

  CAULK_INLINE T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  [[nodiscard]] CAULK_INLINE MatrixView from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  [[nodiscard]] CAULK_INLINE MatrixView transposed() const { return {data, column_stride, row_stride}; }
  [[nodiscard]] CAULK_INLINE MatrixView<const T> as_const() const {
    return {data, row_stride, column_stride};
  }
  [[nodiscard]] CAULK_INLINE bool is_column_major() const { return row_stride < column_stride; }
};

template <class T, class Matrices>
CAULK_INLINE MatrixView<T> view_of(const Matrices& matrices, int64_t index) {
  T* data = matrices.pointers != nullptr ? static_cast<T*>(matrices.pointers[index])
                                         : static_cast<T*>(matrices.data) + index * matrices.batch_stride;
  return {data, matrices.row_stride, matrices.column_stride};
}

// The row and column strides of `a` and of a factor fit 32 bits.
struct Factoring {
  caulk_const_matrices a;
  caulk_matrices factor;  // may be `a`
  bool symmetrizes, zeroes_upper, fills_failures;
  double jitter;
  const void* jitters;
  int32_t* statuses;
  void* log_determinants;

  template <class Real>
  [[nodiscard]] CAULK_INLINE Real jitter_of(int64_t index) const {
    return static_cast<Real>(jitter) + (jitters != nullptr ? static_cast<const Real*>(jitters)[index] : 0);
  }

  [[nodiscard]] CAULK_INLINE bool reports() const {
    return statuses != nullptr || log_determinants != nullptr || fills_failures;
  }

  // `log_diagonal` is the sum of the logarithms of the factor's diagonal.
  template <class Real>
  CAULK_INLINE void report(int64_t index, int32_t status, Real log_diagonal) const {
    if (statuses != nullptr) statuses[index] = status;
    if (log_determinants != nullptr) static_cast<Real*>(log_determinants)[index] = 2 * log_diagonal;
  }
};

struct Solving {
  int64_t right_sides;  // 0 for no solve
  caulk_const_matrices factor;
  caulk_const_matrices b;
  caulk_matrices x;  // may be `b`
  // The transpose of a Hermitian matrix is its conjugate, and so has the conjugate system's solution.
  bool conjugates;
  // A solve *ascends* with L, and then *descends* with its adjoint. A triangular one does only one of those.
  bool ascends = true, descends = true;
  bool has_unit_diagonal = false;
  void* log_densities = nullptr;  // This is for real matrices and one right-hand side.

  template <class T>
  [[nodiscard]] CAULK_INLINE T adjusted(T value) const {
    return conjugates ? conjugate(value) : value;
  }
};

template <class Real>
inline constexpr auto kLogRootTwoPi = static_cast<Real>(0.91893853320467274178);

// One unknown's part of a log density, from its value between the two substitutions.
template <class Real>
CAULK_INLINE Real density_term(Real whitened, Real diagonal) {
  return -(whitened * whitened * Real{0.5} + std::log(diagonal) + kLogRootTwoPi<Real>);
}

// A Hermitian matrix that follows from the factor in `Job::solving`.
struct Deriving {
  enum class Kind : std::uint8_t { kNothing, kInverse, kFactorGradient, kDensityGradient };

  Kind kind;
  caulk_matrices result;
  caulk_const_matrices d_factor;
  // The density's gradient is w (x x' - inverse) / 2, and that of b is -w x.
  const void* x;
  const void* weights;
  void* db;
};

// Every pivot after a failed one fails too, so the last says whether any did.
template <class T>
CAULK_INLINE bool has_failed(MatrixView<const T> factor, int n) {
  return std::isnan(real_part(factor(n - 1, n - 1)));
}

// Of a failed matrix's cotangent. NaN is what the caller's own rules make of 0 x NaN, so that is unused too.
template <class T>
CAULK_INLINE bool is_used(T cotangent) {
  if constexpr (kIsComplex<T>) {
    return is_used(cotangent.re) || is_used(cotangent.im);
  } else {
    return cotangent > 0 || cotangent < 0;
  }
}

// Says whether a density's gradients are zero, whatever its factor and its solution hold.
template <class Real>
CAULK_INLINE bool has_no_gradients(bool has_failed, Real weight) {
  return has_failed ? !is_used(weight) : weight == 0;
}

struct Job {
  int64_t batch;  // at least 1
  int32_t n;      // at least 1 where `solving.right_sides` is, and to derive
  bool factors;
  Factoring factoring;
  Solving solving;
  Deriving deriving;

  [[nodiscard]] CAULK_INLINE bool derives() const { return deriving.kind != Deriving::Kind::kNothing; }
};

}  // namespace caulk::cholesky
