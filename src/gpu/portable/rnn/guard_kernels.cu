#include "gpu/portable/rnn/guard_kernels.hpp"

#include "gpu/portable/elementwise.cuh"
#include "gpu/portable/gemm/tile_product.cuh"

namespace caulk::gpu {
namespace {

using rnn::as;
using namespace tile_product;

CAULK_DEVICE int lane() { return static_cast<int>(threadIdx.x) % wave_size(); }

// An operand that is not finite spoils a whole column of the sums, so any one row tells. Every wave
// reads it before the product's first barrier, and so all of them agree.
template <class T>
CAULK_DEVICE bool is_spoiled(const Mending::Product& p, int64_t top, int64_t left) {
  bool is_finite = true;
  for (int64_t column = left + lane(); column < left + kProductTile && column < p.n; column += wave_size()) {
    const int64_t index = (blockIdx.z * p.m + top) * p.n + column;
    is_finite &= std::isfinite(p.is_wide ? as<Wide<T>>(p.sums)[index] : widen(as<T>(p.sums)[index]));
  }
  return any_in_wave(!is_finite);
}

template <class T>
CAULK_DEVICE void sum_again(const Mending::Product& p, int64_t top, int64_t left) {
  using Real = Wide<T>;
  constexpr int64_t kBytes = sizeof(T);
  const int64_t k = p.gradient.rows;
  const Square<Real> sums =
      sum_square<T>({as<T>(p.gradient.at(blockIdx.z * k)), p.gradient.pitch / kBytes, false, top, p.m, k},
                    {as<T>(p.operand.at(blockIdx.z * k)), p.operand.pitch / kBytes, false, left, p.n, k}, k,
                    [](Real gradient, Real x) { return gradient == 0 ? 0 : gradient * x; });
  // The extents are padded, so a square lies wholly inside them or outside.
  if (top + first_row() >= p.m || left + first_column() >= p.n) return;
  CAULK_UNROLL
  for (int i = 0; i < kSquare * kSquare; ++i) {
    const int64_t index =
        (blockIdx.z * p.m + top + first_row() + i / kSquare) * p.n + left + first_column() + i % kSquare;
    const Real sum =
        sums.rows[i / kSquare].at[i % kSquare] + (p.earlier != nullptr ? as<Real>(p.earlier)[index] : 0);
    if (p.is_wide) {
      as<Real>(p.sums)[index] = sum;
    } else {
      as<T>(p.sums)[index] = narrow<T>(sum);
    }
  }
}

// A block takes a part of a column of tiles, and reads and writes no other.
template <class T>
CAULK_KERNEL(kThreads) mend(CAULK_PARAMS Mending all) {
  follow_stream();
  const Mending::Product& p = all.products[blockIdx.y];
  const auto across = static_cast<int>(ceil_div(p.n, kProductTile));
  const int parts = ceil_div(static_cast<int>(gridDim.x), across);
  const auto part_rows = static_cast<int>(round_up(ceil_div(p.m, parts), kProductTile));
  for (auto item = static_cast<int>(blockIdx.x); item < parts * across; item += static_cast<int>(gridDim.x)) {
    const int first = anew(item / across * part_rows);
    const int left = anew(item % across * kProductTile);
    if (first >= p.m || !is_spoiled<T>(p, first, left)) continue;
    for (int top = first; top < first + part_rows && top < p.m; top += kProductTile)
      sum_again<T>(read_anew(all).products[blockIdx.y], top, left);
  }
}

template <class T>
CAULK_DEVICE bool is_zero(const T* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if (widen(values[i]) != 0) return false;
  }
  return true;
}

// Each thread takes a few elements of one row, and depends on no other.
template <class T>
CAULK_KERNEL(kElementwiseThreads) clean(CAULK_PARAMS Cleaning p) {
  follow_stream();
  using Values = Pack<T, kCleanedElements>;
  for_each_element(p.from.rows, p.width / kCleanedElements, [&](int64_t row, int64_t pack) {
    Values values = as<Values>(p.from.at(row))[pack];
    bool is_finite = true;
    CAULK_UNROLL
    for (const T value : values.at) is_finite &= std::isfinite(widen(value));
    if (is_finite && p.to.data == p.from.data) return;
    if (!is_finite && is_zero(as<T>(p.gradient.at(row)), p.gradient_width)) values = {};
    as<Values>(p.to.at(row))[pack] = values;
  });
}

// Each thread takes one element.
template <class Real>
CAULK_KERNEL(kElementwiseThreads) carry_sums(CAULK_PARAMS rnn::SumCarry p) {
  follow_stream();
  for_each_element(p.elements, 1, [&](int64_t i, int64_t) {
    Real sum = as<Real>(p.sums)[i];
    Real total = p.kind == Carry::kFirst ? 0 : as<Real>(p.totals)[i];
    carry(sum, total);
    as<Real>(p.sums)[i] = p.kind == Carry::kLast ? total : sum;
    as<Real>(p.totals)[i] = total;
  });
}

// By a whole wave. With every bit set, an element of any type is NaN.
CAULK_DEVICE void fill_with_nan(const rnn::BadLengths::Output& output, int64_t row) {
  if (!output.array.rows) return;
  for (int64_t entry = 0; entry < output.entries; ++entry) {
    auto* words = as<std::uint16_t>(output.array.find(entry, row));
    for (int64_t i = lane(); words != nullptr && i < output.row_bytes / 2; i += wave_size())
      words[i] = 0xFFFF;
  }
}

// A wave takes a row at a time, and depends on no other.
CAULK_KERNEL(kElementwiseThreads) spoil(CAULK_PARAMS rnn::BadLengths p) {
  follow_stream();
  const int64_t block_waves = kElementwiseThreads / wave_size();
  for (int64_t row = blockIdx.x * block_waves + threadIdx.x / wave_size(); row < p.batch;
       row += gridDim.x * block_waves) {
    const int32_t length = p.lengths[row];
    bool is_bad = length < 0 || length > p.steps;
    for (int64_t step = lane(); p.y.array.is_packed() && !is_bad && step < length; step += wave_size())
      is_bad = !p.y.array.has_place(step, row);
    if (!any_in_wave(is_bad)) continue;
    fill_with_nan(read_anew(p).y, row);
    fill_with_nan(read_anew(p).saved, row);
    fill_with_nan(read_anew(p).h, row);
    fill_with_nan(read_anew(p).c, row);
    fill_with_nan(read_anew(p).cells, row);
  }
}

template <class T>
GuardKernels instantiate() {
  return {early_kernel_of<Mending, mend<T>>(kThreads, sizeof(Slices<Wide<T>>)),
          early_kernel_of<Cleaning, clean<T>>(kElementwiseThreads),
          early_kernel_of<rnn::SumCarry, carry_sums<Wide<T>>>(kElementwiseThreads),
          early_kernel_of<rnn::BadLengths, spoil>(kElementwiseThreads)};
}

}  // namespace

GuardKernels guard_kernels(Dtype dtype) {
  return with_type(dtype, []<class T>() { return instantiate<T>(); });
}

}  // namespace caulk::gpu
