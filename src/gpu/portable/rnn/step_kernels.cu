// A thread takes one unit of one row, and keeps nothing: the state lives in scratch between launches. No
// thread reads what another writes in the same launch, so the stream's order is all the synchronisation there
// is.
#include "gpu/portable/rnn/step_kernels.hpp"

#include "gpu/portable/elementwise.cuh"
#include "gpu/portable/rnn/cell.cuh"

namespace caulk::gpu {
namespace {

using rnn::as;

template <class Sweep, class Body>
CAULK_DEVICE void for_each_unit(const Step<Sweep>& p, Body body) {
  for_each_element(p.batch, p.shape.padded_hidden, body);
}

CAULK_DEVICE GateLayout gates_of(const rnn::CellShape& shape) { return {kStepOrder, shape.padded_hidden}; }

template <class T, class Byte>
CAULK_DEVICE auto& wide_at(rnn::BasicMatrix<Byte> matrix, int64_t row, int64_t column) {
  return as<Wide<T>>(matrix.at(row))[column];
}

template <class T, class Sweep>
CAULK_DEVICE void load_states(const Step<Sweep>& p, int64_t row, int64_t unit, bool is_cut) {
  wide_at<T>(p.c, row, unit) = is_cut ? 0 : load_state<T>(p.sweep.from.c, row, p.shape.hidden, unit);
  if (unit < p.shape.padded_output) {
    wide_at<T>(p.h, row, unit) = is_cut ? 0 : load_state<T>(p.sweep.from.h, row, p.shape.output, unit);
  }
}

template <class T, class Sweep>
CAULK_DEVICE void store_states(const Step<Sweep>& p, int64_t row, int64_t unit, bool is_cut) {
  store_state<T>(is_cut ? 0 : wide_at<T>(p.c, row, unit), p.sweep.to.c, row, p.shape.hidden, unit);
  if (unit < p.shape.output) {
    store_state<T>(is_cut ? 0 : wide_at<T>(p.h, row, unit), p.sweep.to.h, row, p.shape.output, unit);
  }
}

// ---- Forward

template <class T>
CAULK_KERNEL(kElementwiseThreads) begin_forward(CAULK_PARAMS ForwardStep p) {
  for_each_unit(p, [&](int64_t row, int64_t unit) {
    load_states<T>(p, row, unit, p.sweep.time.is_cut(0, row));
    if (unit < p.shape.padded_output) as<T>(p.operand.at(row))[unit] = narrow<T>(wide_at<T>(p.h, row, unit));
  });
}

// Records the old h, and gives the new one to y and to the next step.
template <class T>
CAULK_DEVICE void emit_h(const ForwardStep& p, int64_t row, int64_t column, Wide<T> new_h) {
  const bool is_active = p.sweep.time.is_active(p.step, row) && column < p.shape.output;
  Wide<T>& h = wide_at<T>(p.h, row, column);
  if (p.sweep.records) {
    as<T>(p.sweep.records.at(p.step, row) + p.shape.record_h_offset)[column] = narrow<T>(is_active ? h : 0);
  }
  if (column < p.shape.output) as<T>(p.sweep.y.at(p.step, row))[column] = narrow<T>(is_active ? new_h : 0);
  if (is_active) h = p.sweep.time.is_cut(p.step + 1, row) ? 0 : new_h;
  as<T>(p.operand.at(row))[column] = narrow<T>(h);
}

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) forward_cell(CAULK_PARAMS ForwardStep p) {
  using Cell = ExactCell<T, kKind>;
  constexpr int kGates = gate_count(kKind);
  for_each_unit(p, [&](int64_t row, int64_t unit) {
    const bool is_active = p.sweep.time.is_active(p.step, row) && unit < p.shape.hidden;
    const auto input = fetch_slots<T, kGates>(p.sweep.input.at(p.step, row), unit, gates_of(p.shape));
    const auto recurrent = fetch_slots<Wide<T>, kGates>(p.product.at(row), unit, gates_of(p.shape));
    auto slots = load_slots<Wide<T>, Cell>(p.biases, unit);
    CAULK_UNROLL
    for (int i = 0; i < kGates; ++i) {
      if (is_active) slots.at[i] += widen(input.at[i]);
      if (is_active) slots.at[first_recurrent_slot(kKind) + i] += recurrent.at[i];
    }
    slots = Cell::activate(slots);

    Wide<T>& c = wide_at<T>(p.c, row, unit);
    const auto next = Cell::advance(slots, {Cell::kReadsH ? wide_at<T>(p.h, row, unit) : 0, c});
    if (p.sweep.records) {
      std::byte* record = p.sweep.records.at(p.step, row);
      if (p.shape.records_slots) store_slots<T, Cell>(Cell::folded(slots), record, unit);
      if (Cell::kHasC) as<Wide<T>>(record + p.shape.record_c_offset)[unit] = c;
    }
    if (is_active) c = p.sweep.time.is_cut(p.step + 1, row) ? 0 : next.c;
    if (p.shape.projected) {
      as<T>(p.operand.at(row))[unit] = narrow<T>(next.h);
    } else {
      emit_h<T>(p, row, unit, next.h);
    }
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) emit_projected(CAULK_PARAMS ForwardStep p) {
  for_each_unit(p, [&](int64_t row, int64_t column) {
    if (column < p.shape.padded_output) emit_h<T>(p, row, column, wide_at<T>(p.product, row, column));
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) end_forward(CAULK_PARAMS ForwardStep p) {
  for_each_unit(p, [&](int64_t row, int64_t unit) { store_states<T>(p, row, unit, false); });
}

// ---- Backward

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) begin_backward(CAULK_PARAMS BackwardStep p) {
  for_each_unit(p, [&](int64_t row, int64_t unit) {
    load_states<T>(p, row, unit, false);
    if (!p.sweep.adds_to_slot_sums) {
      store_slots<Wide<T>, ExactCell<T, kKind>>({}, p.sweep.slot_sums, row * p.shape.padded_hidden + unit);
    }
  });
}

// The gradient of this step's h, or zero in a padded step, which leaves the carried one to pass on.
template <class T>
CAULK_DEVICE Wide<T> take_dh(const BackwardStep& p, int64_t row, int64_t column) {
  if (!p.sweep.time.is_active(p.step, row) || column >= p.shape.output) return 0;
  Wide<T>& carried = wide_at<T>(p.h, row, column);
  Wide<T> dh = p.sweep.time.is_cut(p.step + 1, row) ? 0 : carried;
  if (p.sweep.dy) dh += widen(as<T>(p.sweep.dy.at(p.step, row))[column]);
  carried = 0;
  return dh;
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) collect_projected(CAULK_PARAMS BackwardStep p) {
  const int64_t first = (slot_count(CellKind::kLstm) + 1) * p.shape.padded_hidden;
  for_each_unit(p, [&](int64_t row, int64_t column) {
    if (column >= p.shape.padded_output) return;
    as<T>(p.sweep.gradients.at(p.step, row))[first + column] = narrow<T>(take_dh<T>(p, row, column));
  });
}

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) backward_cell(CAULK_PARAMS BackwardStep p) {
  using Cell = ExactCell<T, kKind>;
  for_each_unit(p, [&](int64_t row, int64_t unit) {
    typename Cell::Slots gradients{};
    Wide<T> unprojected = 0;
    if (p.sweep.time.is_active(p.step, row) && unit < p.shape.hidden) {
      const std::byte* record = p.sweep.records.at(p.step, row);
      const auto slots = Cell::unfolded(
          load_slots<T, Cell>(p.sweep.slots.at(p.step, row), unit, saved_slots_layout(p.shape, kStepOrder)));
      const typename Cell::State previous{
          Cell::kReadsH ? widen(as<T>(record + p.shape.record_h_offset)[unit]) : 0,
          Cell::kHasC ? as<Wide<T>>(record + p.shape.record_c_offset)[unit] : 0};
      Wide<T>& dc = wide_at<T>(p.c, row, unit);
      const auto result =
          Cell::retreat(Cell::slopes(slots, previous),
                        {p.shape.projected ? wide_at<T>(p.product, row, unit) : take_dh<T>(p, row, unit),
                         p.sweep.time.is_cut(p.step + 1, row) ? 0 : dc});
      gradients = result.slots;
      dc = result.previous.c;
      if (Cell::kReadsH) wide_at<T>(p.h, row, unit) = result.previous.h;
      if (p.shape.projected) unprojected = Cell::advance(slots, previous).h;

      if (p.sums_slots) {
        auto sums = load_slots<Wide<T>, Cell>(p.sweep.slot_sums, row * p.shape.padded_hidden + unit);
        CAULK_UNROLL
        for (int s = 0; s < Cell::kSlots; ++s) sums.at[s] += gradients.at[s];
        store_slots<Wide<T>, Cell>(sums, p.sweep.slot_sums, row * p.shape.padded_hidden + unit);
      }
    }
    std::byte* gate_row = p.sweep.gradients.at(p.step, row);
    store_slots<T, Cell>(gradients, gate_row, unit, gates_of(p.shape));
    if (p.shape.projected)
      as<T>(gate_row)[Cell::kSlots * p.shape.padded_hidden + unit] = narrow<T>(unprojected);
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) end_backward(CAULK_PARAMS BackwardStep p) {
  for_each_unit(
      p, [&](int64_t row, int64_t unit) { store_states<T>(p, row, unit, p.sweep.time.is_cut(0, row)); });
}

template <class Params, void (*... kFunctions)(Params)>
StepKernels<Params> kernels_of() {
  return {kernel_of<Params, kFunctions>(kElementwiseThreads)...};
}

template <class T, CellKind kKind>
StepKernels<ForwardStep> instantiate_forward() {
  return kernels_of<ForwardStep, begin_forward<T>, forward_cell<T, kKind>, emit_projected<T>,
                    end_forward<T>>();
}

template <class T, CellKind kKind>
StepKernels<BackwardStep> instantiate_backward() {
  return kernels_of<BackwardStep, begin_backward<T, kKind>, backward_cell<T, kKind>, collect_projected<T>,
                    end_backward<T>>();
}

}  // namespace

StepKernels<ForwardStep> forward_step_kernels(Dtype dtype, CellKind cell) {
  return with_type(dtype, [&]<class T>() {
    return with_cell(cell, []<CellKind kKind>() { return instantiate_forward<T, kKind>(); });
  });
}

StepKernels<BackwardStep> backward_step_kernels(Dtype dtype, CellKind cell) {
  return with_type(dtype, [&]<class T>() {
    return with_cell(cell, []<CellKind kKind>() { return instantiate_backward<T, kKind>(); });
  });
}

}  // namespace caulk::gpu
