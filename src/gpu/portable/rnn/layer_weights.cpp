// The parts of LayerKernels that lay out and pack the weights, and store their gradients.
#include <algorithm>
#include <cstddef>

#include "gpu/portable/rnn/layer.hpp"

namespace caulk::gpu {

using rnn::Image;
using rnn::Pass;
using rnn::Run;
using rnn::Tensor;

LayerKernels::LayerKernels(const GpuDevice& device, const rnn::Problem& problem, SweepNeeds needs)
    : device_(device), problem_(problem), needs_(needs), weight_kernels_(weight_kernels(problem.dtype)) {
  // Past this, packing a layer takes longer than its launch does.
  constexpr int64_t kMostBytesAtOnce = 4 << 20;
  weight_layout_.most_bytes_at_once = std::min(kMostBytesAtOnce, problem.max_scratch_bytes / 8);

  for (const auto& [matrix, kind] : {std::pair(Tensor::kInput, ImageKind::kInput),
                                     {Tensor::kRecurrent, ImageKind::kRecurrent},
                                     {Tensor::kProjection, ImageKind::kProjection}}) {
    rnn::ImageShape shape{matrix};
    for (const int64_t layer : {0, 1}) {
      shape.bytes[layer] = checked_product(our_extent(layer, matrix).elements(), problem.element_bytes());
      shape.is_source[layer] = keeps_layout(layer, matrix);
    }
    matrices_[static_cast<std::size_t>(matrix)] =
        add_image(shape, kind, int64_t{kMovedElements} * problem.element_bytes());
  }
  const int64_t bias_bytes = problem.slot_columns() * problem.wide_bytes();
  biases_ =
      add_image({Tensor::kInputBias, {bias_bytes, bias_bytes}}, ImageKind::kBiases, problem.wide_bytes());
  if (!merges_projection()) return;
  const int64_t merged_bytes = checked_product(problem.slot_columns(), slot_bytes());
  merged_ = add_image({Tensor::kRecurrent, {merged_bytes, merged_bytes}}, ImageKind::kMerged, 1);
}

Image LayerKernels::add_image(const rnn::ImageShape& shape, ImageKind kind, int64_t thread_bytes, int order) {
  const int64_t bytes = std::max(shape.bytes.first, shape.bytes[problem_.layers - 1]);
  const Grid grid = device_.grid_for(weight_kernels_.pack, bytes / thread_bytes, 1, problem_.members);
  packing_jobs_.push_back({kind, static_cast<std::uint8_t>(order), static_cast<unsigned>(grid.x)});
  return weight_layout_.add(shape);
}

void LayerKernels::add_route(Pass pass, Image swept) {
  const rnn::ImageSet route = common_images(pass) | rnn::ImageSet{swept};
  weight_layout_.routes[pass].push_back(route);
  weight_layout_.lasting |= route;
}

Image LayerKernels::add_terms(Pass pass) {
  const bool is_forward = pass == Pass::kForward;
  const int64_t units = rnn::padded(problem_.hidden);
  const int64_t bytes = checked_product(is_forward ? slot_count(problem_.cell) : gate_count(problem_.cell),
                                        units, units, problem_.element_bytes());
  const Image image = add_image({Tensor::kRecurrent, {bytes, bytes}},
                                is_forward ? ImageKind::kForwardTerms : ImageKind::kBackwardTerms,
                                int64_t{kMovedElements} * problem_.element_bytes());
  add_route(pass, image);
  return image;
}

Image LayerKernels::add_fragments(Pass pass, int order, rnn::PerDepth<int64_t> bytes, int64_t thread_bytes) {
  const Image image = add_image({Tensor::kRecurrent, bytes}, ImageKind::kFragments, thread_bytes, order);
  add_route(pass, image);
  return image;
}

rnn::ImageSet LayerKernels::common_images(Pass pass) const {
  const auto of = [&](Tensor matrix) { return matrices_[static_cast<std::size_t>(matrix)]; };
  const bool recomputes = problem_.lean && pass == Pass::kBackward;
  return {needs_.fuses_input && pass == Pass::kForward ? Image{} : of(Tensor::kInput),
          of(Tensor::kProjection),
          needs_.multiplies_recurrent || recomputes || problem_.projected ? of(Tensor::kRecurrent) : Image{},
          merged_, pass == Pass::kForward || recomputes || problem_.is_normed() ? biases_ : Image{}};
}

rnn::Extent LayerKernels::our_extent(int64_t layer, Tensor matrix) const {
  rnn::Extent extent = problem_.padded_extent(layer, matrix);
  if (needs_.order == GateOrder::kBySlot && matrix != Tensor::kProjection)
    extent.rows = extent.rows / slot_count(problem_.cell) * gate_count(problem_.cell);
  return extent;
}

bool LayerKernels::keeps_layout(int64_t layer, Tensor matrix) const {
  const bool has_our_order = (needs_.order == GateOrder::kBySlot || slot_count(problem_.cell) == 1) &&
                             (matrix != Tensor::kInput || input_gate(problem_.cell, 0) == 0);
  return has_our_order && problem_.members == 1 && problem_.hidden == rnn::padded(problem_.hidden) &&
         problem_.extent(layer, matrix).elements() == our_extent(layer, matrix).elements();
}

MatrixShape LayerKernels::matrix_shape(int64_t layer, Tensor matrix) const {
  const rnn::Extent ours = our_extent(layer, matrix);
  const bool is_projection = matrix == Tensor::kProjection;
  const RowOrder slots = matrix == Tensor::kInput ? RowOrder::kInputSlots : RowOrder::kRecurrentSlots;
  return {.order = is_projection ? RowOrder::kPlain : slots,
          .units = static_cast<int32_t>(is_projection ? problem_.output : problem_.hidden),
          .columns = static_cast<int32_t>(problem_.extent(layer, matrix).columns),
          .padded_rows = static_cast<int32_t>(ours.rows),
          .padded_columns = static_cast<int32_t>(ours.columns)};
}

rnn::ConstMatrix LayerKernels::weights(const rnn::Weights& all, int64_t layer, int direction,
                                       Tensor matrix) const {
  const rnn::Extent extent = our_extent(layer, matrix);
  return {all.find(matrices_[static_cast<std::size_t>(matrix)], layer, direction), extent.rows,
          extent.columns * problem_.element_bytes()};
}

rnn::Matrix LayerKernels::merged_matrix(const rnn::Weights& all, int64_t layer, int direction) const {
  return {all.start(layer, direction) + all.offset(merged_, layer), problem_.slot_columns(), slot_bytes()};
}

Status LayerKernels::pack(const rnn::Weights& weights, int64_t first_layer, int64_t count, int64_t members,
                          caulk_stream stream) const {
  return pack_from(Source::kGiven, weights, first_layer, count, members, stream);
}

Status LayerKernels::pack_from(Source source, const rnn::Weights& weights, int64_t first_layer, int64_t count,
                               int64_t members, caulk_stream stream) const {
  WeightPacking packing{gate_shape(),
                        0,
                        {matrix_shape(0, Tensor::kInput), matrix_shape(1, Tensor::kInput)},
                        matrix_shape(0, Tensor::kRecurrent),
                        matrix_shape(0, Tensor::kProjection)};
  const int64_t pitch = source == Source::kMerged ? rnn::padded(problem_.hidden) : problem_.hidden;
  const bool is_by_unit = source == Source::kMerged && needs_.order == GateOrder::kByUnit;
  packing.gate_stride = is_by_unit ? pitch : pitch * pitch;
  packing.unit_stride = is_by_unit ? slot_count(problem_.cell) * pitch : pitch;
  packing.member_bytes = weights.member_bytes();
  for (const Tensor tensor : rnn::kTensors) {
    for (const int64_t depth : {0, 1})
      packing.given_strides[depth][static_cast<int>(tensor)] =
          weights.stacking().stride(problem_, depth, tensor);
  }
  const int64_t end_layer = first_layer + count;
  Grid grid{0, 0, members};
  WeightPacking::Job* job = packing.jobs;
  for (int index = 0; index < weight_layout_.count(); ++index) {
    const int64_t first = weights.offset({index}, first_layer);
    const int64_t last = weights.offset({index}, end_layer - 1);
    if (first == rnn::Weights::kNotPacked && last == rnn::Weights::kNotPacked) continue;
    const ImageKind kind = packing_jobs_[index].kind;
    const Source own = merges_projection() && is_swept(kind) ? Source::kMerged : Source::kGiven;
    if (own != source || kind == ImageKind::kMerged) continue;
    *job = packing_jobs_[index];
    job->offsets[0] = first;
    job->offsets[1] = last;
    grid.x += job++->blocks;
  }
  for (int64_t layer = first_layer; layer < end_layer && grid.x > 0; ++layer) {
    if (layer == 0) packing.entries_of_first_layer = problem_.directions;
    for (int d = 0; d < problem_.directions; ++d) {
      WeightPacking::Entry& entry = packing.entries[grid.y++];
      entry = {weights.given(layer, d), weights.start(layer, d)};
      if (source == Source::kMerged) entry.from.recurrent = merged_matrix(weights, layer, d).data;
    }
    if (grid.y < WeightPacking::kMostEntries && layer + 1 < end_layer) continue;
    CAULK_TRY(launch_packing(packing, grid, stream));
    grid.y = packing.entries_of_first_layer = 0;
  }
  return {};
}

Status LayerKernels::store_gradients(const Run& run, int64_t layer, std::span<const rnn::GradientSums> sums,
                                     std::span<const caulk_rnn_weight_gradients> gradients,
                                     bool accumulates) const {
  const Kernel<GradientStore>& kernel = weight_kernels_.store_gradients;
  const auto stride_of = [&](Tensor tensor) {
    return run.weights.stacking().stride(problem_, layer, tensor);
  };
  GradientStore store{gate_shape(), run.member_rows(), stride_of(Tensor::kInputBias), accumulates};
  int64_t most_items = problem_.slot_columns() / kSummedColumns * kernel.threads;
  for (int d = 0; d < problem_.directions; ++d) {
    for (const Tensor matrix : rnn::kMatrices) {
      void* to = pointer_to(gradients[d], matrix);
      if (to == nullptr) continue;
      store.matrices[store.matrix_count++] = {matrix_shape(layer, matrix), sums[d].of(matrix), to,
                                              stride_of(matrix)};
      most_items = std::max(most_items, our_extent(layer, matrix).elements() / kMovedElements);
    }
    store.biases[d] = {sums[d].slots, gradients[d].input_bias, gradients[d].recurrent_bias};
  }
  return launch(kernel,
                device_.grid_for(kernel, most_items, store.matrix_count + problem_.directions, run.members),
                run.stream, store);
}

}  // namespace caulk::gpu
