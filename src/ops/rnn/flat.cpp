#include "ops/rnn/flat.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

namespace caulk::rnn {
namespace {

// A layout is one or two sections. Each goes through all layers, and holds some of each layer's tensors.
struct Section {
  std::span<const Tensor> tensors;
  bool pairs_directions;  // a tensor's directions lie together, in place of a direction's tensors
};

constexpr std::array kBiases{Tensor::kInputBias, Tensor::kRecurrentBias};

std::array<Section, 2> sections_of(caulk_rnn_flat_layout layout) {
  if (layout == CAULK_RNN_FLAT_PYTORCH) return {Section{kTensors, false}, Section{{}, false}};
  const bool pairs = layout == CAULK_RNN_FLAT_MIOPEN;
  return {Section{kMatrices, pairs}, Section{kBiases, pairs}};
}

int64_t elements_of(const Network& network, int64_t layer, std::span<const Tensor> tensors) {
  int64_t elements = 0;
  for (const Tensor tensor : tensors) elements += network.extent(layer, tensor).elements();
  return elements;
}

// Of a section's first `layers` layers. Only the first layer differs from the rest.
int64_t elements_before(const Network& network, int64_t layers, std::span<const Tensor> tensors) {
  if (layers == 0) return 0;
  return network.directions *
         (elements_of(network, 0, tensors) + (layers - 1) * elements_of(network, 1, tensors));
}

int64_t tensor_offset(const Network& network, caulk_rnn_flat_layout layout, int64_t layer, int direction,
                      Tensor tensor) {
  const std::array<Section, 2> sections = sections_of(layout);
  const bool is_in_first = std::ranges::count(sections[0].tensors, tensor) != 0;
  const Section& section = sections[is_in_first ? 0 : 1];
  const int64_t layer_offset =
      (is_in_first ? 0 : elements_before(network, network.layers, sections[0].tensors)) +
      elements_before(network, layer, section.tensors);
  const int64_t earlier =
      elements_of(network, layer, {section.tensors.begin(), std::ranges::find(section.tensors, tensor)});
  if (section.pairs_directions) {
    return layer_offset + network.directions * earlier + direction * network.extent(layer, tensor).elements();
  }
  return layer_offset + direction * elements_of(network, layer, section.tensors) + earlier;
}

int64_t gate_position(CellKind cell, caulk_rnn_flat_layout layout, int64_t gate) {
  if (layout != CAULK_RNN_FLAT_MIOPEN) return gate;
  const bool is_swapped = (cell == CellKind::kLstm && gate >= 2) || (cell == CellKind::kGru && gate < 2);
  return is_swapped ? gate ^ 1 : gate;
}

int64_t gates_in(const Network& network, Tensor tensor) {
  return tensor == Tensor::kProjection ? 1 : gate_count(network.cell);
}

caulk_rnn_extent extent_of(const Network& network, caulk_rnn_flat_layout layout,
                           const caulk_rnn_piece& piece) {
  const auto tensor = static_cast<Tensor>(piece.tensor);
  const Extent whole = network.extent(piece.layer, tensor);
  const int64_t rows = whole.rows / gates_in(network, tensor);
  return {tensor_offset(network, layout, piece.layer, piece.direction, tensor) +
              gate_position(network.cell, layout, piece.gate) * rows * whole.columns,
          rows, whole.columns};
}

Status check_layout(const Network& network, const char* field, caulk_rnn_flat_layout layout) {
  CAULK_TRY(check_range(field, layout, CAULK_RNN_FLAT_NATIVE, CAULK_RNN_FLAT_MIOPEN));
  if (layout == CAULK_RNN_FLAT_MIOPEN && network.projected) {
    return unsupported(field, " is MIOpen's, which has no projection");
  }
  return {};
}

template <class Byte, class Pointers>
Status point_entries_into(const Network& network, caulk_rnn_flat_layout layout, Byte* flat, Pointers* entries,
                          int64_t count) {
  CAULK_TRY(check_layout(network, "layout", layout));
  if (layout == CAULK_RNN_FLAT_MIOPEN)
    return unsupported("layout is MIOpen's, which must be converted before a run");
  CAULK_TRY(check_not_null("flat", flat));
  CAULK_TRY(check_not_null("the array of entries", entries));
  const int64_t expected = network.layers * network.directions;
  if (count != expected) return invalid("count is ", count, ", but layers times directions is ", expected);
  for (int64_t index = 0; index < count; ++index) {
    const int64_t layer = index / network.directions;
    const auto direction = static_cast<int>(index % network.directions);
    for (const Tensor tensor : kTensors) {
      const int64_t offset = tensor_offset(network, layout, layer, direction, tensor);
      pointer_to(entries[index], tensor) =
          network.extent(layer, tensor).rows != 0 ? flat + offset * network.element_bytes() : nullptr;
    }
  }
  return {};
}

Status copy_pieces(const Device& device, const Network& network, const FlatConversion& conversion,
                   caulk_stream stream) {
  const int64_t element_bytes = network.element_bytes();
  for (int64_t index = 0; index < network.layers * network.directions; ++index) {
    for (const Tensor tensor : kTensors) {
      for (int64_t gate = 0; gate < gates_in(network, tensor); ++gate) {
        const caulk_rnn_piece piece{index / network.directions,
                                    static_cast<int32_t>(index % network.directions),
                                    static_cast<caulk_rnn_tensor>(tensor), gate};
        const caulk_rnn_extent from = extent_of(network, conversion.from_layout, piece);
        const caulk_rnn_extent to = extent_of(network, conversion.to_layout, piece);
        if (from.rows == 0) continue;
        CAULK_TRY(device.copy(static_cast<std::byte*>(conversion.to) + to.offset * element_bytes,
                              static_cast<const std::byte*>(conversion.from) + from.offset * element_bytes,
                              from.rows * from.columns * element_bytes, stream));
      }
    }
  }
  return {};
}

}  // namespace

int64_t flat_elements(const Network& network) { return elements_before(network, network.layers, kTensors); }

Status locate(const Network& network, caulk_rnn_flat_layout layout, const caulk_rnn_piece& piece,
              caulk_rnn_extent* extent) {
  CAULK_TRY(check_layout(network, "layout", layout));
  CAULK_TRY(check_range("layer", piece.layer, 0, network.layers - 1));
  CAULK_TRY(check_range("direction", piece.direction, 0, network.directions - 1));
  CAULK_TRY(check_range("tensor", piece.tensor, CAULK_RNN_INPUT_MATRIX, CAULK_RNN_PROJECTION_MATRIX));
  CAULK_TRY(check_range("gate", piece.gate, 0, gates_in(network, static_cast<Tensor>(piece.tensor)) - 1));
  *extent = extent_of(network, layout, piece);
  return {};
}

Status point_into(const Network& network, caulk_rnn_flat_layout layout, const void* flat,
                  caulk_rnn_weights* entries, int64_t count) {
  return point_entries_into(network, layout, static_cast<const std::byte*>(flat), entries, count);
}

Status point_into(const Network& network, caulk_rnn_flat_layout layout, void* flat,
                  caulk_rnn_weight_gradients* entries, int64_t count) {
  return point_entries_into(network, layout, static_cast<std::byte*>(flat), entries, count);
}

Status convert(const Device& device, const Network& network, const FlatConversion& conversion,
               caulk_stream stream) {
  CAULK_TRY(check_layout(network, "from_layout", conversion.from_layout));
  CAULK_TRY(check_layout(network, "to_layout", conversion.to_layout));
  CAULK_TRY(check_not_null("from", conversion.from));
  CAULK_TRY(check_not_null("to", conversion.to));
  const int64_t needed = flat_elements(network) * network.element_bytes();
  if (conversion.bytes < needed) {
    return fail(CAULK_INSUFFICIENT_MEMORY, "bytes is ", conversion.bytes, ", but the weights take ", needed);
  }
  const auto from = reinterpret_cast<std::uintptr_t>(conversion.from);
  const auto to = reinterpret_cast<std::uintptr_t>(conversion.to);
  if (std::max(from, to) - std::min(from, to) < static_cast<uint64_t>(needed))
    return invalid("to overlaps from");
  return on_device(device, [&] { return copy_pieces(device, network, conversion, stream); });
}

}  // namespace caulk::rnn
