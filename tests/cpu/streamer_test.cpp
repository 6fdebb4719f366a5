// What an audio callback needs of a Streamer.
#include "caulk/streamer.hpp"

#include <gtest/gtest.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "contract/heap.hpp"
#include "support/targets.hpp"

namespace caulk::test {
namespace {

using std::int64_t;

constexpr int64_t kHidden = 16;

std::vector<float> waves(int64_t count, double size) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(size * std::sin(0.37 * static_cast<double>(i * i % 1009)));
  return values;
}

Streamer small_streamer(caulk_dtype weight_dtype = CAULK_DTYPE_DEFAULT) {
  const caulk_rnn_desc desc{
      .input_size = 1, .hidden_size = kHidden, .layers = 1, .weight_dtype = weight_dtype};
  const RnnFlatLayout layout(desc);
  return {Context(), desc, layout.weights(waves(layout.elements(), 0.25).data()).data()};
}

TEST(Streamer, AMillionFramesAgreeWithOneRunAndAllocateNothing) {
  const int64_t frames = is_instrumented() ? 3000 : 1'000'000;
  Streamer streamer = small_streamer();
  const std::vector<float> x = waves(frames, 1);
  std::vector<float> whole(frames * kHidden);
  std::array<float, kHidden> y{};
  float worst = 0;

  const int64_t calls = malloc_calls();
  streamer.run(x, whole);
  streamer.reset();
  for (int64_t t = 0; t < frames; ++t) {
    streamer.step(std::span(x).subspan(t, 1), y);
    for (int64_t i = 0; i < kHidden; ++i) worst = std::max(std::abs(y[i] - whole[t * kHidden + i]), worst);
  }
  EXPECT_EQ(malloc_calls(), calls);
  EXPECT_GT(std::ranges::max(y), 0.01F);
  EXPECT_LT(worst, 1e-6F);
}

// In this mode the kernel kills a process for any system call but a read, a write or its exit.
[[noreturn]] void stream_without_the_system(Streamer& streamer) {
  const std::array<float, 1> x{1};
  std::array<float, kHidden> y{};
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) _exit(2);
  for (int t = 0; t < 100; ++t) streamer.step(x, y);
  streamer.reset_row(0);
  streamer.run(x, y);
  for (;;) syscall(SYS_exit, y[0] != 0 ? 0 : 1);
}

TEST(Streamer, MakesNoSystemCall) {
  if (is_instrumented()) GTEST_SKIP() << "a sanitizer makes calls of its own";
  if (prctl(PR_GET_SECCOMP) != 0) GTEST_SKIP() << "needs seccomp, with no filter of a container's";
  // The child must be a plain fork, since its exit cannot end any other thread, such as a GPU driver's.
  GTEST_FLAG_SET(death_test_style, "fast");
  for (const caulk_dtype weight_dtype : {CAULK_F32, CAULK_F16}) {
    Streamer streamer = small_streamer(weight_dtype);
    EXPECT_EXIT(stream_without_the_system(streamer), testing::ExitedWithCode(0), "");
  }
}

}  // namespace
}  // namespace caulk::test
