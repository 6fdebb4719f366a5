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
    if (!product.accumulates) continue;
    // The staging area has room for the operand, and so for anything smaller.
    const bool are_sums_wide = !product.is_in_place || problem_.dtype == wide(problem_.dtype);
    const int64_t sum_rows = run.members * our_extent(layer, product.matrix).rows;
    const bool are_sums_smaller =
        2 * sum_rows * problem_.wide_bytes() <= product.operand.rows * problem_.element_bytes();
    CAULK_TRY(are_sums_wide && are_sums_smaller && !product.is_operand_scratch
                  ? add_and_mend(run, layer, product, staging)
                  : clean_and_add(run, layer, product, staging));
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

Mending::Product LayerKernels::mending_of(const Run& run, int64_t layer,
                                          const GradientProduct& product) const {
  const auto [m, n] = our_extent(layer, product.matrix);
  return {columns_of(product.gradient, product.matrix).some_rows(0, product.gradient.rows / run.members),
          product.operand,
          product.sums,
          m,
          n,
          !product.is_in_place};
}

Status LayerKernels::mend(const Run& run, const Mending& mending, int64_t count) const {
  int64_t most_tiles = 0;
  for (const Mending::Product& product : std::span(mending.products).first(count))
    most_tiles = std::max(most_tiles, ceil_div(product.m, kProductTile) * ceil_div(product.n, kProductTile));
  const int64_t blocks =
      std::min<int64_t>(most_tiles, ceil_div(device_.facts().multiprocessors, run.members));
  return launch(guard_kernels_.mend, {blocks, count, run.members}, run.stream, mending);
}

// Takes the products that start from zero.
Status LayerKernels::sum_and_mend(const Run& run, int64_t layer,
                                  std::span<const GradientProduct> products) const {
  Mending mending{};
  int64_t count = 0;
  for (const GradientProduct& product : products) {
    if (product.accumulates) continue;
    CAULK_TRY(sum_gradient(run, layer, product));
    mending.products[count++] = mending_of(run, layer, product);
  }
  return count > 0 ? mend(run, mending, count) : Status{};
}

Status LayerKernels::add_and_mend(const Run& run, int64_t layer, const GradientProduct& product,
                                  std::byte* staging) const {
  Mending mending{{mending_of(run, layer, product)}};
  mending.products[0].earlier = staging;
  const int64_t bytes = run.members * our_extent(layer, product.matrix).elements() * problem_.wide_bytes();
  CAULK_TRY(device_.copy(staging, product.sums, bytes, run.stream));
  CAULK_TRY(sum_gradient(run, layer, product));
  return mend(run, mending, 1);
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
