#include "support/targets.hpp"

namespace caulk::test {
namespace {

constexpr bool kIsSimulation = CAULK_TEST_SIMULATION;
#if defined(__HIP_PLATFORM_AMD__)
constexpr bool kIsHip = true;
#else
constexpr bool kIsHip = false;
#endif

bool exists(const Target& target) { return device_count(target.backend) > target.device; }

std::vector<Target> every_variant(std::vector<std::string> (Context::*table)() const) {
  std::vector<Target> targets;
  for (const Target& device : every_device()) {
    if (!exists(device)) {
      targets.push_back(device);
      continue;
    }
    for (const std::string& variant : (Context(device.backend, device.device).*table)()) {
      targets.push_back({device.name + "_" + variant, device.backend, device.device, variant});
    }
  }
  return targets;
}

}  // namespace

std::vector<Target> every_device() {
  if (kIsSimulation) return {{"wave32", CAULK_BACKEND_CUDA, 0}, {"wave64", CAULK_BACKEND_CUDA, 1}};
  return {{"cpu", CAULK_BACKEND_CPU, 0},
          kIsHip ? Target{"hip", CAULK_BACKEND_HIP, 0} : Target{"cuda", CAULK_BACKEND_CUDA, 0}};
}

std::vector<Target> every_rnn_variant() { return every_variant(&Context::rnn_variants); }
std::vector<Target> every_cholesky_variant() { return every_variant(&Context::cholesky_variants); }
std::vector<Target> every_gemm_variant() { return every_variant(&Context::gemm_variants); }

void TargetTest::SetUp() {
  if (!exists(GetParam())) GTEST_SKIP() << caulk_last_error();
  context_ = std::make_unique<Context>(GetParam().backend, GetParam().device);
}

bool TargetTest::is_real_gpu() { return !kIsSimulation && GetParam().backend != CAULK_BACKEND_CPU; }

bool TargetTest::is_slow() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return true;
#else
  return kIsSimulation || GetParam().variant == "baseline";
#endif
}

}  // namespace caulk::test
