#include "arrays.hpp"

#include <algorithm>
#include <stdexcept>

namespace caulk::python {
namespace {

// DLPack's table of C functions, as far as the one that describes a tensor without taking hold of it.
struct ExchangeApi {
  std::uint32_t major_version, minor_version;
  void* others[4];
  int (*describe)(void* object, nb::dlpack::dltensor* tensor);
};

bool has_elements(const nb::dlpack::dltensor& tensor) {
  return std::count(tensor.shape, tensor.shape + tensor.ndim, 0) == 0;
}

// Sharded training frees a storage and keeps its tensors, whose addresses are then only their offsets.
bool is_freed(nb::handle tensor, const nb::dlpack::dltensor& view) {
  constexpr std::uintptr_t kPastAnyOffset = std::uintptr_t{1} << 44;
  const auto address = reinterpret_cast<std::uintptr_t>(view.data);
  return address < kPastAnyOffset && has_elements(view) &&
         address <= nb::cast<std::uintptr_t>(tensor.attr("storage_offset")()) * (view.dtype.bits / 8);
}

nb::tuple as_tuple(Sizes sizes) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::ssize(sizes)));
  for (Py_ssize_t i = 0; i < std::ssize(sizes); ++i)
    PyTuple_SetItem(tuple.ptr(), i, PyLong_FromLongLong(sizes[i]));
  return tuple;
}

}  // namespace

std::string text_of(Sizes sizes) { return nb::repr(as_tuple(sizes)).c_str(); }

Library::Library(nb::object exchange, nb::object place, nb::object dense, const nb::callable& type_of)
    : exchange_(std::move(exchange)), place_(std::move(place)), dense_(std::move(dense)) {
  for (const Type& type : std::span(kTypes).first(kTypes.size() - 1)) types_.push_back(type_of(type.name));
  if (!nb::isinstance<nb::capsule>(exchange_)) return;
  const auto& api =
      *static_cast<const ExchangeApi*>(nb::borrow<nb::capsule>(exchange_).data("dlpack_exchange_api"));
  if (api.major_version != 1) throw std::runtime_error("caulk knows only version 1 of DLPack");
  describe_ = api.describe;
}

bool Library::are_plain(const nb::tuple& classes, const nb::tuple& tensors) const {
  static const nb::handle is_negated = PyUnicode_InternFromString("is_neg");
  return std::all_of(tensors.begin(), tensors.end(), [&](nb::handle tensor) {
    if (tensor.is_none()) return true;
    if (std::none_of(classes.begin(), classes.end(), [&](nb::handle kind) { return kind.is(tensor.type()); }))
      return false;
    nb::dlpack::dltensor view;
    if (describe_(tensor.ptr(), &view) != 0) {
      PyErr_Clear();
      return false;
    }
    const std::int32_t device = view.device.device_type;
    const bool is_complex = view.dtype.code == static_cast<std::uint8_t>(nb::dlpack::dtype_code::Complex);
    return (device == nb::device::cpu::value || device == nb::device::cuda::value ||
            device == nb::device::rocm::value) &&
           (view.data != nullptr || !has_elements(view)) && tensor.attr(is_negated)().is(Py_False) &&
           (!is_complex || tensor.attr("is_conj")().is(Py_False));
  });
}

std::string Name::text() const {
  return stem + (layer < 0 ? "" : "_l" + std::to_string(layer)) + (is_reversed ? "_reverse" : "");
}

Call::Call(const Library& library, Name name, nb::handle array) : library_(library) {
  const nb::tuple place(library.place_(array));
  site = site_of(place[0]);
  stream = PyLong_AsVoidPtr(place[1].ptr());
  empty_ = place[2];
  made_.reserve(8);
  first = read(name, array);
}

Array Call::read(Name name, nb::handle array) {
  if (array.is_none()) return {};
  nb::dlpack::dltensor view;
  if (library_.describe_ != nullptr) {
    if (library_.describe_(array.ptr(), &view) != 0) throw nb::python_error();
    if (is_freed(array, view))
      throw std::runtime_error(name.text() + " has no memory: its storage has been freed");
    if (!first) device_ = view.device;
    if (view.device.device_type != device_.device_type || view.device.device_id != device_.device_id)
      throw std::invalid_argument(name.text() + " is not on the device of " + first.name.text());
  } else {
    const auto& held =
        borrowed_.emplace_back(nb::cast<nb::ndarray<nb::ro>>(library_.exchange_(array), false));
    view = {const_cast<void*>(held.data()),
            {},
            static_cast<std::int32_t>(held.ndim()),
            held.dtype(),
            const_cast<std::int64_t*>(held.shape_ptr()),
            const_cast<std::int64_t*>(held.stride_ptr())};
  }
  const auto rank = static_cast<std::size_t>(view.ndim);
  void* data = has_elements(view) ? static_cast<std::byte*>(view.data) + view.byte_offset : nullptr;
  return {name,
          array,
          data,
          {view.shape, rank},
          {view.strides, rank},
          std::ranges::find(kTypes.begin(), kTypes.end() - 1, view.dtype, &Type::dlpack)};
}

Array Call::read(Name name, nb::handle array, const Type& type) {
  const Array found = read(name, array);
  if (found && found.type != &type)
    throw nb::type_error((name.text() + " must be " + type.name + ", got " + found.type->name).c_str());
  return found;
}

Array Call::read(Name name, nb::handle array, const Type& type, Sizes shape) {
  const Array found = read(name, array, type);
  if (found && !std::ranges::equal(found.shape, shape))
    throw std::invalid_argument(name.text() + " must have shape " + text_of(shape) + ", got " +
                                text_of(found.shape));
  return found;
}

Array Call::copy(const Array& array, Sizes shape) {
  return read(array.name, made_.emplace_back(library_.dense_(array.object, as_tuple(shape))));
}

void* Call::dense_data(const Array& array) {
  std::int64_t inside = 1;
  for (std::size_t axis = 0; axis < array.shape.size() && array.data != nullptr;
       inside *= array.size(axis++)) {
    if (array.size(axis) != 1 && array.stride(axis) != inside) return copy(array, array.shape).data;
  }
  return array.data;
}

Array Call::empty(Sizes shape, const Type& type, bool is_column_major) {
  const auto strides = nb::steal<nb::tuple>(PyTuple_New(std::ssize(shape)));
  std::int64_t inside = 1;
  for (Py_ssize_t turn = 0; turn < std::ssize(shape); ++turn) {
    const Py_ssize_t axis = std::ssize(shape) - 1 - (is_column_major && turn < 2 ? 1 - turn : turn);
    PyTuple_SetItem(strides.ptr(), axis, PyLong_FromLongLong(inside));
    inside *= std::max<std::int64_t>(shape[axis], 1);
  }
  return read({"an output"},
              made_.emplace_back(empty_(as_tuple(shape), strides, library_.types_[&type - kTypes.data()])));
}

void* Call::workspace(std::int64_t bytes) {
  if (site.backend == CAULK_BACKEND_CPU && bytes <= std::ssize(small_workspace_))
    return small_workspace_.data();
  return bytes != 0 ? empty({&bytes, 1}, type_named("uint8")).data : nullptr;
}

}  // namespace caulk::python
