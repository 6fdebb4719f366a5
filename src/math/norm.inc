// One active step of one row of a layer-normalised LSTM, once, for a GPU's block and a CPU's vectors alike.
//
// Include ops/rnn/norm.hpp, and then this after math/cells.inc, in the same namespace. `Math` also has
// `inverse_root`. `Row` says how the units are shared out:
//
//   for_each(body)             calls `body(unit)` for each of the caller's padded units, always in one order
//   load(array, unit)          gives zero past the last real unit, and so may read the caller's own tensors
//   store(value, array, unit)  is for our padded arrays
//   real(value, unit)          is zero past the last real unit
//   total(values)              replaces each of an array's values by its sum over the whole row
//   load_one, store_one        move one number that is the same for the whole row
//   is_zero(total)             gives a bool
//   hidden, padded_hidden      count the units
//
// Whoever stores a unit is the only one to load it again, so nothing but `total` has to synchronise. A pass
// loads before it stores, since on a GPU a load that follows a store would wait for the loads before that.

template <class T, class Math, class Row>
class NormedStep {
  using Real = Wide<T>;
  using Lstm = Cell<CellKind::kLstm, Math>;
  using Value = typename Math::Value;
  using Slots = typename Lstm::Slots;
  static constexpr int kGates = Lstm::kSlots;

 public:
  CAULK_INLINE NormedStep(const Row& row, const rnn::CellShape& shape, const caulk_rnn_norms& norms)
      : row_(row), shape_(shape), norms_(norms), layout_{shape.norm, shape.padded_hidden} {}

  // `bias_of(gate, unit)` gives the sum of both biases. It overwrites c, and leaves the new h in `h`. It
  // writes all of the record but its h.
  template <class Biases>
  CAULK_INLINE void forward(const T* input, const Real* recurrent, Biases bias_of, Real* h, Real* c,
                            std::byte* record) const {
    const auto product = [&](int part, int gate, int64_t unit) {
      const Value of_x = row_.load(input + column(gate), unit);
      const Value of_h = row_.load(recurrent + column(gate), unit);
      if (is_apart()) return part == 0 ? of_x : of_h;
      return of_x + of_h;
    };
    const Moments<2> gates = moments<2, kGates>(product);
    row_.for_each([&](int64_t unit) {
      const Value found = row_.load(c, unit);
      const Parts normals = of_parts([&](int part, int gate) {
        return row_.real((product(part, gate, unit) - gates.mean[part]) * gates.scale[part], unit);
      });
      const Slots active = activated(normals, bias_of, unit);
      if (record != nullptr) {
        store_parts(normals, rnn::as<T>(record), unit);
        row_.store(found, shape_.record.c<T>(record), unit);
      }
      row_.store(Lstm::mixed(active, found), c, unit);
      row_.store(active.at[3], h, unit);
    });
    const Moments<1> cell =
        moments<1, 1>([&](int /*part*/, int /*gate*/, int64_t unit) { return row_.load(c, unit); });
    row_.for_each([&](int64_t unit) {
      const Value normal = (row_.load(c, unit) - cell.mean[0]) * cell.scale[0];
      const Value clipped = row_.real(Math::clamp(shifted(normal, unit), clip()), unit);
      row_.store(row_.load(h, unit) * Math::tanh(clipped), h, unit);
      row_.store(clipped, c, unit);
    });
    if (record == nullptr) return;
    Real* const kept = layout_.template statistics<T>(record);
    for_each_part(
        [&](int part) { row_.store_one(gates.scale[part], kept + rnn::NormLayout::kGateScales + part); });
    row_.store_one(cell.mean[0], kept + rnn::NormLayout::kCellMean);
    row_.store_one(cell.scale[0], kept + rnn::NormLayout::kCellScale);
  }

  // `dh` and `dc` have all the gradients of the step's results. It leaves dh zero, dc as the previous step's,
  // and the recurrent product's gradient in `scratch` as well as in the gate row. It adds to `sums`.
  CAULK_INLINE void backward(const std::byte* record, Real* dh, Real* dc, Real* scratch, T* gate_row,
                             Real* sums) const {
    if (is_unused(dh, dc)) return clear(scratch, gate_row);
    const Real* const kept = layout_.template statistics<T>(record);
    const Value cell_mean = row_.load_one(kept + rnn::NormLayout::kCellMean);
    const Value cell_scale = row_.load_one(kept + rnn::NormLayout::kCellScale);
    const Value scales[2] = {row_.load_one(kept + rnn::NormLayout::kGateScales),
                             row_.load_one(kept + rnn::NormLayout::kGateScales + (is_apart() ? 1 : 0))};
    // Calls `body(unit, activated gates, c as the step found it, normalised c)`. The gates are in `scratch`.
    const auto for_each_cell = [&](auto body) {
      row_.for_each([&](int64_t unit) {
        const Slots active = load_gates(scratch, unit);
        const Value found = row_.load(shape_.record.c<T>(record), unit);
        body(unit, active, found, row_.real((Lstm::mixed(active, found) - cell_mean) * cell_scale, unit));
      });
    };

    Value of_cell[2] = {zero(), zero()};
    for_each_cell([&](int64_t unit, const Slots& active, Value found, Value normal) {
      const Value c = shifted(normal, unit);
      const Value by_c = Lstm::lstm_slopes(active, found, Math::tanh(Math::clamp(c, clip()))).h_by_c;
      const Value gradient =
          Math::unless(Math::is_beyond(c, clip()), row_.load(dc, unit) + row_.load(dh, unit) * by_c);
      const Value of_normal = gradient * row_.load(static_cast<const T*>(norms_.cell_gain), unit);
      Real* const gain_sums = sums + column(rnn::NormLayout::kCellGainSums);
      Real* const bias_sums = sums + column(rnn::NormLayout::kCellBiasSums);
      const Value bias_sum = row_.load(bias_sums, unit) + gradient;
      row_.store(row_.load(gain_sums, unit) + gradient * normal, gain_sums, unit);
      row_.store(bias_sum, bias_sums, unit);
      row_.store(of_normal, dc, unit);
      of_cell[0] += of_normal;
      of_cell[1] += of_normal * normal;
    });
    average(of_cell, 1);

    Value of_gates[4] = {zero(), zero(), zero(), zero()};
    for_each_cell([&](int64_t unit, const Slots& active, Value found, Value normal) {
      Real* const gain_sums = sums + column(rnn::NormLayout::kGainSums);
      Real* const bias_sums = sums + column(rnn::NormLayout::kBiasSums);
      const Parts normals = load_parts(rnn::as<T>(record), unit);
      const Parts gains = gains_of(unit);
      const Slots bias_sum = load_gates(bias_sums, unit);
      Parts gain_sum = load_parts(gain_sums, unit);
      auto slopes = Lstm::lstm_slopes(active, found, Math::tanh(Math::clamp(shifted(normal, unit), clip())));
      slopes.h_by_c = zero();
      const Value of_mixed =
          row_.real((row_.load(dc, unit) - of_cell[0] - normal * of_cell[1]) * cell_scale, unit);
      const auto gradients = Lstm::retreat(slopes, {row_.load(dh, unit), of_mixed});
      row_.store(zero(), dh, unit);
      row_.store(gradients.previous.c, dc, unit);
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate) {
        const Value gradient = gradients.slots.at[gate];
        row_.store(gradient, scratch + column(gate), unit);
        row_.store(bias_sum.at[gate] + gradient, bias_sums + column(gate), unit);
        for_each_part([&](int part) {
          const Value by_gain = gradient * normals.at[part][gate];
          gain_sum.at[part][gate] += by_gain;
          of_gates[2 * part] += gradient * gains.at[part][gate];
          of_gates[2 * part + 1] += by_gain * gains.at[part][gate];
        });
      }
      store_parts(gain_sum, gain_sums, unit);
    });
    average(of_gates, kGates);

    row_.for_each([&](int64_t unit) {
      const Parts normals = load_parts(rnn::as<T>(record), unit);
      const Parts gains = gains_of(unit);
      const Slots gradients = load_gates(scratch, unit);
      const Parts of_products = of_parts([&](int part, int gate) {
        const Value centred = gradients.at[gate] * gains.at[part][gate] - of_gates[2 * part] -
                              normals.at[part][gate] * of_gates[2 * part + 1];
        return row_.real(centred * scales[part], unit);
      });
      store_parts(of_products, gate_row, unit);
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate)
        row_.store(is_apart() ? of_products.at[1][gate] : of_products.at[0][gate], scratch + column(gate),
                   unit);
    });
  }

  // Comes before `backward`, and leaves the activated gates in its `scratch`.
  template <class Biases>
  CAULK_INLINE void activate_again(const std::byte* record, Biases bias_of, Real* scratch) const {
    row_.for_each([&](int64_t unit) {
      const Slots active = activated(load_parts(rnn::as<T>(record), unit), bias_of, unit);
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate) row_.store(active.at[gate], scratch + column(gate), unit);
    });
  }

  // All that backward writes for a step that no gradient reaches.
  CAULK_INLINE void clear(Real* scratch, T* gate_row) const {
    row_.for_each([&](int64_t unit) {
      for (int gate = 0; gate < kGates; ++gate) {
        row_.store(zero(), scratch + column(gate), unit);
        for_each_part([&](int part) { row_.store(zero(), gate_row + column(part * kGates + gate), unit); });
      }
    });
  }

 private:
  template <int kParts>
  struct Moments {
    Value mean[kParts], scale[kParts];  // The scale is one over the standard deviation.
  };

  static CAULK_INLINE Value zero() { return Math::constant(0.0F); }
  [[nodiscard]] CAULK_INLINE bool is_apart() const { return shape_.norm == rnn::Norm::kApart; }
  [[nodiscard]] CAULK_INLINE int64_t column(int gate) const { return int64_t{gate} * row_.padded_hidden; }
  [[nodiscard]] CAULK_INLINE Value clip() const { return Math::constant(shape_.clip.as<Real>()); }

  // A *part* is what is normalised together: the sum or the input product, and then the recurrent product.
  template <class Body>
  CAULK_INLINE void for_each_part(Body body) const {
    body(0);
    if (is_apart()) body(1);
  }

  struct Parts {
    Value at[2][kGates];
  };

  template <class Values>
  CAULK_INLINE Parts of_parts(Values value_of) const {
    Parts parts;
    CAULK_UNROLL
    for (Value& absent : parts.at[1]) absent = zero();
    for_each_part([&](int part) {
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate) parts.at[part][gate] = value_of(part, gate);
    });
    return parts;
  }

  CAULK_INLINE Slots load_gates(const Real* from, int64_t unit) const {
    Slots gates;
    CAULK_UNROLL
    for (int gate = 0; gate < kGates; ++gate) gates.at[gate] = row_.load(from + column(gate), unit);
    return gates;
  }

  template <class Element>
  CAULK_INLINE Parts load_parts(const Element* from, int64_t unit) const {
    return of_parts([&](int part, int gate) { return row_.load(from + column(part * kGates + gate), unit); });
  }

  template <class Element>
  CAULK_INLINE void store_parts(const Parts& parts, Element* to, int64_t unit) const {
    for_each_part([&](int part) {
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate)
        row_.store(parts.at[part][gate], to + column(part * kGates + gate), unit);
    });
  }

  [[nodiscard]] CAULK_INLINE Parts gains_of(int64_t unit) const {
    return of_parts([&](int part, int gate) {
      const auto* gains = static_cast<const T*>(part == 0 ? norms_.gate_gain : norms_.recurrent_gain);
      return row_.load(gains + int64_t{gate} * row_.hidden, unit);
    });
  }

  template <class Biases>
  CAULK_INLINE Slots activated(const Parts& normals, Biases bias_of, int64_t unit) const {
    Slots sums;
    CAULK_UNROLL
    for (int gate = 0; gate < kGates; ++gate) sums.at[gate] = bias_of(gate, unit);
    const Parts gains = gains_of(unit);
    CAULK_UNROLL
    for (int gate = 0; gate < kGates; ++gate)
      sums.at[gate] += gains.at[0][gate] * normals.at[0][gate] + gains.at[1][gate] * normals.at[1][gate];
    return Lstm::activate(sums);
  }

  [[nodiscard]] CAULK_INLINE Value shifted(Value normal, int64_t unit) const {
    return normal * row_.load(static_cast<const T*>(norms_.cell_gain), unit) +
           row_.load(static_cast<const T*>(norms_.cell_bias), unit);
  }

  template <int kCount>
  CAULK_INLINE void average(Value (&sums)[kCount], int gates) const {
    row_.total(sums);
    CAULK_UNROLL
    for (Value& sum : sums)
      sum = sum * Math::constant(static_cast<Real>(1) / static_cast<Real>(gates * shape_.hidden));
  }

  // The variance is summed about the mean, so that a large mean does not cancel it.
  template <int kParts, int kRuns, class Values>
  CAULK_INLINE Moments<kParts> moments(Values value_of) const {
    Moments<kParts> found;
    const auto add_up = [&](Value(&sums)[kParts], auto term_of) {
      for (Value& sum : sums) sum = zero();
      row_.for_each([&](int64_t unit) {
        CAULK_UNROLL
        for (int i = 0; i < kParts * kRuns; ++i)
          sums[i / kRuns] += term_of(i / kRuns, value_of(i / kRuns, i % kRuns, unit), unit);
      });
      average(sums, kRuns);
    };
    add_up(found.mean, [](int /*part*/, Value value, int64_t /*unit*/) { return value; });
    add_up(found.scale, [&](int part, Value value, int64_t unit) {
      const Value distance = row_.real(value - found.mean[part], unit);
      return distance * distance;
    });
    for (Value& scale : found.scale)
      scale = Math::inverse_root(scale + Math::constant(shape_.epsilon.as<Real>()));
    return found;
  }

  // A gradient of zero contributes zero, even where the record holds NaN.
  CAULK_INLINE bool is_unused(const Real* dh, const Real* dc) const {
    Value used[1] = {zero()};
    row_.for_each([&](int64_t unit) {
      used[0] += Math::unless(Math::are_zero(row_.load(dh, unit), row_.load(dc, unit)), Math::constant(1.0F));
    });
    row_.total(used);
    return row_.is_zero(used[0]);
  }

  const Row& row_;
  const rnn::CellShape& shape_;
  const caulk_rnn_norms& norms_;
  const rnn::NormLayout layout_;
};
