#pragma once

#include <memory>
#include <span>

#include "base/device.hpp"
#include "ops/cholesky/kernels.hpp"

namespace caulk::cholesky {

struct Plan {
  std::shared_ptr<const Device> device;
  Problem problem{};
  const char* variant = nullptr;
  std::unique_ptr<Kernels> kernels;

  static Status make(std::shared_ptr<const Device> device, std::span<const Variant> variants,
                     const caulk_cholesky_desc& desc, Plan* plan);

  // These check every argument before they write anything.
  Status factor(const caulk_cholesky_factor_args& args) const;
  Status solve(const caulk_cholesky_solve_args& args) const;
  Status solve_triangular(const caulk_triangular_solve_args& args) const;
  Status invert(const caulk_cholesky_inverse_args& args) const;
  Status factor_gradient(const caulk_cholesky_gradient_args& args) const;
  Status gaussian_gradient(const caulk_gaussian_gradient_args& args) const;
};

}  // namespace caulk::cholesky
