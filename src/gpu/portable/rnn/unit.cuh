// One unit of one row through a sweep, for kernels that do the recurrent product themselves.
//
// Both passes have one interface, so that a kernel serves either. A sweep is `begin`, a `take` for each
// *turn* (the steps, in the pass's order) and `end`, with a product between each two. A unit gives each
// product its *terms* and gets back its *sums*, which are the first of its *results*: the rest only pad the
// weights. What it must remember meanwhile is `Carried`.
#pragma once

#include "gpu/portable/rnn/cell.cuh"
#include "gpu/portable/rnn/layer_sweeps.hpp"

namespace caulk::gpu {

template <class T, CellKind kKind, class SweepOfPass>
class BasicUnit {
 public:
  using Element = T;
  using Sweep = SweepOfPass;
  static constexpr int kGates = gate_count(kKind);

 protected:
  using Step = ExactStep<T, kKind>;
  using Slots = typename Step::Slots;
  using State = typename Step::State;

  BasicUnit() = default;
  // A unit past hidden_size only writes the zeros that pad a row.
  CAULK_DEVICE BasicUnit(const LayerSweeps<Sweep>& p, GateOrder order, int row, int unit)
      : sweep_(&p.sweeps[blockIdx.y]),
        shape_(&p.shape),
        order_(order),
        row_(row_in_batch(row, p.batch)),
        unit_(unit),
        factor_(sweep_->kept.template factor<float>(row_, unit)) {}

  [[nodiscard]] CAULK_DEVICE bool is_real() const { return unit_ < shape_->hidden; }

  // To a unit that only pads, every step is padding.
  [[nodiscard]] CAULK_DEVICE Marks marks_of(int step) const {
    return is_real() ? sweep_->time.marks(step, row_) : Marks{};
  }

  const Sweep* sweep_ = nullptr;
  const rnn::CellShape* shape_ = nullptr;
  GateOrder order_{};  // of the gate rows
  int row_ = 0, unit_ = 0;
  float factor_ = 1;  // It is recurrent dropout's.
};

template <class T, CellKind kKind>
class ForwardUnit : public BasicUnit<T, kKind, rnn::ForwardSweep> {
  using Base = BasicUnit<T, kKind, rnn::ForwardSweep>;
  using Base::factor_, Base::order_, Base::row_, Base::shape_, Base::sweep_, Base::unit_;
  using typename Base::Step, typename Base::Slots, typename Base::State;

 public:
  static constexpr int kTerms = 1, kSums = Base::kGates, kResults = slot_count(kKind);
  using Terms = Pack<float, kTerms>;
  using Sums = Pack<float, kSums>;
  using Carried = State;

  struct Inputs {
    Pack<T, kSums> product;
    alignas(
        4) Marks marks;  // AMD's compiler would otherwise copy a narrow product with them, through scratch.
  };

  ForwardUnit() = default;
  CAULK_DEVICE ForwardUnit(const LayerSweeps<rnn::ForwardSweep>& p, GateOrder order, int row, int unit)
      : Base(p, order, row, unit), biases_(load_slots<float, Step>(own_biases(p), unit)) {}

  CAULK_DEVICE Terms begin(Carried& state) const {
    state = sweep_->time.is_cut(0, row_) ? State{}
                                         : load_states<T, State>(sweep_->from, row_, shape_->hidden, unit_);
    return {state.h * factor_};
  }

  [[nodiscard]] CAULK_DEVICE Inputs fetch(int turn) const {
    return {this->is_real() ? fetch_product(sweep_->input.at(turn, row_)) : Pack<T, kSums>{},
            this->marks_of(turn)};
  }

  CAULK_DEVICE Terms take(int turn, const Inputs& inputs, const Sums& sums, Carried& state) const {
    const Slots active =
        Step::activate(Step::sum(biases_, widen_gates<Step>(inputs.product), widen_gates<Step>(sums)));
    const auto step = Step::forward(active, state, inputs.marks, shape_->clip.narrow);
    state = step.carried;
    if (this->is_real()) rnn::as<T>(sweep_->y.at(turn, row_))[unit_] = narrow<T>(step.output.h);
    if (Step::kHasC && sweep_->cells && this->is_real())
      rnn::as<T>(sweep_->cells.at(turn, row_))[unit_] = narrow<T>(step.output.c);
    if (sweep_->records)
      store_record<T, Step>(active, step.recorded, *shape_, sweep_->records.at(turn, row_), unit_);
    return {state.h * factor_};
  }

  CAULK_DEVICE void end(const Sums& /*sums*/, const Carried& state) const {
    store_states<T>(state, sweep_->to, row_, shape_->hidden, unit_);
  }

 private:
  // By unit, a gate row also has the slots that the input does not feed.
  [[nodiscard]] CAULK_DEVICE Pack<T, kSums> fetch_product(const std::byte* row) const {
    const bool is_by_unit = order_ == GateOrder::kByUnit;
    const int pitch = is_by_unit ? 1 : input_layout(*shape_, *sweep_).padded_hidden;
    const T* first = rnn::as<T>(row) + (is_by_unit ? unit_ * Step::kSlots : unit_);
    Pack<T, kSums> product;
    CAULK_UNROLL
    for (int gate = 0; gate < kSums; ++gate) product.at[gate] = first[gate * pitch];
    return product;
  }

  Slots biases_{};
};

template <class T, CellKind kKind>
class BackwardUnit : public BasicUnit<T, kKind, rnn::BackwardSweep> {
  using Base = BasicUnit<T, kKind, rnn::BackwardSweep>;
  using Base::factor_, Base::order_, Base::row_, Base::shape_, Base::sweep_, Base::unit_;
  using typename Base::Step, typename Base::Slots, typename Base::State;

 public:
  static constexpr int kTerms = Base::kGates, kSums = 1, kResults = 1;
  using Terms = Pack<float, kTerms>;
  using Sums = Pack<float, kSums>;

  struct Carried {
    State gradient;  // of the state, less what the next product brings
    Slots slot_sums;
  };

  struct Inputs {
    Pack<T, Step::kSlots> slots;
    rnn::RecordLayout::State<T, Step> state;
    T dy, dc;
    Marks marks;
  };

  BackwardUnit() = default;
  CAULK_DEVICE BackwardUnit(const LayerSweeps<rnn::BackwardSweep>& p, GateOrder order, int row, int unit)
      : Base(p, order, row, unit) {}

  CAULK_DEVICE Terms begin(Carried& carried) const {
    carried = {load_states<T, State>(sweep_->from, row_, shape_->hidden, unit_), {}};
    return {};
  }

  [[nodiscard]] CAULK_DEVICE Inputs fetch(int turn) const {
    const int step = step_of(turn);
    Inputs inputs{fetch_slots<T, Step::kSlots>(sweep_->slots.at(step, row_), unit_,
                                               saved_slots_layout(*shape_, order_))};
    if (Step::kReadsState)
      inputs.state = shape_->record.template state<T, Step>(sweep_->records.at(step, row_))[unit_];
    if (sweep_->dy && this->is_real()) inputs.dy = rnn::as<T>(sweep_->dy.at(step, row_))[unit_];
    if (Step::kHasC && sweep_->dc && this->is_real())
      inputs.dc = rnn::as<T>(sweep_->dc.at(step, row_))[unit_];
    inputs.marks = this->marks_of(step);
    return inputs;
  }

  CAULK_DEVICE Terms take(int turn, const Inputs& inputs, const Sums& sums, Carried& carried) const {
    const State of_output = inputs.marks.is_active ? State{widen(inputs.dy), widen(inputs.dc)} : State{};
    const auto gradients = Step::backward(
        Step::slopes_of(widen_slots<Step>(inputs.slots), widen(inputs.state), shape_->clip.narrow),
        {carried.gradient.h + sums.at[0] * factor_,
         Step::gradient_of_c(carried.gradient.c, of_output.c, inputs.marks)},
        of_output.h, inputs.marks);
    carried.gradient = gradients.previous;

    store_slots<T, Step>(gradients.slots, sweep_->gradients.at(step_of(turn), row_), unit_,
                         {order_, shape_->padded_hidden});
    CAULK_UNROLL
    for (int s = 0; s < Step::kSlots; ++s) carried.slot_sums.at[s] += gradients.slots.at[s];
    Terms terms;
    CAULK_UNROLL
    for (int gate = 0; gate < kTerms; ++gate)
      terms.at[gate] = gradients.slots.at[Step::kFirstRecurrentSlot + gate];
    return terms;
  }

  CAULK_DEVICE void end(const Sums& sums, const Carried& carried) const {
    const State gradient{carried.gradient.h + sums.at[0] * factor_, carried.gradient.c};
    store_states<T>(sweep_->time.is_cut(0, row_) ? State{} : gradient, sweep_->to, row_, shape_->hidden,
                    unit_);
    add_slot_sums<Step>(carried.slot_sums, *sweep_, int64_t{row_} * shape_->padded_hidden + unit_);
  }

 private:
  [[nodiscard]] CAULK_DEVICE int step_of(int turn) const {
    return static_cast<int>(sweep_->time.steps) - 1 - turn;
  }
};

// Calls `function.template operator()<T, kKind>()`, for a type that is computed in fp32.
template <class Function>
auto with_unit(Dtype dtype, CellKind cell, Function function) {
  return with_type(dtype, [&]<class T>() {
    using Served = std::conditional_t<std::is_same_v<T, double>, float, T>;
    return with_cell(cell, [&]<CellKind kKind>() { return function.template operator()<Served, kKind>(); });
  });
}

}  // namespace caulk::gpu
