// A thread takes a few units of one row, and keeps nothing: the state lives in scratch between launches. No
// thread reads what another writes in the same launch, so the stream's order is all the synchronisation there
// is.
#include "gpu/portable/rnn/step_kernels.hpp"

#include "gpu/portable/rnn/unit_runs.cuh"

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

template <class T>
using WideRun = typename Runs<T>::template Of<Wide<T>>;
template <class T>
using NarrowRun = typename Runs<T>::template Of<T>;

template <class T, class Byte>
CAULK_DEVICE auto& wide_run_at(rnn::BasicMatrix<Byte> matrix, int64_t row, int64_t first) {
  return Runs<T>::template at<Wide<T>>(matrix.at(row), first);
}

template <class T>
CAULK_DEVICE NarrowRun<T>& run_at(std::byte* row, int64_t first) {
  return Runs<T>::template at<T>(row, first);
}

template <class T>
CAULK_DEVICE NarrowRun<T> narrow_run(const WideRun<T>& values) {
  NarrowRun<T> narrowed;
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) narrowed.at[u] = narrow<T>(values.at[u]);
  return narrowed;
}

// What the step does to a row.
struct Marks {
  bool is_active, is_cut_after;

  template <class Sweep>
  CAULK_DEVICE Marks(const Step<Sweep>& p, int64_t row)
      : is_active(p.sweep.time.is_active(p.step, row)), is_cut_after(p.sweep.time.is_cut(p.step + 1, row)) {}
};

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
  follow_stream();
  for_each_unit(p, [&](int64_t row, int64_t unit) {
    load_states<T>(p, row, unit, p.sweep.time.is_cut(0, row));
    if (unit < p.shape.padded_output) as<T>(p.operand.at(row))[unit] = narrow<T>(wide_at<T>(p.h, row, unit));
  });
}

// Records the old h, and gives the new one to y and to the next step. Unless a cell reads it, the wide h is
// needed only after a row's last step.
template <class T, bool kKeepsWide>
CAULK_DEVICE void emit_h(const ForwardStep& p, int64_t row, int64_t first, Marks marks, WideRun<T> h) {
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) {
    if (!marks.is_active || first + u >= p.shape.output) h.at[u] = 0;
  }
  NarrowRun<T>& rounded = run_at<T>(p.operand.at(row), first);
  if (p.sweep.records) {
    run_at<T>(p.sweep.records.at(p.step, row) + p.shape.record_h_offset, first) =
        marks.is_active ? rounded : NarrowRun<T>{};
  }
  store_pack(narrow_run<T>(h), as<T>(p.sweep.y.at(p.step, row)) + first, p.shape.output - first);
  if (!marks.is_active) return;
  if (marks.is_cut_after) h = {};
  rounded = narrow_run<T>(h);
  if (kKeepsWide || p.step + 1 == p.sweep.time.steps || !p.sweep.time.is_active(p.step + 1, row))
    wide_run_at<T>(p.h, row, first) = h;
}

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) forward_cell(CAULK_PARAMS ForwardStep given) {
  follow_stream();
  using Cell = ExactCell<T, kKind>;
  using Run = Runs<T>;
  constexpr int kGates = gate_count(kKind);
  Run::for_each(given.batch, given.shape.padded_hidden, [&](int64_t row, int64_t first) {
    const auto& p = read_anew(given);
    const Marks marks(p, row);
    const auto input = Run::template fetch_slots<T, kGates>(p.sweep.input.at(p.step, row), first,
                                                            input_layout(p.shape, p.sweep));
    const auto recurrent =
        Run::template fetch_slots<Wide<T>, kGates>(p.product.at(row), first, gates_of(p.shape));
    const WideRun<T> old_h = Cell::kReadsH ? wide_run_at<T>(p.h, row, first) : WideRun<T>{};
    const WideRun<T> old_c = Cell::kHasC ? wide_run_at<T>(p.c, row, first) : WideRun<T>{};
    WideRun<T> new_h;
    WideRun<T> new_c;
    typename Run::template Of<Pack<T, Cell::kSlots>> saved;
    CAULK_UNROLL
    for (int u = 0; u < Run::kUnits; ++u) {
      const bool is_real = marks.is_active && first + u < p.shape.hidden;
      auto slots = p.is_biased ? load_slots<Wide<T>, Cell>(p.biases, first + u) : typename Cell::Slots{};
      CAULK_UNROLL
      for (int i = 0; i < kGates; ++i) {
        slots.at[i] += is_real ? widen(input.at[u].at[i]) : 0;
        slots.at[first_recurrent_slot(kKind) + i] += is_real ? recurrent.at[u].at[i] : 0;
      }
      slots = Cell::activate(slots);
      const auto next = Cell::advance(slots, {old_h.at[u], old_c.at[u]});
      new_h.at[u] = next.h;
      new_c.at[u] = marks.is_cut_after ? 0 : next.c;
      saved.at[u] = narrow_slots<T, Cell>(Cell::folded(slots));
    }

    if (p.sweep.records) {
      std::byte* record = p.sweep.records.at(p.step, row);
      if (p.shape.records_slots) Run::store_slots(saved, record, first, {GateOrder::kByUnit});
      if (Cell::kHasC) Run::template at<Wide<T>>(record + p.shape.record_c_offset, first) = old_c;
    }
    if (Cell::kHasC && marks.is_active) wide_run_at<T>(p.c, row, first) = new_c;
    if (p.shape.projected) {
      run_at<T>(p.unprojected.at(row), first) = narrow_run<T>(new_h);
    } else {
      emit_h<T, Cell::kReadsH>(p, row, first, marks, new_h);
    }
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) emit_projected(CAULK_PARAMS ForwardStep p) {
  follow_stream();
  Runs<T>::for_each(p.batch, p.shape.padded_output, [&](int64_t row, int64_t first) {
    emit_h<T, false>(p, row, first, Marks(p, row), wide_run_at<T>(p.product, row, first));
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) end_forward(CAULK_PARAMS ForwardStep p) {
  follow_stream();
  for_each_unit(p, [&](int64_t row, int64_t unit) { store_states<T>(p, row, unit, false); });
}

// ---- Backward

template <class T>
CAULK_KERNEL(kElementwiseThreads) begin_backward(CAULK_PARAMS BackwardStep p) {
  follow_stream();
  for_each_unit(p, [&](int64_t row, int64_t unit) { load_states<T>(p, row, unit, false); });
}

// The gradient of an active step's h. A padded step leaves the carried one to pass on.
template <class T>
CAULK_DEVICE WideRun<T> find_dh(const BackwardStep& p, int64_t row, int64_t first, Marks marks) {
  WideRun<T> dh = marks.is_cut_after ? WideRun<T>{} : wide_run_at<T>(p.h, row, first);
  if (!p.sweep.dy) return dh;
  const auto dy =
      load_pack<Runs<T>::kUnits>(as<T>(p.sweep.dy.at(p.step, row)) + first, p.shape.output - first);
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u)
    dh.at[u] = first + u < p.shape.output ? dh.at[u] + widen(dy.at[u]) : 0;
  return dh;
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) collect_projected(CAULK_PARAMS BackwardStep p) {
  follow_stream();
  const int64_t dh_column = (slot_count(CellKind::kLstm) + 1) * p.shape.padded_hidden;
  Runs<T>::for_each(p.batch, p.shape.padded_output, [&](int64_t row, int64_t first) {
    const Marks marks(p, row);
    run_at<T>(p.sweep.gradients.at(p.step, row), dh_column + first) =
        narrow_run<T>(marks.is_active ? find_dh<T>(p, row, first, marks) : WideRun<T>{});
    if (marks.is_active) wide_run_at<T>(p.h, row, first) = {};
  });
}

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) backward_cell(CAULK_PARAMS BackwardStep given) {
  follow_stream();
  using Cell = ExactCell<T, kKind>;
  using Run = Runs<T>;
  Run::for_each(given.batch, given.shape.padded_hidden, [&](int64_t row, int64_t first) {
    const auto& p = read_anew(given);
    const Marks marks(p, row);
    typename Run::template Of<Pack<T, Cell::kSlots>> gradients{};
    NarrowRun<T> unprojected{};
    if (marks.is_active) {
      const std::byte* record = p.sweep.records.at(p.step, row);
      const auto saved = Run::template fetch_slots<T, Cell::kSlots>(p.sweep.slots.at(p.step, row), first,
                                                                    saved_slots_layout(p.shape, kStepOrder));
      const auto old_h =
          Cell::kReadsH ? Run::template at<T>(record + p.shape.record_h_offset, first) : NarrowRun<T>{};
      const auto old_c =
          Cell::kHasC ? Run::template at<Wide<T>>(record + p.shape.record_c_offset, first) : WideRun<T>{};
      WideRun<T> dh =
          p.shape.projected ? wide_run_at<T>(p.product, row, first) : find_dh<T>(p, row, first, marks);
      WideRun<T> dc = Cell::kHasC && !marks.is_cut_after ? wide_run_at<T>(p.c, row, first) : WideRun<T>{};
      CAULK_UNROLL
      for (int u = 0; u < Run::kUnits; ++u) {
        const auto slots = Cell::unfolded(widen_slots<Cell>(saved.at[u]));
        const typename Cell::State previous{widen(old_h.at[u]), old_c.at[u]};
        const bool is_real = first + u < p.shape.hidden;
        const auto result = is_real ? Cell::retreat(Cell::slopes(slots, previous), {dh.at[u], dc.at[u]})
                                    : typename Cell::Gradients{};
        gradients.at[u] = narrow_slots<T, Cell>(result.slots);
        dh.at[u] = result.previous.h;
        dc.at[u] = result.previous.c;
        if (p.shape.projected && is_real) unprojected.at[u] = narrow<T>(Cell::advance(slots, previous).h);
      }
      if (Cell::kHasC) wide_run_at<T>(p.c, row, first) = dc;
      if (!p.shape.projected) wide_run_at<T>(p.h, row, first) = dh;
    }
    std::byte* gate_row = p.sweep.gradients.at(p.step, row);
    Run::store_slots(gradients, gate_row, first, gates_of(p.shape));
    if (p.shape.projected) run_at<T>(gate_row, Cell::kSlots * p.shape.padded_hidden + first) = unprojected;
  });
}

// Reading the gate rows once more moves less than keeping wide sums from step to step.
template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) end_backward(CAULK_PARAMS BackwardStep p) {
  follow_stream();
  using Cell = ExactCell<T, kKind>;
  for_each_unit(p, [&](int64_t row, int64_t unit) {
    store_states<T>(p, row, unit, p.sweep.time.is_cut(0, row));
    typename Cell::Slots sums{};
    CAULK_UNROLL_BY(4)
    for (int64_t step = 0; step < (p.is_biased ? p.sweep.time.steps : 0); ++step) {
      const auto gradients = load_slots<T, Cell>(p.sweep.gradients.at(step, row), unit, gates_of(p.shape));
      CAULK_UNROLL
      for (int s = 0; s < Cell::kSlots; ++s) sums.at[s] += gradients.at[s];
    }
    add_slot_sums<Cell>(sums, p.sweep, row * p.shape.padded_hidden + unit);
  });
}

template <class Params, void (*... kFunctions)(Params)>
StepKernels<Params> kernels_of() {
  return {early_kernel_of<Params, kFunctions>(kElementwiseThreads)...};
}

template <class T, CellKind kKind>
StepKernels<ForwardStep> instantiate_forward() {
  return kernels_of<ForwardStep, begin_forward<T>, forward_cell<T, kKind>, emit_projected<T>,
                    end_forward<T>>();
}

template <class T, CellKind kKind>
StepKernels<BackwardStep> instantiate_backward() {
  return kernels_of<BackwardStep, begin_backward<T>, backward_cell<T, kKind>, collect_projected<T>,
                    end_backward<T, kKind>>();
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
