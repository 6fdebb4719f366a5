// A network as Python describes it, and its weights as Python lists them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "arrays.hpp"

namespace caulk::python {

struct Network {
  // From a caulk._network.Network.
  explicit Network(const nb::tuple& fields);

  [[nodiscard]] std::int64_t directions() const { return desc.direction == CAULK_RNN_BIDIRECTIONAL ? 2 : 1; }
  [[nodiscard]] std::int64_t output() const {
    return desc.projection_size != 0 ? desc.projection_size : desc.hidden_size;
  }

  [[nodiscard]] std::int64_t normed_entries() const {
    return desc.norm != CAULK_RNN_NO_NORM ? desc.layers * directions() : 0;
  }

  // They end the tuple, in the order of a torch.nn module's parameters.
  std::vector<Array> read_weights(Call& call, const nb::tuple& arrays, std::size_t first,
                                  const Type& type) const;

  // The C ABI's array for those weights, or for their gradients.
  template <class Entry>
  std::vector<Entry> entries(Call& call, std::span<const Array> arrays) const {
    std::vector<Entry> all(desc.layers * directions());
    const bool is_biased = desc.bias == CAULK_RNN_WITH_BIAS;
    std::size_t taken = 0;
    const auto take = [&](bool exists) { return exists ? call.dense_data(arrays[taken++]) : nullptr; };
    for (Entry& entry : all)
      entry = {take(true), take(true), take(is_biased), take(is_biased), take(desc.projection_size != 0)};
    return all;
  }

  // The same for the norms, which end those arrays. It is empty if the network has none.
  template <class Entry>
  std::vector<Entry> norms(Call& call, std::span<const Array> arrays) const {
    std::vector<Entry> all(normed_entries());
    const bool is_apart = desc.norm == CAULK_RNN_NORM_APART;
    std::size_t taken = arrays.size() - all.size() * (is_apart ? 4 : 3);
    const auto take = [&](bool exists) { return exists ? call.dense_data(arrays[taken++]) : nullptr; };
    for (Entry& entry : all) entry = {take(true), take(is_apart), take(true), take(true)};
    return all;
  }

  caulk_rnn_desc desc;
  bool batch_first;
  double dropout;
  std::string_view variant;
};

}  // namespace caulk::python
