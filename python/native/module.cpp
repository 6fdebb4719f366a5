#include "arrays.hpp"
#include "attributes.hpp"
#include "threads.hpp"

namespace caulk::python {

Site site_of(nb::handle site) {
  const nb::tuple fields(site);
  const auto count = nb::cast<std::int64_t>(fields[2]);
  const auto owner = nb::cast<std::string_view>(fields[3]);
  Threads threads = owner == "torch" ? torch_threads(count) : Threads{count};
#if CAULK_WITH_XLA
  if (owner == "xla") threads = xla_threads(count);
#endif
  return {nb::cast<caulk_backend>(fields[0]), nb::cast<int>(fields[1]), threads};
}

namespace {

// caulk/_core.pyi says what it gives.
nb::object plan(std::string_view operation, nb::handle where, const nb::dict& attributes) {
  const Site site = site_of(where);
  const auto get = [&](const char* name) { return nb::cast<std::int64_t>(attributes[name]); };
  const auto get_or = [&]<class T>(const char* name, T otherwise) {
    return attributes.contains(name) ? nb::cast<T>(attributes[name]) : otherwise;
  };
  const auto variant = get_or("variant", std::string_view());
  if (operation == "rnn") {
    const caulk_rnn_plan_info info = find_plan(site, rnn_desc(get, get_or, get("members")), variant)->info();
    return nb::make_tuple(info.variant, info.forward_workspace_bytes, info.backward_workspace_bytes,
                          info.saved_row_bytes);
  }
  const auto summary = [](const auto& found) {
    return nb::make_tuple(found->info().variant, found->info().workspace_bytes, 0, 0);
  };
  if (operation == "gemm") return summary(find_plan(site, gemm_desc(get), variant));
  return summary(find_plan(site, cholesky_desc(get), variant));
}

}  // namespace
}  // namespace caulk::python

NB_MODULE(_core, m) {
  using namespace caulk::python;
  // The libraries live until exit, and the interpreter need not collect them.
  nb::set_leak_warnings(false);
  const nb::exception<caulk::Error> error(m, "Error", PyExc_RuntimeError);
  error.attr("__doc__") =
      "The `RuntimeError` for what the library itself refuses. Its message names the cause.";
  m.attr("version") = caulk_version();
  m.attr("MAX_THREADS") = CAULK_MAX_THREADS;
  m.attr("KEPT_PLANS") = kKeptPlans;
  nb::class_<Library>(m, "Library")
      .def(nb::init<nb::object, nb::object, nb::object, const nb::callable&>())
      .def("are_plain", &Library::are_plain);
  bind_rnn(m);
  bind_streamer(m);
  bind_gemm(m);
  bind_cholesky(m);
  m.def("device_count", caulk::device_count).def("plan", plan).def("count_plans", count_plans);
#if CAULK_WITH_XLA
  m.def("xla_handlers", xla_handlers);
#else
  m.def("xla_handlers", [] { return nb::dict(); });
#endif
}
