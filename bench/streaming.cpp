// The time of a frame through caulk::Streamer on one thread, beside a plain read of the weights. streaming.py
// loads it.
#include <chrono>
#include <cstdint>
#include <cstring>
#include <span>

#include "caulk/streamer.hpp"

namespace {

using std::int64_t;

template <class Work>
double microseconds_each(int64_t count, Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
  return taken.count() / static_cast<double>(count);
}

using Line [[gnu::vector_size(64)]] = std::uint64_t;

// In the widest vectors that the processor has.
#if defined(__x86_64__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void read_all(const Line* lines, int64_t count) {
  Line even{};
  Line odd{};
  for (int64_t i = 0; i + 4 <= count; i += 4) {
    even ^= lines[i] ^ lines[i + 1];
    odd ^= lines[i + 2] ^ lines[i + 3];
  }
  even ^= odd;
  asm volatile("" : : "r"(&even) : "memory");
}

}  // namespace

// `flat` is in PyTorch's layout. Writes the two times, and the last frame's output.
extern "C" [[gnu::visibility("default")]] void time_frames(int cell, int weight_dtype, int64_t input,
                                                           int64_t hidden, int64_t layers, const float* flat,
                                                           const float* x, int64_t frames, double* times,
                                                           float* last) {
  const caulk_rnn_desc desc{.cell = cell,
                            .input_size = input,
                            .hidden_size = hidden,
                            .layers = layers,
                            .weight_dtype = weight_dtype};
  const caulk::RnnFlatLayout layout(desc);
  const caulk::Context context;
  caulk::Streamer streamer(context, desc, layout.weights(flat, CAULK_RNN_FLAT_PYTORCH).data());
  const std::span signal(x, frames * input);
  const int64_t bytes = layout.elements() * (weight_dtype != 0 ? 2 : 4);
  caulk::Buffer copy(context, bytes);
  std::memcpy(copy.data(), flat, bytes);

  // The first round of each warms the caches.
  for (int round = 0; round < 2; ++round) {
    streamer.reset();
    times[0] = microseconds_each(frames, [&] {
      for (int64_t t = 0; t < frames; ++t)
        streamer.step(signal.subspan(t * input, input), std::span(last, hidden));
    });
  }
  for (int round = 0; round < 2; ++round) {
    times[1] = microseconds_each(frames, [&] {
      for (int64_t t = 0; t < frames; ++t) read_all(static_cast<const Line*>(copy.data()), bytes / 64);
    });
  }
}
