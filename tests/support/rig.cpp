#include "support/rig.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/numbers.hpp"

namespace caulk::test {

// A buffer just past a multiple of 256 needs all of the plan's room for aligning it.
Rig::Rig(const Context& context, const char* variant, const Scenario& scenario, const Inputs& inputs)
    : plan(context, scenario.desc(variant)),
      forward_workspace(context,
                        scenario.prepares_weights ? plan.info().prepared_forward_workspace_bytes
                                                  : plan.info().forward_workspace_bytes,
                        CAULK_ALIGNMENT),
      context_(context),
      s_(scenario) {
  set_up_batch();
  set_up_forward(inputs);
  if (s_.mode != CAULK_RNN_INFERENCE) set_up_backward(inputs);
}

void Rig::set_up_batch() {
  forward.struct_size = sizeof(forward);
  forward.steps = s_.steps;
  forward.batch = s_.batch;
  forward.lengths = input(s_.lengths);
  forward.resets = input_marks(s_.resets);
  forward.mask = input_marks(s_.mask);
  if (s_.arrangement == Arrangement::kPacked) {
    for (int64_t step = 0; step < s_.steps; ++step) {
      step_starts_.push_back(forward.packing.rows);
      for (int64_t row = 0; row < s_.batch; ++row) forward.packing.rows += step < s_.length(row) ? 1 : 0;
    }
    forward.packing.step_starts = input(step_starts_);
  }
  forward.dropout = s_.dropout;
  if (s_.seed_on_device) {
    forward.dropout.device_seed = input(std::vector{s_.dropout.seed});
    forward.dropout.device_offset = input(std::vector{s_.dropout.offset - 3});
    forward.dropout.seed = 0;
    forward.dropout.offset = 3;
  }
}

void Rig::set_up_forward(const Inputs& inputs) {
  for (const Tensors& w : inputs.weights) {
    for (const Values& tensor : w)
      forward.member_stride =
          std::max<int64_t>(forward.member_stride, s_.stacks_flat ? tensor.size() / s_.members + 3 : 0);
  }
  for (const Tensors& w : inputs.weights) {
    const auto weight = [&](Tensor t) {
      return input(s_.dtype, stacked(w[t], std::ssize(w[t]) / s_.members));
    };
    weights.push_back({weight(kInputMatrix), weight(kRecurrentMatrix), weight(kInputBias),
                       weight(kRecurrentBias), weight(kProjection)});
    if (s_.norm != CAULK_RNN_NO_NORM)
      norms.push_back({weight(kGateGain), weight(kRecurrentGain), weight(kCellGain), weight(kCellBias)});
  }
  const int64_t state_rows = s_.entries() * s_.batch;
  if (s_.prepares_weights) {
    prepared = Guarded(context_, plan.info().prepared_bytes, CAULK_ALIGNMENT);
    forward.prepared = plan.prepare_weights(weights.data(), prepared.data(), prepared.bytes());
  } else {
    forward.weights = weights.data();
  }
  forward.x = input_sequence(inputs.x, s_.input);
  forward.y = output_sequence("y", s_.output_width());
  if (s_.gives_cells) forward.cell_states = output_sequence("cells", s_.cells_width());
  forward.norms = norms.data();
  forward.h_initial = input(s_.state_dtype(), inputs.h_initial);
  forward.c_initial = input(s_.state_dtype(), inputs.c_initial);
  forward.h_final = output("h_final", s_.state_dtype(), state_rows * s_.output());
  forward.c_final = output("c_final", s_.state_dtype(), state_rows * s_.c_width());
  forward.workspace = forward_workspace.data();
  forward.workspace_bytes = forward_workspace.bytes();
}

void Rig::set_up_backward(const Inputs& inputs) {
  saved = Guarded(context_, plan.saved_bytes(s_.steps, s_.batch), CAULK_ALIGNMENT);
  backward_workspace = Guarded(context_,
                               s_.prepares_weights ? plan.info().prepared_backward_workspace_bytes
                                                   : plan.info().backward_workspace_bytes,
                               CAULK_ALIGNMENT);
  if (s_.defers_weights) deferred = Guarded(context_, plan.info().deferred_bytes, CAULK_ALIGNMENT);
  forward.saved = saved.data();
  forward.saved_bytes = saved.bytes();
  for (int64_t entry = 0; entry < s_.entries(); ++entry) {
    const auto gradient = [&](Tensor tensor) {
      const int64_t size = s_.elements(entry / s_.directions(), tensor);
      const Values old = s_.accumulates ? stacked(inputs.old_gradients[entry][tensor], size) : Values{};
      const int64_t extent = size == 0 ? 0 : (s_.members - 1) * std::max(forward.member_stride, size) + size;
      void* data = output(gradient_name(entry, tensor), s_.dtype, extent, old);
      if (data != nullptr) outputs_[gradient_name(entry, tensor)].member_elements = size;
      return data;
    };
    gradients.push_back({gradient(kInputMatrix), gradient(kRecurrentMatrix), gradient(kInputBias),
                         gradient(kRecurrentBias), gradient(kProjection)});
    if (s_.norm != CAULK_RNN_NO_NORM)
      norm_gradients.push_back(
          {gradient(kGateGain), gradient(kRecurrentGain), gradient(kCellGain), gradient(kCellBias)});
  }
  const int64_t state_rows = s_.entries() * s_.batch;
  backward = {.struct_size = sizeof(backward),
              .steps = s_.steps,
              .batch = s_.batch,
              .weights = forward.weights,
              .x = forward.x,
              .dy = input_sequence(inputs.dy, s_.output_width()),
              .dh_final = input(s_.state_dtype(), inputs.dh_final),
              .dc_final = input(s_.state_dtype(), inputs.dc_final),
              .dx = wants_next() ? output_sequence("dx", s_.input) : caulk_sequence{},
              .dh_initial = output("dh_initial", s_.state_dtype(), state_rows * s_.output()),
              .dc_initial = output("dc_initial", s_.state_dtype(), state_rows * s_.c_width()),
              .weight_gradients = gradients.data(),
              .lengths = forward.lengths,
              .resets = forward.resets,
              .packing = forward.packing,
              .dropout = forward.dropout,
              .saved = saved.data(),
              .saved_bytes = saved.bytes(),
              .workspace = backward_workspace.data(),
              .workspace_bytes = backward_workspace.bytes(),
              .deferred = deferred.data(),
              .deferred_bytes = deferred.bytes(),
              .weight_update = s_.accumulates ? CAULK_ACCUMULATE : CAULK_OVERWRITE,
              .prepared = forward.prepared,
              .member_stride = forward.member_stride,
              .mask = forward.mask,
              .d_cell_states =
                  s_.gives_cells ? input_sequence(inputs.d_cells, s_.cells_width()) : caulk_const_sequence{},
              .norms = forward.norms,
              .norm_gradients = norm_gradients.data()};
}

Results Rig::run() {
  plan.forward(forward);
  if (s_.mode != CAULK_RNN_INFERENCE) {
    constexpr int64_t kMostToCompare = int64_t{1} << 28;
    const Bytes before = saved.bytes() <= kMostToCompare ? saved.contents() : Bytes{};
    run_backward();
    EXPECT_TRUE(before.empty() || before == saved.contents()) << "backward changed what forward saved";
  }
  return results();
}

void Rig::run_backward() {
  if (!s_.defers_weights) return plan.backward(backward);
  caulk_rnn_backward_args data_only = backward;
  data_only.weight_gradients = nullptr;
  data_only.norm_gradients = nullptr;
  plan.backward(data_only);
  backward_workspace.fill(kUnwritten);
  plan.backward_weights(backward);
}

Results Rig::results() const {
  for (const Guarded* buffer : {&saved, &forward_workspace, &backward_workspace, &deferred, &prepared})
    buffer->check_guards();
  Results results;
  for (const auto& [name, output] : outputs_) {
    const int64_t width = output.placement.width;
    if (width == 0) {
      Values& values = results[name] = output.array.values(output.dtype);
      const int64_t size = output.member_elements;
      for (int64_t member = 1; member < s_.members && size != 0 && s_.stacks_flat; ++member) {
        const auto gap = values.begin() + member * size;
        const auto end = gap + (forward.member_stride - size);
        EXPECT_TRUE(std::all_of(gap, end, [](double value) { return std::isnan(value); })) << name;
        values.erase(gap, end);
      }
      continue;
    }
    Bytes bytes = output.array.contents();
    const int64_t size = bytes_of(output.dtype);
    Values& values = results[name] = Values(s_.steps * s_.batch * width);
    for (int64_t line = 0; line < s_.steps * s_.batch; ++line) {
      const int64_t first = position(output.placement, line / s_.batch, line % s_.batch);
      if (first < 0) continue;
      for (int64_t i = 0; i < width; ++i)
        values[line * width + i] = decode(output.dtype, &bytes[(first + i) * size]);
      std::fill_n(&bytes[first * size], width * size, kUnwritten);
    }
    EXPECT_EQ(std::ranges::count(bytes, kUnwritten), std::ssize(bytes))
        << "a gap in " << name << " was written";
  }
  return results;
}

std::vector<Bytes> Rig::snapshot() const {
  std::vector<Bytes> all{saved.contents(), forward_workspace.contents(), backward_workspace.contents(),
                         deferred.contents(), prepared.contents()};
  for (const auto& [name, output] : outputs_) all.push_back(output.array.contents());
  return all;
}

Rig::Placement Rig::placement(int64_t width) const {
  Placement p{width, s_.batch * width, width, 0};
  if (s_.arrangement == Arrangement::kBatchMajor) p = {width, width, s_.steps * width, 0};
  if (s_.arrangement == Arrangement::kGapped) p = {width, s_.batch * (width + 3) + 5, width + 3, 0};
  if (s_.arrangement == Arrangement::kPacked) return {width, 0, width, forward.packing.rows * width};
  p.elements = s_.steps * s_.batch == 0 ? 0 : position(p, s_.steps - 1, s_.batch - 1) + width;
  return p;
}

int64_t Rig::position(const Placement& p, int64_t step, int64_t row) const {
  if (s_.arrangement != Arrangement::kPacked) return step * p.step_stride + row * p.batch_stride;
  return step < s_.length(row) ? (step_starts_[step] + row) * p.batch_stride : -1;
}

// With gaps, every array is also aligned to no more than its element.
int64_t Rig::offset(caulk_dtype dtype) const {
  return s_.arrangement == Arrangement::kGapped ? bytes_of(dtype) : 0;
}

// With NaN between the members, each of which has `size` elements.
Values Rig::stacked(const Values& tensor, int64_t size) const {
  Values all = tensor;
  for (int64_t member = s_.members - 1; member > 0 && size != 0 && s_.stacks_flat; --member)
    all.insert(all.begin() + member * size, forward.member_stride - size,
               std::numeric_limits<double>::quiet_NaN());
  return all;
}

bool Rig::wants_next() { return (s_.unwanted >> optional_results_++ % 32 & 1) == 0; }

template <class T>
const T* Rig::input(const std::vector<T>& values) {
  if (values.empty()) return nullptr;
  return reinterpret_cast<const T*>(inputs_.emplace_back(context_, std::as_bytes(std::span(values))).data());
}

const void* Rig::input(caulk_dtype dtype, const Values& values) {
  return inputs_.emplace_back(context_, dtype, values, offset(dtype)).data();
}

caulk_const_sequence Rig::input_sequence(const Values& values, int64_t width) {
  const Placement p = placement(width);
  Values placed(values.empty() ? 0 : p.elements, std::numeric_limits<double>::quiet_NaN());
  for (int64_t line = 0; line < std::ssize(values) / width; ++line) {
    const int64_t first = position(p, line / s_.batch, line % s_.batch);
    if (first >= 0) std::copy_n(&values[line * width], width, &placed[first]);
  }
  return {input(s_.dtype, placed), p.step_stride, p.batch_stride};
}

caulk_const_sequence Rig::input_marks(const std::vector<std::uint8_t>& marks) {
  if (s_.arrangement != Arrangement::kBatchMajor) return {input(marks), s_.batch, 1};
  std::vector<std::uint8_t> transposed(marks.size());
  for (int64_t i = 0; i < std::ssize(transposed); ++i)
    transposed[i] = marks[i % s_.steps * s_.batch + i / s_.steps];
  return {input(transposed), 1, s_.steps};
}

void* Rig::output(const std::string& name, caulk_dtype dtype, int64_t elements, const Values& old) {
  if (elements == 0 || !wants_next()) return nullptr;
  Guarded array = old.empty() ? Guarded(context_, elements * bytes_of(dtype), offset(dtype))
                              : Guarded(context_, dtype, old, offset(dtype));
  return (outputs_[name] = {std::move(array), dtype, {}}).array.data();
}

caulk_sequence Rig::output_sequence(const std::string& name, int64_t width) {
  const Placement p = placement(width);
  outputs_[name] = {Guarded(context_, p.elements * bytes_of(s_.dtype), offset(s_.dtype)), s_.dtype, p};
  return {outputs_[name].array.data(), p.step_stride, p.batch_stride};
}

}  // namespace caulk::test
