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

struct Workspace {
  int64_t bytes = 0;
  int64_t chunk_rows = 0;
  int64_t staging_row_bytes = 0;
  // Weight gradients are rounded once, so the caller's tensors can take either wide sums or a single chunk's.
  bool may_sum_in_place = false;
  // Where they would outweigh the rest, the matrices' sums take turns in one place, and each is stored at
  // once.
  bool shares_sums = false;
  // For one chunk.
  PerDirection<Slot<std::byte>> gates;
  Slot<std::byte> staging;  // a dense copy of whichever of x, y, dx and dy is in use
  // From one chunk to the next.
  PerDirection<Slot<std::byte>> carried_h, carried_c;
  PerDirection<Slot<std::byte>> slot_sums;
  PerDirection<std::array<Slot<std::byte>, kTensors.size()>> matrix_sums;
  // What long sums are carried into. A short plan has no need of them, and a tight cap may leave no room.
  bool carries_slots = false, carries_matrices = false;
  PerDirection<Slot<std::byte>> slot_totals;
  PerDirection<std::array<Slot<std::byte>, kTensors.size()>> matrix_totals;
  // From one layer to the next, taken in turns.
  std::array<Slot<std::byte>, 2> between_layers;
};

// What backward leaves for a later call: for each layer and direction in turn, its gate rows and its slot
// sums.
struct DeferredLayout {
  int64_t bytes = 0;
  int64_t gate_bytes = 0, slot_sum_bytes = 0;  // of one layer and direction
  Slot<std::byte> gates, slot_sums;
};

struct Plan {
  std::shared_ptr<const Device> device;
  Problem problem{};
  const char* variant = nullptr;
  std::unique_ptr<Kernels> kernels;
  PerPass<Workspace> workspaces;
  DeferredLayout deferred;

  static Status make(std::shared_ptr<const Device> device, std::span<const Variant> variants,
                     const caulk_rnn_desc& desc, Plan* plan);

  // These check every argument before they write anything.
  Status forward(const caulk_rnn_forward_args& args) const;
  Status backward(const caulk_rnn_backward_args& args) const;
  Status backward_weights(const caulk_rnn_backward_args& args) const;
};

}  // namespace caulk::rnn
