#include "api/backends.hpp"

#include "cpu/cholesky/variants.hpp"
#include "cpu/device.hpp"
#include "cpu/gemm/variants.hpp"
#include "cpu/rnn/variants.hpp"
#if CAULK_WITH_GPU
#include "gpu/portable/cholesky/variants.hpp"
#include "gpu/portable/device.hpp"
#include "gpu/portable/gemm/variants.hpp"
#include "gpu/portable/rnn/variants.hpp"
#endif
#if CAULK_WITH_NVIDIA
#include "gpu/nvidia/rnn/variants.hpp"
#endif

namespace caulk::api {
namespace {

#if CAULK_WITH_GPU
// Each of a network's products takes the vendor's proposal of the same rank.
constexpr int kRnnAlgorithms = 3;

constexpr rnn::Variant kGpuRnnVariants[] = {
#if CAULK_WITH_NVIDIA
    {"tensor_tall_cluster", gpu::nvidia::prepare_tall_cluster_rnn, kRnnAlgorithms},
    {"tensor_tiles", gpu::nvidia::prepare_tiles_rnn, kRnnAlgorithms},
    {"tensor_wide_cluster", gpu::nvidia::prepare_wide_cluster_rnn, kRnnAlgorithms},
    {"tensor_block", gpu::nvidia::prepare_block_rnn, kRnnAlgorithms},
    {"tensor_cluster", gpu::nvidia::prepare_cluster_rnn, kRnnAlgorithms},
    {"tensor_grid", gpu::nvidia::prepare_grid_rnn, kRnnAlgorithms},
#endif
    {"persistent", gpu::prepare_persistent_rnn, kRnnAlgorithms},
    {"fused_step", gpu::prepare_fused_step_rnn, kRnnAlgorithms},
    {"stepwise", gpu::prepare_stepwise_rnn, kRnnAlgorithms},
};

constexpr cholesky::Variant kGpuCholeskyVariants[] = {
    {"lane_group", gpu::prepare_lane_group_cholesky},
    {"block", gpu::prepare_block_cholesky},
    {"left_looking", gpu::prepare_left_looking_cholesky},
    {"right_looking", gpu::prepare_right_looking_cholesky},
};

Status open_gpu(const caulk_context_desc& desc, std::shared_ptr<const Device>* device) {
  return gpu::open_device(desc.device, device);
}
#endif

Status find_gpu_backend(caulk_backend id, [[maybe_unused]] Backend* backend) {
  const bool is_cuda = id == CAULK_BACKEND_CUDA;
#if CAULK_WITH_GPU
  if (id == gpu::vendor::backend()) {
    *backend = {gpu::count_devices, open_gpu, kGpuRnnVariants, kGpuCholeskyVariants, gpu::gemm_variants()};
    return {};
  }
  const char* cause = is_cuda ? "for HIP, and a build serves one vendor (see CAULK_CUDA)"
                              : "for CUDA, and a build serves one vendor (see CAULK_HIP)";
#else
  const char* cause = is_cuda ? "without nvcc" : "without ROCm";
#endif
  return fail(CAULK_NO_DEVICE, "this build of caulk has no ", is_cuda ? "CUDA" : "HIP",
              " back end: it was built ", cause);
}

}  // namespace

Status find_backend(caulk_backend id, Backend* backend) {
  switch (id) {
    case CAULK_BACKEND_CPU:
      *backend = {cpu::count_devices, cpu::open_device, cpu::rnn_variants(), cpu::cholesky_variants(),
                  cpu::gemm_variants()};
      return {};
    case CAULK_BACKEND_CUDA:
    case CAULK_BACKEND_HIP: return find_gpu_backend(id, backend);
    default:
      return invalid("backend is ", id, ", which is unknown: the values are 0 to ", +CAULK_BACKEND_HIP);
  }
}

}  // namespace caulk::api
