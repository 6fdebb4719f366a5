#include "support/targets.hpp"

#include <utility>

#include "cuda/made_up/gpus.hpp"

namespace caulk::test {
namespace {

#if defined(__HIP_PLATFORM_AMD__)
constexpr bool kIsHip = true;
#else
constexpr bool kIsHip = false;
#endif

bool exists(const Target& target) { return device_count(target.backend) > target.device; }

std::vector<std::string> variants_of(const Context& context, Operation operation) {
  if (operation == Operation::kRnn) return context.rnn_variants();
  return operation == Operation::kGemm ? context.gemm_variants() : context.cholesky_variants();
}

std::vector<Target> every_variant_of(Operation operation) {
  std::vector<Target> targets;
  for (const Target& device : every_device()) {
    if (!exists(device)) {
      targets.push_back(device);
      continue;
    }
    const std::vector<std::string> variants = variants_of(Context(device.backend, device.device), operation);
    for (const std::string& variant : variants) {
      targets.push_back({device.name + "_" + variant, device.backend, device.device, variant, operation,
                         static_cast<int>(variants.size())});
    }
  }
  return targets;
}

}  // namespace

Hardware hardware() { return Hardware::CAULK_TEST_HARDWARE; }

std::vector<Target> every_device() {
  if (hardware() == Hardware::kMadeUp) return {{"h100", CAULK_BACKEND_CUDA, kH100}};
  if (hardware() == Hardware::kSimulated)
    return {{"wave32", CAULK_BACKEND_CUDA, 0}, {"wave64", CAULK_BACKEND_CUDA, 1}};
  return {{"cpu", CAULK_BACKEND_CPU, 0},
          kIsHip ? Target{"hip", CAULK_BACKEND_HIP, 0} : Target{"cuda", CAULK_BACKEND_CUDA, 0}};
}

std::vector<Target> every_rnn_variant() { return every_variant_of(Operation::kRnn); }
std::vector<Target> every_cholesky_variant() { return every_variant_of(Operation::kCholesky); }
std::vector<Target> every_gemm_variant() { return every_variant_of(Operation::kGemm); }

std::vector<Target> every_variant() {
  std::vector<Target> targets;
  for (const auto& [prefix, operation] : {std::pair("rnn_", Operation::kRnn),
                                          {"gemm_", Operation::kGemm},
                                          {"cholesky_", Operation::kCholesky}}) {
    for (const Target& target : every_variant_of(operation))
      targets.emplace_back(target).name.insert(0, prefix);
  }
  return targets;
}

void TargetTest::SetUp() {
  if (!exists(GetParam())) GTEST_SKIP() << caulk_last_error();
  context_ = std::make_unique<Context>(GetParam().backend, GetParam().device);
}

void TargetTest::TearDown() {
  if (taken_cases_ == 0 && refused_cases_ > 0 && !HasFailure() && !IsSkipped())
    GTEST_SKIP() << "the variant refuses all " << refused_cases_ << " cases";
}

bool TargetTest::is_real_gpu() {
  return hardware() == Hardware::kReal && GetParam().backend != CAULK_BACKEND_CPU;
}

bool is_instrumented() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return true;
#else
  return hardware() == Hardware::kSimulated;
#endif
}

bool TargetTest::is_slow() { return is_instrumented() || GetParam().variant == "baseline"; }

}  // namespace caulk::test
