#include "support/targets.hpp"

namespace caulk::test {
namespace {

constexpr bool kIsSimulation = CAULK_TEST_SIMULATION;

bool exists(const Target& target) { return device_count(target.backend) > target.device; }

}  // namespace

std::vector<Target> every_device() {
  if (kIsSimulation) return {{"wave32", CAULK_BACKEND_CUDA, 0}, {"wave64", CAULK_BACKEND_CUDA, 1}};
  return {{"cpu", CAULK_BACKEND_CPU, 0}, {"cuda", CAULK_BACKEND_CUDA, 0}};
}

std::vector<Target> every_variant() {
  std::vector<Target> targets;
  for (const Target& device : every_device()) {
    if (!exists(device)) {
      targets.push_back(device);
      continue;
    }
    for (const std::string& variant : Context(device.backend, device.device).rnn_variants()) {
      targets.push_back({device.name + "_" + variant, device.backend, device.device, variant});
    }
  }
  return targets;
}

void TargetTest::SetUp() {
  if (!exists(GetParam())) GTEST_SKIP() << caulk_last_error();
  context_ = std::make_unique<Context>(GetParam().backend, GetParam().device);
  // Every variant takes this problem, where it can run at all.
  const caulk_rnn_desc desc{.struct_size = sizeof(desc),
                            .dtype = CAULK_F16,
                            .mode = CAULK_RNN_TRAINING,
                            .input_size = 1,
                            .hidden_size = 1,
                            .layers = 1,
                            .max_steps = 1,
                            .max_batch = 1,
                            .variant = variant()};
  if (caulk_rnn_check(context_->get(), &desc) == CAULK_UNSUPPORTED) GTEST_SKIP() << caulk_last_error();
}

bool TargetTest::is_real_gpu() { return !kIsSimulation && GetParam().backend != CAULK_BACKEND_CPU; }

bool TargetTest::is_slow() {
#if defined(__SANITIZE_ADDRESS__)
  return true;
#else
  return kIsSimulation || GetParam().variant == "baseline";
#endif
}

}  // namespace caulk::test
