// The arrays of one call, whichever library holds them.
#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "bindings.hpp"

namespace caulk::python {

using Shape = std::vector<std::int64_t>;
using Sizes = std::span<const std::int64_t>;
std::string text_of(Sizes sizes);

// By the name that NumPy, PyTorch and JAX share.
struct Type {
  const char* name;
  nb::dlpack::dtype dlpack;
  caulk_dtype code = CAULK_DTYPE_DEFAULT;
};

constexpr Type make_type(const char* name, nb::dlpack::dtype_code code, std::uint8_t bits,
                         caulk_dtype ours = CAULK_DTYPE_DEFAULT) {
  return {name, {static_cast<std::uint8_t>(code), bits, 1}, ours};
}

inline constexpr auto kTypes = [] {
  using enum nb::dlpack::dtype_code;
  return std::array{make_type("float32", Float, 32, CAULK_F32),
                    make_type("float16", Float, 16, CAULK_F16),
                    make_type("bfloat16", Bfloat, 16, CAULK_BF16),
                    make_type("float64", Float, 64, CAULK_F64),
                    make_type("uint8", UInt, 8),
                    make_type("int32", Int, 32),
                    make_type("int64", Int, 64),
                    make_type("bool", Bool, 8),
                    make_type("complex64", Complex, 64, CAULK_C64),
                    make_type("complex128", Complex, 128, CAULK_C128),
                    make_type("another type", Int, 0)};
}();

consteval const Type& type_named(std::string_view name) {
  return *std::ranges::find(kTypes, name, &Type::name);
}

// caulk/_core.pyi says what each of these does.
class Library {
 public:
  Library(nb::object exchange, nb::object place, nb::object dense, const nb::callable& type_of);

  // Whether the tensors are of these exact classes, on a CPU or GPU, with addresses that hold their values.
  [[nodiscard]] bool are_plain(const nb::tuple& classes, const nb::tuple& tensors) const;

 private:
  friend class Call;

  nb::object exchange_, place_, dense_;
  std::vector<nb::object> types_;
  int (*describe_)(void* tensor, nb::dlpack::dltensor* view) = nullptr;
};

// It is spelled out only for an error.
struct Name {
  const char* stem;
  std::int64_t layer = -1;
  bool is_reversed = false;

  [[nodiscard]] std::string text() const;
};

// A view of one. That of None has no object, and its data is null.
struct Array {
  Name name{};
  nb::handle object;
  void* data = nullptr;
  Sizes shape, strides;  // Strides count elements, and none is negative.
  const Type* type = nullptr;

  explicit operator bool() const { return object.is_valid(); }
  [[nodiscard]] nb::handle or_none() const { return *this ? object : Py_None; }

  // These count axes from the last, which is 0. One that the array lacks has one entry and no stride.
  [[nodiscard]] std::int64_t size(std::size_t axis) const {
    return axis < shape.size() ? shape[shape.size() - 1 - axis] : 1;
  }
  [[nodiscard]] std::int64_t stride(std::size_t axis) const {
    return size(axis) != 1 ? strides[shape.size() - 1 - axis] : 0;
  }
};

// It keeps what it makes alive until the run has been queued. A wrong shape or device raises ValueError, and
// a wrong type TypeError.
class Call {
 public:
  // The first array gives the device and the stream.
  Call(const Library& library, Name name, nb::handle array);

  Array read(Name name, nb::handle array);
  Array read(Name name, nb::handle array, const Type& type);
  Array read(Name name, nb::handle array, const Type& type, Sizes shape);

  // A copy that is broadcast to the shape, and row-major.
  Array copy(const Array& array, Sizes shape);
  // That of the array if it is row-major, and otherwise of a copy.
  void* dense_data(const Array& array);
  // Column-major matrices are only for a library that heeds the strides it is asked for.
  Array empty(Sizes shape, const Type& type, bool is_column_major = false);
  void* workspace(std::int64_t bytes);

  Site site{};
  caulk_stream stream = nullptr;
  Array first;

 private:
  const Library& library_;
  nb::object empty_;
  nb::dlpack::device device_;
  std::vector<nb::object> made_;
  std::vector<nb::ndarray<nb::ro>> borrowed_;
  // A small run on the CPU takes less time than making an array for its workspace would.
  alignas(CAULK_ALIGNMENT) std::array<std::byte, 16 << 10> small_workspace_;
};

}  // namespace caulk::python
