// Bad input gets a status and a message that names the cause, and nothing is written.
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <utility>

#include "support/refusal.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

template <class T>
void misalign(T*& pointer, int bytes = 1) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  pointer = reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(pointer) + bytes);
}

class BadPlans : public RnnTest {
 protected:
  void expect_refused(const char* cause, const std::function<void(caulk_rnn_desc&)>& spoil,
                      caulk_status status = CAULK_INVALID_ARGUMENT) const {
    caulk_rnn_desc desc = Scenario().desc(nullptr);
    spoil(desc);
    caulk_rnn_plan* plan = nullptr;
    EXPECT_TRUE(refused(caulk_rnn_plan_create(context().get(), &desc, &plan), status, cause));
    EXPECT_EQ(plan, nullptr);
    EXPECT_TRUE(refused(caulk_rnn_check(context().get(), &desc), status, cause));
  }
};

TEST_P(BadPlans, UnknownOptions) {
  expect_refused("dtype is 17, which is unknown", [](auto& d) { d.dtype = 17; });
  expect_refused("state_dtype is -1", [](auto& d) { d.state_dtype = -1; });
  expect_refused("dtype is complex", [](auto& d) { d.dtype = CAULK_C64; }, CAULK_UNSUPPORTED);
  expect_refused("cell is 4", [](auto& d) { d.cell = 4; });
  expect_refused("mode is 4", [](auto& d) { d.mode = 4; });
  expect_refused("direction is 3", [](auto& d) { d.direction = 3; });
  expect_refused("bias is 2", [](auto& d) { d.bias = 2; });
  expect_refused("input is 2", [](auto& d) { d.input = 2; });
  expect_refused("math is 2", [](auto& d) { d.math = 2; });
  expect_refused("variant is \"%s%n\", but this back end has", [](auto& d) { d.variant = "%s%n"; });
  expect_refused("desc.struct_size is 8", [](auto& d) { d.struct_size = 8; });
}

TEST_P(BadPlans, NegativeAndOverflowingSizes) {
  using D = caulk_rnn_desc;
  for (const auto& [name, field] :
       std::map<std::string, int64_t D::*>{{"input_size", &D::input_size},
                                           {"hidden_size", &D::hidden_size},
                                           {"projection_size", &D::projection_size},
                                           {"layers", &D::layers},
                                           {"max_steps", &D::max_steps},
                                           {"max_batch", &D::max_batch}}) {
    expect_refused((name + " is -3").c_str(), [field = field](D& d) { d.*field = -3; });
    expect_refused(name.c_str(), [field = field](D& d) { d.*field = kHuge; });
  }
  expect_refused("layers is 0", [](auto& d) { d.layers = 0; });
  expect_refused("max_scratch_bytes is -1", [](auto& d) { d.max_scratch_bytes = -1; });
  expect_refused("overflow", [](auto& d) { d.max_steps = d.max_batch = int64_t{1} << 30; });
  expect_refused("overflow", [](auto& d) {
    d.hidden_size = int64_t{1} << 24;
    d.layers = 1024;
  });
}

TEST_P(BadPlans, OptionsThatContradict) {
  expect_refused("only an LSTM", [](auto& d) {
    d.cell = CAULK_RNN_GRU;
    d.projection_size = 2;
  });
  expect_refused("projection_size is 8, but must be from 0 to 7", [](auto& d) { d.projection_size = 8; });
  expect_refused("skip input", [](auto& d) { d.input = CAULK_RNN_SKIP_INPUT; });
  expect_refused("state_dtype is fp16", [](auto& d) { d.state_dtype = CAULK_F16; });
  expect_refused("needs at least", [](auto& d) { d.max_scratch_bytes = 100; }, CAULK_INSUFFICIENT_MEMORY);
}

TEST_P(BadPlans, OptionsOfTheCell) {
  for (const double bad : {-0.5, std::numeric_limits<double>::quiet_NaN()}) {
    expect_refused("recurrent_dropout is", [&](auto& d) { d.recurrent_dropout = bad; });
    expect_refused("cell_clip is", [&](auto& d) { d.cell_clip = bad; });
    expect_refused("norm_epsilon is", [&](auto& d) { d.norm_epsilon = bad; });
  }
  expect_refused("recurrent_dropout is 1.5, but must be from 0 to 1",
                 [](auto& d) { d.recurrent_dropout = 1.5; });
  expect_refused("norm is 3", [](auto& d) { d.norm = 3; });
  expect_refused("cell_states is 2", [](auto& d) { d.cell_states = 2; });
  const auto expect_refusal = [&](const char* cause, const Scenario& s,
                                  caulk_status status = CAULK_INVALID_ARGUMENT) {
    expect_refused(cause, [&](auto& d) { d = s.desc(nullptr); }, status);
  };
  expect_refusal("cell_clip is given, but only an LSTM", {.cell = CAULK_RNN_GRU, .cell_clip = 1});
  expect_refusal("cell_states is given, but only an LSTM", {.cell = CAULK_RNN_TANH, .gives_cells = true});
  expect_refusal("only an LSTM can be normalised", {.cell = CAULK_RNN_GRU, .norm = CAULK_RNN_NORM_SUM});
  expect_refusal("has no projection", {.projection = 2, .norm = CAULK_RNN_NORM_SUM}, CAULK_UNSUPPORTED);
  expect_refusal("has no lean mode", {.mode = CAULK_RNN_TRAINING_LEAN, .norm = CAULK_RNN_NORM_APART},
                 CAULK_UNSUPPORTED);
}

TEST_P(BadPlans, NullObjects) {
  const caulk_rnn_desc desc = Scenario().desc(nullptr);
  const caulk_rnn_forward_args args{sizeof(args)};
  const RnnPlan plan(context(), desc);
  EXPECT_TRUE(refused(caulk_rnn_check(nullptr, &desc), CAULK_INVALID_ARGUMENT, "context is null"));
  EXPECT_TRUE(refused(caulk_rnn_check(context().get(), nullptr), CAULK_INVALID_ARGUMENT, "desc is null"));
  EXPECT_TRUE(refused(caulk_rnn_plan_create(context().get(), &desc, nullptr), CAULK_INVALID_ARGUMENT,
                      "plan is null"));
  EXPECT_TRUE(refused(caulk_rnn_forward(nullptr, &args), CAULK_INVALID_ARGUMENT, "plan is null"));
  EXPECT_TRUE(refused(caulk_rnn_forward(plan.get(), nullptr), CAULK_INVALID_ARGUMENT, "args is null"));
  EXPECT_TRUE(refused(caulk_rnn_plan_get_info(plan.get(), nullptr), CAULK_INVALID_ARGUMENT, "info is null"));
}

TEST_P(BadPlans, ATunedVariantSaysWhyItRefuses) {
  if (!is_real_gpu()) GTEST_SKIP() << "needs a GPU";
  const auto expect_refusal = [&](const char* cause, const Scenario& s) {
    expect_refused(cause, [&](auto& d) { d = s.desc("tensor_block"); }, CAULK_UNSUPPORTED);
  };
  expect_refusal("dtype is fp64", {.dtype = CAULK_F64});
  expect_refusal("up to 128, and that is 129", {.dtype = CAULK_F16, .hidden = 129});
  expect_refusal("recurrent dropout", {.dtype = CAULK_F16, .projection = 2, .recurrent_dropout = 0.5});
  expect_refusal("layer normalisation", {.dtype = CAULK_F16, .norm = CAULK_RNN_NORM_SUM});
}

CAULK_TEST_ON(every_device, BadPlans);

class BadRuns : public RnnTest {
 protected:
  void set_up(Scenario s = {}) {
    s.dtype = best_dtype();
    s.layers = 2;
    s.lengths = {4, 4, 2};
    s.defers_weights = true;
    rig_ = std::make_unique<Rig>(context(), variant(), s, draw_inputs(s));
  }

  template <class Args, class Spoil>
  void expect_refused(caulk_status (*call)(const caulk_rnn_plan*, const Args*), Args args, const char* cause,
                      Spoil spoil, caulk_status status = CAULK_INVALID_ARGUMENT) const {
    const std::vector<Bytes> before = rig_->snapshot();
    spoil(args);
    EXPECT_TRUE(refused(call(rig_->plan.get(), &args), status, cause));
    EXPECT_TRUE(before == rig_->snapshot()) << "something was written despite: " << cause;
  }

  template <class Spoil>
  void forward_refuses(const char* cause, Spoil spoil, caulk_status status = CAULK_INVALID_ARGUMENT) const {
    expect_refused(caulk_rnn_forward, rig_->forward, cause, std::move(spoil), status);
  }
  template <class Spoil>
  void backward_refuses(const char* cause, Spoil spoil, caulk_status status = CAULK_INVALID_ARGUMENT) const {
    expect_refused(caulk_rnn_backward, rig_->backward, cause, std::move(spoil), status);
  }
  template <class Spoil>
  void all_refuse(const char* cause, Spoil spoil, caulk_status status = CAULK_INVALID_ARGUMENT) const {
    forward_refuses(cause, spoil, status);
    backward_refuses(cause, spoil, status);
    expect_refused(caulk_rnn_backward_weights, rig_->backward, cause, std::move(spoil), status);
  }

  std::unique_ptr<Rig> rig_;
};

TEST_P(BadRuns, OneByteShort) {
  set_up();
  all_refuse("workspace_bytes is", [](auto& a) { --a.workspace_bytes; }, CAULK_INSUFFICIENT_MEMORY);
  all_refuse("saved_bytes is", [](auto& a) { --a.saved_bytes; }, CAULK_INSUFFICIENT_MEMORY);
  backward_refuses("deferred_bytes is", [](auto& a) { --a.deferred_bytes; }, CAULK_INSUFFICIENT_MEMORY);
}

TEST_P(BadRuns, NullPointers) {
  set_up();
  all_refuse("workspace is null", [](auto& a) { a.workspace = nullptr; });
  all_refuse("saved is null", [](auto& a) { a.saved = nullptr; });
  all_refuse("x is null", [](auto& a) { a.x.data = nullptr; });
  forward_refuses("y is null", [](auto& a) { a.y.data = nullptr; });
  forward_refuses("weights is null", [](auto& a) { a.weights = nullptr; });
  backward_refuses("weights is null", [](auto& a) { a.weights = nullptr; });
  backward_refuses("deferred is null", [](auto& a) { a.deferred = nullptr; });
  forward_refuses("weights[1].recurrent is null", [&](auto&) { rig_->weights[1].recurrent = nullptr; });
}

TEST_P(BadRuns, NormsAndCellStates) {
  set_up();
  const caulk_rnn_norms unasked[2] = {};
  forward_refuses("norms is given, but the network has none", [&](auto& a) { a.norms = unasked; });
  forward_refuses("cell_states is given, but the plan's", [](auto& a) { a.cell_states = a.y; });
  backward_refuses("d_cell_states is given, but the plan's", [](auto& a) { a.d_cell_states = a.dy; });
  set_up({.gives_cells = true});
  forward_refuses("overlap", [](auto& a) { a.cell_states = a.y; });
  if (!takes({.norm = CAULK_RNN_NORM_APART})) return;
  set_up({.norm = CAULK_RNN_NORM_APART});
  forward_refuses("norms is null", [](auto& a) { a.norms = nullptr; });
  backward_refuses("norm_gradients is given, but weight_gradients is null",
                   [](auto& a) { a.weight_gradients = nullptr; });
  forward_refuses("norms[1].recurrent_gain is null", [&](auto&) { rig_->norms[1].recurrent_gain = nullptr; });
}

TEST_P(BadRuns, MisalignedPointers) {
  set_up();
  all_refuse("workspace is not aligned to 16", [](auto& a) { misalign(a.workspace, 8); });
  all_refuse("saved is not aligned to 16", [](auto& a) { misalign(a.saved, 8); });
  all_refuse("x is not aligned", [](auto& a) { misalign(a.x.data); });
  all_refuse("lengths is not aligned to 4", [](auto& a) { misalign(a.lengths, 2); });
  forward_refuses("y is not aligned", [](auto& a) { misalign(a.y.data); });
  forward_refuses("c_final is not aligned", [](auto& a) { misalign(a.c_final); });
  backward_refuses("dy is not aligned", [](auto& a) { misalign(a.dy.data); });
  backward_refuses("dh_initial is not aligned", [](auto& a) { misalign(a.dh_initial); });
  backward_refuses("weight_gradients[0].input_bias is not aligned",
                   [&](auto&) { misalign(rig_->gradients[0].input_bias); });
}

TEST_P(BadRuns, NegativeAndOverflowingSizes) {
  set_up();
  all_refuse("steps is -1", [](auto& a) { a.steps = -1; });
  all_refuse("steps is 5, but must be from 0 to the plan's max_steps, 4", [](auto& a) { ++a.steps; });
  all_refuse("batch is -1", [](auto& a) { a.batch = -1; });
  all_refuse("max_batch, 3", [](auto& a) { a.batch = kHuge; });
  all_refuse("workspace_bytes is -1", [](auto& a) { a.workspace_bytes = -1; });
  all_refuse("x.step_stride is -1", [](auto& a) { a.x.step_stride = -1; });
  all_refuse("x has an extent that overflows", [](auto& a) { a.x.batch_stride = kHuge / 2; });
  all_refuse("args.struct_size", []<class Args>(Args& a) { a.struct_size = offsetof(Args, prepared) - 8; });
}

TEST_P(BadRuns, Overlaps) {
  set_up();
  all_refuse("x overlaps workspace", [](auto& a) { a.x.data = a.workspace; });
  forward_refuses("saved overlaps workspace", [](auto& a) { a.saved = a.workspace; });
  forward_refuses("so its rows of 7 elements overlap", [](auto& a) { --a.y.batch_stride; });
  forward_refuses("y overlaps x", [](auto& a) { a.x.data = a.y.data; });
  forward_refuses("y overlaps x", [](auto& a) {
    a.x.data = a.y.data;
    misalign(a.x.data, 20);
  });
  forward_refuses("c_final overlaps h_final", [](auto& a) { a.c_final = a.h_final; });
  forward_refuses("h_final overlaps c_initial", [](auto& a) { a.c_initial = a.h_final; });
  forward_refuses("h_final overlaps h_initial", [](auto& a) {
    a.h_initial = a.h_final;
    misalign(a.h_initial, 4);
  });
  forward_refuses("y overlaps resets", [](auto& a) { a.resets = {a.y.data, 0, 1}; });
  backward_refuses("dx overlaps dy", [](auto& a) {
    a.dy.data = a.dx.data;
    misalign(a.dy.data, 4);
  });
  backward_refuses("dc_initial overlaps dh_initial", [](auto& a) { a.dc_initial = a.dh_initial; });
  backward_refuses("dx has step_stride 0", [](auto& a) { a.dx.step_stride = 0; });
}

TEST_P(BadRuns, OverlapsOfWeightsAndTheirGradients) {
  set_up();
  const auto undoing = [&](auto spoil) {
    return [spoil, weights = rig_->weights, gradients = rig_->gradients](auto& args) mutable {
      args.weights = weights.data();
      if constexpr (requires { args.weight_gradients; }) args.weight_gradients = gradients.data();
      spoil(args, weights, gradients);
    };
  };
  forward_refuses("weights[1].input_bias overlaps y",
                  undoing([](auto& a, auto& w, auto&) { w[1].input_bias = a.y.data; }));
  backward_refuses("weight_gradients[0].input overlaps weights[1].recurrent",
                   undoing([](auto&, auto& w, auto& g) { g[0].input = const_cast<void*>(w[1].recurrent); }));
  backward_refuses("weight_gradients[1].input_bias overlaps dx",
                   undoing([](auto& a, auto&, auto& g) { g[1].input_bias = a.dx.data; }));
  const auto tie = undoing([](auto&, auto&, auto& g) { g[1].recurrent = g[0].recurrent; });
  const char* tied = "weight_gradients[1].recurrent overlaps weight_gradients[0].recurrent";
  backward_refuses(tied, tie);
  expect_refused(caulk_rnn_backward_weights, rig_->backward, tied, tie);
}

TEST_P(BadRuns, BadOptions) {
  set_up({.cell = CAULK_RNN_GRU, .biased = false, .arrangement = Arrangement::kPacked});
  all_refuse("dropout.probability is 1.5", [](auto& a) { a.dropout.probability = 1.5; });
  all_refuse("dropout.probability is nan", [](auto& a) { a.dropout.probability = NAN; });
  all_refuse("dropout.first_row is -1", [](auto& a) { a.dropout.first_row = -1; });
  all_refuse("packing is given, but lengths is null", [](auto& a) { a.lengths = nullptr; });
  all_refuse("but packing.step_starts is null", [](auto& a) { a.packing.step_starts = nullptr; });
  all_refuse("packing.rows is -1", [](auto& a) { a.packing.rows = -1; });
  forward_refuses("only an LSTM has a c", [](auto& a) { a.c_initial = a.h_initial; });
  backward_refuses("weight_update is 2", [](auto& a) { a.weight_update = 2; });
  forward_refuses("weights[0].input_bias is given, but the network has none",
                  [&](auto& a) { rig_->weights[0].input_bias = a.h_initial; });
}

TEST_P(BadRuns, AnInferencePlanSavesNothing) {
  set_up({.mode = CAULK_RNN_INFERENCE});
  forward_refuses("the plan is for inference", [](auto& a) { a.saved = a.h_final; });
  backward_refuses("no backward pass", [](auto& a) { a.struct_size = sizeof(a); });
}

CAULK_TEST_ON(every_rnn_variant, BadRuns);

}  // namespace
}  // namespace caulk::test
