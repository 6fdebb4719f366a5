#include "support/cholesky_rig.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "support/numbers.hpp"

namespace caulk::test {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool is_in_triangle(const CholeskyCase& c, int64_t i, int64_t j) {
  return c.triangle == CAULK_LOWER ? i >= j : i <= j;
}

}  // namespace

CholeskyRig::CholeskyRig(const Context& context, const char* variant, const CholeskyCase& c,
                         const CholeskyInputs& inputs)
    : plan(context, c.desc(variant)),
      context_(context),
      c_(c),
      jitters_(context, c.real_dtype(), inputs.jitters),
      workspace_(context, plan.info().workspace_bytes, CAULK_ALIGNMENT) {
  std::vector<Dense> given = inputs.a;
  for (Dense& a : given) {
    for (int64_t i = 0; i < c.n * c.n && (c.options & CAULK_CHOLESKY_SYMMETRIZE) == 0; ++i) {
      if (!is_in_triangle(c, i / c.n, i % c.n)) a.entries[i] = {kNan, kNan};
    }
  }
  const Placed& a = place(c.input, c.n, given);
  const Placed& b = place(c.input, c.right_sides, inputs.b);
  factor_ = c.is_in_place ? &a : &place(c.output, c.n, {});
  x_ = c.is_in_place ? &b : &place(c.output, c.right_sides, {});
  if (c.reports) {
    statuses_ = Guarded(context, c.batch * 4);
    log_determinants_ = Guarded(context, c.batch * bytes_of(c.real_dtype()));
  }
  args = {.struct_size = sizeof(args),
          .batch = c.batch,
          .a = as_const(a.view),
          .factor = factor_->view,
          .options = c.options,
          .jitter = c.jitter,
          .jitters = jitters_.data(),
          .statuses = reinterpret_cast<std::int32_t*>(statuses_.data()),
          .log_determinants = log_determinants_.data(),
          .right_sides = c.right_sides,
          .b = c.right_sides != 0 ? as_const(b.view) : caulk_const_matrices{},
          .x = c.right_sides != 0 ? x_->view : caulk_matrices{},
          .workspace = workspace_.data(),
          .workspace_bytes = workspace_.bytes()};
}

CholeskyResults CholeskyRig::run() const {
  caulk_cholesky_factor_args first = args;
  if (c_.solves_apart) {
    first.right_sides = 0;
    first.b = {};
    first.x = {};
  }
  plan.factor(first);
  if (c_.solves_apart) {
    plan.solve({.stream = args.stream,
                .batch = args.batch,
                .factor = as_const(args.factor),
                .right_sides = args.right_sides,
                .b = args.b,
                .x = args.x,
                .workspace = args.workspace,
                .workspace_bytes = args.workspace_bytes});
  }
  return results();
}

CholeskyResults CholeskyRig::results() const {
  workspace_.check_guards();
  CholeskyResults results{.x = fetch(*x_), .log_determinants = log_determinants_.values(c_.real_dtype())};
  const Bytes statuses = statuses_.contents();
  results.statuses.resize(statuses.size() / 4);
  std::ranges::copy(statuses, std::as_writable_bytes(std::span(results.statuses)).begin());

  const bool zeroes = (c_.options & CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE) != 0;
  const bool held_input = c_.is_in_place && (c_.options & CAULK_CHOLESKY_SYMMETRIZE) != 0;
  int64_t wrong_outside = 0;
  for (const Dense& stored : fetch(*factor_)) {
    Dense& lower = results.factors.emplace_back(Dense{c_.n, c_.n});
    for (int64_t i = 0; i < c_.n; ++i) {
      for (int64_t j = 0; j < c_.n; ++j) {
        if (!is_in_triangle(c_, i, j)) {
          wrong_outside +=
              (zeroes ? stored(i, j) == 0.0 : std::isnan(stored(i, j).real()) != held_input) ? 0 : 1;
        } else if (c_.triangle == CAULK_LOWER) {
          lower(i, j) = stored(i, j);
        } else {
          lower(j, i) = std::conj(stored(i, j));
        }
      }
    }
  }
  EXPECT_EQ(wrong_outside, 0) << "entries of the other triangle";
  return results;
}

std::vector<Bytes> CholeskyRig::snapshot() const {
  return {factor_->memory.contents(), x_->memory.contents(), statuses_.contents(),
          log_determinants_.contents(), workspace_.contents()};
}

// Pointers go to the matrices from last to first. With gaps, nothing is aligned to more than a real number.
const CholeskyRig::Placed& CholeskyRig::place(Storage storage, int64_t columns,
                                              const std::vector<Dense>& matrices) {
  Placed& p = placed_.emplace_back();
  p.columns = columns;
  p.is_reversed = storage == Storage::kPointers;
  p.view = {nullptr, nullptr, c_.n * columns, columns, 1};
  if (storage == Storage::kColumnMajor) p.view = {nullptr, nullptr, c_.n * columns, 1, c_.n};
  if (storage == Storage::kPointers) p.view = {nullptr, nullptr, (c_.n + 1) * columns, 1, c_.n + 1};
  if (storage == Storage::kGapped)
    p.view = {nullptr, nullptr, c_.n * (2 * columns + 3) + 1, 2 * columns + 3, 2};

  const int64_t real_bytes = bytes_of(c_.real_dtype());
  const int64_t bytes = real_bytes * (c_.is_complex() ? 2 : 1);
  Bytes contents(c_.batch * p.view.batch_stride * bytes, kUnwritten);
  for (int64_t index = 0; index < std::ssize(matrices); ++index) {
    for (int64_t i = 0; i < c_.n * columns; ++i) {
      std::byte* to = &contents[position(p, index, i / columns, i % columns) * bytes];
      encode(c_.real_dtype(), matrices[index].entries[i].real(), to);
      if (c_.is_complex()) encode(c_.real_dtype(), matrices[index].entries[i].imag(), to + real_bytes);
    }
  }
  p.memory = Guarded(context_, contents, storage == Storage::kGapped ? real_bytes : 0);
  p.view.data = p.memory.data();
  if (storage == Storage::kPointers) {
    std::vector<void*> pointers(c_.batch);
    for (int64_t index = 0; index < c_.batch; ++index)
      pointers[index] = p.memory.data() + position(p, index, 0, 0) * bytes;
    p.pointers = Guarded(context_, std::as_bytes(std::span(pointers)));
    p.view.data = nullptr;
    p.view.pointers = reinterpret_cast<void* const*>(p.pointers.data());
  }
  return p;
}

int64_t CholeskyRig::position(const Placed& p, int64_t index, int64_t i, int64_t j) const {
  return (p.is_reversed ? c_.batch - 1 - index : index) * p.view.batch_stride + i * p.view.row_stride +
         j * p.view.column_stride;
}

std::vector<Dense> CholeskyRig::fetch(const Placed& p) const {
  const int64_t real_bytes = bytes_of(c_.real_dtype());
  const int64_t bytes = real_bytes * (c_.is_complex() ? 2 : 1);
  Bytes contents = p.memory.contents();
  std::vector<Dense> matrices(c_.batch, Dense{c_.n, p.columns});
  for (int64_t index = 0; index < c_.batch; ++index) {
    for (int64_t i = 0; i < c_.n * p.columns; ++i) {
      std::byte* from = &contents[position(p, index, i / p.columns, i % p.columns) * bytes];
      matrices[index].entries[i] = {decode(c_.real_dtype(), from),
                                    c_.is_complex() ? decode(c_.real_dtype(), from + real_bytes) : 0};
      std::fill_n(from, bytes, kUnwritten);
    }
  }
  EXPECT_EQ(std::ranges::count(contents, kUnwritten), std::ssize(contents)) << "a gap was written";
  return matrices;
}

void CholeskyTest::SetUp() {
  TargetTest::SetUp();
  if (!IsSkipped() && !takes({})) GTEST_SKIP() << caulk_last_error();
}

bool CholeskyTest::takes(const CholeskyCase& c) const {
  const caulk_cholesky_desc desc = c.desc(variant());
  return variant() == nullptr || caulk_cholesky_check(context().get(), &desc) != CAULK_UNSUPPORTED;
}

void CholeskyTest::check(const CholeskyCase& c) const {
  if (!accepts(c)) return;
  SCOPED_TRACE(c);
  const CholeskyInputs inputs = draw_inputs(c);
  const CholeskyResults results = run(c, inputs);
  for (int64_t index = 0; index < c.batch && !HasFailure(); ++index) expect_solved(c, inputs, results, index);
}

}  // namespace caulk::test
