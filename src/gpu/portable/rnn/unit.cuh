// One unit of one row through a sweep, for kernels that do the recurrent product themselves.
//
// Both passes have one interface, so that a kernel serves either. A sweep is `begin`, a `take` for each
// *turn* (the steps, in the pass's order) and `end`, with a product between each two. A unit gives each
// product its *terms* and gets back its *sums*, which are the first of its *results*: the rest only pad the
// weights. What it must remember meanwhile is `Carried`.
#pragma once

#include "gpu/portable/rnn/cell.cuh"
#include "gpu/portable/rnn/unit_sweeps.hpp"

namespace caulk::gpu {

template <class T, CellKind kKind, class SweepOfPass>
class BasicUnit {
 public:
  using Element = T;
  using Sweep = SweepOfPass;
  static constexpr int kGates = gate_count(kKind);

 protected:
  using Cell = ExactCell<T, kKind>;
  using Slots = typename Cell::Slots;
  using State = typename Cell::State;

  BasicUnit() = default;
  // A unit past hidden_size only writes the zeros that pad a row.
  CAULK_DEVICE BasicUnit(const UnitSweeps<Sweep>& p, GateOrder order, int row, int unit)
      : sweep_(&p.sweeps[blockIdx.y]), shape_(&p.shape), order_(order), row_(row), unit_(unit) {}

  [[nodiscard]] CAULK_DEVICE bool is_real() const { return unit_ < shape_->hidden; }

  const Sweep* sweep_ = nullptr;
  const rnn::CellShape* shape_ = nullptr;
  GateOrder order_{};  // of the gate rows
  int row_ = 0, unit_ = 0;
};

template <class T, CellKind kKind>
class ForwardUnit : public BasicUnit<T, kKind, rnn::ForwardSweep> {
  using Base = BasicUnit<T, kKind, rnn::ForwardSweep>;
  using Base::order_, Base::row_, Base::shape_, Base::sweep_, Base::unit_;
  using typename Base::Cell, typename Base::Slots, typename Base::State;

 public:
  static constexpr int kTerms = 1, kSums = Base::kGates, kResults = slot_count(kKind);
  using Terms = Pack<float, kTerms>;
  using Sums = Pack<float, kSums>;
  using Carried = State;

  struct Inputs {
    Pack<T, kSums> product;
    bool is_active, is_cut_after;
  };

  ForwardUnit() = default;
  CAULK_DEVICE ForwardUnit(const UnitSweeps<rnn::ForwardSweep>& p, GateOrder order, int row, int unit)
      : Base(p, order, row, unit), biases_(load_slots<float, Cell>(p.biases[blockIdx.y], unit)) {}

  CAULK_DEVICE Terms begin(Carried& state) const {
    state = sweep_->time.is_cut(0, row_) ? State{}
                                         : load_states<T, State>(sweep_->from, row_, shape_->hidden, unit_);
    return {state.h};
  }

  [[nodiscard]] CAULK_DEVICE Inputs fetch(int turn) const {
    Inputs inputs{};
    if (this->is_real()) inputs.product = fetch_product(sweep_->input.at(turn, row_));
    inputs.is_active = sweep_->time.is_active(turn, row_);
    inputs.is_cut_after = sweep_->time.is_cut(turn + 1, row_);
    return inputs;
  }

  CAULK_DEVICE Terms take(int turn, const Inputs& inputs, const Sums& sums, Carried& state) const {
    Slots slots = biases_;
    CAULK_UNROLL
    for (int gate = 0; gate < kSums; ++gate) {
      slots.at[gate] += widen(inputs.product.at[gate]);
      slots.at[first_recurrent_slot(kKind) + gate] += sums.at[gate];
    }
    slots = Cell::activate(slots);
    const State previous = state;
    const State next = Cell::advance(slots, previous);
    const bool counts = inputs.is_active && this->is_real();
    if (counts) state = inputs.is_cut_after ? State{} : next;

    if (this->is_real()) rnn::as<T>(sweep_->y.at(turn, row_))[unit_] = narrow<T>(counts ? next.h : 0);
    if (sweep_->records) {
      std::byte* record = sweep_->records.at(turn, row_);
      if (shape_->records_slots) store_slots<T, Cell>(Cell::folded(slots), record, unit_);
      if (Cell::kHasC) rnn::as<float>(record + shape_->record_c_offset)[unit_] = previous.c;
      rnn::as<T>(record + shape_->record_h_offset)[unit_] = narrow<T>(counts ? previous.h : 0);
    }
    return {state.h};
  }

  CAULK_DEVICE void end(const Sums& /*sums*/, const Carried& state) const {
    store_states<T>(state, sweep_->to, row_, shape_->hidden, unit_);
  }

 private:
  // By unit, a gate row also has the slots that the input does not feed.
  [[nodiscard]] CAULK_DEVICE Pack<T, kSums> fetch_product(const std::byte* row) const {
    const bool is_by_unit = order_ == GateOrder::kByUnit;
    const int pitch = is_by_unit ? 1 : input_layout(*shape_, *sweep_).padded_hidden;
    const T* first = rnn::as<T>(row) + (is_by_unit ? unit_ * Cell::kSlots : unit_);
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
  using Base::order_, Base::row_, Base::shape_, Base::sweep_, Base::unit_;
  using typename Base::Cell, typename Base::Slots, typename Base::State;

 public:
  static constexpr int kTerms = Base::kGates, kSums = 1, kResults = 1;
  using Terms = Pack<float, kTerms>;
  using Sums = Pack<float, kSums>;

  struct Carried {
    State gradient;  // of the state, less what the next product brings
    Slots slot_sums;
  };

  struct Inputs {
    Pack<T, Cell::kSlots> slots;
    float c;
    T h, dy;
    bool is_active, is_cut_after;
  };

  BackwardUnit() = default;
  CAULK_DEVICE BackwardUnit(const UnitSweeps<rnn::BackwardSweep>& p, GateOrder order, int row, int unit)
      : Base(p, order, row, unit) {}

  CAULK_DEVICE Terms begin(Carried& carried) const {
    carried = {load_states<T, State>(sweep_->from, row_, shape_->hidden, unit_), {}};
    return {};
  }

  [[nodiscard]] CAULK_DEVICE Inputs fetch(int turn) const {
    const int step = step_of(turn);
    const std::byte* record = sweep_->records.at(step, row_);
    Inputs inputs{fetch_slots<T, Cell::kSlots>(sweep_->slots.at(step, row_), unit_,
                                               saved_slots_layout(*shape_, order_))};
    if (Cell::kHasC) inputs.c = rnn::as<float>(record + shape_->record_c_offset)[unit_];
    if (Cell::kReadsH) inputs.h = rnn::as<T>(record + shape_->record_h_offset)[unit_];
    if (sweep_->dy && this->is_real()) inputs.dy = rnn::as<T>(sweep_->dy.at(step, row_))[unit_];
    inputs.is_active = sweep_->time.is_active(step, row_);
    inputs.is_cut_after = sweep_->time.is_cut(step + 1, row_);
    return inputs;
  }

  CAULK_DEVICE Terms take(int turn, const Inputs& inputs, const Sums& sums, Carried& carried) const {
    const State incoming{carried.gradient.h + sums.at[0], carried.gradient.c};
    const State passed = inputs.is_cut_after ? State{} : incoming;
    const auto slopes =
        Cell::slopes(Cell::unfolded(widen_slots<Cell>(inputs.slots)), {widen(inputs.h), inputs.c});
    auto gradients = Cell::retreat(slopes, {passed.h + widen(inputs.dy), passed.c});
    // A padded step's inputs may hold anything.
    if (!inputs.is_active || !this->is_real()) gradients = {{}, incoming};
    carried.gradient = gradients.previous;

    store_slots<T, Cell>(gradients.slots, sweep_->gradients.at(step_of(turn), row_), unit_,
                         {order_, shape_->padded_hidden});
    CAULK_UNROLL
    for (int s = 0; s < Cell::kSlots; ++s) carried.slot_sums.at[s] += gradients.slots.at[s];
    Terms terms;
    CAULK_UNROLL
    for (int gate = 0; gate < kTerms; ++gate)
      terms.at[gate] = gradients.slots.at[first_recurrent_slot(kKind) + gate];
    return terms;
  }

  CAULK_DEVICE void end(const Sums& sums, const Carried& carried) const {
    const State gradient{carried.gradient.h + sums.at[0], carried.gradient.c};
    store_states<T>(sweep_->time.is_cut(0, row_) ? State{} : gradient, sweep_->to, row_, shape_->hidden,
                    unit_);
    add_slot_sums<Cell>(carried.slot_sums, *sweep_, int64_t{row_} * shape_->padded_hidden + unit_);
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
