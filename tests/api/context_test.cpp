// Contexts, buffers, and structs from other releases of the header.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <array>
#include <cstddef>
#include <string>
#include <thread>

#include "support/guarded.hpp"
#include "support/refusal.hpp"
#include "support/scenario.hpp"
#include "support/targets.hpp"

namespace caulk::test {
namespace {

caulk_status try_context(caulk_context_desc desc) {
  Guard<caulk_context*, caulk_context_destroy> context;
  const caulk_status status = caulk_context_create(&desc, context.put());
  EXPECT_EQ(static_cast<bool>(context), status == CAULK_OK);
  return status;
}

TEST(Context, AMissingDriverIsNamed) {
  if (device_count(CAULK_BACKEND_CUDA) > 0) GTEST_SKIP() << "there is a device";
  EXPECT_EQ(try_context({sizeof(caulk_context_desc), CAULK_BACKEND_CUDA}), CAULK_NO_DEVICE);
  const std::string message = caulk_last_error();
  const bool has_driver = static_cast<bool>(Guard<void*, dlclose>(dlopen("libcuda.so.1", RTLD_LAZY)));
  const char* cause = has_driver ? "no CUDA d" : "no CUDA driver";
  EXPECT_THAT(message, testing::AnyOf(testing::StartsWith(cause), testing::HasSubstr("built without nvcc"),
                                      testing::HasSubstr("no CUDA back end: it was built for HIP")));
}

TEST(Context, AMissingAmdGpuIsNamed) {
  if (device_count(CAULK_BACKEND_HIP) > 0) GTEST_SKIP() << "there is a device";
  EXPECT_EQ(try_context({sizeof(caulk_context_desc), CAULK_BACKEND_HIP}), CAULK_NO_DEVICE);
  EXPECT_THAT(caulk_last_error(),
              testing::AnyOf(testing::StartsWith("no HIP device"), testing::HasSubstr("built without ROCm"),
                             testing::HasSubstr("no HIP back end: it was built for CUDA")));
}

TEST(Context, BadDescriptionsAreNamed) {
  constexpr std::size_t kSize = sizeof(caulk_context_desc);
  EXPECT_TRUE(refused(try_context({kSize, 9}), CAULK_INVALID_ARGUMENT, "backend is 9"));
  EXPECT_TRUE(refused(try_context({kSize, CAULK_BACKEND_CPU, 1}), CAULK_NO_DEVICE, "device is 1"));
  EXPECT_TRUE(refused(try_context({kSize, CAULK_BACKEND_CPU, -1}), CAULK_NO_DEVICE, "device is -1"));
  EXPECT_TRUE(refused(try_context({}), CAULK_INVALID_ARGUMENT, "desc.struct_size is 0"));
  caulk_context* context = nullptr;
  EXPECT_TRUE(refused(caulk_context_create(nullptr, &context), CAULK_INVALID_ARGUMENT, "desc is null"));
  EXPECT_TRUE(
      refused(caulk_device_count(CAULK_BACKEND_CPU, nullptr), CAULK_INVALID_ARGUMENT, "count is null"));
}

TEST(Context, EachThreadHasItsOwnLastError) {
  EXPECT_NE(try_context({}), CAULK_OK);
  std::thread([] {
    EXPECT_TRUE(refused(try_context({sizeof(caulk_context_desc), 9}), CAULK_INVALID_ARGUMENT, "backend"));
  }).join();
  EXPECT_TRUE(std::string(caulk_last_error()).starts_with("desc.struct_size"));
}

TEST(Structs, OneFromANewerHeaderWorksUntilItSetsANewField) {
  struct {
    caulk_rnn_desc desc = Scenario().desc(nullptr);
    std::int64_t appended = 0;
  } newer;
  newer.desc.struct_size = sizeof(newer);
  const Context context;
  EXPECT_EQ(caulk_rnn_check(context.get(), &newer.desc), CAULK_OK);
  newer.appended = 1;
  EXPECT_TRUE(refused(caulk_rnn_check(context.get(), &newer.desc), CAULK_UNSUPPORTED, "does not know"));

  struct {
    caulk_rnn_plan_info info{};
    std::int64_t appended = 5;
  } result;
  result.info.struct_size = sizeof(result);
  const RnnPlan plan(context, Scenario().desc(nullptr));
  EXPECT_EQ(caulk_rnn_plan_get_info(plan.get(), &result.info), CAULK_OK);
  EXPECT_EQ(result.info.saved_row_bytes, plan.info().saved_row_bytes);
  EXPECT_EQ(result.appended, 0);
}

// Programs built against any release pass these sizes. A field may be appended, and then the first size must
// go to read_struct as well as stay here.
TEST(Structs, TheFirstReleasesSizesAreAccepted) {
  const Context context;
  caulk_rnn_desc desc = Scenario{.mode = CAULK_RNN_INFERENCE}.desc(nullptr);
  desc.struct_size = 104;
  const RnnPlan plan(context, desc);
  caulk_rnn_plan_info info{.struct_size = 48};
  const caulk_rnn_forward_args forward{.struct_size = 264};
  const caulk_rnn_backward_args backward{.struct_size = 320};
  const caulk_cholesky_desc cholesky_desc{.struct_size = 40};
  const CholeskyPlan cholesky(context, cholesky_desc);
  caulk_cholesky_plan_info cholesky_info{.struct_size = 24};
  const caulk_cholesky_factor_args factor{.struct_size = 248};
  const caulk_cholesky_solve_args solve{.struct_size = 168};
  EXPECT_EQ(caulk_cholesky_check(context.get(), &cholesky_desc), CAULK_OK);
  EXPECT_EQ(caulk_cholesky_plan_get_info(cholesky.get(), &cholesky_info), CAULK_OK);
  EXPECT_TRUE(
      refused(caulk_cholesky_factor(cholesky.get(), &factor), CAULK_INVALID_ARGUMENT, "workspace is null"));
  EXPECT_TRUE(
      refused(caulk_cholesky_solve(cholesky.get(), &solve), CAULK_INVALID_ARGUMENT, "workspace is null"));
  const caulk_gemm_desc gemm_desc{.struct_size = 184};
  const GemmPlan gemm(context, gemm_desc);
  caulk_gemm_plan_info gemm_info{.struct_size = 24};
  const caulk_gemm_args gemm_args{.struct_size = 88};
  const caulk_search_args search_args{.struct_size = 48};
  int64_t count = 0;
  EXPECT_EQ(caulk_gemm_plan_get_info(gemm.get(), &gemm_info), CAULK_OK);
  EXPECT_TRUE(refused(caulk_gemm(gemm.get(), &gemm_args), CAULK_INVALID_ARGUMENT, "workspace is null"));
  EXPECT_TRUE(refused(caulk_gemm_search(context.get(), &gemm_desc, &search_args, &count),
                      CAULK_INVALID_ARGUMENT, "scratch is null"));
  EXPECT_EQ(try_context({16}), CAULK_OK);
  EXPECT_EQ(caulk_rnn_check(context.get(), &desc), CAULK_OK);
  EXPECT_EQ(caulk_rnn_plan_get_info(plan.get(), &info), CAULK_OK);
  EXPECT_TRUE(refused(caulk_rnn_forward(plan.get(), &forward), CAULK_INVALID_ARGUMENT, "workspace is null"));
  EXPECT_TRUE(refused(caulk_rnn_backward(plan.get(), &backward), CAULK_INVALID_ARGUMENT, "inference"));
}

class Buffers : public TargetTest {};

TEST_P(Buffers, KeepWhatWasWrittenAndOutliveTheirContext) {
  Buffer buffer(Context(GetParam().backend, GetParam().device), 8);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 256, 0);
  buffer.write(Bytes(8, std::byte{1}));
  buffer.write(Bytes(2, std::byte{2}), 6);
  Bytes read(3);
  buffer.read(read, 5);
  EXPECT_EQ(read, (Bytes{std::byte{1}, std::byte{2}, std::byte{2}}));
}

TEST_P(Buffers, RefuseWhatLiesOutside) {
  const Buffer buffer(context(), 8);
  std::array<char, 16> host{};
  EXPECT_TRUE(refused(caulk_buffer_write(buffer.get(), 1, host.data(), 8, nullptr), CAULK_INVALID_ARGUMENT,
                      "bytes is 8"));
  EXPECT_TRUE(refused(caulk_buffer_read(buffer.get(), -1, host.data(), 1, nullptr), CAULK_INVALID_ARGUMENT,
                      "offset is -1"));
  EXPECT_TRUE(refused(caulk_buffer_read(buffer.get(), 0, nullptr, 1, nullptr), CAULK_INVALID_ARGUMENT,
                      "host is null"));
  caulk_buffer* made = nullptr;
  EXPECT_TRUE(
      refused(caulk_buffer_create(context().get(), -1, &made), CAULK_INVALID_ARGUMENT, "bytes is -1"));
#if !defined(__SANITIZE_ADDRESS__)  // which would end the process
  EXPECT_EQ(caulk_buffer_create(context().get(), std::int64_t{1} << 60, &made), CAULK_INSUFFICIENT_MEMORY);
#endif
  EXPECT_EQ(made, nullptr);
  EXPECT_EQ(Buffer(context(), 0).data(), nullptr);
}

CAULK_TEST_ON(every_device, Buffers);

}  // namespace
}  // namespace caulk::test
