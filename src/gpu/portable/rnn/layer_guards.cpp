// The parts of LayerKernels that use guard_kernels.hpp, which says what they are for.
#include <algorithm>
#include <cstddef>

#include "gpu/portable/rnn/layer.hpp"

namespace caulk::gpu {

using rnn::GradientProduct;
using rnn::Run;

Status LayerKernels::sum_gradients(const Run& run, int64_t layer, std::span<const GradientProduct> products,
                                   std::byte* staging) const {
  CAULK_TRY(sum_and_mend(run, layer, products));
  for (const GradientProduct& product : products) {
    if (product.accumulates) CAULK_TRY(clean_and_add(run, layer, product, staging));
  }
  return {};
}

Status LayerKernels::sum_gradient(const Run& run, int64_t layer, const GradientProduct& product) const {
  const rnn::Extent extent = our_extent(layer, product.matrix);
  const MatrixProducts& planned = products_of(layer, product.matrix);
  const RowProduct& chosen = product.is_in_place ? planned.gradient_in_place : planned.gradient;
  return multiply(run, chosen, columns_of(product.gradient, product.matrix), product.operand,
                  {product.sums, extent.rows, extent.columns * size_of(chosen.output())},
                  product.accumulates);
}

// Takes the products that start from zero.
Status LayerKernels::sum_and_mend(const Run& run, int64_t layer,
                                  std::span<const GradientProduct> products) const {
  Mending mending{};
  int64_t count = 0;
  int64_t most_tiles = 0;
  for (const GradientProduct& product : products) {
    if (product.accumulates) continue;
    CAULK_TRY(sum_gradient(run, layer, product));
    const auto [m, n] = our_extent(layer, product.matrix);
    mending.products[count++] = {
        columns_of(product.gradient, product.matrix).some_rows(0, product.gradient.rows / run.members),
        product.operand,
        product.sums,
        m,
        n,
        !product.is_in_place};
    most_tiles = std::max(most_tiles, ceil_div(m, kProductTile) * ceil_div(n, kProductTile));
  }
  if (count == 0) return {};
  const int64_t blocks =
      std::min<int64_t>(most_tiles, ceil_div(device_.facts().multiprocessors, run.members));
  return launch(guard_kernels_.mend, {blocks, count, run.members}, run.stream, mending);
}

Status LayerKernels::clean_and_add(const Run& run, int64_t layer, GradientProduct product,
                                   std::byte* staging) const {
  const auto [gradient_width, width] = our_extent(layer, product.matrix);
  const rnn::ConstMatrix given = product.operand;
  const bool is_ours = product.is_operand_scratch;
  const rnn::Matrix cleaned{is_ours ? const_cast<std::byte*>(given.data) : staging, given.rows,
                            is_ours ? given.pitch : width * problem_.element_bytes()};
  const Kernel<Cleaning>& clean = guard_kernels_.clean;
  CAULK_TRY(launch(clean, device_.grid_for(clean, given.rows * width / kCleanedElements), run.stream,
                   {columns_of(product.gradient, product.matrix), given, cleaned, gradient_width, width}));
  product.operand = cleaned.as_const();
  return sum_gradient(run, layer, product);
}

Status LayerKernels::carry(const Run& run, const rnn::SumCarry& carry) const {
  return launch(guard_kernels_.carry, device_.grid_for(guard_kernels_.carry, carry.elements), run.stream,
                carry);
}

Status LayerKernels::spoil(const Run& run, const rnn::BadLengths& outputs) const {
  constexpr int64_t kLeastWave = 32;
  const Grid grid = device_.grid_for(guard_kernels_.spoil, outputs.batch * kLeastWave);
  return launch(guard_kernels_.spoil, grid, run.stream, outputs);
}

}  // namespace caulk::gpu
