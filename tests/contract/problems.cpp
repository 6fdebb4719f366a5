#include "contract/problems.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <stdexcept>
#include <vector>

namespace caulk::test {
namespace {

using std::int64_t;

constexpr int64_t kMostRows = 4096;
constexpr int64_t kInputBytes = int64_t{8} << 20;
constexpr int64_t kOutputBytes = int64_t{192} << 20;
constexpr int64_t kWidestElement = 16;

class Dice {
 public:
  explicit Dice(std::uint32_t seed) : engine_(seed * 2654435761U + 1) {}

  int32_t between(int64_t least, int64_t most) {
    return static_cast<int32_t>(least + engine_() / 16 % (most - least + 1));
  }
  bool one_in(int64_t chances) { return between(1, chances) == 1; }

 private:
  std::minstd_rand engine_;
};

class Outputs {
 public:
  explicit Outputs(const Arena& arena) : start_(static_cast<std::byte*>(arena.outputs.data())) {}

  std::byte* bytes(int64_t count) {
    std::byte* taken = start_ + used_;
    used_ += (count / 256 + 1) * 256;
    if (used_ > kOutputBytes) throw std::length_error("the problem is too large for the arena");
    return taken;
  }
  std::byte* elements(int64_t count) { return bytes(count * kWidestElement); }

 private:
  std::byte* start_;
  int64_t used_ = 0;
};

template <class Desc, class Plan, class Info, auto kCreate, auto kGetInfo, auto kDestroy>
class Planned : public Problem {
 public:
  caulk_status plan(const caulk_context* context) final {
    const caulk_status status = kCreate(context, &desc, handle.put());
    return status == CAULK_OK ? kGetInfo(handle.get(), &info) : status;
  }
  [[nodiscard]] bool has_plan() const final { return static_cast<bool>(handle); }
  void destroy_plan() final { handle.reset(); }

 protected:
  Desc desc{.struct_size = sizeof(Desc)};
  Info info{.struct_size = sizeof(Info)};
  Guard<Plan*, kDestroy> handle;
};

// Two layers with dropout between them, on fewer steps and rows than the plan's.
class Network final : public Planned<caulk_rnn_desc, caulk_rnn_plan, caulk_rnn_plan_info,
                                     caulk_rnn_plan_create, caulk_rnn_plan_get_info, caulk_rnn_plan_destroy> {
 public:
  Network(const char* variant, Dice dice, int64_t size) {
    desc.variant = variant;
    desc.cell = dice.between(CAULK_RNN_LSTM, CAULK_RNN_RELU);
    desc.dtype = dice.between(CAULK_F32, CAULK_F64);
    desc.mode = dice.between(CAULK_RNN_INFERENCE, CAULK_RNN_TRAINING_LEAN);
    desc.direction = dice.between(CAULK_RNN_FORWARD, CAULK_RNN_BIDIRECTIONAL);
    desc.math = dice.between(CAULK_MATH_STRICT, CAULK_MATH_ALLOW_TF32);
    desc.input_size = dice.between(1, size);
    desc.hidden_size = dice.between(2, size);
    if (desc.cell == CAULK_RNN_LSTM && dice.one_in(3)) desc.projection_size = desc.hidden_size - 1;
    desc.layers = 2;
    desc.max_steps = dice.between(1, 3);
    desc.max_batch = dice.between(1, size / 2);
    steps_ = dice.between(1, desc.max_steps);
    batch_ = dice.between(1, desc.max_batch);
    is_ragged_ = dice.one_in(2);
    defers_ = dice.one_in(2);
    prepares_ = desc.input_size % 3 == 0;
    if (desc.mode == CAULK_RNN_INFERENCE && desc.direction == CAULK_RNN_FORWARD && dice.one_in(2)) {
      desc.mode = CAULK_RNN_STEPPING;
      prepares_ = true;
    }
    dropout_ = {.probability = 0.25, .seed = static_cast<std::uint64_t>(dice.between(0, 1000))};
  }

  [[nodiscard]] caulk_status run(const Arena& arena) const override {
    const void* in = arena.inputs.data();
    Outputs out(arena);
    const int64_t directions = desc.direction == CAULK_RNN_BIDIRECTIONAL ? 2 : 1;
    const int64_t width = directions * (desc.projection_size != 0 ? desc.projection_size : desc.hidden_size);
    const auto sequence = [&](int64_t row) {
      return caulk_sequence{out.elements(steps_ * batch_ * row), batch_ * row, row};
    };
    const auto state = [&] { return out.elements(desc.layers * directions * batch_ * desc.hidden_size); };

    int64_t parameters = 0;
    std::array<caulk_rnn_weights, 4> weights{};
    std::array<caulk_rnn_weight_gradients, 4> gradients{};
    check(caulk_rnn_flat_size(&desc, &parameters));
    check(caulk_rnn_flat_weights(&desc, CAULK_RNN_FLAT_NATIVE, in, weights.data(), 2 * directions));
    check(caulk_rnn_flat_weight_gradients(&desc, CAULK_RNN_FLAT_NATIVE, out.elements(parameters),
                                          gradients.data(), 2 * directions));

    caulk_rnn_forward_args f{.struct_size = sizeof(f), .steps = steps_, .batch = batch_};
    if (prepares_) {
      const caulk_rnn_prepare_args args{sizeof(args),        nullptr,
                                        weights.data(),      out.bytes(info.prepared_bytes),
                                        info.prepared_bytes, &f.prepared};
      if (const caulk_status status = caulk_rnn_prepare_weights(handle.get(), &args); status != CAULK_OK)
        return status;
    } else {
      f.weights = weights.data();
    }
    f.x = {in, batch_ * desc.input_size, desc.input_size};
    f.y = sequence(width);
    f.h_initial = in;
    f.h_final = state();
    f.dropout = dropout_;
    if (is_ragged_) {
      f.lengths = static_cast<const int32_t*>(arena.lengths.data());
      f.resets = {in, batch_, 1};
    }
    f.saved_bytes = steps_ * batch_ * info.saved_row_bytes;
    f.saved = desc.mode != CAULK_RNN_INFERENCE ? out.bytes(f.saved_bytes) : nullptr;
    f.workspace_bytes = std::max(info.forward_workspace_bytes, info.backward_workspace_bytes);
    f.workspace = out.bytes(f.workspace_bytes);
    if (desc.mode == CAULK_RNN_STEPPING) return step(f, desc.cell == CAULK_RNN_LSTM ? state() : nullptr);
    caulk_status status = caulk_rnn_forward(handle.get(), &f);
    if (status != CAULK_OK || desc.mode == CAULK_RNN_INFERENCE) return status;

    const caulk_rnn_backward_args b{.struct_size = sizeof(b),
                                    .steps = steps_,
                                    .batch = batch_,
                                    .weights = f.weights,
                                    .x = f.x,
                                    .dy = {in, batch_ * width, width},
                                    .dx = sequence(desc.input_size),
                                    .dh_initial = state(),
                                    .weight_gradients = gradients.data(),
                                    .lengths = f.lengths,
                                    .resets = f.resets,
                                    .dropout = dropout_,
                                    .saved = f.saved,
                                    .saved_bytes = f.saved_bytes,
                                    .workspace = f.workspace,
                                    .workspace_bytes = f.workspace_bytes,
                                    .deferred = defers_ ? out.bytes(info.deferred_bytes) : nullptr,
                                    .deferred_bytes = defers_ ? info.deferred_bytes : 0,
                                    .prepared = f.prepared};
    status = caulk_rnn_backward(handle.get(), &b);
    return status == CAULK_OK && defers_ ? caulk_rnn_backward_weights(handle.get(), &b) : status;
  }

 private:
  caulk_status step(const caulk_rnn_forward_args& f, void* c) const {
    const caulk_rnn_step_args args{sizeof(args), nullptr,   f.batch, f.prepared,  f.x.data,
                                   f.y.data,     f.h_final, c,       f.workspace, f.workspace_bytes};
    return caulk_rnn_step(handle.get(), &args);
  }

  int64_t steps_, batch_;
  bool is_ragged_, defers_, prepares_;
  caulk_dropout dropout_;
};

class Product final
    : public Planned<caulk_gemm_desc, caulk_gemm_plan, caulk_gemm_plan_info, caulk_gemm_plan_create,
                     caulk_gemm_plan_get_info, caulk_gemm_plan_destroy> {
 public:
  Product(const char* variant, Dice dice, int64_t size) {
    desc.variant = variant;
    desc.m = dice.between(1, size);
    desc.n = dice.between(1, size);
    desc.k = dice.between(1, size);
    desc.batch = dice.between(1, 2);
    desc.transpose_a = dice.between(CAULK_NO_TRANSPOSE, CAULK_TRANSPOSE);
    desc.a = desc.b = desc.d = {size, size * size, dice.between(CAULK_F32, CAULK_F64)};
    desc.activation = dice.between(CAULK_ACTIVATION_NONE, CAULK_ACTIVATION_TANH);
    desc.bias = dice.between(CAULK_GEMM_NO_BIAS, CAULK_GEMM_BIAS_PER_ROW);
    if (dice.one_in(3)) desc.max_scratch_bytes = int64_t{1} << 20;
    alpha_ = dice.between(0, 9);
    beta_ = dice.between(0, 2);
    misalignment_ = dice.one_in(4) ? 8 : 0;
  }

  [[nodiscard]] caulk_status run(const Arena& arena) const override {
    const void* in = static_cast<const std::byte*>(arena.inputs.data()) + misalignment_;
    Outputs out(arena);
    const caulk_gemm_args args{.struct_size = sizeof(args),
                               .alpha = alpha_,
                               .beta = beta_,
                               .a = in,
                               .b = in,
                               .c = in,
                               .d = out.elements(desc.batch * desc.d.batch_stride),
                               .bias = desc.bias != CAULK_GEMM_NO_BIAS ? in : nullptr,
                               .workspace = out.bytes(info.workspace_bytes),
                               .workspace_bytes = info.workspace_bytes};
    return caulk_gemm(handle.get(), &args);
  }

 private:
  double alpha_, beta_;
  int64_t misalignment_;
};

class Factoring final
    : public Planned<caulk_cholesky_desc, caulk_cholesky_plan, caulk_cholesky_plan_info,
                     caulk_cholesky_plan_create, caulk_cholesky_plan_get_info, caulk_cholesky_plan_destroy> {
 public:
  Factoring(const char* variant, Dice dice, int64_t size) {
    constexpr std::array kTypes{CAULK_F32, CAULK_F64, CAULK_C64, CAULK_C128};
    desc.variant = variant;
    desc.dtype = kTypes.at(dice.between(0, 3));
    desc.triangle = dice.between(CAULK_LOWER, CAULK_UPPER);
    desc.n = dice.between(1, dice.between(1, size));
    desc.max_batch = dice.between(1, size / 2);
    sides_ = dice.between(1, 10);
    jitter_ = dice.between(-1, 2);  // some fail
    follower_ = dice.between(0, 4);
  }

  [[nodiscard]] caulk_status run(const Arena& arena) const override {
    const void* in = arena.inputs.data();
    const int64_t n = desc.n;
    Outputs out(arena);
    caulk_cholesky_factor_args f{.struct_size = sizeof(f), .batch = desc.max_batch, .jitter = jitter_};
    f.a = {in, nullptr, 0, n, 1};
    f.factor = {out.elements(f.batch * n * n), nullptr, n * n, n, 1};
    f.statuses = reinterpret_cast<int32_t*>(out.elements(f.batch));
    f.log_determinants = out.elements(f.batch);
    f.right_sides = sides_;
    f.b = {in, nullptr, 0, sides_, 1};
    f.x = {out.elements(f.batch * n * sides_), nullptr, n * sides_, sides_, 1};
    f.workspace_bytes = info.workspace_bytes;
    f.workspace = out.bytes(f.workspace_bytes);
    const caulk_cholesky_solve_args s{.struct_size = sizeof(s),
                                      .batch = f.batch,
                                      .factor = {f.factor.data, nullptr, n * n, n, 1},
                                      .right_sides = sides_,
                                      .b = f.b,
                                      .x = f.x,
                                      .workspace = f.workspace,
                                      .workspace_bytes = f.workspace_bytes};
    const caulk_matrices square{out.elements(f.batch * n * n), nullptr, n * n, n, 1};
    const caulk_triangular_solve_args t{sizeof(t), nullptr, f.batch,     s.factor,         sides_,
                                        f.b,       f.x,     f.workspace, f.workspace_bytes};
    const caulk_cholesky_inverse_args i{sizeof(i), nullptr,     f.batch,          s.factor,
                                        square,    f.workspace, f.workspace_bytes};
    const caulk_cholesky_gradient_args g{sizeof(g), nullptr, f.batch,     s.factor,
                                         f.a,       square,  f.workspace, f.workspace_bytes};
    const caulk_gaussian_gradient_args d{sizeof(d), nullptr, f.batch, s.factor,    f.x.data,
                                         in,        square,  nullptr, f.workspace, f.workspace_bytes};
    const caulk_status status = caulk_cholesky_factor(handle.get(), &f);
    if (status != CAULK_OK) return status;
    if (follower_ == 1) return caulk_triangular_solve(handle.get(), &t);
    if (follower_ == 2) return caulk_cholesky_inverse(handle.get(), &i);
    if (follower_ == 3) return caulk_cholesky_gradient(handle.get(), &g);
    if (follower_ == 4 && desc.dtype <= CAULK_F64) return caulk_gaussian_gradient(handle.get(), &d);
    return caulk_cholesky_solve(handle.get(), &s);
  }

 private:
  int64_t sides_;
  double jitter_;
  int follower_;  // which call takes the factor
};

}  // namespace

Arena::Arena(const Context& context)
    : inputs(context, kInputBytes),
      lengths(context, kMostRows * sizeof(int32_t)),
      outputs(context, kOutputBytes) {
  inputs.write(std::vector(kInputBytes, std::byte{0x2C}));
  lengths.write(std::as_bytes(std::span<const int32_t>(std::vector<int32_t>(kMostRows, 1))));
}

std::unique_ptr<Problem> draw_problem(Operation operation, const char* variant, std::uint32_t seed,
                                      int64_t size) {
  if (operation == Operation::kRnn) return std::make_unique<Network>(variant, Dice(seed), size);
  if (operation == Operation::kGemm) return std::make_unique<Product>(variant, Dice(seed), size);
  return std::make_unique<Factoring>(variant, Dice(seed), size);
}

}  // namespace caulk::test
