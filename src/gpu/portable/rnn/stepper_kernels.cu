// A thread takes one unit of one row, or a few elements of it. No thread reads what another writes in the
// same launch, so the stream's order is all the synchronisation there is.
#include "gpu/portable/rnn/stepper_kernels.hpp"

#include "gpu/portable/rnn/cell.cuh"

namespace caulk::gpu {
namespace {

using rnn::as;

template <class T>
CAULK_DEVICE Wide<T> bias_of(const void* bias, int gate, int64_t hidden, int64_t unit) {
  return bias == nullptr || gate == kNoGate ? 0 : widen(static_cast<const T*>(bias)[gate * hidden + unit]);
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) pack_joined(CAULK_PARAMS JoinedPacking p) {
  const JoinedShape& shape = p.shape;
  for_each_element(int64_t{gate_count(p.cell)} * shape.padded_hidden, shape.columns(),
                   [&](int64_t row, int64_t column) {
                     const auto position = static_cast<int>(row / shape.padded_hidden);
                     const int64_t unit = row % shape.padded_hidden;
                     const bool is_input = column < shape.padded_input;
                     const int64_t source = is_input ? column : column - shape.padded_input;
                     const int64_t width = is_input ? shape.input : shape.hidden;
                     const int64_t given_row =
                         (is_input ? input_gate(p.cell, position) : position) * int64_t{shape.hidden} + unit;
                     const auto* given = static_cast<const T*>(is_input ? p.from.input : p.from.recurrent);
                     as<T>(p.matrix)[row * shape.columns() + column] =
                         unit < shape.hidden && source < width ? given[given_row * width + source] : T{};
                   });
  for_each_element(shape.hidden, slot_count(p.cell), [&](int64_t unit, int64_t slot) {
    as<Wide<T>>(p.biases)[unit * slot_count(p.cell) + slot] =
        bias_of<T>(p.from.input_bias, input_gate(p.cell, static_cast<int>(slot)), shape.hidden, unit) +
        bias_of<T>(p.from.recurrent_bias, recurrent_gate(p.cell, static_cast<int>(slot)), shape.hidden, unit);
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) join_rows(CAULK_PARAMS Joining p) {
  follow_stream();
  using Run = Pack<T, kJoinedElements>;
  const int64_t runs = p.shape.columns() / kJoinedElements;
  for_each_element(p.batch, runs, [&](int64_t row, int64_t run) {
    const int64_t first = run * kJoinedElements;
    const bool is_input = first < p.shape.padded_input;
    const rnn::BasicState<const std::byte> from = is_input ? p.x : p.h;
    Run joined;
    CAULK_UNROLL
    for (int i = 0; i < kJoinedElements; ++i) {
      joined.at[i] = narrow<T>(load_state<T>(from, row, is_input ? p.shape.input : p.shape.hidden,
                                             (is_input ? first : first - p.shape.padded_input) + i));
    }
    as<Run>(p.rows)[row * runs + run] = joined;
  });
}

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) advance_joined(CAULK_PARAMS JoinedCells p) {
  follow_stream();
  using Step = ExactStep<T, kKind>;
  const GateLayout layout{GateOrder::kBySlot, p.shape.padded_hidden};
  const int64_t hidden = p.shape.hidden;
  for_each_element(p.batch, hidden, [&](int64_t row, int64_t unit) {
    const auto sums_from = [&](int64_t first) {
      return widen_gates<Step>(fetch_slots<Wide<T>, Step::kGates>(p.sums.at(row), first + unit, layout));
    };
    const auto biases = load_slots<Wide<T>, Step>(p.biases, unit);
    const auto slots =
        Step::kFirstRecurrentSlot == 0
            ? Step::with_input(biases, sums_from(0))
            : Step::sum(biases, sums_from(0), sums_from(int64_t{Step::kGates} * layout.padded_hidden));
    const rnn::ConstStates found{{Step::kReadsH ? p.states.h.data : nullptr, p.states.h.is_wide},
                                 {p.states.c.data, p.states.c.is_wide}};
    const auto step =
        Step::forward(Step::activate(slots), load_states<T, typename Step::State>(found, row, hidden, unit),
                      kPlainStep, p.clip.as<Wide<T>>());
    store_states<T>(step.carried, p.states, row, hidden, unit);
    if (p.y != nullptr) as<T>(p.y)[row * hidden + unit] = narrow<T>(step.output.h);
  });
}

template <class T, CellKind kKind>
StepperKernels instantiate() {
  return {kernel_of<JoinedPacking, pack_joined<T>>(kElementwiseThreads),
          early_kernel_of<Joining, join_rows<T>>(kElementwiseThreads),
          early_kernel_of<JoinedCells, advance_joined<T, kKind>>(kElementwiseThreads)};
}

}  // namespace

StepperKernels stepper_kernels(Dtype dtype, CellKind cell) {
  return with_type(dtype, [&]<class T>() {
    return with_cell(cell, []<CellKind kKind>() { return instantiate<T, kKind>(); });
  });
}

}  // namespace caulk::gpu
