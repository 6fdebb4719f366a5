#include "network.hpp"

#include <algorithm>
#include <stdexcept>

namespace caulk::python {
namespace {

using std::int64_t;

std::int32_t index_among(std::initializer_list<std::string_view> names, nb::handle name) {
  return static_cast<std::int32_t>(std::ranges::find(names, nb::cast<std::string_view>(name)) -
                                   names.begin());
}

}  // namespace

Network::Network(const nb::tuple& fields)
    : desc{.cell = index_among({"lstm", "gru", "tanh", "relu"}, fields[0]),
           .mode = index_among({"inference", "fast", "lean"}, fields[9]),
           .direction = nb::cast<bool>(fields[5]) ? CAULK_RNN_BIDIRECTIONAL : CAULK_RNN_FORWARD,
           .input_size = nb::cast<int64_t>(fields[1]),
           .hidden_size = nb::cast<int64_t>(fields[2]),
           .projection_size = nb::cast<int64_t>(fields[3]),
           .layers = nb::cast<int64_t>(fields[4]),
           .bias = nb::cast<bool>(fields[6]) ? CAULK_RNN_WITH_BIAS : CAULK_RNN_NO_BIAS,
           .max_scratch_bytes = nb::cast<int64_t>(fields[10]),
           .members = nb::cast<std::int32_t>(fields[13]),
           .recurrent_dropout = nb::cast<double>(fields[14]),
           .cell_clip = nb::cast<double>(fields[15]),
           .norm_epsilon = nb::cast<double>(fields[17]),
           .norm = index_among({"", "sum", "apart"}, fields[16]),
           .cell_states = nb::cast<bool>(fields[18]) ? 1 : 0},
      batch_first(nb::cast<bool>(fields[7])),
      dropout(nb::cast<double>(fields[8])),
      variant(nb::cast<std::string_view>(fields[11])) {}

std::vector<Array> Network::read_weights(Call& call, const nb::tuple& arrays, std::size_t first,
                                         const Type& type) const {
  const int64_t rows =
      (desc.cell == CAULK_RNN_LSTM ? 4 : (desc.cell == CAULK_RNN_GRU ? 3 : 1)) * desc.hidden_size;
  const int64_t members = desc.members;
  std::vector<Array> weights;
  weights.reserve(arrays.size());
  std::size_t next = first;
  const auto take = [&](int64_t entry, const char* stem, std::initializer_list<int64_t> stacked) {
    const Name name{stem, entry / directions(), entry % directions() == 1};
    if (next >= arrays.size() || arrays[next].is_none())
      throw nb::type_error((name.text() + " is missing").c_str());
    weights.push_back(
        call.read(name, arrays[next++], type, std::span(stacked).subspan(desc.members != 0 ? 0 : 1)));
  };
  for (int64_t entry = 0; entry < desc.layers * directions(); ++entry) {
    take(entry, "weight_ih",
         {members, rows, entry < directions() ? desc.input_size : directions() * output()});
    take(entry, "weight_hh", {members, rows, output()});
    for (const char* stem : {"bias_ih", "bias_hh"}) {
      if (desc.bias == CAULK_RNN_WITH_BIAS) take(entry, stem, {members, rows});
    }
    if (desc.projection_size != 0)
      take(entry, "weight_hr", {members, desc.projection_size, desc.hidden_size});
  }
  for (int64_t entry = 0; entry < normed_entries(); ++entry) {
    take(entry, "gate_gain", {members, rows});
    if (desc.norm == CAULK_RNN_NORM_APART) take(entry, "recurrent_gain", {members, rows});
    for (const char* stem : {"cell_gain", "cell_bias"}) take(entry, stem, {members, desc.hidden_size});
  }
  if (next != arrays.size()) throw std::invalid_argument("there are too many weights");
  return weights;
}

}  // namespace caulk::python
