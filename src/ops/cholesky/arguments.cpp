#include "ops/cholesky/arguments.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <string_view>
#include <type_traits>

#include "ops/apart.hpp"
#include "ops/regions.hpp"

namespace caulk::cholesky {
namespace {

// What kernels may do with an argument.
enum class Use : std::uint8_t { kRead, kWritten };

// Checks each array as it is added, and at the end that they lie apart.
class Checker {
 public:
  Checker(const Plan& plan, int64_t batch) : plan_(plan), n_(plan.problem.n), batch_(batch) {}

  template <class Args>
  Status begin(const Args& args) {
    CAULK_TRY(check_run_size("batch", batch_, "max_batch", plan_.problem.max_batch));
    return regions_.buffer("workspace", args.workspace, args.workspace_bytes,
                           plan_.kernels->workspace_bytes());
  }

  // An output may be its `twin`, which has been added.
  template <class Matrices>
  Status squares(const char* name, const Matrices& m, const char* twin = nullptr) {
    const int64_t stride = std::max(m.row_stride, m.column_stride);
    if (is_empty() || n_ == 1 || stride <= INT32_MAX) return add(Argument::of(name, m, n_, n_, twin));
    return unsupported(name, " has a row or column stride of ", stride, ", and the most is ", INT32_MAX);
  }

  template <class Args>
  Status sides(const Args& args, bool are_rows = false) {
    CAULK_TRY(check_range("right_sides", args.right_sides, 0, kOverflow));
    if (checked_product(batch_, n_, args.right_sides, plan_.problem.element_bytes()) == kOverflow) {
      return invalid("right_sides is ", args.right_sides, ", which overflows a 64-bit size");
    }
    const int64_t rows = are_rows ? args.right_sides : n_;
    const int64_t columns = are_rows ? n_ : args.right_sides;
    for (const Argument& side :
         {Argument::of("b", args.b, rows, columns), Argument::of("x", args.x, rows, columns, "b")}) {
      if (args.right_sides != 0) {
        CAULK_TRY(add(side));
      } else if (side.is_given() && !is_empty()) {
        return invalid(side.name, " is given, but right_sides is 0");
      }
    }
    return {};
  }

  // A dense array with `count` elements for each of the batch.
  Status each(const char* name, const void* data, int64_t count, int64_t element_bytes, Use use) {
    CAULK_TRY(regions_.array(name, data, batch_ * count, element_bytes));
    plain_[plain_count_++] = {name, Apart::dense(data, batch_ * count, element_bytes), use == Use::kWritten};
    return {};
  }

  // Where the host can read arrays of pointers, each system's own matrices are compared too.
  Status end() const {
    CAULK_TRY(overlaps(kWholeBatch));
    const bool has_pointers =
        std::ranges::any_of(added(), [](const Argument& m) { return m.pointers != nullptr; });
    if (!has_pointers || !plan_.device->is_host()) return {};
    for (int64_t index = 0; index < batch_; ++index) {
      if (!overlaps(index).ok()) return invalid("in system ", index, ", ", last_error().c_str());
    }
    return {};
  }

  [[nodiscard]] bool is_empty() const { return batch_ == 0 || n_ == 0; }

 private:
  static constexpr int64_t kWholeBatch = -1;

  struct Argument : caulk_const_matrices {
    const char* name;
    int64_t rows, columns;
    Use use;
    const char* twin;

    template <class Matrices>
    static Argument of(const char* name, const Matrices& m, int64_t rows, int64_t columns,
                       const char* twin = nullptr) {
      return {{m.data, m.pointers, m.batch_stride, m.row_stride, m.column_stride},   name, rows, columns,
              std::is_same_v<Matrices, caulk_matrices> ? Use::kWritten : Use::kRead, twin};
    }

    [[nodiscard]] bool is_given() const { return data != nullptr || pointers != nullptr; }
  };

  [[nodiscard]] std::span<const Argument> added() const { return std::span(matrices_).first(matrix_count_); }

  [[nodiscard]] std::array<Axis, 3> axes_of(const Argument& m) const {
    return {{{"batch_stride", m.data != nullptr ? batch_ : 1, m.batch_stride},
             {"row_stride", m.rows, m.row_stride},
             {"column_stride", m.columns, m.column_stride}}};
  }

  // Two arrays of pointers that overlap name some of the same matrices, so the arrays stand in for those.
  [[nodiscard]] Footprint footprint(const Argument& m, int64_t index) const {
    const int64_t element_bytes = plan_.problem.element_bytes();
    const std::array axes = axes_of(m);
    if (index == kWholeBatch) {
      return m.data != nullptr ? Apart::strided(m.data, axes, element_bytes)
                               : Apart::dense(static_cast<const void*>(m.pointers), batch_, sizeof(void*));
    }
    const void* data = m.data != nullptr
                           ? static_cast<const std::byte*>(m.data) + index * m.batch_stride * element_bytes
                           : m.pointers[index];
    return Apart::strided(data, std::span(axes).subspan(1), element_bytes);
  }

  Status overlaps(int64_t index) const {
    Apart arrays;
    for (const Use use : {Use::kRead, Use::kWritten}) {
      for (const Argument& m : added()) {
        if (m.use == use) CAULK_TRY(arrays.add({m.name, footprint(m, index), use == Use::kWritten, m.twin}));
      }
      for (const Apart::Array& array : std::span(plain_).first(plain_count_)) {
        if (array.is_written == (use == Use::kWritten)) CAULK_TRY(arrays.add(array));
      }
    }
    return {};
  }

  Status add(Argument m) {
    if (is_empty()) return {};
    CAULK_TRY(check_placement(m));
    for (const Argument& input : added()) {
      if (m.twin == nullptr || std::string_view(m.twin) != input.name) continue;
      const bool has_its_shape = m.row_stride == input.row_stride && m.column_stride == input.column_stride;
      const bool is_alike =
          has_its_shape && (m.batch_stride == input.batch_stride || m.data == nullptr || batch_ == 1);
      if (m.data == input.data && m.pointers == input.pointers && !is_alike)
        return invalid(m.name, " is the same array as ", input.name, ", but has other strides");
      if (!has_its_shape) m.twin = nullptr;
    }
    matrices_[matrix_count_++] = m;
    return {};
  }

  Status check_placement(const Argument& m) const {
    const char* name = m.name;
    if (!m.is_given()) return invalid(name, " is null");
    if (m.data != nullptr && m.pointers != nullptr) return invalid(name, " has both data and pointers");
    const std::array given = axes_of(m);
    std::array axes = given;
    CAULK_TRY(regions_.array(name, static_cast<const void*>(m.pointers), batch_, sizeof(void*)));
    CAULK_TRY(
        regions_.strided(name, m.data, axes, plan_.problem.element_bytes(), plan_.problem.real_bytes()));
    if (m.use == Use::kWritten && !are_nested(axes)) {
      return invalid(name, " has batch_stride ", m.batch_stride, ", row_stride ", m.row_stride,
                     " and column_stride ", m.column_stride, ", so its elements overlap");
    }
    for (const Axis& axis : std::span(given).subspan(1)) {
      if (axis.stride == 0 && axis.count > 1)
        return invalid(name, ".", axis.stride_name, " is 0, but only a batch_stride may be");
    }
    if (m.pointers == nullptr || !plan_.device->is_host()) return {};
    const auto* missing = std::find(m.pointers, m.pointers + batch_, nullptr);
    return missing == m.pointers + batch_ ? Status{}
                                          : invalid(name, ".pointers[", missing - m.pointers, "] is null");
  }

  const Plan& plan_;
  int64_t n_, batch_;
  Regions regions_;
  std::array<Argument, 4> matrices_;
  std::array<Apart::Array, 4> plain_;
  std::size_t matrix_count_ = 0, plain_count_ = 0;
};

template <class Args>
Status check_options(const Args& args, uint32_t known) {
  if ((args.options & ~known) != 0) return invalid("options is ", args.options, ", which has an unknown bit");
  return args.reserved == 0 ? Status{} : unsupported("reserved is ", args.reserved, ", but must be 0");
}

Status check_gaussian(const Problem& problem) {
  return problem.is_complex() ? unsupported("a Gaussian's density takes fp32 and fp64") : Status{};
}

}  // namespace

Status check_arguments(const Plan& plan, const caulk_cholesky_factor_args& args) {
  const int64_t real_bytes = plan.problem.real_bytes();
  Checker checker(plan, args.batch);
  CAULK_TRY(checker.begin(args));
  CAULK_TRY(check_options(
      args, CAULK_CHOLESKY_SYMMETRIZE | CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE | CAULK_CHOLESKY_NAN_ON_FAILURE));
  const double largest =
      real_bytes == 4 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
  if (!(std::abs(args.jitter) <= largest))
    return invalid("jitter is ", args.jitter, ", but must be finite in the matrices' type");
  if (args.log_densities != nullptr) {
    CAULK_TRY(check_gaussian(plan.problem));
    if (args.right_sides != 1)
      return invalid("log_densities is given, but right_sides is ", args.right_sides, ", not 1");
  }
  CAULK_TRY(checker.squares("a", args.a));
  CAULK_TRY(checker.squares("factor", args.factor, "a"));
  CAULK_TRY(checker.sides(args));
  CAULK_TRY(checker.each("jitters", args.jitters, 1, real_bytes, Use::kRead));
  CAULK_TRY(checker.each("statuses", args.statuses, 1, sizeof(int32_t), Use::kWritten));
  CAULK_TRY(checker.each("log_determinants", args.log_determinants, 1, real_bytes, Use::kWritten));
  CAULK_TRY(checker.each("log_densities", args.log_densities, 1, real_bytes, Use::kWritten));
  return checker.end();
}

Status check_arguments(const Plan& plan, const caulk_cholesky_solve_args& args) {
  Checker checker(plan, args.batch);
  CAULK_TRY(checker.begin(args));
  CAULK_TRY(checker.squares("factor", args.factor));
  CAULK_TRY(checker.sides(args));
  return checker.end();
}

Status check_arguments(const Plan& plan, const caulk_triangular_solve_args& args) {
  Checker checker(plan, args.batch);
  CAULK_TRY(checker.begin(args));
  CAULK_TRY(check_options(args, CAULK_TRIANGULAR_RIGHT | CAULK_TRIANGULAR_TRANSPOSE |
                                    CAULK_TRIANGULAR_CONJUGATE | CAULK_TRIANGULAR_UNIT_DIAGONAL));
  CAULK_TRY(checker.squares("factor", args.factor));
  CAULK_TRY(checker.sides(args, (args.options & CAULK_TRIANGULAR_RIGHT) != 0));
  return checker.end();
}

Status check_arguments(const Plan& plan, const caulk_cholesky_inverse_args& args) {
  Checker checker(plan, args.batch);
  CAULK_TRY(checker.begin(args));
  CAULK_TRY(checker.squares("factor", args.factor));
  CAULK_TRY(checker.squares("inverse", args.inverse));
  return checker.end();
}

Status check_arguments(const Plan& plan, const caulk_cholesky_gradient_args& args) {
  Checker checker(plan, args.batch);
  CAULK_TRY(checker.begin(args));
  CAULK_TRY(checker.squares("factor", args.factor));
  CAULK_TRY(checker.squares("d_factor", args.d_factor));
  CAULK_TRY(checker.squares("da", args.da));
  return checker.end();
}

Status check_arguments(const Plan& plan, const caulk_gaussian_gradient_args& args) {
  const int64_t real_bytes = plan.problem.real_bytes();
  Checker checker(plan, args.batch);
  CAULK_TRY(checker.begin(args));
  CAULK_TRY(check_gaussian(plan.problem));
  if (checker.is_empty()) return {};
  CAULK_TRY(checker.squares("factor", args.factor));
  CAULK_TRY(checker.squares("da", args.da));
  CAULK_TRY(check_not_null("x", args.x));
  CAULK_TRY(check_not_null("d_log_densities", args.d_log_densities));
  CAULK_TRY(checker.each("x", args.x, plan.problem.n, real_bytes, Use::kRead));
  CAULK_TRY(checker.each("d_log_densities", args.d_log_densities, 1, real_bytes, Use::kRead));
  CAULK_TRY(checker.each("db", args.db, plan.problem.n, real_bytes, Use::kWritten));
  return checker.end();
}

}  // namespace caulk::cholesky
