// One step of one unit, forward and backward: all that lies between the recurrent product and the cell's
// equations. A family of kernels supplies the product, and moves values between threads and memory.
//
// Include math/marks.hpp, and then this after math/cells.inc, in the same namespace.

template <CellKind kKind, class Math>
struct Step : Cell<kKind, Math> {
  using Equations = Cell<kKind, Math>;
  using typename Equations::Gradients;
  using typename Equations::Slopes;
  using typename Equations::Slots;
  using typename Equations::State;
  using typename Equations::Value;
  static constexpr int kGates = gate_count(kKind);
  static constexpr int kFirstRecurrentSlot = first_recurrent_slot(kKind);

  // One product's results for a unit, in the order of the slots that it feeds.
  struct Gates {
    Value at[kGates];
  };

  struct Advanced {
    State recorded;  // As the step found it. Its h is zero in a padded step, since a product sums over those.
    State carried;   // The next step starts from this.
    State output;    // Its h is y. Both are zero in a padded step.
  };

  static CAULK_INLINE Slots with_input(Slots slots, const Gates& input) {
    CAULK_UNROLL
    for (int gate = 0; gate < kGates; ++gate) slots.at[gate] += input.at[gate];
    return slots;
  }

  static CAULK_INLINE Slots with_recurrent(Slots slots, const Gates& recurrent) {
    CAULK_UNROLL
    for (int gate = 0; gate < kGates; ++gate) slots.at[kFirstRecurrentSlot + gate] += recurrent.at[gate];
    return slots;
  }

  // The pre-activations.
  static CAULK_INLINE Slots sum(const Slots& biases, const Gates& input, const Gates& recurrent) {
    return with_recurrent(with_input(biases, input), recurrent);
  }

  // Takes the activated slots. In a padded step they may hold anything.
  static CAULK_INLINE Advanced forward(const Slots& active, const State& previous, Marks marks, auto clip) {
    const Value zero = Math::constant(0.0F);
    const State next = Equations::advance(active, previous, clip);
    const State otherwise = marks.is_cleared ? State{zero, zero} : previous;
    return {{marks.is_active ? previous.h : zero, previous.c},
            marks.passes ? next : otherwise,
            marks.is_active ? next : State{zero, zero}};
  }

  // For the lean mode: the slots that forward would have recorded, from the sums of both products.
  static CAULK_INLINE Slots recomputed(Slots biases, const Slots& products) {
    CAULK_UNROLL
    for (int s = 0; s < Equations::kSlots; ++s) biases.at[s] += products.at[s];
    return Equations::encoded(Equations::activate(biases));
  }

  // From a record. Its `state` is c if the cell has one, and otherwise h.
  static CAULK_INLINE Slopes slopes_of(const Slots& recorded, Value state, auto clip) {
    return Equations::slopes(Equations::decoded(recorded), {state, state}, clip);
  }

  // The whole gradient of a step's new c: that of the c it carried on, and that of its output, which must be
  // zero in a padded step. Neither waits for a product, so a kernel may add them early.
  static CAULK_INLINE Value gradient_of_c(Value carried, Value of_output, Marks marks) {
    return (marks.is_cleared ? Math::constant(0.0F) : carried) + of_output;
  }

  // `incoming` has the gradient of the h that the step carried on, and `gradient_of_c`. dy must be zero in a
  // padded step. No gradient then reaches the cell, so its slots' gradients are zero whatever the slopes
  // hold.
  static CAULK_INLINE Gradients backward(const Slopes& slopes, const State& incoming, Value dy, Marks marks) {
    const Value zero = Math::constant(0.0F);
    const Value passed = marks.passes ? incoming.h : zero;
    const Gradients gradients =
        Equations::retreat(slopes, {passed + dy, marks.is_active ? incoming.c : zero});
    const State otherwise{marks.is_cleared ? zero : incoming.h, incoming.c};
    return {gradients.slots, marks.is_active ? gradients.previous : otherwise};
  }
};
