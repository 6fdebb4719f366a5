#include <utility>

#include "cuda/made_up/gpus.hpp"
#include "gpu/vendor/blas.hpp"

namespace caulk::gpu {
namespace {

thread_local int current = 0;

const DeviceFacts& facts() { return test::kMadeUpGpus.at(current); }

int largest_cluster() {
  if (facts().architecture < 90) return 1;
  return facts().architecture < 120 ? 16 : 8;
}

class IdleBlas final : public Blas {
  Status propose(const gemm::Shape& /*shape*/, Request /*request*/, Algorithm* /*algorithm*/) const override {
    return {};
  }
  Status multiply(const gemm::Job& /*job*/, const Algorithm& /*algorithm*/, void* /*workspace*/,
                  caulk_stream /*stream*/) const override {
    return {};
  }
};

Status open_idle_blas(const DeviceFacts& /*device*/, std::unique_ptr<const Blas>* blas) {
  *blas = std::make_unique<IdleBlas>();
  return {};
}

}  // namespace

std::span<const BlasLibrary> blas_libraries() {
  static constexpr BlasLibrary kLibraries[] = {{"cublaslt", open_idle_blas, Blas::kMostProposals}};
  return kLibraries;
}

namespace vendor {

caulk_backend backend() { return CAULK_BACKEND_CUDA; }

Status count_devices(int32_t* count) {
  *count = static_cast<int32_t>(test::kMadeUpGpus.size());
  return {};
}

Status query_facts(int device, DeviceFacts* facts) {
  *facts = test::kMadeUpGpus.at(device);
  return {};
}

Status select_device(int device, int* previous) {
  *previous = std::exchange(current, device);
  return {};
}

Status allocate(int64_t /*bytes*/, void** /*memory*/) { return unsupported("a made-up GPU has no memory"); }
void release(void* /*memory*/) {}
Status copy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, caulk_stream /*stream*/) { return {}; }
Status wait(caulk_stream /*stream*/) { return {}; }
Status load(const KernelEntry& /*kernel*/) { return {}; }

Status count_resident_clusters(const KernelEntry& kernel, int* clusters) {
  *clusters =
      kernel.cluster_blocks <= largest_cluster() ? facts().multiprocessors / kernel.cluster_blocks : 0;
  return {};
}

Status launch(const KernelEntry& kernel, Grid grid, caulk_stream /*stream*/, const void* /*params*/) {
  if (kernel.shared_bytes > facts().max_shared_bytes)
    return fail(CAULK_DEVICE_ERROR, "too much shared memory");
  if (kernel.cluster_blocks > largest_cluster()) return fail(CAULK_DEVICE_ERROR, "too large a cluster");
  if (kernel.is_cooperative && grid.x * grid.y > facts().multiprocessors)
    return fail(CAULK_DEVICE_ERROR, "too many blocks to run at once");
  return {};
}

}  // namespace vendor
}  // namespace caulk::gpu
