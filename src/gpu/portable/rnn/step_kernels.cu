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

template <class T, class Byte>
CAULK_DEVICE auto& wide_run_at(rnn::BasicMatrix<Byte> matrix, int64_t row, int64_t first) {
  return Runs<T>::template at<Wide<T>>(matrix.at(row), first);
}

template <class T>
CAULK_DEVICE NarrowRun<T>& run_at(std::byte* row, int64_t first) {
  return Runs<T>::template at<T>(row, first);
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
    if (unit >= p.shape.padded_output) return;
    as<T>(p.operand.at(row))[unit] =
        narrow<T>(wide_at<T>(p.h, row, unit) * p.sweep.kept.factor<Wide<T>>(row, unit));
  });
}

template <class T>
CAULK_DEVICE WideRun<T> dropped(WideRun<T> values, const rnn::KeptUnits& kept, int64_t row, int64_t first) {
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) values.at[u] *= kept.factor<Wide<T>>(row, first + u);
  return values;
}

// Records the old h, and gives the new one to y and to the next step. Unless a cell reads it or dropout
// changes the operand, the wide h is needed only before a step that is padded or lacking.
template <class T, bool kKeepsWide>
CAULK_DEVICE void emit_h(const ForwardStep& p, int64_t row, int64_t first, Marks marks, WideRun<T> h) {
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) {
    if (!marks.is_active || first + u >= p.shape.output) h.at[u] = 0;
  }
  NarrowRun<T>& operand = run_at<T>(p.operand.at(row), first);
  WideRun<T>& wide = wide_run_at<T>(p.h, row, first);
  if (p.sweep.records) {
    const NarrowRun<T> found = p.sweep.kept ? narrow_run<T>(wide) : operand;
    Runs<T>::from(p.shape.record.h<T>(p.sweep.records.at(p.step, row)) + first) =
        marks.is_active ? found : NarrowRun<T>{};
  }
  store_pack(narrow_run<T>(h), as<T>(p.sweep.y.at(p.step, row)) + first, p.shape.output - first);
  if (!marks.is_active && !marks.is_cleared) return;
  if (marks.is_cleared) h = {};
  operand = narrow_run<T>(p.sweep.kept ? dropped<T>(h, p.sweep.kept, row, first) : h);
  if (kKeepsWide || p.sweep.kept || p.step + 1 == p.sweep.time.steps ||
      !p.sweep.time.is_active(p.step + 1, row))
    wide = h;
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
    NarrowRun<T> given_c;
    typename Run::template Of<Pack<T, Step::kSlots>> saved;
    CAULK_UNROLL
    for (int u = 0; u < Run::kUnits; ++u) {
      const auto biases =
          p.is_biased ? load_slots<Wide<T>, Step>(p.biases.of(row), first + u) : typename Step::Slots{};
      const auto active = Step::activate(
          Step::sum(biases, widen_gates<Step>(input.at[u]), widen_gates<Step>(recurrent.at[u])));
      const auto step =
          Step::forward(active, {old_h.at[u], old_c.at[u]}, first + u < p.shape.hidden ? marks : Marks{},
                        p.shape.clip.template as<Wide<T>>());
      new_h.at[u] = step.output.h;
      given_c.at[u] = narrow<T>(step.output.c);
      new_c.at[u] = step.carried.c;
      saved.at[u] = narrow_slots<T, Step>(Step::encoded(active));
    }

    if (p.sweep.records) {
      std::byte* record = p.sweep.records.at(p.step, row);
      if (p.shape.record.has_slots()) Run::store_slots(saved, record, first, {GateOrder::kByUnit});
      if (Step::kHasC) Run::from(p.shape.record.template c<T>(record) + first) = old_c;
    }
    if (Step::kHasC) wide_run_at<T>(p.c, row, first) = new_c;
    if (Step::kHasC && p.sweep.cells)
      store_pack(given_c, as<T>(p.sweep.cells.at(p.step, row)) + first, p.shape.hidden - first);
    if (p.shape.projected) {
      run_at<T>(p.unprojected.at(row), first) = narrow_run<T>(new_h);
    } else {
      emit_h<T, Step::kReadsH>(p, row, first, marks, new_h);
    }
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) emit_projected(CAULK_PARAMS ForwardStep given) {
  follow_stream();
  Runs<T>::for_each(given.batch, given.shape.padded_output, [&](int64_t row, int64_t first) {
    const auto& p = read_anew(given);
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
  for_each_unit(p, [&](int64_t row, int64_t unit) {
    load_states<T>(p, row, unit, false);
    if (p.sweep.kept && unit < p.shape.padded_output) wide_at<T>(p.dropped, row, unit) = 0;
    if (p.shape.norm == rnn::Norm::kNone || !p.sweep.is_first) return;
    Wide<T>* const sums =
        as<Wide<T>>(p.sweep.slot_sums) + row * rnn::NormLayout::kSumRuns * p.shape.padded_hidden;
    for (int64_t run = 0; run < rnn::NormLayout::kSumRuns; ++run)
      sums[run * p.shape.padded_hidden + unit] = 0;
  });
}

template <class T>
CAULK_DEVICE WideRun<T> load_gradient(const BackwardStep& p, const rnn::ConstSequence& of_output,
                                      int64_t width, int64_t row, int64_t first) {
  WideRun<T> gradient{};
  if (!of_output) return gradient;
  const auto given = load_pack<Runs<T>::kUnits>(as<T>(of_output.at(p.step, row)) + first, width - first);
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) gradient.at[u] = widen(given.at[u]);
  return gradient;
}

// The whole gradient of the h that a step carried on.
template <class T>
CAULK_DEVICE WideRun<T> carried_dh(const BackwardStep& p, int64_t row, int64_t first, Marks marks) {
  if (marks.is_cleared) return {};
  WideRun<T> dh = wide_run_at<T>(p.h, row, first);
  if (!p.sweep.kept) return dh;
  const WideRun<T> more = dropped<T>(wide_run_at<T>(p.dropped, row, first), p.sweep.kept, row, first);
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) dh.at[u] += more.at[u];
  return dh;
}

// Moves the gradient of an active step's h to its gate row. A padded step leaves the carried one to pass on.
template <class T>
CAULK_KERNEL(kElementwiseThreads) collect_projected(CAULK_PARAMS BackwardStep p) {
  follow_stream();
  const int64_t dh_column = (slot_count(CellKind::kLstm) + 1) * p.shape.padded_hidden;
  Runs<T>::for_each(p.batch, p.shape.padded_output, [&](int64_t row, int64_t first) {
    const Marks marks = p.sweep.time.marks(p.step, row);
    const WideRun<T> carried = carried_dh<T>(p, row, first, marks);
    WideRun<T> dh{};
    if (marks.is_active) {
      dh = load_gradient<T>(p, p.sweep.dy, p.shape.output, row, first);
      CAULK_UNROLL
      for (int u = 0; u < Runs<T>::kUnits; ++u) dh.at[u] += first + u < p.shape.output ? carried.at[u] : 0;
    }
    wide_run_at<T>(p.h, row, first) = marks.is_active ? WideRun<T>{} : carried;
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
    const auto clip = p.shape.clip.template as<Wide<T>>();
    typename Run::template Of<Pack<T, Step::kSlots>> gradients{};
    NarrowRun<T> unprojected{};
    WideRun<T> dh = p.shape.projected ? WideRun<T>{} : carried_dh<T>(p, row, first, marks);
    WideRun<T> dc = Step::kHasC && !marks.is_cleared ? wide_run_at<T>(p.c, row, first) : WideRun<T>{};
    if (marks.is_active) {
      const auto saved = Run::template fetch_slots<T, Step::kSlots>(p.sweep.slots.at(p.step, row), first,
                                                                    saved_slots_layout(p.shape, kStepOrder));
      const auto* states = p.shape.record.template state<T, Step>(p.sweep.records.at(p.step, row));
      const auto found = Step::kReadsState ? Run::from(states + first)
                                           : typename Run::template Of<rnn::RecordLayout::State<T, Step>>{};
      // Under a projection, all of the gradient of the cell's h has come through that product.
      const WideRun<T> dy = p.shape.projected ? wide_run_at<T>(p.product, row, first)
                                              : load_gradient<T>(p, p.sweep.dy, p.shape.output, row, first);
      const WideRun<T> of_c =
          Step::kHasC ? load_gradient<T>(p, p.sweep.dc, p.shape.hidden, row, first) : WideRun<T>{};
      CAULK_UNROLL
      for (int u = 0; u < Run::kUnits; ++u) {
        const auto slots = widen_slots<Step>(saved.at[u]);
        const Wide<T> state = widen(found.at[u]);
        const bool is_real = first + u < p.shape.hidden;
        const auto result = is_real ? Step::backward(Step::slopes_of(slots, state, clip),
                                                     {dh.at[u], dc.at[u] + of_c.at[u]}, dy.at[u], kPlainStep)
                                    : typename Step::Gradients{};
        gradients.at[u] = narrow_slots<T, Step>(result.slots);
        dh.at[u] = result.previous.h;
        dc.at[u] = result.previous.c;
        if (p.shape.projected && is_real)
          unprojected.at[u] = narrow<T>(Step::advance(Step::decoded(slots), {state, state}, clip).h);
      }
    }
    if (Step::kHasC) wide_run_at<T>(p.c, row, first) = dc;
    if (!p.shape.projected) wide_run_at<T>(p.h, row, first) = dh;
    std::byte* gate_row = p.sweep.gradients.at(p.step, row);
    Run::store_slots(gradients, gate_row, first, gates_of(p.shape));
    if (p.shape.projected) run_at<T>(gate_row, Step::kSlots * p.shape.padded_hidden + first) = unprojected;
  });
}

// Reading the gate rows once more moves less than keeping wide sums from step to step.
template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) end_backward(CAULK_PARAMS BackwardStep given) {
  follow_stream();
  using Step = ExactStep<T, kKind>;
  for_each_unit(given, [&](int64_t row, int64_t unit) {
    const auto& p = read_anew(given);
    if (p.sweep.kept && unit < p.shape.output)
      wide_at<T>(p.h, row, unit) +=
          wide_at<T>(p.dropped, row, unit) * p.sweep.kept.factor<Wide<T>>(row, unit);
    store_states<T>(p, row, unit, p.sweep.time.is_cut(0, row));
    if (p.shape.norm != rnn::Norm::kNone) return;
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
