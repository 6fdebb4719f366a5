#include "gpu/portable/rnn/layer.hpp"

#include <algorithm>
#include <cstddef>

namespace caulk::gpu {

using rnn::ConstMatrix;
using rnn::Matrix;
using rnn::Pass;
using rnn::Run;
using rnn::Tensor;

namespace {

constexpr int64_t kMiB = int64_t{1} << 20;

// Threads enough for the largest job of a launch.
template <class BiasMove>
int64_t most_items(const WeightMoves<BiasMove>& moves, int64_t bias_items) {
  int64_t items = bias_items;
  for (const MatrixMove& matrix : std::span(moves.matrices).first(moves.matrix_count)) {
    items = std::max(items, matrix.padded_rows * matrix.padded_columns / kMovedElements);
  }
  return items;
}

}  // namespace

// A chunk costs a few launches and a reload of the weights, some microseconds. Moving this many bytes takes
// hundreds.
rnn::ChunkPreference LayerKernels::chunk_preference() const { return {256 * kMiB, needs_.max_steps}; }

int64_t LayerKernels::chunk_rows() const {
  return chunk_preference().steps_for(problem_) * problem_.max_batch;
}

bool LayerKernels::packs(Pass pass, Tensor matrix) const {
  return matrix != Tensor::kRecurrent || needs_.packed_recurrent ||
         (problem_.lean && pass == Pass::kBackward);
}

// The vendor needs room to split a long sum into partial results, which pays only in the weight gradients.
int64_t LayerKernels::vendor_bytes(Pass pass) const {
  constexpr int64_t kRowsInASplit = 128;
  constexpr int64_t kMostSplits = 128;
  const int64_t result_elements = std::max(problem_.most_padded_elements(Tensor::kInput),
                                           problem_.most_padded_elements(Tensor::kRecurrent));
  const int64_t splits = pass == Pass::kBackward ? std::min(chunk_rows() / kRowsInASplit, kMostSplits) : 0;
  const int64_t wanted =
      std::clamp(checked_product(result_elements, problem_.wide_bytes(), splits), kMiB / 16, 32 * kMiB);
  return std::min(wanted, problem_.max_scratch_bytes / 8 / kSlotAlignment * kSlotAlignment);
}

void LayerKernels::lay_out(Pass pass) {
  PassScratch& scratch = scratch_[pass];
  for (int d = 0; d < problem_.directions; ++d) {
    for (const Tensor matrix : rnn::kMatrices) {
      scratch.matrices[d][static_cast<std::size_t>(matrix)] = scratch.layout.add(
          packs(pass, matrix) ? problem_.most_padded_elements(matrix) : 0, problem_.element_bytes());
    }
    scratch.biases[d] = scratch.layout.add(problem_.slot_columns(), problem_.wide_bytes());
  }
  scratch.vendor_bytes = vendor_bytes(pass);
  scratch.vendor = scratch.layout.add(scratch.vendor_bytes);
}

Status LayerKernels::load_kernels() {
  row_kernels_ = row_kernels(problem_.dtype, problem_.cell);
  weight_kernels_ = weight_kernels(problem_.dtype);
  return device_.load({row_kernels_.copy, row_kernels_.spread_skipped, row_kernels_.merge_skipped,
                       row_kernels_.activate, weight_kernels_.pack, weight_kernels_.store_gradients});
}

Status LayerKernels::plan_products() {
  const Dtype narrow = problem_.dtype;
  const auto plan = [&](Pass pass, int64_t layer, Tensor matrix, Form form, PlannedProduct* planned) {
    return plan_product(pass, problem_.padded_extent(layer, matrix), form,
                        form == Form::kCorrelate ? wide(narrow) : narrow, chunk_rows(), planned);
  };
  for (int64_t layer = 0; layer < std::min<int64_t>(problem_.layers, 2); ++layer) {
    InputProducts& products = input_products_[layer];
    CAULK_TRY(plan(Pass::kForward, layer, Tensor::kInput, Form::kApply, &products.apply.forward));
    CAULK_TRY(plan(Pass::kBackward, layer, Tensor::kInput, Form::kTranspose, &products.transpose));
    CAULK_TRY(plan(Pass::kBackward, layer, Tensor::kInput, Form::kCorrelate, &products.correlate));
    if (problem_.lean)
      CAULK_TRY(plan(Pass::kBackward, layer, Tensor::kInput, Form::kApply, &products.apply.backward));
  }
  if (problem_.lean) CAULK_TRY(plan(Pass::kBackward, 0, Tensor::kRecurrent, Form::kApply, &recompute_));
  CAULK_TRY(plan(Pass::kBackward, 0, Tensor::kRecurrent, Form::kCorrelate, &correlate_recurrent_));
  return plan(Pass::kBackward, 0, Tensor::kProjection, Form::kCorrelate, &correlate_projection_);
}

Status LayerKernels::prepare_layers() {
  lay_out(Pass::kForward);
  lay_out(Pass::kBackward);
  CAULK_TRY(load_kernels());
  return plan_products();
}

Status LayerKernels::plan_product(Pass pass, rnn::Extent matrix, Form form, Dtype output, int64_t max_rows,
                                  PlannedProduct* planned) const {
  if (matrix.rows == 0 || !problem_.runs(pass)) return {};
  gemm::Shape product{.input = problem_.dtype,
                      .output = output,
                      .transposes_a = form == Form::kCorrelate,
                      .transposes_b = form == Form::kApply,
                      .allows_tf32 = problem_.allows_tf32,
                      .m = form == Form::kCorrelate ? matrix.rows : max_rows,
                      .n = form == Form::kApply ? matrix.rows : matrix.columns,
                      .k = form == Form::kApply ? matrix.columns : matrix.rows};
  if (form == Form::kCorrelate) product.k = max_rows;
  planned->output = output;
  return planned->product.plan(device_,
                               {product, form == Form::kCorrelate ? &gemm::Shape::k : &gemm::Shape::m,
                                scratch_[pass].vendor_bytes, problem_.selection.algorithm});
}

Status LayerKernels::multiply(const Run& run, const PlannedProduct& planned, ConstMatrix left,
                              ConstMatrix right, Matrix result, bool accumulates) const {
  const int64_t bytes = problem_.element_bytes();
  return planned.product.run(
      left.rows, {left.pitch / bytes, right.pitch / bytes, result.pitch / size_of(planned.output)},
      {1, accumulates ? 1.0 : 0.0, left.data, right.data, result.data, result.data},
      run.scratch[scratch_[run.pass].vendor], run.stream);
}

ConstMatrix LayerKernels::packed(const Run& run, int64_t layer, int direction, Tensor matrix) const {
  const rnn::Extent extent = problem_.padded_extent(layer, matrix);
  return {run.scratch[scratch_[run.pass].matrices[direction][static_cast<std::size_t>(matrix)]], extent.rows,
          extent.columns * problem_.element_bytes()};
}

const std::byte* LayerKernels::merged_biases(const Run& run, int direction) const {
  return run.scratch[scratch_[run.pass].biases[direction]];
}

Status LayerKernels::copy(const Run& run, const rnn::RowCopy& copy) const {
  const int64_t items = copy.steps * copy.batch * ceil_div(copy.padded_width, kCopiedElements);
  return launch(row_kernels_.copy, device_.grid_for(row_kernels_.copy, items), run.stream, copy);
}

Status LayerKernels::map_units(const Run& run, const Kernel<UnitMap>& kernel, UnitMap map) const {
  map.padded_hidden = rnn::padded(problem_.hidden);
  return launch(kernel, device_.grid_for(kernel, map.to.rows * map.padded_hidden), run.stream, map);
}

MatrixMove LayerKernels::move_of(int64_t layer, Tensor matrix, const void* from, void* to) const {
  const rnn::Extent ours = problem_.padded_extent(layer, matrix);
  const RowOrder slots = matrix == Tensor::kInput ? RowOrder::kInputSlots : RowOrder::kRecurrentSlots;
  return {.from = from,
          .to = to,
          .order = matrix == Tensor::kProjection ? RowOrder::kPlain : slots,
          .units = matrix == Tensor::kProjection ? problem_.output : problem_.hidden,
          .columns = problem_.extent(layer, matrix).columns,
          .padded_rows = ours.rows,
          .padded_columns = ours.columns};
}

Status LayerKernels::load_weights(const Run& run, int64_t layer,
                                  std::span<const caulk_rnn_weights> weights) const {
  const PassScratch& scratch = scratch_[run.pass];
  WeightPacking packing{problem_.cell, problem_.hidden, rnn::padded(problem_.hidden)};
  for (int d = 0; d < problem_.directions; ++d) {
    for (const Tensor matrix : rnn::kMatrices) {
      if (member(weights[d], matrix) == nullptr || !packs(run.pass, matrix)) continue;
      packing.matrices[packing.matrix_count++] =
          move_of(layer, matrix, member(weights[d], matrix),
                  run.scratch[scratch.matrices[d][static_cast<std::size_t>(matrix)]]);
    }
    packing.biases[d] = {weights[d].input_bias, weights[d].recurrent_bias, run.scratch[scratch.biases[d]]};
  }
  const Grid grid = device_.grid_for(weight_kernels_.pack, most_items(packing, problem_.slot_columns()),
                                     packing.matrix_count + problem_.directions);
  return launch(weight_kernels_.pack, grid, run.stream, packing);
}

Status LayerKernels::project_input(const Run& run, int64_t layer, int direction, ConstMatrix x,
                                   Matrix gates) const {
  if (problem_.skips(layer)) return map_units(run, row_kernels_.spread_skipped, {.from = x, .to = gates});
  return multiply(run, input_products(layer).apply[run.pass], x,
                  packed(run, layer, direction, Tensor::kInput), gates, false);
}

Status LayerKernels::recompute_slots(const Run& run, int direction, ConstMatrix h, Matrix gates) const {
  CAULK_TRY(multiply(run, recompute_, h, packed(run, 0, direction, Tensor::kRecurrent), gates, true));
  return map_units(run, row_kernels_.activate,
                   {.from = gates.as_const(), .to = gates, .biases = merged_biases(run, direction)});
}

Status LayerKernels::project_gradient(const Run& run, int64_t layer, int direction, ConstMatrix gates,
                                      Matrix dx, bool accumulates) const {
  if (problem_.skips(layer)) {
    return map_units(run, row_kernels_.merge_skipped, {.from = gates, .to = dx, .accumulates = accumulates});
  }
  return multiply(run, input_products(layer).transpose, gates, packed(run, layer, direction, Tensor::kInput),
                  dx, accumulates);
}

Status LayerKernels::correlate(const Run& run, int64_t layer, Tensor matrix, ConstMatrix gradient,
                               ConstMatrix operand, std::byte* sums, bool accumulates) const {
  const PlannedProduct* planned = &input_products(layer).correlate;
  if (matrix == Tensor::kRecurrent) planned = &correlate_recurrent_;
  if (matrix == Tensor::kProjection) planned = &correlate_projection_;
  const rnn::Extent extent = problem_.padded_extent(layer, matrix);
  return multiply(run, *planned, gradient, operand,
                  {sums, extent.rows, extent.columns * problem_.wide_bytes()}, accumulates);
}

Status LayerKernels::store_gradients(const Run& run, int64_t layer, std::span<const rnn::GradientSums> sums,
                                     std::span<const caulk_rnn_weight_gradients> gradients,
                                     bool accumulates) const {
  GradientStore store{{problem_.cell, problem_.hidden, rnn::padded(problem_.hidden)}, run.batch, accumulates};
  for (int d = 0; d < problem_.directions; ++d) {
    for (const Tensor matrix : rnn::kMatrices) {
      if (void* to = member(gradients[d], matrix); to != nullptr) {
        store.matrices[store.matrix_count++] = move_of(layer, matrix, sums[d].of(matrix), to);
      }
    }
    store.biases[d] = {sums[d].slots, gradients[d].input_bias, gradients[d].recurrent_bias};
  }
  const Kernel<GradientStore>& kernel = weight_kernels_.store_gradients;
  const int64_t bias_items = problem_.slot_columns() / kSummedColumns * kernel.threads;
  const Grid grid =
      device_.grid_for(kernel, most_items(store, bias_items), store.matrix_count + problem_.directions);
  return launch(kernel, grid, run.stream, store);
}

}  // namespace caulk::gpu
