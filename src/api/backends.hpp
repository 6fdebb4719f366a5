// The back ends in this build, and their variant tables.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/device.hpp"
#include "base/status.hpp"
#include "ops/cholesky/kernels.hpp"
#include "ops/gemm/kernels.hpp"
#include "ops/rnn/kernels.hpp"

namespace caulk::api {

struct Backend {
  Status (*count_devices)(int32_t* count);
  Status (*open_device)(const caulk_context_desc& desc, std::shared_ptr<const Device>* device);
  // In order of preference; the last takes every problem.
  std::span<const rnn::Variant> rnn_variants;
  std::span<const cholesky::Variant> cholesky_variants;
  std::span<const gemm::Variant> gemm_variants;
};

Status find_backend(caulk_backend id, Backend* backend);

}  // namespace caulk::api
