// What the parts of caulk._core share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>
#include <unistd.h>

#include "plans.hpp"

namespace caulk::python {

namespace nb = nanobind;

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

// From a caulk._sites.Site.
Site site_of(nb::handle site);

void bind_rnn(nb::module_& module);
void bind_streamer(nb::module_& module);
void bind_gemm(nb::module_& module);
void bind_cholesky(nb::module_& module);

// From a target's name and platform to its handler for each stage.
nb::dict xla_handlers();

}  // namespace caulk::python
