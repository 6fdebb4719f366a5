// The real library, with its real kernels' registrations, over a made-up runtime.
#include "hip/stand_ins/runtime.hpp"

#include <gmock/gmock.h>

#include <bit>
#include <cstdint>
#include <string>

#include "caulk/caulk.hpp"
#include "support/refusal.hpp"

namespace caulk::test {
namespace {

using testing::HasSubstr;

// Far apart, and never read.
void* address(std::uintptr_t index) { return std::bit_cast<void*>(index << 40); }

caulk_gemm_desc product(const char* variant) {
  caulk_gemm_desc desc{.struct_size = sizeof(desc), .m = 100, .n = 200, .k = 8, .batch = 1};
  desc.a.leading_dimension = 8;
  desc.b.leading_dimension = desc.d.leading_dimension = 200;
  desc.variant = variant;
  return desc;
}

caulk_status multiply(const GemmPlan& plan, caulk_stream stream) {
  caulk_gemm_args args{
      .struct_size = sizeof(args), .alpha = 1, .a = address(1), .b = address(2), .d = address(3)};
  args.stream = stream;
  return caulk_gemm(plan.get(), &args);
}

class HipRuntime : public testing::Test {
 protected:
  HipRuntime() { runtime = {}; }
  // A framework would take it for its own.
  ~HipRuntime() override { EXPECT_EQ(runtime.last_error, hipSuccess); }
};

TEST_F(HipRuntime, NoDeviceIsAStatusWithTheCause) {
  runtime.count_error = hipErrorNoDevice;
  std::int32_t count = -1;
  EXPECT_TRUE(refused(caulk_device_count(CAULK_BACKEND_HIP, &count), CAULK_NO_DEVICE, "hipErrorNoDevice"));
  EXPECT_TRUE(refused(caulk_device_count(CAULK_BACKEND_CUDA, &count), CAULK_NO_DEVICE, "built for HIP"));
}

TEST_F(HipRuntime, ADeviceWithoutANameGoesByItsTarget) {
  EXPECT_EQ(Context(CAULK_BACKEND_HIP).device_name(), "gfx942");
}

TEST_F(HipRuntime, ARunLaunchesARegisteredKernelOnItsStream) {
  const GemmPlan plan(Context(CAULK_BACKEND_HIP), product("tiled"));
  ASSERT_EQ(multiply(plan, address(4)), CAULK_OK);
  ASSERT_EQ(runtime.launches.size(), 1);
  const Launch launch = runtime.launches[0];
  EXPECT_THAT(launch.kernel, HasSubstr("multiply_smallIffE"));
  EXPECT_EQ(launch.blocks.x, 7);
  EXPECT_EQ(launch.blocks.y, 4);
  EXPECT_EQ(launch.threads.x, 256);
  EXPECT_GT(launch.shared_bytes, 0);
  EXPECT_EQ(launch.stream, address(4));

  runtime.launch_error = hipErrorLaunchFailure;
  EXPECT_TRUE(refused(multiply(plan, nullptr), CAULK_DEVICE_ERROR, "hipErrorLaunchFailure"));
}

TEST_F(HipRuntime, AGpuThatTheBuildLacksIsRefusedWithTheRemedy) {
  runtime.load_error = hipErrorNoBinaryForGpu;
  const caulk_gemm_desc desc = product("tiled");
  EXPECT_TRUE(refused(caulk_gemm_check(Context(CAULK_BACKEND_HIP).get(), &desc), CAULK_UNSUPPORTED,
                      "CAULK_HIP_ARCHITECTURES"));
}

// The message comes only after the real library has loaded, and had every function that is imported.
TEST_F(HipRuntime, AFullGpuIsAStatusWhereTheRealLibrariesWouldExit) {
  const Context context(CAULK_BACKEND_HIP);
  std::vector<std::string> libraries = context.gemm_variants();
  libraries.pop_back();
  if (libraries.empty()) GTEST_SKIP() << "needs a build with hipBLASLt or rocBLAS";
  for (const std::string& library : libraries) {
    const caulk_gemm_desc desc = product(library.c_str());
    EXPECT_TRUE(refused(caulk_gemm_check(context.get(), &desc), CAULK_INSUFFICIENT_MEMORY,
                        "cannot make its handle: hipMalloc failed"));
  }
}

TEST_F(HipRuntime, EveryCholeskyPlanFitsTheSharedMemory) {
  const Context context(CAULK_BACKEND_HIP);
  for (const caulk_dtype dtype : {CAULK_F32, CAULK_F64, CAULK_C64, CAULK_C128}) {
    for (std::int64_t n = 1; n <= 33; ++n) {
      const bool is_small = n <= 32 && (dtype == CAULK_F32 || dtype == CAULK_F64);
      EXPECT_STREQ(CholeskyPlan(context, {.dtype = dtype, .n = n, .max_batch = 1}).info().variant,
                   is_small ? "lane_group" : "block");
    }
  }
}

TEST_F(HipRuntime, ACholeskyOfMoreThreadsThanALaunchHasIsRefusedBeforeAnyRuns) {
  constexpr std::int64_t kBatch = std::int64_t{1} << 27;
  const CholeskyPlan plan(Context(CAULK_BACKEND_HIP), {.n = 32, .max_batch = kBatch});
  caulk_cholesky_factor_args args{.struct_size = sizeof(args), .batch = kBatch};
  args.a = {.data = address(1), .batch_stride = 1024, .row_stride = 32, .column_stride = 1};
  args.factor = {.data = address(2), .batch_stride = 1024, .row_stride = 32, .column_stride = 1};
  EXPECT_TRUE(refused(caulk_cholesky_factor(plan.get(), &args), CAULK_UNSUPPORTED, "split its batch"));
  EXPECT_THAT(runtime.launches, testing::IsEmpty());
  args.batch = kBatch - 4;
  EXPECT_EQ(caulk_cholesky_factor(plan.get(), &args), CAULK_OK) << caulk_last_error();
  EXPECT_THAT(runtime.launches, testing::SizeIs(1));
}

TEST_F(HipRuntime, EveryCellAndTypeHasANetworkWithoutAnyLibrary) {
  const Context context(CAULK_BACKEND_HIP);
  if (context.gemm_variants().size() > 1) GTEST_SKIP() << "the libraries' handles need a device";
  for (const caulk_rnn_cell cell : {CAULK_RNN_LSTM, CAULK_RNN_GRU, CAULK_RNN_TANH, CAULK_RNN_RELU}) {
    for (const caulk_dtype dtype : {CAULK_F32, CAULK_F16, CAULK_BF16, CAULK_F64}) {
      for (const std::int64_t hidden : {1, 64, 256, 2048}) {
        caulk_rnn_desc desc{.struct_size = sizeof(desc)};
        desc.cell = cell;
        desc.dtype = dtype;
        desc.mode = CAULK_RNN_TRAINING;
        desc.input_size = desc.hidden_size = hidden;
        desc.layers = desc.max_steps = desc.max_batch = 2;
        EXPECT_EQ(caulk_rnn_check(context.get(), &desc), CAULK_OK) << caulk_last_error();
      }
    }
  }
}

}  // namespace
}  // namespace caulk::test
