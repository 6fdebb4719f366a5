// A product's activations, once, for GPU scalars and Highway vectors alike.
//
// Include math/activation_kind.hpp, and then this inside a namespace. `Math` is as in cells.inc, and also has
// a `constant` that takes a double, and `max`.

template <class Math>
struct Activations {
  using Value = typename Math::Value;

  static CAULK_INLINE Value apply(Activation activation, Value x) {
    switch (activation) {
      case Activation::kRelu: return Math::relu(x);
      case Activation::kGeluTanh:
        return gated(x, x * (Math::constant(kLinear) + Math::constant(kCubic) * x * x));
      case Activation::kSilu: return gated(x, x);
      case Activation::kSigmoid: return Math::sigmoid(x);
      case Activation::kTanh: return Math::tanh(x);
      case Activation::kNone: break;
    }
    return x;
  }

 private:
  // (1 + tanh u) / 2 is sigmoid 2u, which does not cancel where u is negative.
  static constexpr double kLinear = 1.5957691216057308;  // 2 sqrt(2 / pi)
  static constexpr double kCubic = 0.044715 * kLinear;

  // Under the bound the gate is zero in any type. Without it, a sum that overflowed would give NaN.
  static CAULK_INLINE Value gated(Value x, Value gate) {
    return Math::max(x, Math::constant(-1000)) * Math::sigmoid(gate);
  }
};
