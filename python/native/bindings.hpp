// What the parts of caulk._core share. Arrays arrive as addresses: the Python side checks that they are what
// they claim.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "plans.hpp"
#include "threads.hpp"

namespace caulk::python {

namespace nb = nanobind;

using Address = std::int64_t;
using Sized = std::array<std::int64_t, 2>;  // address, count

template <class T = void>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Lets other Python threads run meanwhile. Before Python 3.14, a thread that asks for the lock back during
// the interpreter's exit is unwound, which nanobind's frames do not survive. So it sleeps instead, as 3.14's
// do.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

class DictFields final : public Fields {
 public:
  explicit DictFields(nb::dict fields) : fields_(std::move(fields)) {}

  [[nodiscard]] std::int64_t integer(const char* name) const override {
    return nb::cast<std::int64_t>(fields_[name]);
  }
  [[nodiscard]] std::string text(const char* name) const override {
    return nb::cast<std::string>(fields_[name]);
  }

 private:
  nb::dict fields_;
};

inline Threads threads_of(const std::string& owner, std::int64_t count) {
#if CAULK_WITH_XLA
  if (owner == "xla") return xla_threads(count);
#endif
  return owner == "torch" ? torch_threads(count) : Threads{count};
}

// A plan's Python class, which is made from a site's fields and then a description's.
template <class Holder>
nb::class_<Holder> plan_class(nb::module_& module, const char* name) {
  const auto init = [](Holder* self, caulk_backend backend, int device, std::int64_t threads,
                       const std::string& owner, const nb::dict& fields) {
    new (self) Holder({backend, device, threads_of(owner, threads)}, DictFields(fields));
  };
  return nb::class_<Holder>(module, name).def("__init__", init);
}

void bind_rnn(nb::module_& module);
void bind_linalg(nb::module_& module);

// From a target's name and platform to its handler for each stage.
nb::dict xla_handlers();

}  // namespace caulk::python
