// The cell equations, once, for GPU scalars and Highway vectors alike: values in, values out.
//
// Include math/cell_kind.hpp, and then this inside a namespace. It has no guard because Highway compiles it
// once for each target. `Math` gives the type `Value`, with + - *, and `constant(float)`, `sigmoid`, `tanh`,
// `relu`, `step` (1 above zero, else 0), `relu_slope` (1 above zero, else its argument),
// `copy_sign(magnitude, sign)`, `clamp(a, bound)`, the masks `is_zero(a)`, `are_zero(a, b)` and
// `is_beyond(a, bound)`, and `unless(mask, value)`, which is zero where the mask holds. A bound is of the
// magnitude.

template <CellKind kKind, class Math>
struct Cell {
  using Value = typename Math::Value;
  static constexpr int kSlots = slot_count(kKind);
  static constexpr bool kHasC = kKind == CellKind::kLstm;
  static constexpr bool kReadsH = kKind == CellKind::kGru;  // apart from the recurrent product
  static constexpr bool kReadsState = kHasC || kReadsH;

  struct Slots {
    Value at[kSlots];
  };

  struct State {
    Value h, c;
  };

  // The part of a backward step that does not depend on the gradient, so that it need not wait for it.
  struct Slopes {
    Slots slots;  // of c' (LSTM i, f, g) or of h' (all others) by each pre-activation
    Value h_by_c;
    Value carry;  // of c' by c (LSTM) or of h' by h (GRU)
  };

  struct Gradients {
    Slots slots;
    State previous;  // without the part of h's that comes through the recurrent product
  };

  static CAULK_INLINE Slots activate(const Slots& pre) {
    const Value* a = pre.at;
    if constexpr (kKind == CellKind::kLstm) {
      return {{Math::sigmoid(a[0]), Math::sigmoid(a[1]), Math::tanh(a[2]), Math::sigmoid(a[3])}};
    } else if constexpr (kKind == CellKind::kGru) {
      const Value r = Math::sigmoid(a[1]);
      return {{Math::tanh(a[0] + r * a[3]), r, Math::sigmoid(a[2]), a[3]}};
    } else if constexpr (kKind == CellKind::kTanh) {
      return {{Math::tanh(a[0])}};
    } else {
      return {{Math::relu(a[0])}};
    }
  }

  // Slots as they are saved. The gate that keeps the old state is often just under 1, where rounding would
  // lose both its slope and the rate at which gradients fade. So above a half it is saved as -(1 - gate).
  static CAULK_INLINE Slots encoded(Slots active) {
    if constexpr (kSlots > 1) {
      Value& gate = active.at[kMemoryGate];
      const Value half = Math::constant(0.5F);
      gate = Math::copy_sign(Math::step(gate - half) - gate, half - gate);
    }
    return active;
  }

  static CAULK_INLINE Slots decoded(Slots saved) {
    if constexpr (kSlots > 1) {
      Value& gate = saved.at[kMemoryGate];
      const Value half = Math::constant(0.5F);
      gate = gate + (half - Math::copy_sign(half, gate));
    }
    return saved;
  }

  // An LSTM's new c, before it is normalised or clipped.
  static CAULK_INLINE Value mixed(const Slots& active, Value c) {
    const auto& [i, f, g, o] = active.at;
    return f * c + i * g;
  }

  // The slopes of that, and of h, which is o times `squashed`.
  static CAULK_INLINE Slopes lstm_slopes(const Slots& active, Value c, Value squashed) {
    const auto& [i, f, g, o] = active.at;
    return {{{g * sigmoid_slope(i), c * sigmoid_slope(f), i * tanh_slope(g), squashed * sigmoid_slope(o)}},
            o * tanh_slope(squashed),
            f};
  }

  // `clip` bounds an LSTM's c, and is infinite for no bound.
  static CAULK_INLINE State advance(const Slots& active, const State& previous, auto clip) {
    if constexpr (kKind == CellKind::kLstm) {
      const Value c = Math::clamp(mixed(active, previous.c), clip);
      return {active.at[3] * Math::tanh(c), c};
    } else if constexpr (kKind == CellKind::kGru) {
      const auto& [n, r, z, recurrent_n] = active.at;
      return {n + z * (previous.h - n), previous.c};
    } else {
      return {active.at[0], previous.c};
    }
  }

  static CAULK_INLINE Slopes slopes(const Slots& active, const State& previous, auto clip) {
    const Value zero = Math::constant(0.0F);
    if constexpr (kKind == CellKind::kLstm) {
      // A c that was clipped passes no gradient back, just as if i and f were shut.
      const auto& [i, f, g, o] = active.at;
      const Value c = mixed(active, previous.c);
      const auto is_clipped = Math::is_beyond(c, clip);
      return lstm_slopes({{Math::unless(is_clipped, i), Math::unless(is_clipped, f), g, o}}, previous.c,
                         Math::tanh(Math::clamp(c, clip)));
    } else if constexpr (kKind == CellKind::kGru) {
      const auto& [n, r, z, recurrent_n] = active.at;
      const Value by_n = (Math::constant(1.0F) - z) * tanh_slope(n);
      return {{{by_n, by_n * recurrent_n * sigmoid_slope(r), (previous.h - n) * sigmoid_slope(z), by_n * r}},
              zero,
              z};
    } else if constexpr (kKind == CellKind::kTanh) {
      return {{{tanh_slope(active.at[0])}}, zero, zero};
    } else {
      return {{{Math::relu_slope(active.at[0])}}, zero, zero};
    }
  }

  // From the gradient of the new state to those of the pre-activations and the previous state.
  static CAULK_INLINE Gradients retreat(const Slopes& slopes, const State& next) {
    const Value zero = Math::constant(0.0F);
    const Value* s = slopes.slots.at;
    const Value dh = next.h;
    if constexpr (kKind == CellKind::kLstm) {
      // One test of both gradients runs beside the arithmetic, where one of dc would have to wait for it.
      const auto is_unused = Math::are_zero(dh, next.c);
      const Value dc = next.c + dh * slopes.h_by_c;
      return {{{Math::unless(is_unused, dc * s[0]), Math::unless(is_unused, dc * s[1]),
                Math::unless(is_unused, dc * s[2]), Math::unless(is_unused, dh * s[3])}},
              {zero, Math::unless(is_unused, dc * slopes.carry)}};
    } else if constexpr (kKind == CellKind::kGru) {
      return {{{times(dh, s[0]), times(dh, s[1]), times(dh, s[2]), times(dh, s[3])}},
              {times(dh, slopes.carry), zero}};
    } else if constexpr (kKind == CellKind::kTanh) {
      return {{{times(dh, s[0])}}, {zero, zero}};
    } else {
      // A unit that is off passes zero, whatever comes in.
      return {{{Math::unless(Math::is_zero(s[0]), times(dh, s[0]))}}, {zero, zero}};
    }
  }

 private:
  static constexpr int kMemoryGate = kKind == CellKind::kLstm ? 1 : 2;

  // A gradient of zero contributes zero, even where the slope is infinite or NaN.
  static CAULK_INLINE Value times(Value gradient, Value slope) {
    return Math::unless(Math::is_zero(gradient), gradient * slope);
  }

  // Both take the function's value, not its argument.
  static CAULK_INLINE Value sigmoid_slope(Value y) { return y * (Math::constant(1.0F) - y); }
  static CAULK_INLINE Value tanh_slope(Value y) { return Math::constant(1.0F) - y * y; }
};
