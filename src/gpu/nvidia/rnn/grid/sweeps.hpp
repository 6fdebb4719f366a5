// A network's sweeps on the grid kernels.
#pragma once

#include <cstdint>
#include <memory>

#include "gpu/nvidia/rnn/grid/kernels.hpp"
#include "gpu/nvidia/rnn/precision.hpp"
#include "gpu/portable/device.hpp"
#include "ops/rnn/kernels.hpp"

namespace caulk::gpu::nvidia::grid {

// How a batch is shared out among the crews that fit the device: in as few launches as can be, and evenly.
struct Slices {
  int64_t crews;
  int64_t planes;  // There is one for each sweep of each member, and it has `batch` rows.
  int64_t batch;
  int64_t rows, count;  // These are one plane's slices.

  static Slices of(int64_t crews, int64_t planes, int64_t batch);

  [[nodiscard]] int64_t jobs() const { return planes * count; }
  [[nodiscard]] int64_t launches() const { return ceil_div(jobs(), crews); }
  [[nodiscard]] int64_t tiles() const;
  // In any launch, for this batch or a smaller.
  [[nodiscard]] int64_t most_tiles_at_once() const;
};

// Which of a pass's kernels takes a slice of so many tiles.
enum class Kind : std::uint8_t { kGeneral, kLight, kBroad };
Kind kind_for(const DeviceFacts& facts, Precision precision, const Crew& crew, int64_t tiles);

// Loads a kernel, and gives it room for as many of a crew's weights as fit beside its own shared memory.
Status load_with_weights(const GpuDevice& device, const rnn::Problem& problem, const Crew& crew,
                         KernelEntry& kernel, int* shared_k_tiles);

// The second is for a layer-normalised LSTM.
Status prepare_sweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision,
                      std::unique_ptr<rnn::Kernels>* kernels);
Status prepare_normed_sweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision,
                             std::unique_ptr<rnn::Kernels>* kernels);

}  // namespace caulk::gpu::nvidia::grid
