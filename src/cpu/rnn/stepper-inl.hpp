// rnn::Stepper on the CPU: for each layer two products and the cells, with states where the caller has them.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "cpu/float_mode.hpp"
#include "ops/rnn/kernels.hpp"

#if defined(CAULK_CPU_RNN_STEPPER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_STEPPER_INL
#undef CAULK_CPU_RNN_STEPPER_INL
#else
#define CAULK_CPU_RNN_STEPPER_INL
#endif

#include "cpu/rnn/cells-inl.hpp"
#include "cpu/rnn/step-matrix-inl.hpp"
#include "cpu/rnn/weights-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class Weight>
class RnnStepper final : public rnn::Stepper {
  using Real = Wide<Weight>;
  using Tensor = rnn::Tensor;

 public:
  explicit RnnStepper(const rnn::Problem& problem)
      : p_(problem),
        shape_(problem.cell_shape()),
        cells_(row_cells<Real>(problem.cell)),
        block_rows_(std::min(kBlockRows, problem.max_batch)),
        // The extra vector keeps rows from falling into the same cache sets.
        pitch_(problem.slot_columns() + rnn::kPadding),
        layers_{lay_out_layer(0), lay_out_layer(1)},
        input_sums_(scratch_.add<Real>(block_rows_, pitch_)),
        recurrent_sums_(scratch_.add<Real>(block_rows_, pitch_)),
        h_(scratch_.add<Real>(block_rows_, shape_.padded_hidden)),
        c_(scratch_.add<Real>(shape_.padded_hidden)) {}

  [[nodiscard]] int64_t prepared_bytes() const override { return offset_of(p_.layers); }
  [[nodiscard]] int64_t workspace_bytes() const override { return scratch_.bytes(); }

  Status prepare(const caulk_rnn_prepare_args& args) const override {
    const caulk_rnn_weights* weights = args.weights;
    if constexpr (std::is_same_v<Weight, Half>) CAULK_TRY(check_range_of_half(weights));
    for (int64_t layer = 0; layer < p_.layers; ++layer) {
      const Layer ours = layer_in(args.memory, layer);
      merge_biases<Real>(p_, weights[layer], ours.biases());
      for (const Tensor matrix : rnn::kMatrices) {
        const auto* given = static_cast<const Real*>(pointer_to(weights[layer], matrix));
        const WeightMatrix<Real> order(p_, layer, matrix);
        ours.matrix(matrix).set_columns([&](int64_t column) { return order.given_rows(given, column); });
      }
    }
    return {};
  }

  Status step(const caulk_rnn_step_args& args) const override {
    const FloatMode callers = FloatMode::current();
    callers.without_denormals().install();
    Range{0, args.batch}.for_each_part(block_rows_, [&](Range rows) { step_block(args, rows); });
    callers.install();
    return {};
  }

 private:
  static constexpr int64_t kBlockRows = 48;

  struct LayerLayout {
    Layout layout;
    Area<Real> biases;
    std::array<Area<Weight>, rnn::kTensors.size()> matrices;
    std::array<rnn::Extent, rnn::kTensors.size()> extents;
  };

  struct Layer {
    const LayerLayout& parts;
    Scratch memory;

    [[nodiscard]] Real* biases() const { return memory[parts.biases]; }
    [[nodiscard]] StepMatrix<Weight> matrix(Tensor tensor) const {
      const auto index = static_cast<std::size_t>(tensor);
      return {memory[parts.matrices[index]], parts.extents[index].columns, parts.extents[index].rows};
    }
  };

  [[nodiscard]] LayerLayout lay_out_layer(int64_t layer) const {
    LayerLayout parts;
    parts.biases = parts.layout.template add<Real>(p_.slot_columns());
    for (const Tensor matrix : rnn::kMatrices) {
      if (p_.extent(layer, matrix).rows == 0) continue;
      const auto index = static_cast<std::size_t>(matrix);
      const rnn::Extent extent{WeightMatrix<Real>(p_, layer, matrix).extent().rows,
                               p_.extent(layer, matrix).columns};
      parts.extents[index] = extent;
      parts.matrices[index] = parts.layout.template add<Weight>(extent.rows, extent.columns);
    }
    return parts;
  }

  [[nodiscard]] int64_t offset_of(int64_t layer) const {
    return layer == 0 ? 0 : layers_.first.layout.bytes() + (layer - 1) * layers_.later.layout.bytes();
  }

  // Steps only read what they are given here.
  [[nodiscard]] Layer layer_in(const void* memory, int64_t layer) const {
    return {layers_[layer], Scratch(static_cast<std::byte*>(const_cast<void*>(memory)) + offset_of(layer))};
  }

  Status check_range_of_half(const caulk_rnn_weights* weights) const {
    constexpr Real kLeastOverflow = 65520;
    for (int64_t layer = 0; layer < p_.layers; ++layer) {
      for (const Tensor matrix : rnn::kMatrices) {
        const auto* given = static_cast<const Real*>(pointer_to(weights[layer], matrix));
        const Real* end = given + p_.extent(layer, matrix).elements();
        const Real* found = std::find_if(given, end, [](Real w) { return std::abs(w) >= kLeastOverflow; });
        if (found != end)
          return invalid("weights[", layer, "].", name_of(matrix), " holds ", *found,
                         ", which fp16 cannot. Use bf16");
      }
    }
    return {};
  }

  // Every other step reads a layer's weights backwards, and so starts on those that were read last.
  HWY_INLINE void step_block(const caulk_rnn_step_args& args, Range rows) const {
    const Scratch scratch(args.workspace);
    const Rows<Real> input_sums{scratch[input_sums_], pitch_};
    const Rows<Real> recurrent_sums{scratch[recurrent_sums_], pitch_};
    const PanelOrder order = args.frame % 2 == 0 ? PanelOrder::kFromFirst : PanelOrder::kFromLast;
    Rows<const Real> x{static_cast<const Real*>(args.x) + rows.first * p_.input, p_.input};
    for (int64_t layer = 0; layer < p_.layers; ++layer) {
      const Layer weights = layer_in(args.prepared.data, layer);
      const int64_t first = layer * args.batch + rows.first;
      const Rows<Real> h{static_cast<Real*>(args.h) + first * p_.output, p_.output};
      if (order == PanelOrder::kFromFirst)
        weights.matrix(Tensor::kInput).apply(rows.count, x, input_sums, order);
      weights.matrix(Tensor::kRecurrent).apply(rows.count, h.as_const(), recurrent_sums, order);
      if (order == PanelOrder::kFromLast)
        weights.matrix(Tensor::kInput).apply(rows.count, x, input_sums, order);

      const Rows<Real> cells_h{scratch[h_], shape_.padded_hidden};
      for (int64_t i = 0; i < rows.count; ++i) {
        Real* c = p_.has_c() ? static_cast<Real*>(args.c) + (first + i) * p_.hidden : nullptr;
        advance({input_sums[i], weights.biases(), h[i], p_.projected ? cells_h[i] : h[i], c},
                recurrent_sums[i], cells_h[i], scratch[c_]);
      }
      if (p_.projected) {
        weights.matrix(Tensor::kProjection).apply(rows.count, cells_h.as_const(), input_sums, order);
        for (int64_t i = 0; i < rows.count; ++i) copy(input_sums[i], p_.output, h[i]);
      }
      x = h.as_const();
    }
    copy(x.data, rows.count * p_.output, static_cast<Real*>(args.y) + rows.first * p_.output);
  }

  // The cells take whole vectors, so states that end inside one pass through padded copies.
  HWY_INLINE void advance(const ForwardRow<Real>& row, Real* sums, Real* padded_h, Real* padded_c) const {
    const int64_t units = shape_.padded_hidden;
    if (p_.hidden == kGroupUnits) return cells_.advance_group(shape_, row, 0, sums);
    if (p_.hidden == units) return cells_.advance(shape_, row, {0, units}, {sums, units});
    convert_row(p_.has_c() ? row.c : row.h, p_.hidden, p_.has_c() ? padded_c : padded_h, units);
    cells_.advance(shape_, {row.input, row.biases, padded_h, padded_h, padded_c}, {0, units}, {sums, units});
    if (!p_.projected) copy(padded_h, p_.hidden, row.new_h);
    if (p_.has_c()) copy(padded_c, p_.hidden, row.c);
  }

  static HWY_INLINE void copy(const Real* from, int64_t count, Real* to) {
    CAULK_KEEP_LOOP
    for (int64_t i = 0; i < count; i += kLanes<Real>)
      store_first(load_first(from + i, count - i), to + i, count - i);
  }

  const rnn::Problem p_;
  const rnn::CellShape shape_;
  const RowCells<Real> cells_;
  const int64_t block_rows_, pitch_;
  const rnn::PerDepth<LayerLayout> layers_;
  Layout scratch_;
  const Area<Real> input_sums_, recurrent_sums_, h_, c_;
};

// Null for the rare networks that it leaves to the driver.
template <class T>
std::unique_ptr<rnn::Stepper> stepper_for(const rnn::Problem& problem) {
  if (problem.skips_input || std::max(problem.input, problem.hidden) > kLongestPlainSum) return nullptr;
  if constexpr (std::is_same_v<T, float>) {
    if (problem.weight_dtype == Dtype::kF16) return std::make_unique<RnnStepper<Half>>(problem);
    if (problem.weight_dtype == Dtype::kBF16) return std::make_unique<RnnStepper<BFloat16>>(problem);
  }
  if constexpr (std::is_floating_point_v<T>) return std::make_unique<RnnStepper<T>>(problem);
  return nullptr;
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
