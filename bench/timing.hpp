#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "arrays.hpp"
#include "caulk/guard.hpp"

namespace caulk::bench {

using Work = std::function<void(cudaStream_t)>;

inline double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

class Timer {
 public:
  Timer() {
    check_cuda(cudaStreamCreate(stream_.put()));
    check_cuda(cudaEventCreate(start_.put()));
    check_cuda(cudaEventCreate(stop_.put()));
  }

  void run(const Work& work) const {
    work(stream_.get());
    check_cuda(cudaStreamSynchronize(stream_.get()));
  }

  // Of one replay of the work as a graph: the median of several samples, each of some milliseconds.
  [[nodiscard]] double microseconds(const Work& work) const { return side_by_side(std::array{work}, 7)[0]; }

  // The same for each. They take turns, since the clock falls as the device warms.
  template <std::size_t kCount>
  [[nodiscard]] std::array<double, kCount> side_by_side(const std::array<Work, kCount>& works,
                                                        int turns) const {
    constexpr double kSampleMicroseconds = 3000;
    std::array<Replay, kCount> replays;
    std::ranges::transform(works, replays.begin(), [&](const Work& work) { return captured(work); });
    const double first = sample(replays[0].get(), 1);
    const int repeats =
        first > kSampleMicroseconds ? 1 : std::max(static_cast<int>(kSampleMicroseconds / first), 2);
    if (kCount == 1 && first > kSampleMicroseconds) turns = std::min(turns, 3);
    std::array<std::vector<double>, kCount> samples;
    for (int turn = 0; turn < turns; ++turn) {
      for (std::size_t i = 0; i < kCount; ++i) samples[i].push_back(sample(replays[i].get(), repeats));
    }
    std::array<double, kCount> medians{};
    std::ranges::transform(samples, medians.begin(), median);
    return medians;
  }

 private:
  using Replay = Guard<cudaGraphExec_t, cudaGraphExecDestroy>;

  [[nodiscard]] Replay captured(const Work& work) const {
    run(work);
    Guard<cudaGraph_t, cudaGraphDestroy> graph;
    Replay replay;
    check_cuda(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeGlobal));
    work(stream_.get());
    check_cuda(cudaStreamEndCapture(stream_.get(), graph.put()));
    check_cuda(cudaGraphInstantiate(replay.put(), graph.get()));
    static_cast<void>(sample(replay.get(), 1));
    return replay;
  }

  // The first replay is not timed. It keeps the device busy while the host queues the rest.
  [[nodiscard]] double sample(cudaGraphExec_t replay, int repeats) const {
    check_cuda(cudaGraphLaunch(replay, stream_.get()));
    check_cuda(cudaEventRecord(start_.get(), stream_.get()));
    for (int i = 0; i < repeats; ++i) check_cuda(cudaGraphLaunch(replay, stream_.get()));
    check_cuda(cudaEventRecord(stop_.get(), stream_.get()));
    check_cuda(cudaEventSynchronize(stop_.get()));
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
    return 1000.0 * milliseconds / repeats;
  }

  Guard<cudaStream_t, cudaStreamDestroy> stream_;
  Guard<cudaEvent_t, cudaEventDestroy> start_, stop_;
};

}  // namespace caulk::bench
