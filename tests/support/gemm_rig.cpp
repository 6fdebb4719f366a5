#include "support/gemm_rig.hpp"

#include <cmath>
#include <limits>
#include <numbers>
#include <random>
#include <utility>

#include "support/numbers.hpp"

namespace caulk::test {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double epsilon_of(caulk_dtype dtype) {
  if (dtype == CAULK_F16) return 0x1p-10;
  if (dtype == CAULK_BF16) return 0x1p-7;
  return dtype == CAULK_F32 ? 0x1p-23 : 0x1p-52;
}

double activate(caulk_activation activation, double x) {
  switch (activation) {
    case CAULK_ACTIVATION_RELU: return std::max(x, 0.0);
    case CAULK_ACTIVATION_GELU_TANH:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case CAULK_ACTIVATION_SILU: return x / 2 * (1 + std::tanh(x / 2));
    case CAULK_ACTIVATION_SIGMOID: return (1 + std::tanh(x / 2)) / 2;
    case CAULK_ACTIVATION_TANH: return std::tanh(x);
    default: return x;
  }
}

bool has_contiguous_rows(const GemmCase& c, caulk_transpose transpose) {
  return (c.order == CAULK_ROW_MAJOR) == (transpose == CAULK_NO_TRANSPOSE);
}

}  // namespace

caulk_gemm_desc GemmCase::desc(const char* variant) const {
  const auto matrix = [&](GemmArrays which, int64_t rows, int64_t columns, caulk_transpose transpose) {
    if (!has_contiguous_rows(*this, transpose)) std::swap(rows, columns);
    const int64_t room = which == kC ? 2 * gap : gap;
    const int64_t stride = (shared & which) != 0 ? 0 : rows * (columns + room) + room;
    return caulk_gemm_matrix{columns + room, (pointed & which) != 0 ? CAULK_BATCH_OF_POINTERS : stride,
                             which == kA || which == kB ? types.input : types.output};
  };
  const int64_t biases = bias == CAULK_GEMM_BIAS_PER_ROW ? m : n;
  return {.struct_size = sizeof(caulk_gemm_desc),
          .m = m,
          .n = n,
          .k = k,
          .batch = batch,
          .order = order,
          .transpose_a = transpose_a,
          .transpose_b = transpose_b,
          .math = types.math,
          .a = matrix(kA, m, k, transpose_a),
          .b = matrix(kB, k, n, transpose_b),
          .c = in_place ? caulk_gemm_matrix{} : matrix(kC, m, n, CAULK_NO_TRANSPOSE),
          .d = matrix(kD, m, n, CAULK_NO_TRANSPOSE),
          .activation = activation,
          .bias = bias,
          .bias_batch_stride = (shared & kBias) != 0 ? 0 : biases + gap,
          .max_scratch_bytes = max_scratch_bytes,
          .variant = variant};
}

std::ostream& operator<<(std::ostream& out, const GemmCase& c) {
  return out << "types " << c.types.input << " to " << c.types.output << ", math " << c.types.math << ", m "
             << c.m << ", n " << c.n << ", k " << c.k << ", batch " << c.batch << ", order " << c.order
             << ", transposes " << c.transpose_a << c.transpose_b << ", bias " << c.bias << ", activation "
             << c.activation << ", alpha " << c.alpha << ", beta " << c.beta << ", gap " << c.gap
             << ", shared " << c.shared << ", misaligned " << c.misaligned << ", pointed " << c.pointed
             << ", in place " << c.in_place << ", cap " << c.max_scratch_bytes;
}

GemmRig::GemmRig(const Context& context, const GemmCase& c, int64_t workspace_bytes)
    : workspace(context, workspace_bytes, CAULK_ALIGNMENT), case_(c) {
  GemmCase in_strides = c;
  in_strides.pointed = 0;
  const caulk_gemm_desc desc = in_strides.desc(nullptr);
  const auto strided = [&](const caulk_gemm_matrix& matrix, caulk_transpose transpose) {
    return has_contiguous_rows(c, transpose) ? Placed{{}, matrix.batch_stride, matrix.leading_dimension, 1}
                                             : Placed{{}, matrix.batch_stride, 1, matrix.leading_dimension};
  };
  const bool is_per_row = c.bias == CAULK_GEMM_BIAS_PER_ROW;
  a_ = strided(desc.a, c.transpose_a);
  b_ = strided(desc.b, c.transpose_b);
  c_ = strided(c.in_place ? desc.d : desc.c, CAULK_NO_TRANSPOSE);
  d_ = strided(desc.d, CAULK_NO_TRANSPOSE);
  bias_ = {{}, desc.bias_batch_stride, is_per_row ? 1 : 0, is_per_row ? 0 : 1};
  fill(a_, context, kA, c.m, c.k, c.alpha != 0);
  fill(b_, context, kB, c.k, c.n, c.alpha != 0);
  fill(c_, context, kC, c.m, c.n, c.beta != 0);
  if (!c.in_place) fill(d_, context, kD, c.m, c.n, false);
  if (c.bias != CAULK_GEMM_NO_BIAS) fill(bias_, context, kBias, c.m, c.n, true);
  const auto given = [&](Placed& placed, GemmArrays which) {
    if ((c.pointed & which) == 0) return placed.memory.data();
    const int64_t stride = placed.batch_stride * bytes_of(which <= kB ? c.types.input : c.types.output);
    std::vector<std::byte*> pointers(c.batch);
    for (int64_t index = 0; index < c.batch; ++index) pointers[index] = placed.memory.data() + index * stride;
    placed.pointers = Guarded(context, std::as_bytes(std::span(pointers)));
    return placed.pointers.data();
  };
  std::byte* d = given(c.in_place ? c_ : d_, kD);
  args = {.struct_size = sizeof(args),
          .alpha = c.alpha,
          .beta = c.beta,
          .a = given(a_, kA),
          .b = given(b_, kB),
          .c = c.in_place ? d : given(c_, kC),
          .d = d,
          .bias = bias_.memory.data(),
          .workspace = workspace.data(),
          .workspace_bytes = workspace_bytes};
}

void GemmRig::fill(Placed& placed, const Context& context, GemmArrays which, int64_t rows, int64_t columns,
                   bool is_read) const {
  if (case_.batch == 0 || rows == 0 || columns == 0) return;
  const caulk_dtype dtype = which == kA || which == kB ? case_.types.input : case_.types.output;
  // Sums then stay where the activations bend.
  const double scale = which == kA ? 4 / std::sqrt(static_cast<double>(columns)) : 1;
  std::mt19937 random(which);
  std::uniform_real_distribution<double> uniform(-1, 1);
  placed.values.assign(placed.position(case_.batch - 1, rows - 1, columns - 1) + 1, kNan);
  for (int64_t element = 0; is_read && element < case_.batch * rows * columns; ++element) {
    const double drawn = uniform(random);
    placed.values[placed.position(element / columns / rows, element / columns % rows, element % columns)] =
        case_.integers ? std::round(2 * drawn) : rounded(dtype, scale * drawn);
  }
  placed.memory =
      Guarded(context, dtype, placed.values, (case_.misaligned & which) != 0 ? bytes_of(dtype) : 0);
}

Values GemmRig::result() const {
  const Placed& placed = case_.in_place ? c_ : d_;
  Values stored = placed.memory.values(case_.types.output);
  Values dense(case_.batch * case_.m * case_.n);
  for (int64_t e = 0; e < std::ssize(dense); ++e) {
    dense[e] = std::exchange(
        stored[placed.position(e / case_.n / case_.m, e / case_.n % case_.m, e % case_.n)], kNan);
  }
  EXPECT_TRUE(std::ranges::all_of(stored, [](double x) { return std::isnan(x); })) << "a gap was written";
  workspace.check_guards();
  return dense;
}

GemmRig::Expectation GemmRig::expected(int64_t index, int64_t i, int64_t j) const {
  double sum = 0;
  double magnitudes = 0;
  for (int64_t term = 0; args.alpha != 0 && term < case_.k; ++term) {
    const double product = args.alpha * a_.at(index, i, term) * b_.at(index, term, j);
    sum += product;
    magnitudes += std::abs(product);
  }
  const double c = args.beta != 0 ? args.beta * c_.at(index, i, j) : 0;
  const double bias = case_.bias != CAULK_GEMM_NO_BIAS ? bias_.at(index, i, j) : 0;
  const double value = activate(case_.activation, sum + c + bias);
  if (case_.integers) return {value, 0};

  const auto [input, output, math] = case_.types;
  const double wide_epsilon = epsilon_of(input == CAULK_F64 ? CAULK_F64 : CAULK_F32);
  const double tf32_epsilon = math == CAULK_MATH_ALLOW_TF32 ? 0x1p-9 : 0;
  // Rounding errors add up as a random walk, and those of tensor cores, which truncate, a little faster.
  const double summing =
      ((4 + std::sqrt(static_cast<double>(case_.k))) * wide_epsilon + tf32_epsilon) * magnitudes;
  // A follow-up kernel reads what was already rounded to the output's type.
  const double storing =
      (epsilon_of(output) + 2 * wide_epsilon + tf32_epsilon) * (std::abs(sum) + std::abs(c) + std::abs(bias));
  const double activating =
      case_.activation > CAULK_ACTIVATION_RELU ? epsilon_of(output) / 2 + 4 * wide_epsilon : 0;
  constexpr double kSteepest = 1.2;  // of any activation
  return {value, kSteepest * (summing + storing) + activating * (1 + std::abs(value)) +
                     (output == CAULK_F16 ? 0x1p-24 : 0)};
}

void GemmRig::expect_right() const {
  const Values got = result();
  for (int64_t e = 0; e < std::ssize(got); ++e) {
    const auto [value, tolerance] = expected(e / case_.n / case_.m, e / case_.n % case_.m, e % case_.n);
    ASSERT_NEAR(got[e], value, tolerance) << "element " << e << " of " << case_;
  }
}

void GemmTest::SetUp() {
  TargetTest::SetUp();
  if (!IsSkipped() && !takes({})) GTEST_SKIP() << caulk_last_error();
}

bool GemmTest::takes(const GemmCase& c) const {
  const caulk_gemm_desc desc = c.desc(variant());
  return variant() == nullptr || caulk_gemm_check(context().get(), &desc) != CAULK_UNSUPPORTED;
}

Values GemmTest::check(const GemmCase& c) const {
  SCOPED_TRACE(c);
  if (!accepts(c)) return {};
  const GemmPlan plan(context(), c.desc(variant()));
  const GemmRig rig(context(), c, plan.info().workspace_bytes);
  plan.run(rig.args);
  rig.expect_right();
  return rig.result();
}

}  // namespace caulk::test
