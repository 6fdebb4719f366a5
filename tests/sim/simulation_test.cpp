// The simulation is only worth having if it shows what a GPU would, faults included.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "gpu/vendor/intrinsics.cuh"
#include "gpu/vendor/runtime.hpp"

namespace caulk::gpu {
namespace {

constexpr int kThreads = 128;

struct Params {
  float* results;
  bool is_careful;
};

struct Shared {
  float values[kThreads];
};

void sum_over_wave(Params p) {
  auto value = static_cast<float>(threadIdx.x);
  for (int distance = 1; distance < wave_size(); distance *= 2) value += shuffle_xor(value, distance);
  p.results[threadIdx.x] = value;
}

void reverse(Params p) {
  shared_memory<Shared>().values[threadIdx.x] = static_cast<float>(threadIdx.x);
  if (p.is_careful) sync_block();
  p.results[threadIdx.x] = shared_memory<Shared>().values[kThreads - 1 - threadIdx.x];
}

void leave_early(Params /*p*/) {
  if (threadIdx.x != 5) sync_block();
}

class Simulation : public testing::TestWithParam<int> {
 protected:
  template <void (*kFunction)(Params)>
  Status run(bool is_careful, std::size_t shared_bytes = sizeof(Shared)) {
    std::intptr_t previous = 0;
    CAULK_TRY(vendor::enter(GetParam() == 32 ? 0 : 1, &previous));
    return launch(kernel_of<Params, kFunction>(kThreads, shared_bytes), {}, nullptr,
                  Params{results_.data(), is_careful});
  }

  std::vector<float> results_ = std::vector<float>(kThreads);
};

TEST_P(Simulation, ShufflesStayWithinAWave) {
  ASSERT_TRUE(run<sum_over_wave>(true).ok());
  const int wave = GetParam();
  for (int thread = 0; thread < kThreads; ++thread) {
    EXPECT_EQ(results_[thread], wave * (thread / wave * wave) + wave * (wave - 1) / 2);
  }
}

TEST_P(Simulation, ABarrierOrdersSharedMemory) {
  ASSERT_TRUE(run<reverse>(true).ok());
  for (int thread = 0; thread < kThreads; ++thread) EXPECT_EQ(results_[thread], kThreads - 1 - thread);
}

TEST_P(Simulation, AMissingBarrierShowsAsNan) {
  ASSERT_TRUE(run<reverse>(false).ok());
  EXPECT_EQ(std::ranges::count_if(results_, [](float value) { return std::isnan(value); }), kThreads / 2);
}

TEST_P(Simulation, ABarrierThatSomeThreadSkipsIsAnError) {
  EXPECT_EQ(run<leave_early>(true).code, CAULK_DEVICE_ERROR);
  EXPECT_TRUE(run<reverse>(true).ok());
}

TEST_P(Simulation, SharedMemoryHasBounds) {
#if defined(__SANITIZE_ADDRESS__)
  EXPECT_DEATH(static_cast<void>(run<reverse>(true, sizeof(Shared) - 4)),
               "heap-buffer-overflow|insufficient space");
#else
  GTEST_SKIP() << "needs the sanitize preset";
#endif
}

INSTANTIATE_TEST_SUITE_P(Wave, Simulation, testing::Values(32, 64), testing::PrintToStringParamName());

}  // namespace
}  // namespace caulk::gpu
