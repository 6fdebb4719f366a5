#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <functional>

#include "arrays.hpp"
#include "caulk/guard.hpp"

namespace caulk::bench {

using Work = std::function<void(cudaStream_t)>;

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

  // Of one replay of the work as a graph: the median of several samples of a few milliseconds each.
  [[nodiscard]] double microseconds(const Work& work) const {
    constexpr double kSampleMicroseconds = 3000;
    run(work);
    Guard<cudaGraph_t, cudaGraphDestroy> graph;
    Guard<cudaGraphExec_t, cudaGraphExecDestroy> replay;
    check_cuda(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeGlobal));
    work(stream_.get());
    check_cuda(cudaStreamEndCapture(stream_.get(), graph.put()));
    check_cuda(cudaGraphInstantiate(replay.put(), graph.get()));

    static_cast<void>(sample(replay.get(), 1));
    const int repeats = std::max(static_cast<int>(kSampleMicroseconds / sample(replay.get(), 1)), 2);
    std::array<double, 7> samples{};
    for (double& time : samples) time = sample(replay.get(), repeats);
    std::ranges::sort(samples);
    return samples[samples.size() / 2];
  }

 private:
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
