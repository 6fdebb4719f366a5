#include <nanobind/ndarray.h>

#include "bindings.hpp"

namespace caulk::python {
namespace {

void bind_constants(nb::module_& m) {
  m.attr("version") = caulk_version();
#define CAULK_EXPORT(name) (m.attr(#name) = +CAULK_##name)
  CAULK_EXPORT(BACKEND_CPU);
  CAULK_EXPORT(BACKEND_CUDA);
  CAULK_EXPORT(BACKEND_HIP);
  CAULK_EXPORT(MAX_THREADS);
  CAULK_EXPORT(F32);
  CAULK_EXPORT(F16);
  CAULK_EXPORT(BF16);
  CAULK_EXPORT(F64);
  CAULK_EXPORT(C64);
  CAULK_EXPORT(C128);
  CAULK_EXPORT(RNN_LSTM);
  CAULK_EXPORT(RNN_GRU);
  CAULK_EXPORT(RNN_TANH);
  CAULK_EXPORT(RNN_RELU);
  CAULK_EXPORT(RNN_INFERENCE);
  CAULK_EXPORT(RNN_TRAINING);
  CAULK_EXPORT(RNN_TRAINING_LEAN);
  CAULK_EXPORT(ACTIVATION_NONE);
  CAULK_EXPORT(ACTIVATION_RELU);
  CAULK_EXPORT(ACTIVATION_GELU_TANH);
  CAULK_EXPORT(ACTIVATION_SILU);
  CAULK_EXPORT(ACTIVATION_SIGMOID);
  CAULK_EXPORT(ACTIVATION_TANH);
#undef CAULK_EXPORT
}

// From a DLPack capsule, or anything that gives one.
nb::tuple address_and_strides(const nb::ndarray<nb::ro>& array) {
  nb::list strides;
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) strides.append(array.stride(axis));
  return nb::make_tuple(reinterpret_cast<Address>(array.data()), nb::tuple(strides));
}

}  // namespace
}  // namespace caulk::python

NB_MODULE(_core, m) {
  using namespace caulk::python;
  // Cached plans live until exit, and the interpreter need not collect them.
  nb::set_leak_warnings(false);
  const nb::exception<caulk::Error> error(m, "Error", PyExc_RuntimeError);
  bind_constants(m);
  bind_rnn(m);
  bind_linalg(m);
  m.def("device_count", caulk::device_count);
  m.def("address_and_strides", address_and_strides, nb::arg().noconvert());
#if CAULK_WITH_XLA
  m.def("xla_handlers", xla_handlers);
#else
  m.def("xla_handlers", [] { return nb::dict(); });
#endif
}
