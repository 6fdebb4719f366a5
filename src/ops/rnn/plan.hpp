// A problem, the variant chosen for it, and the layout of each pass's workspace.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "base/device.hpp"
#include "base/layout.hpp"
#include "ops/rnn/kernels.hpp"
#include "ops/rnn/problem.hpp"

namespace caulk::rnn {

template <class T>
using PerDirection = std::array<T, kMaxDirections>;
// Each of the sweeps that run at once has a *seat*, which is its index in one of these.
template <class T>
using PerSeat = std::array<T, kMostSweeps>;

struct Workspace {
  int64_t bytes = 0;
  int64_t bytes_if_prepared = 0;  // The weights come last, so that such a run can do without their room.
  Area<std::byte> weights;
  int64_t chunk_rows = 0;
  int64_t staging_row_bytes = 0;
  // Weight gradients are rounded once, so the caller's tensors can take either wide sums or a single chunk's.
  bool may_sum_in_place = false;
  // Where they would outweigh the rest, the matrices' sums take turns in one place, and each is stored at
  // once.
  bool shares_sums = false;
  // For one chunk. Forward, the layers of a wavefront share their gate rows.
  PerSeat<Area<std::byte>> gates;  // or a copy of x, for a sweep that fuses the input product
  Area<std::byte> staging;         // a dense copy of whichever of x, y, dx and dy is in use
  Area<std::byte> staged_cells;    // It is the same for c at every step, or for its gradient.
  Area<std::byte> previous_h;      // An ensemble and recurrent dropout need this copy.
  Area<std::byte> spare_rows;
  // For one layer.
  PerSeat<Area<uint16_t>> kept;
  // From one chunk to the next.
  PerSeat<Area<std::byte>> carried_h, carried_c;
  PerSeat<Area<std::byte>> slot_sums;
  PerSeat<std::array<Area<std::byte>, kTensors.size()>> matrix_sums;
  // What long sums are carried into. A short plan has no need of them, and a tight cap may leave no room.
  bool carries_slots = false, carries_matrices = false;
  PerSeat<Area<std::byte>> slot_totals;
  PerSeat<std::array<Area<std::byte>, kTensors.size()>> matrix_totals;
  // From one layer to the next, taken in turns.
  std::array<Area<std::byte>, 2> between_layers;
};

// What backward leaves for a later call: for each layer and direction in turn, its gate rows and its slot
// sums.
struct DeferredLayout {
  int64_t bytes = 0;
  int64_t gate_bytes = 0, slot_sum_bytes = 0;  // of one layer and direction
  Area<std::byte> gates, slot_sums;
};

struct Plan {
  std::shared_ptr<const Device> device;
  Problem problem{};
  const char* variant = nullptr;
  std::unique_ptr<Kernels> kernels;
  std::unique_ptr<Stepper> stepper;
  PerPass<Workspace> workspaces;
  DeferredLayout deferred;
  int64_t prepared_bytes = 0;
  PerPass<Area<std::byte>> prepared;  // They are the same, unless backward is another variant's.
  uint64_t identity = 0;              // No other plan of this process has the same.

  static Status make(std::shared_ptr<const Device> device, std::span<const Variant> variants,
                     const caulk_rnn_desc& desc, Plan* plan);

  // What ties prepared weights to this plan, and to the place where they were written.
  [[nodiscard]] uint64_t stamp_for(const void* prepared) const;
  [[nodiscard]] Weights lasting_weights(Pass pass, const void* memory, const caulk_rnn_weights* given) const;

  // These check every argument before they write anything.
  Status prepare_weights(const caulk_rnn_prepare_args& args) const;
  Status forward(const caulk_rnn_forward_args& args) const;
  Status step(const caulk_rnn_step_args& args) const;
  Status backward(const caulk_rnn_backward_args& args) const;
  Status backward_weights(const caulk_rnn_backward_args& args) const;
};

}  // namespace caulk::rnn
