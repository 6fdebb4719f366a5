// Which variant a real GPU of compute capability 9 is given.
#include <cuda_runtime.h>

#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

class Selection : public RnnTest {};

TEST_P(Selection, SixteenBitNetworksUpTo512UnitsGetTunedKernelsWhateverTheOptions) {
  if (!is_real_gpu()) GTEST_SKIP() << "needs a GPU";
  cudaDeviceProp device{};
  ASSERT_EQ(cudaGetDeviceProperties(&device, 0), cudaSuccess);
  if (device.major != 9) GTEST_SKIP() << "needs compute capability 9";
  for (const caulk_rnn_cell cell : kCells) {
    for (const int64_t hidden : {1, 33, 128, 129, 511, 512}) {
      for (const int64_t batch : {1, 100, 100000}) {
        const Scenario s{.cell = cell,
                         .dtype = CAULK_BF16,
                         .hidden = hidden,
                         .layers = 2,
                         .steps = 9999,
                         .batch = batch,
                         .direction = CAULK_RNN_BIDIRECTIONAL,
                         .mode = CAULK_RNN_TRAINING_LEAN};
        EXPECT_THAT(RnnPlan(context(), s.desc(nullptr)).info().variant, testing::StartsWith("tensor_")) << s;
      }
    }
  }
}

CAULK_TEST_ON(every_device, Selection);

}  // namespace
}  // namespace caulk::test
