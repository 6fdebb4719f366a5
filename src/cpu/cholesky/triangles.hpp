// Moves one matrix's lower triangle between the caller's memory and whatever order a kernel keeps it in,
// applying the run's options on the way. `at(row, column)` gives the kernel's place for an entry.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/cholesky/job.hpp"

namespace caulk::cpu {

// In the order in which the view's memory lies.
template <class View, class Body>
[[gnu::always_inline]] inline void for_each_lower(const View& view, int n, Body body) {
  if (view.is_column_major()) {
    for (int64_t column = 0; column < n; ++column) {
      for (int64_t row = column; row < n; ++row) body(row, column);
    }
  } else {
    for (int64_t row = 0; row < n; ++row) {
      for (int64_t column = 0; column <= row; ++column) body(row, column);
    }
  }
}

template <class T, class At>
void read_triangle(const cholesky::Factoring& f, int64_t index, int n, At at) {
  using Real = RealOf<T>;
  const auto a = cholesky::view_of<const T>(f.a, index);
  if (f.symmetrizes) {
    for_each_lower(
        a, n, [=](int64_t i, int64_t j) { at(i, j) = a(i, j) * Real{0.5} + conjugate(a(j, i)) * Real{0.5}; });
  } else {
    for_each_lower(a, n, [=](int64_t i, int64_t j) { at(i, j) = a(i, j); });
  }
  if (const Real jitter = f.jitter_of<Real>(index); jitter != 0) {
    for (int i = 0; i < n; ++i) at(i, i) = at(i, i) + from_real<T>(jitter);
  }
}

// Also reports the status and the log determinant.
template <class T, class At>
void write_factor(const cholesky::Factoring& f, int64_t index, int n, At at) {
  int status = 0;
  for (int i = n; i > 0 && std::isnan(real_part(at(i - 1, i - 1))); --i) status = i;
  double log_diagonal = 0;
  for (int i = 0; i < n && f.log_determinants != nullptr; ++i) log_diagonal += std::log(real_part(at(i, i)));
  f.report(index, status, static_cast<RealOf<T>>(log_diagonal));

  const auto factor = cholesky::view_of<T>(f.factor, index);
  if (status != 0 && f.fills_failures) {
    for_each_lower(factor, n, [=](int64_t i, int64_t j) { factor(i, j) = not_a_number<T>(); });
  } else {
    for_each_lower(factor, n, [=](int64_t i, int64_t j) { factor(i, j) = at(i, j); });
  }
  if (f.zeroes_upper && n > 1) {
    const auto above = factor.from(0, 1).transposed();
    for_each_lower(above, n - 1, [=](int64_t i, int64_t j) { above(i, j) = T{}; });
  }
}

}  // namespace caulk::cpu
