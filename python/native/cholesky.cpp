// Factorisations, and what follows from a factor.
#include "batch.hpp"

namespace caulk::python {
namespace {

using std::int64_t;

// Its first array is the square matrices. With `is_upper`, the library is shown their transposes. Results lie
// by columns if asked, as LAPACK's do.
class Systems : public Batch {
 public:
  Systems(const Library& library, const char* name, nb::handle matrices, bool is_upper = false,
          bool by_columns = false)
      : Batch(library, {name}, matrices), n(first.size(0)), is_upper_(is_upper), by_columns_(by_columns) {
    expect(first.shape.size() >= 2 && first.size(1) == n);
    expect(first.type->code == CAULK_F32 || first.type->code >= CAULK_F64);
    broadcast(first, 2);
  }

  // It may be None. Its `axis` from the end has n entries.
  Array read_beside(const char* name, nb::handle object, std::size_t axis = 1) {
    Array array = read({name}, object, *first.type);
    expect(!array || (array.shape.size() >= 2 && array.size(axis) == n));
    broadcast(array, 2);
    return array;
  }

  [[nodiscard]] const Type& real() const {
    const bool is_single = first.type->code == CAULK_F32 || first.type->code == CAULK_C64;
    return is_single ? type_named("float32") : type_named("float64");
  }

  template <class View = caulk_const_matrices>
  View square(const Array& array) {
    return place(array, {n, n}).template view<View>(is_upper_);
  }
  Array empty_squares() { return empty(with({n, n}), *first.type, by_columns_); }

  // An array that is broadcast to the batch, and dense.
  const void* whole(const Array& array, std::initializer_list<int64_t> own) {
    const Shape shape = with(own);
    return !array || std::ranges::equal(array.shape, shape) ? dense_data(array) : copy(array, shape).data;
  }

  // Fills in a solve's arguments, and gives x.
  template <class Args>
  Array solve_for(const Array& b, Args& args, bool is_left = true) {
    if (!b) return {};
    const int64_t rows = b.size(1);
    const int64_t columns = b.size(0);
    Array x = empty(with({rows, columns}), *first.type, by_columns_);
    args.right_sides = is_left ? columns : rows;
    if (args.right_sides == 0) return x;
    args.b = place(b, {rows, columns}).template view<caulk_const_matrices>();
    args.x = place(x, {rows, columns}).template view<caulk_matrices>();
    return x;
  }

  template <class Args>
  void run(void (CholeskyPlan::*job)(Args) const, Args args, std::string_view variant = {}) {
    const auto plan = find_plan(
        site, caulk_cholesky_desc{.dtype = first.type->code, .n = n, .max_batch = planned_size(count())},
        variant);
    args.stream = stream;
    args.batch = count();
    args.workspace_bytes = plan->info().workspace_bytes;
    args.workspace = workspace(args.workspace_bytes);
    const WithoutGil without_gil;
    ((*plan).*job)(args);
  }

  const int64_t n;

 private:
  bool is_upper_, by_columns_;
};

// The transpose of a Hermitian matrix is its conjugate, whose lower factor is the transpose of U.
nb::object factor(const Library& library, const nb::tuple& arrays, bool symmetrizes, bool is_upper,
                  std::string_view variant, bool gives_density, bool by_columns) {
  Systems call(library, "a", arrays[0], is_upper, by_columns);
  const Array b = call.read_beside("b", arrays[2]);
  const Array jitter = call.read({"jitter"}, arrays[1], call.real());
  call.broadcast(jitter, 0);
  const Array factors = call.empty_squares();
  const Array logarithms =
      b ? call.empty(gives_density ? call.with({1}) : call.with({}), call.real()) : Array{};
  const Array statuses = call.empty(call.with({}), type_named("int32"));
  caulk_cholesky_factor_args args{.a = call.square(call.first),
                                  .factor = call.square<caulk_matrices>(factors),
                                  .options = CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE,
                                  .jitters = call.whole(jitter, {}),
                                  .statuses = static_cast<std::int32_t*>(statuses.data)};
  if (symmetrizes) args.options |= CAULK_CHOLESKY_SYMMETRIZE;
  (gives_density ? args.log_densities : args.log_determinants) = logarithms.data;
  const Array x = call.solve_for(b, args);
  call.run(&CholeskyPlan::factor, args, variant);
  return nb::make_tuple(factors.object, x.or_none(), logarithms.or_none(), statuses.object);
}

nb::object cholesky_solve(const Library& library, const nb::tuple& arrays, std::string_view variant,
                          bool by_columns) {
  Systems call(library, "factor", arrays[0], false, by_columns);
  const Array b = call.read_beside("b", arrays[1]);
  caulk_cholesky_solve_args args{.factor = call.square(call.first)};
  const Array x = call.solve_for(b, args);
  call.run(&CholeskyPlan::solve, args, variant);
  return nb::borrow(x.or_none());
}

nb::object solve_triangular(const Library& library, const nb::tuple& arrays, bool is_upper, bool is_left,
                            bool has_unit_diagonal, bool by_columns) {
  Systems call(library, "a", arrays[0], is_upper, by_columns);
  const Array b = call.read_beside("b", arrays[1], is_left ? 1 : 0);
  caulk_triangular_solve_args args{.factor = call.square(call.first)};
  if (is_upper) args.options |= CAULK_TRIANGULAR_TRANSPOSE;
  if (!is_left) args.options |= CAULK_TRIANGULAR_RIGHT;
  if (has_unit_diagonal) args.options |= CAULK_TRIANGULAR_UNIT_DIAGONAL;
  const Array x = call.solve_for(b, args, is_left);
  call.run(&CholeskyPlan::solve_triangular, args);
  return nb::borrow(x.or_none());
}

nb::object cholesky_inverse(const Library& library, const nb::tuple& arrays, bool by_columns) {
  Systems call(library, "factor", arrays[0], false, by_columns);
  const Array inverse = call.empty_squares();
  call.run(&CholeskyPlan::invert,
           caulk_cholesky_inverse_args{.factor = call.square(call.first),
                                       .inverse = call.square<caulk_matrices>(inverse)});
  return nb::borrow(inverse.object);
}

nb::object cholesky_gradient(const Library& library, const nb::tuple& arrays) {
  Systems call(library, "factor", arrays[0]);
  const Array d_factor = call.read_beside("d_factor", arrays[1]);
  expect(d_factor.size(0) == call.n);
  const Array da = call.empty_squares();
  call.run(&CholeskyPlan::factor_gradient,
           caulk_cholesky_gradient_args{.factor = call.square(call.first),
                                        .d_factor = call.square(d_factor),
                                        .da = call.square<caulk_matrices>(da)});
  return nb::borrow(da.object);
}

nb::object gaussian_gradient(const Library& library, const nb::tuple& arrays) {
  Systems call(library, "factor", arrays[0]);
  const Array x = call.read_beside("x", arrays[1]);
  const Array weights = call.read({"weights"}, arrays[2], *call.first.type);
  expect(x.size(0) == 1 && weights.size(0) == 1);
  call.broadcast(weights, 1);
  const Array da = call.empty_squares();
  const Array db = call.empty(call.with({call.n, 1}), *call.first.type);
  call.run(&CholeskyPlan::gaussian_gradient,
           caulk_gaussian_gradient_args{.factor = call.square(call.first),
                                        .x = call.whole(x, {call.n, 1}),
                                        .d_log_densities = call.whole(weights, {1}),
                                        .da = call.square<caulk_matrices>(da),
                                        .db = db.data});
  return nb::make_tuple(da.object, db.object);
}

}  // namespace

void bind_cholesky(nb::module_& module) {
  const nb::arg given;
  const auto by_columns = nb::arg("by_columns") = false;
  module
      .def("cholesky", factor, given, given, given, given, given, nb::arg("gives_density") = false,
           by_columns)
      .def("cholesky_solve", cholesky_solve, given, given, given, by_columns)
      .def("solve_triangular", solve_triangular, given, given, given, given, given, by_columns)
      .def("cholesky_inverse", cholesky_inverse, given, given, by_columns)
      .def("cholesky_gradient", cholesky_gradient)
      .def("gaussian_gradient", gaussian_gradient);
}

}  // namespace caulk::python
