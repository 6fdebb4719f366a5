// Streams a long sequence through an LSTM, a chunk at a time, with the program's own stream, allocator and
// graph. The graph is captured once and replayed for each chunk. The CPU then checks the whole sequence.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <caulk/caulk.hpp>
#include <cmath>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <vector>

namespace {

constexpr int64_t kChunks = 20, kSteps = 16, kBatch = 8, kSize = 128;
constexpr int64_t kStep = kBatch * kSize, kChunk = kSteps * kStep;  // in elements
constexpr int kSkipped = 77;

using Floats = std::vector<float>;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// Stands for any allocator: caulk asks only for bytes, aligned to CAULK_ALIGNMENT.
class Arena {
 public:
  explicit Arena(int64_t capacity) : capacity_(capacity) { check(cudaMalloc(memory_.put(), capacity)); }

  void* take(int64_t bytes) {
    if (bytes > capacity_ - used_) throw std::runtime_error("the arena is full");
    void* start = static_cast<char*>(memory_.get()) + used_;
    used_ += (bytes + 255) / 256 * 256;
    return start;
  }
  [[nodiscard]] int64_t used() const { return used_; }

 private:
  caulk::Guard<void*, cudaFree> memory_;
  int64_t capacity_;
  int64_t used_ = 0;
};

caulk_rnn_desc describe(int64_t steps) {
  return {.cell = CAULK_RNN_LSTM,
          .input_size = kSize,
          .hidden_size = kSize,
          .layers = 1,
          .max_steps = steps,
          .max_batch = kBatch};
}

Floats stream_on_gpu(const Floats& parameters, const Floats& signal) {
  // Planning loads the kernels and makes the vendor's handle, so it comes before the capture.
  const caulk::Context context(CAULK_BACKEND_CUDA);
  const caulk::RnnPlan plan(context, describe(kSteps));
  caulk::Guard<cudaStream_t, cudaStreamDestroy> stream;
  check(cudaStreamCreateWithFlags(stream.put(), cudaStreamNonBlocking));

  Arena arena(64 << 20);
  const auto take_floats = [&](int64_t count) { return arena.take(count * int64_t{sizeof(float)}); };
  void *flat = take_floats(std::ssize(parameters)), *x = take_floats(kChunk), *y = take_floats(kChunk);
  void *h = take_floats(kStep), *c = take_floats(kStep);
  void* workspace = arena.take(plan.info().forward_workspace_bytes);
  const auto copy = [&](void* to, const void* from, int64_t count) {
    check(cudaMemcpyAsync(to, from, count * sizeof(float), cudaMemcpyDefault, stream.get()));
  };
  copy(flat, parameters.data(), std::ssize(parameters));
  for (void* state : {h, c}) check(cudaMemsetAsync(state, 0, kStep * sizeof(float), stream.get()));

  // A run allocates nothing and never waits, so it can be captured. Each replay carries h and c on.
  const std::vector<caulk_rnn_weights> weights = caulk::RnnFlatLayout(describe(kSteps)).weights(flat);
  caulk::Guard<cudaGraph_t, cudaGraphDestroy> graph;
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  plan.forward({.stream = stream.get(),
                .steps = kSteps,
                .batch = kBatch,
                .weights = weights.data(),
                .x = {x, kStep, kSize},
                .y = {y, kStep, kSize},
                .h_initial = h,
                .c_initial = c,
                .h_final = h,
                .c_final = c,
                .workspace = workspace,
                .workspace_bytes = plan.info().forward_workspace_bytes});
  check(cudaStreamEndCapture(stream.get(), graph.put()));
  caulk::Guard<cudaGraphExec_t, cudaGraphExecDestroy> replay;
  check(cudaGraphInstantiate(replay.put(), graph.get(), 0));

  Floats output(signal.size());
  for (int64_t start = 0; start < std::ssize(signal); start += kChunk) {
    copy(x, &signal[start], kChunk);
    check(cudaGraphLaunch(replay.get(), stream.get()));
    copy(&output[start], y, kChunk);
  }
  check(cudaStreamSynchronize(stream.get()));
  std::printf("Replayed %s %ld times on the %s, in %ld bytes of the arena\n", plan.info().variant, kChunks,
              context.device_name().c_str(), arena.used());
  return output;
}

Floats run_whole_on_cpu(const Floats& parameters, const Floats& signal) {
  const caulk::Context context(CAULK_BACKEND_CPU);
  const caulk_rnn_desc desc = describe(kChunks * kSteps);
  const caulk::RnnPlan plan(context, desc);
  const caulk::Buffer workspace(context, plan.info().forward_workspace_bytes);
  const std::vector<caulk_rnn_weights> weights = caulk::RnnFlatLayout(desc).weights(parameters.data());
  Floats output(signal.size());
  plan.forward({.steps = desc.max_steps,
                .batch = kBatch,
                .weights = weights.data(),
                .x = {signal.data(), kStep, kSize},
                .y = {output.data(), kStep, kSize},
                .workspace = workspace.data(),
                .workspace_bytes = workspace.bytes()});
  return output;
}

Floats random_floats(int64_t count, float deviation) {
  static std::mt19937 random;
  Floats values(count);
  std::ranges::generate(
      values, [normal = std::normal_distribution(0.0F, deviation)]() mutable { return normal(random); });
  return values;
}

}  // namespace

int main() try {
  if (caulk::device_count(CAULK_BACKEND_CUDA) == 0) {
    std::printf("Skipped: %s\n", caulk_last_error());
    return kSkipped;
  }
  const Floats parameters = random_floats(caulk::RnnFlatLayout(describe(kSteps)).elements(), 0.05F);
  const Floats signal = random_floats(kChunks * kChunk, 1);
  const Floats streamed = stream_on_gpu(parameters, signal), whole = run_whole_on_cpu(parameters, signal);

  double squares = 0, whole_squares = 0;
  for (size_t i = 0; i < whole.size(); ++i) {
    squares += std::pow(streamed[i] - whole[i], 2);
    whole_squares += std::pow(whole[i], 2);
  }
  std::printf("Relative difference from one whole run on the CPU: %.1e\n",
              std::sqrt(squares / whole_squares));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cuda_graph: %s\n", error.what());
  return 1;
}
