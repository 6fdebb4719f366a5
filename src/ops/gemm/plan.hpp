#pragma once

#include <memory>
#include <span>

#include "base/device.hpp"
#include "ops/gemm/arrays.hpp"
#include "ops/gemm/kernels.hpp"

namespace caulk::gemm {

struct Plan {
  std::shared_ptr<const Device> device;
  Arrays arrays{};
  Problem problem{};
  const char* variant = nullptr;
  std::unique_ptr<Kernels> kernels;

  static Status make(std::shared_ptr<const Device> device, std::span<const Variant> variants,
                     const caulk_gemm_desc& desc, Plan* plan);

  // Checks every argument before it writes anything.
  Status run(const caulk_gemm_args& args) const;
};

}  // namespace caulk::gemm
