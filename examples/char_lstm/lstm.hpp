// An LSTM layer on a device, for a program that keeps its own numbers on the host. This is all that the
// example does with caulk: plan once, give the plan the memory it asks for, and run.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "caulk/caulk.hpp"

namespace example {

using Floats = std::vector<float>;

// An array of fp32 or bf16 on the device, read and written as floats.
class DeviceArray {
 public:
  DeviceArray(const caulk::Context& context, caulk_dtype dtype, std::int64_t elements)
      : is_bf16_(dtype == CAULK_BF16), elements_(elements), buffer_(context, elements * (is_bf16_ ? 2 : 4)) {}

  void write(const Floats& values) {
    if (!is_bf16_) return buffer_.write(std::as_bytes(std::span(values)));
    std::vector<std::uint16_t> halves(values.size());
    std::ranges::transform(values, halves.begin(),
                           [](float value) { return (std::bit_cast<std::uint32_t>(value) + 0x8000) >> 16; });
    buffer_.write(std::as_bytes(std::span(halves)));
  }

  [[nodiscard]] Floats read() const {
    Floats values(elements_);
    std::vector<std::uint16_t> halves(is_bf16_ ? elements_ : 0);
    buffer_.read(is_bf16_ ? std::as_writable_bytes(std::span(halves))
                          : std::as_writable_bytes(std::span(values)));
    std::ranges::transform(halves, values.begin(),
                           [](std::uint32_t half) { return std::bit_cast<float>(half << 16); });
    return values;
  }

  [[nodiscard]] void* data() const { return buffer_.data(); }

 private:
  bool is_bf16_;
  std::int64_t elements_;
  caulk::Buffer buffer_;
};

// Takes `max_steps` steps of `max_batch` rows at a time, and carries its state from one call to the next.
class Lstm {
 public:
  Lstm(const caulk::Context& context, const caulk_rnn_desc& desc)
      : desc_(desc),
        plan_(context, desc),
        layout_(desc),
        workspace_(context,
                   std::max(plan_.info().forward_workspace_bytes, plan_.info().backward_workspace_bytes)),
        saved_(context, plan_.saved_bytes(desc.max_steps, desc.max_batch)),
        weights_(context, desc.dtype, layout_.elements()),
        gradients_(context, desc.dtype, layout_.elements()),
        x_(context, desc.dtype, desc.max_steps * desc.max_batch * desc.input_size),
        y_(context, desc.dtype, desc.max_steps * desc.max_batch * desc.hidden_size),
        h_(context, desc.dtype, desc.max_batch * desc.hidden_size),
        c_(context, desc.dtype, desc.max_batch * desc.hidden_size) {
    for (DeviceArray* state : {&h_, &c_}) state->write(Floats(desc.max_batch * desc.hidden_size));
  }

  void set_weights(const Floats& weights) { weights_.write(weights); }

  // From [T, B, I] to [T, B, H].
  Floats forward(const Floats& x) {
    x_.write(x);
    const std::vector<caulk_rnn_weights> weights = layout_.weights(weights_.data());
    timed([&] {
      plan_.forward({.steps = desc_.max_steps,
                     .batch = desc_.max_batch,
                     .weights = weights.data(),
                     .x = {x_.data(), desc_.max_batch * desc_.input_size, desc_.input_size},
                     .y = {y_.data(), desc_.max_batch * desc_.hidden_size, desc_.hidden_size},
                     .h_initial = h_.data(),
                     .c_initial = c_.data(),
                     .h_final = h_.data(),
                     .c_final = c_.data(),
                     .saved = saved_.data(),
                     .saved_bytes = saved_.bytes(),
                     .workspace = workspace_.data(),
                     .workspace_bytes = workspace_.bytes()});
    });
    return y_.read();
  }

  // From the gradient of the last output to that of the weights. Backward does not need y, so dy takes its
  // place.
  Floats backward(const Floats& dy) {
    y_.write(dy);
    const std::vector<caulk_rnn_weights> weights = layout_.weights(weights_.data());
    const std::vector<caulk_rnn_weight_gradients> gradients = layout_.weight_gradients(gradients_.data());
    timed([&] {
      plan_.backward({.steps = desc_.max_steps,
                      .batch = desc_.max_batch,
                      .weights = weights.data(),
                      .x = {x_.data(), desc_.max_batch * desc_.input_size, desc_.input_size},
                      .dy = {y_.data(), desc_.max_batch * desc_.hidden_size, desc_.hidden_size},
                      .weight_gradients = gradients.data(),
                      .saved = saved_.data(),
                      .saved_bytes = saved_.bytes(),
                      .workspace = workspace_.data(),
                      .workspace_bytes = workspace_.bytes()});
    });
    return gradients_.read();
  }

  [[nodiscard]] std::int64_t weight_count() const { return layout_.elements(); }
  [[nodiscard]] const char* variant() const { return plan_.info().variant; }
  [[nodiscard]] std::int64_t workspace_bytes() const { return workspace_.bytes(); }
  [[nodiscard]] std::int64_t saved_bytes() const { return saved_.bytes(); }
  [[nodiscard]] double seconds_running() const { return running_.count(); }

 private:
  template <class Run>
  void timed(Run run) {
    const auto start = std::chrono::steady_clock::now();
    run();
    workspace_.read({});  // waits for the device
    running_ += std::chrono::steady_clock::now() - start;
  }

  caulk_rnn_desc desc_;
  caulk::RnnPlan plan_;
  caulk::RnnFlatLayout layout_;
  caulk::Buffer workspace_, saved_;
  DeviceArray weights_, gradients_, x_, y_, h_, c_;
  std::chrono::duration<double> running_{};
};

}  // namespace example
