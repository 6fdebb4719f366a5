// Networks of one shape that share a run. Each *member* has its own weights, and the next so many rows.
//
// The caller's arrays, and the saved one, are those of an ordinary run of all the rows. Where a group has
// several members, the workspace's matrices hold a row's steps together. Each member's rows are then a block,
// and a product is a batched one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "ops/rnn/problem.hpp"

namespace caulk::rnn {

struct Group {
  int64_t first_member, members;
};

template <class RunGroup>
Status for_each_group(const Problem& problem, RunGroup run_group) {
  for (int64_t first = 0; first < problem.all_members; first += problem.members)
    CAULK_TRY(run_group(Group{first, std::min(problem.members, problem.all_members - first)}));
  return {};
}

// Where the caller holds the members' weights, or their gradients.
struct Stacking {
  int64_t member_stride = 0;  // It is zero where each tensor is a dense array.
  int64_t first_member = 0;

  // In elements, from one member to the next.
  [[nodiscard]] int64_t stride(const Network& network, int64_t layer, Tensor tensor) const {
    return member_stride != 0 ? member_stride : network.extent(layer, tensor).elements();
  }

  // From the caller's entry to that of `first_member`.
  template <class Pointers>
  [[nodiscard]] Pointers shifted(const Network& network, int64_t layer, Pointers entry) const {
    using Byte = std::conditional_t<std::is_same_v<Pointers, caulk_rnn_weights>, const std::byte, std::byte>;
    if (first_member == 0) return entry;
    for (const Tensor tensor : kTensors) {
      auto& data = pointer_to(entry, tensor);
      const int64_t bytes = first_member * stride(network, layer, tensor) * network.element_bytes();
      if (data != nullptr) data = static_cast<Byte*>(data) + bytes;
    }
    return entry;
  }
};

}  // namespace caulk::rnn
