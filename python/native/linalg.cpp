// Products and factorisations. An input is used where it lies if its batch axes fold into one stride, and is
// otherwise copied. Outputs are dense and row-major.
#include <algorithm>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "arrays.hpp"

namespace caulk::python {
namespace {

using std::int64_t;

// caulk/_shapes.py names the cause.
void expect(bool holds) {
  if (!holds) throw std::invalid_argument("the arrays' shapes or types do not fit together");
}

// A batch of matrices, with its strides.
struct Matrices {
  void* data;
  int64_t rows, columns;
  int64_t between, down, across;

  // It is empty unless they are row-major or, if `is_transposed`, column-major.
  [[nodiscard]] std::optional<int64_t> pitch(bool is_transposed = false) const {
    if (is_transposed) return Matrices{data, columns, rows, between, across, down}.pitch();
    if ((columns > 1 && across != 1) || (rows > 1 && down < columns)) return std::nullopt;
    return rows > 1 ? down : columns;
  }

  template <class View>
  [[nodiscard]] View view(bool is_transposed = false) const {
    return {data, nullptr, between, is_transposed ? across : down, is_transposed ? down : across};
  }
};

bool is_any_strided(const Matrices& m) {
  return (m.rows < 2 || m.down != 0) && (m.columns < 2 || m.across != 0);
}
bool is_row_major(const Matrices& m) { return m.pitch().has_value(); }
bool is_either_major(const Matrices& m) { return m.pitch() || m.pitch(true); }

class Batch : public Call {
 public:
  using Call::Call;

  // Takes in the batch axes of an array that has `rank` more.
  void broadcast(const Array& array, std::size_t rank) {
    if (array.shape.size() > rank + shape_.size())
      shape_.insert(shape_.begin(), array.shape.size() - rank - shape_.size(), 1);
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      int64_t& size = shape_[shape_.size() - 1 - axis];
      if (size == 1) size = array.size(rank + axis);
      expect(array.size(rank + axis) == 1 || array.size(rank + axis) == size);
    }
  }

  [[nodiscard]] int64_t count() const {
    return std::reduce(shape_.begin(), shape_.end(), int64_t{1}, std::multiplies());
  }

  [[nodiscard]] Shape with(std::initializer_list<int64_t> own) const {
    Shape shape = shape_;
    shape.insert(shape.end(), own);
    return shape;
  }

  // The array, broadcast to the batch and to `own`, which is a matrix's shape or a row's.
  Matrices place(const Array& array, std::initializer_list<int64_t> own,
                 bool (*fits)(const Matrices&) = is_any_strided) {
    const std::size_t rank = own.size();
    const int64_t rows = rank == 2 ? *own.begin() : 1;
    const int64_t columns = *std::rbegin(own);
    if (array.data == nullptr || count() == 0)
      return {nullptr, rows, columns, 0, std::max<int64_t>(columns, 1), 1};

    Matrices placed{array.data, rows, columns, 0, rank == 2 ? array.stride(1) : 0, array.stride(0)};
    bool folds = true;
    bool is_shared = true;
    for (int64_t inside = 1, axis = 0; axis < std::ssize(shape_); inside *= shape_.rbegin()[axis++]) {
      if (inside == 1) placed.between = array.stride(rank + axis);
      folds &= shape_.rbegin()[axis] == 1 || array.stride(rank + axis) == inside * placed.between;
      is_shared &= array.size(rank + axis) == 1;
    }
    if (folds && fits(placed)) return placed;
    // A matrix that the whole batch shares is copied once.
    Shape shape = with(own);
    if (is_shared) std::fill_n(shape.begin(), shape_.size(), 1);
    return place(copy(array, shape), own, fits);
  }

 private:
  Shape shape_;
};

nb::object gemm(const Library& library, const nb::tuple& arrays, double alpha, double beta,
                caulk_activation activation, bool allows_tf32) {
  Batch call(library, {"a"}, arrays[0]);
  const Array a = call.first;
  const Array b = call.read({"b"}, arrays[1], *a.type);
  const Array c = call.read({"c"}, arrays[2], *a.type);
  const Array bias = call.read({"bias"}, arrays[3], *a.type);
  const int64_t m = a.size(1);
  const int64_t n = b.size(0);
  const int64_t k = a.size(0);
  expect(a.shape.size() >= 2 && b.shape.size() >= 2 && b.size(1) == k && (c || beta == 0));
  expect((c.size(1) == 1 || c.size(1) == m) && (c.size(0) == 1 || c.size(0) == n));
  expect((!bias || (!bias.shape.empty() && bias.size(0) == n)) && a.type->code >= CAULK_F32 &&
         a.type->code <= CAULK_F64);
  for (const Array* matrices : {&a, &b, &c}) call.broadcast(*matrices, 2);
  call.broadcast(bias, 1);
  const Array d = call.empty(call.with({m, n}), *a.type);
  if (d.data == nullptr) return nb::borrow(d.object);

  const Matrices left = call.place(a, {m, k}, is_either_major);
  const Matrices right = call.place(b, {k, n}, is_either_major);
  const Matrices addend = call.place(beta != 0 ? c : Array{}, {m, n}, is_row_major);
  const Matrices row = call.place(bias, {n}, is_row_major);
  const auto stored = [](const Matrices& x) {
    return caulk_gemm_matrix{x.pitch().value_or(x.pitch(true).value_or(0)), x.between};
  };
  caulk_gemm_desc desc{.m = m,
                       .n = n,
                       .k = k,
                       .batch = call.count(),
                       .transpose_a = left.pitch() ? CAULK_NO_TRANSPOSE : CAULK_TRANSPOSE,
                       .transpose_b = right.pitch() ? CAULK_NO_TRANSPOSE : CAULK_TRANSPOSE,
                       .math = allows_tf32 ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT,
                       .a = stored(left),
                       .b = stored(right),
                       .c = beta != 0 ? stored(addend) : caulk_gemm_matrix{},
                       .activation = activation,
                       .bias = bias ? CAULK_GEMM_BIAS_PER_COLUMN : CAULK_GEMM_NO_BIAS,
                       .bias_batch_stride = row.between};
  desc.a.dtype = a.type->code;
  const auto plan = find_plan(call.site, desc);
  const int64_t bytes = plan->info().workspace_bytes;
  const caulk_gemm_args args{0,          call.stream, alpha,  beta,     left.data,
                             right.data, addend.data, d.data, row.data, call.workspace(bytes),
                             bytes};
  {
    const WithoutGil without_gil;
    plan->run(args);
  }
  return nb::borrow(d.object);
}

// Its first array is the square matrices, and `b` may be None.
struct Systems : Batch {
  Systems(const Library& library, const char* name, nb::handle matrices, nb::handle sides)
      : Batch(library, {name}, matrices),
        b(read({"b"}, sides, *first.type)),
        n(first.size(0)),
        right_sides(b ? b.size(0) : 0) {
    expect(first.shape.size() >= 2 && first.size(1) == n && (!b || (b.shape.size() >= 2 && b.size(1) == n)));
    expect(first.type->code == CAULK_F32 || first.type->code >= CAULK_F64);
    broadcast(first, 2);
    broadcast(b, 2);
  }

  // Fills in what both kinds of run take, and gives x.
  template <class Args>
  Array run(void (CholeskyPlan::*job)(Args) const, Args args, std::string_view variant = {}) {
    const auto plan = find_plan(
        site, caulk_cholesky_desc{.dtype = first.type->code, .n = n, .max_batch = planned_size(count())},
        variant);
    const Array x = b ? empty(with({n, right_sides}), *first.type) : Array{};
    args.stream = stream;
    args.batch = count();
    args.right_sides = right_sides;
    if (right_sides != 0) {
      args.b = place(b, {n, right_sides}).template view<caulk_const_matrices>();
      args.x = place(x, {n, right_sides}).template view<caulk_matrices>();
    }
    args.workspace_bytes = plan->info().workspace_bytes;
    args.workspace = workspace(args.workspace_bytes);
    const WithoutGil without_gil;
    ((*plan).*job)(args);
    return x;
  }

  const Array b;
  const int64_t n, right_sides;
};

nb::object cholesky(const Library& library, const nb::tuple& arrays, bool symmetrizes, bool is_upper,
                    std::string_view variant) {
  Systems call(library, "a", arrays[0], arrays[2]);
  const Array a = call.first;
  const Type& real =
      a.type->code == CAULK_F32 || a.type->code == CAULK_C64 ? type_named("float32") : type_named("float64");
  const Array jitter = call.read({"jitter"}, arrays[1], real);
  call.broadcast(jitter, 0);
  const Shape batch = call.with({});
  const Array factor = call.empty(call.with({call.n, call.n}), *a.type);
  const Array log_determinants = call.b ? call.empty(batch, real) : Array{};
  const Array statuses = call.empty(batch, type_named("int32"));
  caulk_cholesky_options options = CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE;
  if (symmetrizes) options |= CAULK_CHOLESKY_SYMMETRIZE;
  // The transpose of a Hermitian matrix is its conjugate, whose lower factor is the transpose of U.
  const Array x = call.run(
      &CholeskyPlan::factor,
      caulk_cholesky_factor_args{
          .a = call.place(a, {call.n, call.n}).view<caulk_const_matrices>(is_upper),
          .factor = call.place(factor, {call.n, call.n}).view<caulk_matrices>(is_upper),
          .options = options,
          .jitters = !jitter || std::ranges::equal(jitter.shape, batch) ? call.dense_data(jitter)
                                                                        : call.copy(jitter, batch).data,
          .statuses = static_cast<std::int32_t*>(statuses.data),
          .log_determinants = log_determinants.data},
      variant);
  return nb::make_tuple(factor.object, x.or_none(), log_determinants.or_none(), statuses.object);
}

nb::object cholesky_solve(const Library& library, const nb::tuple& arrays, std::string_view variant) {
  Systems call(library, "factor", arrays[0], arrays[1]);
  const caulk_cholesky_solve_args args{
      .factor = call.place(call.first, {call.n, call.n}).view<caulk_const_matrices>()};
  return nb::borrow(call.run(&CholeskyPlan::solve, args, variant).or_none());
}

}  // namespace

void bind_linalg(nb::module_& module) {
  module.def("gemm", gemm).def("cholesky", cholesky).def("cholesky_solve", cholesky_solve);
}

}  // namespace caulk::python
