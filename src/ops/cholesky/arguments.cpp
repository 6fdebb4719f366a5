#include "ops/cholesky/arguments.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <type_traits>

#include "ops/apart.hpp"
#include "ops/regions.hpp"

namespace caulk::cholesky {
namespace {

constexpr uint32_t kKnownOptions =
    CAULK_CHOLESKY_SYMMETRIZE | CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE | CAULK_CHOLESKY_NAN_ON_FAILURE;

class Checker {
 public:
  Checker(const Plan& plan, int64_t batch) : plan_(plan), n_(plan.problem.n), batch_(batch) {}

  template <class Args>
  Status common(const Args& args) {
    CAULK_TRY(check_run_size("batch", batch_, "max_batch", plan_.problem.max_batch));
    CAULK_TRY(check_range("right_sides", args.right_sides, 0, kOverflow));
    CAULK_TRY(
        regions_.buffer("workspace", args.workspace, args.workspace_bytes, plan_.kernels->workspace_bytes()));
    CAULK_TRY(squares("factor", args.factor));
    if (checked_product(batch_, n_, args.right_sides, plan_.problem.element_bytes()) == kOverflow) {
      return invalid("right_sides is ", args.right_sides, ", which overflows a 64-bit size");
    }
    if (args.right_sides == 0) {
      const bool has_sides = is_given(args.b) || is_given(args.x);
      if (!has_sides || is_empty()) return {};
      return invalid(is_given(args.b) ? "b" : "x", " is given, but right_sides is 0");
    }
    CAULK_TRY(matrices("b", args.b, args.right_sides));
    CAULK_TRY(matrices("x", args.x, args.right_sides));
    return alike_if_shared("x", args.x, "b", args.b);
  }

  Status factoring(const caulk_cholesky_factor_args& args) const {
    if ((args.options & ~kKnownOptions) != 0)
      return invalid("options is ", args.options, ", which has an unknown bit");
    if (args.reserved != 0) return unsupported("reserved is ", args.reserved, ", but must be 0");
    const double largest = plan_.problem.real_bytes() == 4 ? std::numeric_limits<float>::max()
                                                           : std::numeric_limits<double>::max();
    if (!(std::abs(args.jitter) <= largest))
      return invalid("jitter is ", args.jitter, ", but must be finite in the matrices' type");
    CAULK_TRY(squares("a", args.a));
    CAULK_TRY(alike_if_shared("factor", args.factor, "a", args.a));
    CAULK_TRY(regions_.array("jitters", args.jitters, batch_, plan_.problem.real_bytes()));
    CAULK_TRY(regions_.array("log_determinants", args.log_determinants, batch_, plan_.problem.real_bytes()));
    return regions_.array("statuses", args.statuses, batch_, sizeof(int32_t));
  }

  // Where the host can read arrays of pointers, each system's own matrices are compared too.
  template <class Args>
  Status overlaps(const Args& args) const {
    CAULK_TRY(overlaps_of(args, kWholeBatch));
    bool has_pointers =
        args.factor.pointers != nullptr || args.b.pointers != nullptr || args.x.pointers != nullptr;
    if constexpr (kFactors<Args>) has_pointers = has_pointers || args.a.pointers != nullptr;
    if (!has_pointers || is_empty() || !plan_.device->is_host()) return {};
    for (int64_t index = 0; index < batch_; ++index) {
      if (!overlaps_of(args, index).ok()) return invalid("in system ", index, ", ", last_error().c_str());
    }
    return {};
  }

 private:
  static constexpr int64_t kWholeBatch = -1;

  template <class Args>
  static constexpr bool kFactors = std::is_same_v<Args, caulk_cholesky_factor_args>;

  template <class Matrices>
  static bool is_given(const Matrices& m) {
    return m.data != nullptr || m.pointers != nullptr;
  }

  template <class Matrices>
  [[nodiscard]] std::array<Axis, 3> axes_of(const Matrices& m, int64_t columns) const {
    return {{{"batch_stride", m.data != nullptr ? batch_ : 1, m.batch_stride},
             {"row_stride", n_, m.row_stride},
             {"column_stride", columns, m.column_stride}}};
  }

  // Two arrays of pointers that overlap name some of the same matrices, so the arrays stand in for those.
  template <class Matrices>
  [[nodiscard]] Footprint footprint(const Matrices& m, int64_t columns, int64_t index) const {
    if (is_empty() || columns == 0) return {};
    const int64_t element_bytes = plan_.problem.element_bytes();
    const std::array axes = axes_of(m, columns);
    if (index == kWholeBatch) {
      return m.data != nullptr ? Apart::strided(m.data, axes, element_bytes)
                               : Apart::dense(static_cast<const void*>(m.pointers), batch_, sizeof(void*));
    }
    const void* data = m.data != nullptr
                           ? static_cast<const std::byte*>(m.data) + index * m.batch_stride * element_bytes
                           : m.pointers[index];
    return Apart::strided(data, std::span(axes).subspan(1), element_bytes);
  }

  template <class Args>
  Status overlaps_of(const Args& args, int64_t index) const {
    // An output may be its input only where the two have the same strides.
    const auto twin = [](const char* name, const auto& output, const auto& input) {
      return output.row_stride == input.row_stride && output.column_stride == input.column_stride ? name
                                                                                                  : nullptr;
    };
    Apart arrays;
    CAULK_TRY(arrays.input("b", footprint(args.b, args.right_sides, index)));
    if constexpr (kFactors<Args>) {
      const int64_t real_bytes = plan_.problem.real_bytes();
      CAULK_TRY(arrays.input("a", footprint(args.a, n_, index)));
      CAULK_TRY(arrays.input("jitters", Apart::dense(args.jitters, batch_, real_bytes)));
      CAULK_TRY(arrays.output("factor", footprint(args.factor, n_, index), twin("a", args.factor, args.a)));
      CAULK_TRY(arrays.output("statuses", Apart::dense(args.statuses, batch_, sizeof(int32_t))));
      CAULK_TRY(arrays.output("log_determinants", Apart::dense(args.log_determinants, batch_, real_bytes)));
    } else {
      CAULK_TRY(arrays.input("factor", footprint(args.factor, n_, index)));
    }
    return arrays.output("x", footprint(args.x, args.right_sides, index), twin("b", args.x, args.b));
  }

  [[nodiscard]] bool is_empty() const { return batch_ == 0 || n_ == 0; }

  template <class Matrices>
  Status matrices(const char* name, const Matrices& m, int64_t columns) const {
    if (is_empty()) return {};
    if (!is_given(m)) return invalid(name, " is null");
    if (m.data != nullptr && m.pointers != nullptr) return invalid(name, " has both data and pointers");
    const std::array given = axes_of(m, columns);
    std::array axes = given;
    CAULK_TRY(regions_.array(name, static_cast<const void*>(m.pointers), batch_, sizeof(void*)));
    CAULK_TRY(
        regions_.strided(name, m.data, axes, plan_.problem.element_bytes(), plan_.problem.real_bytes()));
    if (std::is_same_v<Matrices, caulk_matrices> && !are_nested(axes)) {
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

  template <class Matrices>
  Status squares(const char* name, const Matrices& m) const {
    const int64_t stride = std::max(m.row_stride, m.column_stride);
    if (is_empty() || n_ == 1 || stride <= INT32_MAX) return matrices(name, m, n_);
    return unsupported(name, " has a row or column stride of ", stride, ", and the most is ", INT32_MAX);
  }

  template <class Matrices>
  static bool starts_together(const caulk_matrices& output, const Matrices& input) {
    return output.data == input.data && output.pointers == input.pointers;
  }

  Status alike_if_shared(const char* output_name, const caulk_matrices& output, const char* input_name,
                         const caulk_const_matrices& input) const {
    const bool is_alike =
        output.row_stride == input.row_stride && output.column_stride == input.column_stride &&
        (output.batch_stride == input.batch_stride || output.data == nullptr || batch_ == 1);
    if (is_empty() || is_alike || !starts_together(output, input)) return {};
    return invalid(output_name, " is the same array as ", input_name, ", but has other strides");
  }

  const Plan& plan_;
  int64_t n_, batch_;
  Regions regions_;
};

}  // namespace

Status check_arguments(const Plan& plan, const caulk_cholesky_factor_args& args) {
  Checker checker(plan, args.batch);
  CAULK_TRY(checker.common(args));
  CAULK_TRY(checker.factoring(args));
  return checker.overlaps(args);
}

Status check_arguments(const Plan& plan, const caulk_cholesky_solve_args& args) {
  Checker checker(plan, args.batch);
  CAULK_TRY(checker.common(args));
  return checker.overlaps(args);
}

}  // namespace caulk::cholesky
