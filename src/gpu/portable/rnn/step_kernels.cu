// A thread takes a few units of one row, and keeps nothing: the state lives in scratch between launches. No
// thread reads what another writes in the same launch, so the stream's order is all the synchronisation there
// is.
#include "gpu/portable/rnn/step_kernels.hpp"

#include "gpu/portable/rnn/unit_runs.cuh"

namespace caulk::gpu {
namespace {

using rnn::as;

template <class Sweep, class Body>
CAULK_DEVICE void for_each_unit(const StepParams<Sweep>& p, Body body) {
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

template <class T, class Sweep>
CAULK_DEVICE void load_states(const StepParams<Sweep>& p, int64_t row, int64_t unit, bool is_cut) {
  wide_at<T>(p.c, row, unit) = is_cut ? 0 : load_state<T>(p.sweep.from.c, row, p.shape.hidden, unit);
  if (unit < p.shape.padded_output) {
    wide_at<T>(p.h, row, unit) = is_cut ? 0 : load_state<T>(p.sweep.from.h, row, p.shape.output, unit);
  }
}

template <class T, class Sweep>
CAULK_DEVICE void store_states(const StepParams<Sweep>& p, int64_t row, int64_t unit, bool is_cut) {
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
    Runs<T>::from(p.shape.record.h<T>(p.sweep.records.at(p.step, row)) + first) =
        marks.is_active ? rounded : NarrowRun<T>{};
  }
  store_pack(narrow_run<T>(h), as<T>(p.sweep.y.at(p.step, row)) + first, p.shape.output - first);
  if (!marks.is_active) return;
  if (!marks.passes) h = {};
  rounded = narrow_run<T>(h);
  if (kKeepsWide || p.step + 1 == p.sweep.time.steps || !p.sweep.time.is_active(p.step + 1, row))
    wide_run_at<T>(p.h, row, first) = h;
}

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) forward_cell(CAULK_PARAMS ForwardStep given) {
  follow_stream();
  using Step = ExactStep<T, kKind>;
  using Run = Runs<T>;
  constexpr int kGates = gate_count(kKind);
  Run::for_each(given.batch, given.shape.padded_hidden, [&](int64_t row, int64_t first) {
    const auto& p = read_anew(given);
    const Marks marks = p.sweep.time.marks(p.step, row);
    const auto input = Run::template fetch_slots<T, kGates>(p.sweep.input.at(p.step, row), first,
                                                            input_layout(p.shape, p.sweep));
    const auto recurrent =
        Run::template fetch_slots<Wide<T>, kGates>(p.product.at(row), first, gates_of(p.shape));
    const WideRun<T> old_h = Step::kReadsH ? wide_run_at<T>(p.h, row, first) : WideRun<T>{};
    const WideRun<T> old_c = Step::kHasC ? wide_run_at<T>(p.c, row, first) : WideRun<T>{};
    WideRun<T> new_h;
    WideRun<T> new_c;
    typename Run::template Of<Pack<T, Step::kSlots>> saved;
    CAULK_UNROLL
    for (int u = 0; u < Run::kUnits; ++u) {
      const auto biases =
          p.is_biased ? load_slots<Wide<T>, Step>(p.biases.of(row), first + u) : typename Step::Slots{};
      const auto active = Step::activate(
          Step::sum(biases, widen_gates<Step>(input.at[u]), widen_gates<Step>(recurrent.at[u])));
      const auto step =
          Step::forward(active, {old_h.at[u], old_c.at[u]}, first + u < p.shape.hidden ? marks : Marks{});
      new_h.at[u] = step.y;
      new_c.at[u] = step.carried.c;
      saved.at[u] = narrow_slots<T, Step>(Step::encoded(active));
    }

    if (p.sweep.records) {
      std::byte* record = p.sweep.records.at(p.step, row);
      if (p.shape.record.has_slots()) Run::store_slots(saved, record, first, {GateOrder::kByUnit});
      if (Step::kHasC) Run::from(p.shape.record.template c<T>(record) + first) = old_c;
    }
    if (Step::kHasC) wide_run_at<T>(p.c, row, first) = new_c;
    if (p.shape.projected) {
      run_at<T>(p.unprojected.at(row), first) = narrow_run<T>(new_h);
    } else {
      emit_h<T, Step::kReadsH>(p, row, first, marks, new_h);
    }
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) emit_projected(CAULK_PARAMS ForwardStep p) {
  follow_stream();
  Runs<T>::for_each(p.batch, p.shape.padded_output, [&](int64_t row, int64_t first) {
    emit_h<T, false>(p, row, first, p.sweep.time.marks(p.step, row), wide_run_at<T>(p.product, row, first));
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

template <class T>
CAULK_DEVICE WideRun<T> load_dy(const BackwardStep& p, int64_t row, int64_t first) {
  WideRun<T> dy{};
  if (!p.sweep.dy) return dy;
  const auto given =
      load_pack<Runs<T>::kUnits>(as<T>(p.sweep.dy.at(p.step, row)) + first, p.shape.output - first);
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) dy.at[u] = widen(given.at[u]);
  return dy;
}

// Moves the gradient of an active step's h to its gate row. A padded step leaves the carried one to pass on.
template <class T>
CAULK_KERNEL(kElementwiseThreads) collect_projected(CAULK_PARAMS BackwardStep p) {
  follow_stream();
  const int64_t dh_column = (slot_count(CellKind::kLstm) + 1) * p.shape.padded_hidden;
  Runs<T>::for_each(p.batch, p.shape.padded_output, [&](int64_t row, int64_t first) {
    const Marks marks = p.sweep.time.marks(p.step, row);
    WideRun<T> dh{};
    if (marks.is_active) {
      WideRun<T>& carried = wide_run_at<T>(p.h, row, first);
      dh = load_dy<T>(p, row, first);
      CAULK_UNROLL
      for (int u = 0; u < Runs<T>::kUnits; ++u)
        dh.at[u] += marks.passes && first + u < p.shape.output ? carried.at[u] : 0;
      carried = {};
    }
    run_at<T>(p.sweep.gradients.at(p.step, row), dh_column + first) = narrow_run<T>(dh);
  });
}

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) backward_cell(CAULK_PARAMS BackwardStep given) {
  follow_stream();
  using Step = ExactStep<T, kKind>;
  using Run = Runs<T>;
  Run::for_each(given.batch, given.shape.padded_hidden, [&](int64_t row, int64_t first) {
    const auto& p = read_anew(given);
    const Marks marks = p.sweep.time.marks(p.step, row);
    typename Run::template Of<Pack<T, Step::kSlots>> gradients{};
    NarrowRun<T> unprojected{};
    if (marks.is_active) {
      const auto saved = Run::template fetch_slots<T, Step::kSlots>(p.sweep.slots.at(p.step, row), first,
                                                                    saved_slots_layout(p.shape, kStepOrder));
      const auto* states = p.shape.record.template state<T, Step>(p.sweep.records.at(p.step, row));
      const auto found = Step::kReadsState ? Run::from(states + first)
                                           : typename Run::template Of<rnn::RecordLayout::State<T, Step>>{};
      // Under a projection, all of the gradient of the cell's h has come through that product.
      const WideRun<T> dy =
          p.shape.projected ? wide_run_at<T>(p.product, row, first) : load_dy<T>(p, row, first);
      WideRun<T> dh = p.shape.projected ? WideRun<T>{} : wide_run_at<T>(p.h, row, first);
      WideRun<T> dc = Step::kHasC ? wide_run_at<T>(p.c, row, first) : WideRun<T>{};
      CAULK_UNROLL
      for (int u = 0; u < Run::kUnits; ++u) {
        const auto slots = widen_slots<Step>(saved.at[u]);
        const Wide<T> state = widen(found.at[u]);
        const bool is_real = first + u < p.shape.hidden;
        const auto result = is_real ? Step::backward(Step::slopes_of(slots, state), {dh.at[u], dc.at[u]},
                                                     dy.at[u], {true, marks.passes})
                                    : typename Step::Gradients{};
        gradients.at[u] = narrow_slots<T, Step>(result.slots);
        dh.at[u] = result.previous.h;
        dc.at[u] = result.previous.c;
        if (p.shape.projected && is_real)
          unprojected.at[u] = narrow<T>(Step::advance(Step::decoded(slots), {state, state}).h);
      }
      if (Step::kHasC) wide_run_at<T>(p.c, row, first) = dc;
      if (!p.shape.projected) wide_run_at<T>(p.h, row, first) = dh;
    }
    std::byte* gate_row = p.sweep.gradients.at(p.step, row);
    Run::store_slots(gradients, gate_row, first, gates_of(p.shape));
    if (p.shape.projected) run_at<T>(gate_row, Step::kSlots * p.shape.padded_hidden + first) = unprojected;
  });
}

// Reading the gate rows once more moves less than keeping wide sums from step to step.
template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) end_backward(CAULK_PARAMS BackwardStep p) {
  follow_stream();
  using Step = ExactStep<T, kKind>;
  for_each_unit(p, [&](int64_t row, int64_t unit) {
    store_states<T>(p, row, unit, p.sweep.time.is_cut(0, row));
    typename Step::Slots sums{};
    CAULK_UNROLL_BY(4)
    for (int64_t step = 0; step < (p.is_biased ? p.sweep.time.steps : 0); ++step) {
      const auto gradients = load_slots<T, Step>(p.sweep.gradients.at(step, row), unit, gates_of(p.shape));
      CAULK_UNROLL
      for (int s = 0; s < Step::kSlots; ++s) sums.at[s] += gradients.at[s];
    }
    add_slot_sums<Step>(sums, p.sweep, row * p.shape.padded_hidden + unit);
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
