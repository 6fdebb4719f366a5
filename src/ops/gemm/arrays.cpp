#include "ops/gemm/arrays.hpp"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "ops/overlap.hpp"
#include "ops/types.hpp"

namespace caulk::gemm {
namespace {

Status check_types(const caulk_gemm_desc& desc, Dtype* input, Dtype* output) {
  for (const auto& [field, dtype] :
       {std::pair("a.dtype", desc.a.dtype), std::pair("b.dtype", desc.b.dtype),
        std::pair("c.dtype", desc.c.dtype), std::pair("d.dtype", desc.d.dtype)}) {
    CAULK_TRY(check_real_type(field, dtype, "GEMM"));
  }
  *input = dtype_or(desc.a.dtype, Dtype::kF32);
  *output = dtype_or(desc.d.dtype, *input);
  if (const Dtype b = dtype_or(desc.b.dtype, *input); b != *input) {
    return invalid("b.dtype is ", name_of(b), ", but must be a.dtype, ", name_of(*input));
  }
  if (*output != *input && *output != wide(*input)) {
    return invalid("d.dtype is ", name_of(*output), ", but must be a.dtype, ", name_of(*input),
                   *input != wide(*input) ? ", or fp32" : "");
  }
  if (const Dtype c = dtype_or(desc.c.dtype, *output); c != *output) {
    return invalid("c.dtype is ", name_of(c), ", but must be d.dtype, ", name_of(*output));
  }
  return {};
}

Status check_extent(const Array& array) {
  if (array.bytes() != kOverflow) return {};
  return invalid(array.name, " has an extent that overflows a 64-bit size");
}

// `extent` is that of the matrix in the product, after any transpose.
Status read_matrix(const char* name, const caulk_gemm_desc& desc, const caulk_gemm_matrix& given, Dtype dtype,
                   Extent extent, caulk_transpose transpose, Array* array) {
  const bool is_column_major = desc.order == CAULK_COLUMN_MAJOR;
  if (is_column_major != (transpose == CAULK_TRANSPOSE)) std::swap(extent.rows, extent.columns);
  // The stride of a batch of one is never used, and must not lower the alignment that the vendor is told.
  const bool has_pointers = given.batch_stride == CAULK_BATCH_OF_POINTERS;
  const Strides strides{given.leading_dimension, desc.batch > 1 || has_pointers ? given.batch_stride : 0};
  *array = {name, dtype, desc.batch, extent.rows, extent.columns, strides};
  if (given.reserved != 0) return unsupported(name, ".reserved is ", given.reserved, ", but must be 0");
  if (given.batch_stride < 0 && !has_pointers)
    return invalid(name, ".batch_stride is ", given.batch_stride, ", which is negative");
  if (given.leading_dimension < (array->is_empty() ? 0 : array->width)) {
    return invalid(name, ".leading_dimension is ", given.leading_dimension, ", but a ",
                   is_column_major ? "column" : "row", " of ", name, " has ", array->width, " elements");
  }
  return check_extent(*array);
}

Status read_bias(const caulk_gemm_desc& desc, Dtype dtype, Array* array) {
  CAULK_TRY(check_range("bias_batch_stride", desc.bias_batch_stride, 0, kOverflow));
  const int64_t lines = desc.bias != CAULK_GEMM_NO_BIAS ? 1 : 0;
  const int64_t width = desc.bias == CAULK_GEMM_BIAS_PER_ROW ? desc.m : desc.n;
  *array = {"bias", dtype, desc.batch,
            lines,  width, {0, desc.batch > 1 ? desc.bias_batch_stride * lines : 0}};
  return check_extent(*array);
}

// An array of pointers stands in for the matrices that it names.
Footprint footprint(const Array& array, const void* data) {
  if (array.strides.has_pointers()) return {data, array.batch * int64_t{sizeof(void*)}};
  const int64_t size = size_of(array.dtype);
  return {data,
          array.width * size,
          {{{array.lines, array.lines > 1 ? array.strides.pitch * size : 0},
            {array.batch, array.strides.batch * size}}}};
}

Status check_pointer(const Array& array, const void* data, const Regions& regions) {
  CAULK_TRY(check_not_null(array.name, data));
  if (array.strides.has_pointers()) return regions.array(array.name, data, array.batch, sizeof(void*));
  return regions.strided(array.name, data, array.axes(), size_of(array.dtype), size_of(array.dtype));
}

// Makes the array that of one product of the batch, and gives that matrix.
template <class Void>
Void* select(int64_t index, Array& array, Void* data) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  const Strides given = std::exchange(array.strides, {array.strides.pitch, 0});
  array.batch = 1;
  if (data == nullptr) return nullptr;
  return given.has_pointers() ? static_cast<Void* const*>(data)[index]
                              : static_cast<Byte*>(data) + index * given.batch * size_of(array.dtype);
}

Status check_all(const Arrays& arrays, const Operands& given, bool multiplies, const Regions& regions) {
  const auto& [a, b, c, d, bias, is_column_major] = arrays;
  CAULK_TRY(check_pointer(d, given.d, regions));
  const Footprint written = footprint(d, given.d);
  const auto check_input = [&](const Array& array, const void* data) -> Status {
    CAULK_TRY(check_pointer(array, data, regions));
    return may_overlap(written, footprint(array, data)) ? invalid("d overlaps ", array.name) : Status{};
  };
  if (multiplies) {
    CAULK_TRY(check_input(a, given.a));
    CAULK_TRY(check_input(b, given.b));
  }
  if (given.beta != 0 && given.c != given.d) CAULK_TRY(check_input(c, given.c));
  if (given.beta != 0 && given.c == given.d && c.strides != d.strides) {
    return invalid("d is the same array as c, but has other strides");
  }
  if (!bias.is_empty()) return check_input(bias, given.bias);
  return given.bias == nullptr ? Status{} : invalid("bias is given, but the plan's description has none");
}

}  // namespace

Status Arrays::from(const caulk_gemm_desc& desc, Arrays* arrays) {
  Dtype input{};
  Dtype output{};
  CAULK_TRY(check_types(desc, &input, &output));
  arrays->is_column_major = desc.order == CAULK_COLUMN_MAJOR;
  CAULK_TRY(read_matrix("a", desc, desc.a, input, {desc.m, desc.k}, desc.transpose_a, &arrays->a));
  CAULK_TRY(read_matrix("b", desc, desc.b, input, {desc.k, desc.n}, desc.transpose_b, &arrays->b));
  CAULK_TRY(read_matrix("d", desc, desc.d, output, {desc.m, desc.n}, CAULK_NO_TRANSPOSE, &arrays->d));
  caulk_gemm_matrix c = desc.c;
  if (c.leading_dimension == 0 && c.batch_stride == 0) {
    c.leading_dimension = desc.d.leading_dimension;
    c.batch_stride = desc.d.batch_stride;
  }
  CAULK_TRY(read_matrix("c", desc, c, output, {desc.m, desc.n}, CAULK_NO_TRANSPOSE, &arrays->c));
  if (auto axes = arrays->d.axes(); !arrays->d.is_empty() && !are_nested(axes)) {
    return invalid("d has leading_dimension ", desc.d.leading_dimension, " and batch_stride ",
                   desc.d.batch_stride, ", so its matrices overlap");
  }
  return read_bias(desc, output, &arrays->bias);
}

Status Arrays::check(const Operands& given, bool multiplies, const Regions& regions, bool is_host) const {
  CAULK_TRY(check_all(*this, given, multiplies, regions));
  const bool has_pointers = std::ranges::any_of(
      std::array{&a, &b, &c, &d}, [](const Array* array) { return array->strides.has_pointers(); });
  for (int64_t index = 0; index < d.batch && has_pointers && is_host; ++index) {
    Arrays one = *this;
    const Operands own{given.alpha,
                       given.beta,
                       select(index, one.a, multiplies ? given.a : nullptr),
                       select(index, one.b, multiplies ? given.b : nullptr),
                       select(index, one.c, given.beta != 0 ? given.c : nullptr),
                       select(index, one.d, given.d),
                       select(index, one.bias, given.bias)};
    if (!check_all(one, own, multiplies, regions).ok())
      return invalid("in product ", index, ", ", last_error().c_str());
  }
  return {};
}

}  // namespace caulk::gemm
