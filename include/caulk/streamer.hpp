// Runs a trained network frame by frame.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "caulk/caulk.hpp"

namespace caulk {

// A plan for pieces of any long sequence, which are long enough to run at the speed of the whole.
[[nodiscard]] inline caulk_rnn_desc in_pieces(caulk_rnn_desc desc) {
  desc.mode = CAULK_RNN_INFERENCE;
  desc.max_steps = std::clamp<std::int64_t>(16384 / std::max<std::int64_t>(desc.max_batch, 1), 16, 1024);
  return desc;
}

// Owns a copy of the weights, the state of `max_batch` independent streams, and scratch. One thread may use
// it at a time. Arrays are in the device's memory.
//
// On the CPU, nothing after the constructor allocates, locks or calls the system, unless it throws. `run` may
// do so through the context's threads, if that has any.
class Streamer {
 public:
  // The description's `mode` and `max_steps` are not read, and a `max_batch` of 0 is 1. The state starts at
  // zero.
  Streamer(const Context& context, caulk_rnn_desc desc, const caulk_rnn_weights* weights,
           caulk_stream stream = nullptr)
      : desc_(for_steps(desc)), steps_(context, desc_, weights, stream) {
    // A whole run would read wider weights, and so give other results.
    if (desc_.weight_dtype == CAULK_DTYPE_DEFAULT || bytes_of(desc_.weight_dtype) == bytes_of(desc_.dtype))
      pieces_.emplace(context, in_pieces(desc_), weights, stream);
    const std::int64_t element = bytes_of(desc_.state_dtype != 0 ? desc_.state_dtype : desc_.dtype);
    zeros_.resize(static_cast<std::size_t>(desc_.layers * batch() * desc_.hidden_size * element));
    h_ = Buffer(context, desc_.layers * batch() * output_size() * element);
    c_ = Buffer(context,
                desc_.cell == CAULK_RNN_LSTM ? desc_.layers * batch() * desc_.hidden_size * element : 0);
    reset(stream);
  }

  [[nodiscard]] std::int64_t batch() const noexcept { return desc_.max_batch; }
  [[nodiscard]] std::int64_t input_size() const noexcept { return desc_.input_size; }
  [[nodiscard]] std::int64_t output_size() const noexcept {
    return desc_.projection_size != 0 ? desc_.projection_size : desc_.hidden_size;
  }

  // From [B, I] to [B, P]. Each is an array, vector or span of elements as wide as the network's.
  void step(const auto& x, auto&& y, caulk_stream stream = nullptr) {
    check_frames(std::span(x), std::span(y), 1);
    advance(std::data(x), std::data(y), stream);
  }

  // From [T, B, I] to [T, B, P], for any T. It is much faster than as many steps, and agrees within rounding.
  void run(const auto& x, auto&& y, caulk_stream stream = nullptr) {
    const std::int64_t x_frame = batch() * input_size();
    const std::int64_t y_frame = batch() * output_size();
    const std::int64_t steps = std::ssize(x) / x_frame;
    check_frames(std::span(x), std::span(y), steps);
    const void* const x_end = std::data(x) + std::size(x);
    const void* const y_end = std::data(y) + std::size(y);
    if (std::less<const void*>()(std::data(x), y_end) && std::less<const void*>()(std::data(y), x_end))
      throw Error(CAULK_INVALID_ARGUMENT, "y overlaps x");
    const std::int64_t piece = pieces_ ? in_pieces(desc_).max_steps : 1;
    for (std::int64_t first = 0; first < steps; first += piece) {
      const caulk_const_sequence from{std::data(x) + first * x_frame, x_frame, input_size()};
      const caulk_sequence to{std::data(y) + first * y_frame, y_frame, output_size()};
      if (pieces_) {
        advance(*pieces_, from, to, std::min(piece, steps - first), stream);
      } else {
        advance(from.data, to.data, stream);
      }
    }
  }

  // These zero the state, and wait for the stream.
  void reset(caulk_stream stream = nullptr) {
    for (Buffer* state : {&h_, &c_}) zero(*state, 0, state->bytes(), stream);
  }
  void reset_row(std::int64_t row, caulk_stream stream = nullptr) {
    if (row < 0 || row >= batch())
      throw Error(CAULK_INVALID_ARGUMENT, "the row must be from 0 to max_batch - 1");
    for (Buffer* state : {&h_, &c_}) {
      const std::int64_t bytes = state->bytes() / (desc_.layers * batch());
      for (std::int64_t layer = 0; layer < desc_.layers; ++layer)
        zero(*state, (layer * batch() + row) * bytes, bytes, stream);
    }
  }

  // The state, to read and to write: [L, B, P], and [L, B, H] for an LSTM.
  [[nodiscard]] Buffer& h() noexcept { return h_; }
  [[nodiscard]] Buffer& c() noexcept { return c_; }

 private:
  struct Route {
    Route(const Context& context, const caulk_rnn_desc& desc, const caulk_rnn_weights* given,
          caulk_stream stream)
        : plan(context, desc),
          weights(context, plan, given, stream),
          workspace(context, plan.info().prepared_forward_workspace_bytes) {}

    RnnPlan plan;
    RnnPreparedWeights weights;
    Buffer workspace;
  };

  static caulk_rnn_desc for_steps(caulk_rnn_desc desc) {
    desc.mode = CAULK_RNN_STEPPING;
    if (desc.max_batch == 0) desc.max_batch = 1;
    return desc;
  }

  static std::int64_t bytes_of(caulk_dtype dtype) {
    if (dtype == CAULK_F64) return 8;
    return dtype == CAULK_F16 || dtype == CAULK_BF16 ? 2 : 4;
  }

  void zero(Buffer& state, std::int64_t offset, std::int64_t bytes, caulk_stream stream) const {
    state.write(std::span(zeros_).first(static_cast<std::size_t>(bytes)), offset, stream);
  }

  void check_frames(auto x, auto y, std::int64_t steps) const {
    if (sizeof(x[0]) != sizeof(y[0]) || std::cmp_not_equal(sizeof(x[0]), bytes_of(desc_.dtype)))
      throw Error(CAULK_INVALID_ARGUMENT, "the elements of x and y must be as wide as the network's dtype");
    if (std::ssize(x) != steps * batch() * input_size())
      throw Error(CAULK_INVALID_ARGUMENT, "x must have max_batch x input_size elements for each frame");
    if (std::ssize(y) != steps * batch() * output_size())
      throw Error(CAULK_INVALID_ARGUMENT, "y must have max_batch x output_size() elements for each frame");
  }

  void advance(const void* x, void* y, caulk_stream stream) {
    steps_.plan.step({0, stream, batch(), steps_.weights.get(), x, y, h_.data(), c_.data(),
                      steps_.workspace.data(), steps_.workspace.bytes(), frames_++});
  }

  void advance(const Route& route, caulk_const_sequence x, caulk_sequence y, std::int64_t steps,
               caulk_stream stream) {
    caulk_rnn_forward_args args{};
    args.stream = stream;
    args.steps = steps;
    args.batch = batch();
    args.x = x;
    args.y = y;
    args.h_initial = args.h_final = h_.data();
    args.c_initial = args.c_final = c_.data();
    args.workspace = route.workspace.data();
    args.workspace_bytes = route.workspace.bytes();
    args.prepared = route.weights.get();
    route.plan.forward(args);
  }

  caulk_rnn_desc desc_;
  Route steps_;
  std::optional<Route> pieces_;
  Buffer h_, c_;
  std::vector<std::byte> zeros_;
  std::uint64_t frames_ = 0;
};

}  // namespace caulk
