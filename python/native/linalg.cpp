// caulk._core.CholeskyPlan and caulk._core.GemmPlan
#include <memory>

#include "bindings.hpp"

namespace caulk::python {
namespace {

using Matrices = std::array<std::int64_t, 4>;  // address, and batch, row and column strides

template <class View>
View matrices(const Matrices& m) {
  return {pointer(m[0]), nullptr, m[1], m[2], m[3]};
}

// From the lower triangle, with the other zeroed.
struct Cholesky {
  std::shared_ptr<const CholeskyPlan> plan;

  Cholesky(const Site& site, const Fields& fields) : plan(cholesky_plan(site, fields)) {}

  void factor(Address stream, std::int64_t batch, Matrices a, Matrices lower, Address statuses,
              Sized workspace, bool symmetrize, Address jitters, Address log_determinants,
              std::int64_t right_sides, Matrices b, Matrices x) const {
    caulk_cholesky_options options = CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE;
    if (symmetrize) options |= CAULK_CHOLESKY_SYMMETRIZE;
    plan->factor({.stream = pointer(stream),
                  .batch = batch,
                  .a = matrices<caulk_const_matrices>(a),
                  .factor = matrices<caulk_matrices>(lower),
                  .options = options,
                  .jitters = pointer(jitters),
                  .statuses = pointer<std::int32_t>(statuses),
                  .log_determinants = pointer(log_determinants),
                  .right_sides = right_sides,
                  .b = matrices<caulk_const_matrices>(b),
                  .x = matrices<caulk_matrices>(x),
                  .workspace = pointer(workspace[0]),
                  .workspace_bytes = workspace[1]});
  }

  void solve(Address stream, std::int64_t batch, Matrices lower, std::int64_t right_sides, Matrices b,
             Matrices x, Sized workspace) const {
    plan->solve({.stream = pointer(stream),
                 .batch = batch,
                 .factor = matrices<caulk_const_matrices>(lower),
                 .right_sides = right_sides,
                 .b = matrices<caulk_const_matrices>(b),
                 .x = matrices<caulk_matrices>(x),
                 .workspace = pointer(workspace[0]),
                 .workspace_bytes = workspace[1]});
  }
};

struct Gemm {
  std::shared_ptr<const GemmPlan> plan;

  Gemm(const Site& site, const Fields& fields) : plan(gemm_plan(site, fields)) {}

  void run(Address stream, double alpha, double beta, Address a, Address b, Address c, Address d,
           Address bias, Sized workspace) const {
    plan->run({.stream = pointer(stream),
               .alpha = alpha,
               .beta = beta,
               .a = pointer(a),
               .b = pointer(b),
               .c = pointer(c),
               .d = pointer(d),
               .bias = pointer(bias),
               .workspace = pointer(workspace[0]),
               .workspace_bytes = workspace[1]});
  }
};

template <class Holder>
nb::class_<Holder> bind_plan(nb::module_& module, const char* name) {
  return plan_class<Holder>(module, name)
      .def_prop_ro("variant", [](const Holder& holder) { return holder.plan->info().variant; })
      .def_prop_ro("workspace_bytes",
                   [](const Holder& holder) { return holder.plan->info().workspace_bytes; });
}

}  // namespace

void bind_linalg(nb::module_& module) {
  using namespace nb::literals;
  const nb::call_guard<WithoutGil> without_gil;
  bind_plan<Cholesky>(module, "CholeskyPlan")
      .def("factor", &Cholesky::factor, "stream"_a, "batch"_a, "a"_a, "lower"_a, "statuses"_a, "workspace"_a,
           "symmetrize"_a = false, "jitters"_a = 0, "log_determinants"_a = 0, "right_sides"_a = 0,
           "b"_a = Matrices{}, "x"_a = Matrices{}, without_gil)
      .def("solve", &Cholesky::solve, without_gil);
  bind_plan<Gemm>(module, "GemmPlan").def("run", &Gemm::run, without_gil);
}

}  // namespace caulk::python
