#include "gpu/portable/rnn/layer.hpp"

#include <algorithm>
#include <cstddef>

#include "gpu/portable/rnn/stepper.hpp"

namespace caulk::gpu {

using rnn::ConstMatrix;
using rnn::Matrix;
using rnn::Pass;
using rnn::Run;
using rnn::Tensor;

namespace {

constexpr int64_t kMiB = int64_t{1} << 20;

// A sum is worth splitting while its parts stay long, and until their tiles fill the device.
int64_t split_bytes(const gemm::Shape& product, int64_t least_part_bytes, const DeviceFacts& facts) {
  constexpr int64_t kTileElements = int64_t{128} * 256;
  const int64_t results = checked_product(product.batch, product.m, product.n);
  const int64_t filling = kTileElements * facts.multiprocessors;
  const int64_t parts = product.k / (least_part_bytes / size_of(product.input));
  if (parts < 2 || results > filling / 2) return 0;
  return std::min(checked_product(parts, results), filling) * size_of(wide(product.input));
}

}  // namespace

Status check_narrow_type(const rnn::Problem& problem) {
  return problem.dtype == Dtype::kF64 ? unsupported("it takes fp16, bf16 and fp32, and dtype is fp64")
                                      : Status{};
}

Status check_plain_layer(const rnn::Problem& problem) {
  CAULK_TRY(check_narrow_type(problem));
  if (problem.is_normed()) return unsupported("it has no layer normalisation");
  if (!problem.selection.is_forced && prefers_stepper(problem))
    return unsupported("one product is faster for a lone step");
  return {};
}

// A chunk costs a few launches and a pass over the weights, some tens of microseconds, and moving 256 MiB
// takes hundreds. Backward sets the peak of memory, so it gives up some of that, and most in the lean mode.
// In 16-bit a second chunk also brings wide sums of the weights' gradients, and in a wavefront idle layers.
// Backward, each layer of a wavefront has its own gate rows.
rnn::ChunkPreference LayerKernels::chunk_preference() const {
  constexpr int64_t kMostBytes = 256 * kMiB;
  const int64_t step_bytes =
      checked_product(problem_.max_batch, problem_.directions, problem_.gate_row_bytes(Pass::kForward));
  const auto bytes_of = [&](int64_t steps, int64_t least) {
    const int64_t weights =
        checked_product(problem_.most_padded_elements(Tensor::kRecurrent), problem_.element_bytes());
    return std::min(std::max({checked_product(steps, step_bytes), least, checked_product(weights / 2, 3)}),
                    kMostBytes);
  };
  const int64_t layers = weight_layout_.layers_at_once;
  if (!problem_.lean) {
    const int64_t least = problem_.dtype == wide(problem_.dtype) && layers == 1 ? 8 * kMiB : 128 * kMiB;
    const int64_t half = bytes_of(ceil_div(problem_.max_steps, 2), least);
    return {problem_.training ? std::max(half, kMostBytes / 2) : kMostBytes, kMostSweepSteps, half / layers};
  }
  // Forward may take more, since dx does not yet exist.
  return {bytes_of(std::max<int64_t>(ceil_div(problem_.max_steps, 3), 128), 32 * kMiB), kMostSweepSteps,
          bytes_of(std::max<int64_t>(ceil_div(problem_.max_steps, 8), 48), 16 * kMiB) / layers};
}

int64_t LayerKernels::chunk_rows(Pass pass) const {
  return chunk_preference().steps_for(problem_, pass) * problem_.max_batch;
}

// The vendor needs room for the partial results of a split sum.
int64_t LayerKernels::vendor_bytes(Pass pass) const {
  if (pass == Pass::kForward && needs_.fuses_input) return 0;
  int64_t wanted = pass == Pass::kForward ? kMiB / 16 : kMiB;
  // A step's own product is launched so often that it is worth finer parts.
  const auto allow_for = [&](int64_t layer, Tensor matrix, Form form, int64_t rows,
                             int64_t least_part_bytes = 2048) {
    wanted = std::max(wanted, split_bytes(shape_of(our_extent(layer, matrix), form, rows), least_part_bytes,
                                          device_.facts()));
  };
  const Form form = pass == Pass::kForward ? Form::kApply : Form::kTranspose;
  for (const int64_t layer : {int64_t{0}, problem_.layers - 1}) {
    for (const Tensor matrix : rnn::kMatrices) {
      if (pass == Pass::kBackward) allow_for(layer, matrix, Form::kGradient, chunk_rows(pass));
      if (matrix == Tensor::kInput) {
        allow_for(layer, matrix, form, chunk_rows(pass));
      } else if (needs_.multiplies_recurrent) {
        allow_for(layer, matrix, form, problem_.max_batch, 256);
      }
    }
  }
  if (problem_.lean) {
    const int64_t gates = checked_product(chunk_rows(pass), problem_.gate_row_bytes(pass));
    wanted = std::min(wanted, std::max(gates / 4, 4 * kMiB));
  }
  return std::min(wanted, problem_.max_scratch_bytes / 8) / kAreaAlignment * kAreaAlignment;
}

Status LayerKernels::load_kernels() {
  row_kernels_ = row_kernels(problem_.dtype, problem_.cell);
  guard_kernels_ = guard_kernels(problem_.dtype);
  CAULK_TRY(
      device_.load({guard_kernels_.mend, guard_kernels_.clean, guard_kernels_.carry, guard_kernels_.spoil}));
  return device_.load({row_kernels_.copy, row_kernels_.draw, row_kernels_.spread_skipped,
                       row_kernels_.merge_skipped, row_kernels_.activate, weight_kernels_.pack,
                       weight_kernels_.store_gradients});
}

Status LayerKernels::plan_products(int64_t layer, Tensor matrix) {
  const auto plan = [&](Pass pass, Form form, Dtype output, RowProduct* planned) {
    return plan_product(pass, our_extent(layer, matrix), form, output, chunk_rows(pass), false, planned);
  };
  const Dtype narrow = problem_.dtype;
  MatrixProducts& products = products_[layer][static_cast<std::size_t>(matrix)];
  if (matrix == Tensor::kInput) {
    if (!needs_.fuses_input) CAULK_TRY(plan(Pass::kForward, Form::kApply, narrow, &products.apply.forward));
    CAULK_TRY(plan(Pass::kBackward, Form::kTranspose, narrow, &products.transpose));
  }
  if (problem_.lean && matrix != Tensor::kProjection)
    CAULK_TRY(plan(Pass::kBackward, Form::kApply, narrow, &products.apply.backward));
  if (keeps_layout(layer, matrix))
    CAULK_TRY(plan(Pass::kBackward, Form::kGradient, narrow, &products.gradient_in_place));
  CAULK_TRY(plan(Pass::kBackward, Form::kGradient, wide(narrow), &products.gradient));
  rows_of_an_addition_ = std::min(
      {rows_of_an_addition_, products.gradient.longest_sum(), products.gradient_in_place.longest_sum()});
  return {};
}

Status LayerKernels::prepare_layers() {
  for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
    PassScratch& scratch = scratch_[pass];
    scratch.vendor_bytes = vendor_bytes(pass);
    scratch.vendor = scratch.layout.add(scratch.vendor_bytes);
    if (problem_.runs(pass)) add_route(pass, {});
  }
  CAULK_TRY(load_kernels());
  for (const Tensor matrix : rnn::kMatrices) CAULK_TRY(plan_products(0, matrix));
  return problem_.layers > 1 ? plan_products(1, Tensor::kInput) : Status{};
}

gemm::Shape LayerKernels::shape_of(rnn::Extent matrix, Form form, int64_t rows) const {
  rows /= problem_.members;
  gemm::Shape product{.input = problem_.dtype,
                      .transposes_a = form == Form::kGradient,
                      .transposes_b = form == Form::kApply,
                      .allows_tf32 = problem_.allows_tf32,
                      .m = form == Form::kGradient ? matrix.rows : rows,
                      .n = form == Form::kApply ? matrix.rows : matrix.columns,
                      .k = form == Form::kApply ? matrix.columns : matrix.rows,
                      .batch = problem_.members};
  if (form == Form::kGradient) product.k = rows;
  return product;
}

Status LayerKernels::plan_product(Pass pass, rnn::Extent matrix, Form form, Dtype output, int64_t max_rows,
                                  bool is_of_a_step, RowProduct* planned) const {
  if (matrix.rows == 0 || !problem_.runs(pass)) return {};
  gemm::Shape product = shape_of(matrix, form, max_rows);
  product.output = output;
  // A step's product is launched so often that the device's time for it counts for more than the host's.
  const bool spares_the_host = !is_of_a_step && !problem_.selection.is_forced;
  return planned->plan(device_, {product, form == Form::kGradient ? &gemm::Shape::k : &gemm::Shape::m,
                                 scratch_[pass].vendor_bytes, problem_.selection.algorithm, spares_the_host});
}

Status LayerKernels::multiply(const Run& run, const RowProduct& planned, ConstMatrix left, ConstMatrix right,
                              Matrix result, bool accumulates) const {
  const int64_t bytes = problem_.element_bytes();
  const int64_t rows = left.rows / run.members;
  const auto strides = [&](int64_t pitch, int64_t member_rows) {
    return gemm::Strides{pitch, member_rows * pitch};
  };
  const bool sums_rows = planned.sums_rows();
  gemm::Strides of_right = strides(right.pitch / bytes, rows);
  if (!sums_rows) of_right.batch = run.weights.member_bytes() / bytes;
  return planned.run(rows, run.members,
                     {strides(left.pitch / bytes, rows), of_right,
                      strides(result.pitch / size_of(planned.output()), sums_rows ? result.rows : rows)},
                     {1, accumulates ? 1.0 : 0.0, left.data, right.data, result.data, result.data},
                     vendor_scratch(run), run.stream);
}

Status LayerKernels::copy(const Run& run, const rnn::RowCopy& copy) const {
  const int64_t items = copy.steps * copy.batch * ceil_div(copy.padded_width, kCopiedElements);
  return launch(row_kernels_.copy, device_.grid_for(row_kernels_.copy, items), run.stream, copy);
}

Status LayerKernels::draw(const Run& run, const rnn::KeptDraw& draw) const {
  return launch(row_kernels_.draw, device_.grid_for(row_kernels_.draw, draw.rows * draw.kept.row_words),
                run.stream, draw);
}

Status LayerKernels::clear(const Run& run, Matrix rows, int64_t bytes) const {
  return copy(run, {.to = {rows.in_steps_of(rows.rows)},
                    .steps = 1,
                    .batch = rows.rows,
                    .padded_width = bytes / problem_.element_bytes()});
}

Status LayerKernels::map_units(const Run& run, const Kernel<UnitMap>& kernel, UnitMap map) const {
  map.gates = gate_layout();
  return launch(kernel, device_.grid_for(kernel, map.to.rows * runs_in_a_row()), run.stream, map);
}

Status LayerKernels::project_input(const Run& run, int64_t layer, int direction, ConstMatrix x,
                                   Matrix gates) const {
  if (problem_.skips(layer)) return map_units(run, row_kernels_.spread_skipped, {.from = x, .to = gates});
  return multiply(run, products_of(layer, Tensor::kInput).apply[run.pass], x,
                  weights(run, layer, direction, Tensor::kInput), gates, false);
}

Status LayerKernels::recompute_slots(const Run& run, int64_t layer, int direction, ConstMatrix h,
                                     Matrix gates) const {
  // By slot, the input product has left out those that it does not feed.
  if (needs_.order == GateOrder::kBySlot && first_recurrent_slot(problem_.cell) > 0) {
    CAULK_TRY(clear(run, gates.from_byte(gate_count(problem_.cell) * slot_bytes()), slot_bytes()));
  }
  CAULK_TRY(multiply(run, products_of(0, Tensor::kRecurrent).apply.backward, h,
                     weights(run, layer, direction, Tensor::kRecurrent),
                     columns_of(gates, Tensor::kRecurrent), true));
  if (activates_recomputed(run)) return {};
  return map_units(
      run, row_kernels_.activate,
      {.from = gates.as_const(), .to = gates, .biases = biases(run, layer, direction, gates.rows)});
}

Status LayerKernels::project_gradient(const Run& run, int64_t layer, int direction, ConstMatrix gates,
                                      Matrix dx, bool accumulates) const {
  if (problem_.skips(layer)) {
    return map_units(run, row_kernels_.merge_skipped, {.from = gates, .to = dx, .accumulates = accumulates});
  }
  return multiply(run, products_of(layer, Tensor::kInput).transpose, gates,
                  weights(run, layer, direction, Tensor::kInput), dx, accumulates);
}

}  // namespace caulk::gpu
