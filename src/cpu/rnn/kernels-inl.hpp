// rnn::Kernels on the CPU: packing weights into panels, the large products a block of rows at a time, and
// storing gradients. Everything is computed in Wide<T>, on the calling thread.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>

#include "ops/rnn/kernels.hpp"

#if defined(CAULK_CPU_RNN_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_KERNELS_INL
#undef CAULK_CPU_RNN_KERNELS_INL
#else
#define CAULK_CPU_RNN_KERNELS_INL
#endif

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/rnn/copy-inl.hpp"
#include "cpu/rnn/sweeps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T>
class RnnKernels final : public rnn::Kernels {
  using Real = Wide<T>;
  using Tensor = rnn::Tensor;
  using Run = rnn::Run;

 public:
  explicit RnnKernels(const rnn::Problem& problem)
      : p_(problem),
        units_(rnn::padded(problem.hidden)),
        block_rows_(std::min(kBlockRows, problem.max_steps * problem.max_batch)),
        // The extra vector keeps rows from falling into the same cache sets.
        pitch_(std::max({p_.slot_columns(), rnn::padded(p_.input), rnn::padded(p_.output_width())}) +
               rnn::kPadding) {
    lay_out(rnn::Pass::kForward);
    lay_out(rnn::Pass::kBackward);
  }

  [[nodiscard]] const Layout& layout(rnn::Pass pass) const override { return scratch_[pass].layout; }

  // Gate rows should still be in cache when the sweep reads them.
  [[nodiscard]] rnn::ChunkPreference chunk_preference() const override {
    return {int64_t{1} << 20, kOverflow};
  }

  Status copy(const Run& run, const rnn::RowCopy& copy) const override {
    copy_rows<T>(copy, left_block(run).data);
    return {};
  }

  Status load_weights(const Run& run, int64_t layer,
                      std::span<const caulk_rnn_weights> weights) const override {
    for (int d = 0; d < p_.directions; ++d) {
      for (const Tensor matrix : rnn::kMatrices) {
        const auto* given = static_cast<const T*>(member(weights[d], matrix));
        if (given == nullptr) continue;
        const int64_t columns = p_.extent(layer, matrix).columns;
        const auto row_at = [&](int64_t row) { return given_row(given, matrix, row, columns); };
        if (packs(run.pass, Form::kApply, matrix))
          panels(run, Form::kApply, layer, d, matrix).set_columns(row_at, columns);
        if (!packs(run.pass, Form::kTranspose, matrix)) continue;
        const Panels<Real> transposed = panels(run, Form::kTranspose, layer, d, matrix);
        for (int64_t row = 0; row < transposed.k; ++row) {
          transposed.set_row(row, row_at(row), row_at(row) != nullptr ? columns : 0);
        }
      }
      merge_biases(weights[d], run.scratch[scratch_[run.pass].biases[d]]);
    }
    return {};
  }

  Status project_input(const Run& run, int64_t layer, int direction, rnn::ConstMatrix x,
                       rnn::Matrix gates) const override {
    if (!p_.skips(layer))
      return multiply_rows(run, x, panels(run, Form::kApply, layer, direction, Tensor::kInput), gates, false);
    for (int64_t row = 0; row < x.rows; ++row) {
      for (int s = 0; s < gate_count(p_.cell); ++s) {
        std::copy_n(rnn::as<T>(x.at(row)), units_, rnn::as<T>(gates.at(row)) + s * units_);
      }
    }
    return {};
  }

  Status recompute_slots(const Run& run, int direction, rnn::ConstMatrix h,
                         rnn::Matrix gates) const override {
    const SweepMemory<Real> memory = sweep_memory(run, Form::kApply, direction);
    for (int64_t first = 0; first < h.rows; first += block_rows_) {
      const int64_t rows = std::min(block_rows_, h.rows - first);
      multiply(rows, widened(run, h, first, rows, memory.recurrent.k), memory.recurrent, memory.slots, false);
      with_cell(p_.cell, [&]<CellKind kKind>() {
        for (int64_t i = 0; i < rows; ++i)
          Sweeps<T, kKind>(memory).activate_row(rnn::as<T>(gates.at(first + i)), i);
      });
    }
    return {};
  }

  Status sweep(const Run& run, std::span<const rnn::ForwardSweep> sweeps) const override {
    return run_sweeps(run, Form::kApply, sweeps);
  }
  Status sweep(const Run& run, std::span<const rnn::BackwardSweep> sweeps) const override {
    return run_sweeps(run, Form::kTranspose, sweeps);
  }

  Status project_gradient(const Run& run, int64_t layer, int direction, rnn::ConstMatrix gates,
                          rnn::Matrix dx, bool accumulates) const override {
    if (!p_.skips(layer)) {
      return multiply_rows(run, gates, panels(run, Form::kTranspose, layer, direction, Tensor::kInput), dx,
                           accumulates);
    }
    Real* sum = left_block(run).data;
    for (int64_t row = 0; row < dx.rows; ++row) {
      convert_row(accumulates ? rnn::as<T>(dx.at(row)) : nullptr, units_, sum, units_);
      for (int s = 0; s < gate_count(p_.cell); ++s)
        add_row(rnn::as<T>(gates.at(row)) + s * units_, units_, sum);
      convert_row(sum, units_, rnn::as<T>(dx.at(row)), units_);
    }
    return {};
  }

  // The sums hold only the rows that the matrix has, from the start.
  Status correlate(const Run& run, int64_t layer, Tensor matrix, rnn::ConstMatrix gradient,
                   rnn::ConstMatrix operand, std::byte* sums, bool accumulates) const override {
    const rnn::Extent extent = our_extent(layer, matrix);
    const int64_t skipped = matrix == Tensor::kRecurrent ? first_recurrent_slot(p_.cell) * units_ : 0;
    const Rows<Real> left = left_block(run);
    for (int64_t first = 0; first < gradient.rows; first += block_rows_) {
      const Panels<Real> right{result_block(run).data, std::min(block_rows_, gradient.rows - first),
                               extent.columns};
      for (int64_t i = 0; i < right.k; ++i) {
        convert_row(rnn::as<T>(gradient.at(first + i)) + skipped, extent.rows, left[i], extent.rows);
        right.set_row(i, rnn::as<T>(operand.at(first + i)), right.n);
      }
      multiply<Real>(extent.rows, {left.data, 1, left.pitch}, right, {rnn::as<Real>(sums), right.n},
                     accumulates || first > 0);
    }
    return {};
  }

  Status store_gradients(const Run& run, int64_t layer, std::span<const rnn::GradientSums> sums,
                         std::span<const caulk_rnn_weight_gradients> gradients,
                         bool accumulates) const override {
    for (int d = 0; d < p_.directions; ++d) {
      for (const Tensor matrix : rnn::kMatrices) {
        auto* given = static_cast<T*>(member(gradients[d], matrix));
        const Real* ours = rnn::as<Real>(sums[d].of(matrix));
        const rnn::Extent extent = our_extent(layer, matrix);
        const int64_t columns = p_.extent(layer, matrix).columns;
        for (int64_t row = 0; given != nullptr && row < extent.rows; ++row) {
          store_row(ours != nullptr ? ours + row * extent.columns : nullptr,
                    given_row(given, matrix, row, columns), columns, accumulates);
        }
      }
      store_bias_gradients(run, rnn::as<Real>(sums[d].slots), gradients[d], accumulates);
    }
    return {};
  }

 private:
  // Enough to repay packing and loading a panel, and a multiple of every tile's height.
  static constexpr int64_t kBlockRows = 96;

  // Panels for x W', or for g W.
  enum class Form : std::uint8_t { kApply, kTranspose };

  struct PassScratch {
    Layout layout;
    Slot<Real> matrices[2][rnn::kMaxDirections][rnn::kTensors.size()];
    Slot<Real> biases[rnn::kMaxDirections];
    Slot<Real> left_block, result_block;
    Slot<Real> h, c, unprojected, projected;
  };

  [[nodiscard]] bool packs(rnn::Pass pass, Form form, Tensor matrix) const {
    if (pass == rnn::Pass::kForward) return form == Form::kApply;
    return form == Form::kTranspose || (p_.lean && matrix != Tensor::kProjection);
  }

  void lay_out(rnn::Pass pass) {
    PassScratch& scratch = scratch_[pass];
    Layout& layout = scratch.layout;
    for (int d = 0; d < p_.directions; ++d) {
      for (const Form form : {Form::kApply, Form::kTranspose}) {
        for (const Tensor matrix : rnn::kMatrices) {
          scratch.matrices[static_cast<int>(form)][d][static_cast<int>(matrix)] =
              layout.add<Real>(packs(pass, form, matrix) ? p_.most_padded_elements(matrix) : 0);
        }
      }
      scratch.biases[d] = layout.add<Real>(p_.slot_columns());
    }
    scratch.left_block = layout.add<Real>(block_rows_, pitch_);
    scratch.result_block = layout.add<Real>(block_rows_, pitch_);
    for (Slot<Real>* state : {&scratch.h, &scratch.c, &scratch.unprojected, &scratch.projected}) {
      *state = layout.add<Real>(std::min(block_rows_, p_.max_batch), units_);
    }
  }

  // Our matrices have no rows for a slot that their product does not feed.
  [[nodiscard]] rnn::Extent our_extent(int64_t layer, Tensor matrix) const {
    const rnn::Extent extent = p_.padded_extent(layer, matrix);
    return matrix == Tensor::kProjection ? extent : rnn::Extent{gate_count(p_.cell) * units_, extent.columns};
  }

  // The caller's row for one of ours, or null for padding.
  template <class Element>
  Element* given_row(Element* given, Tensor matrix, int64_t row, int64_t columns) const {
    if (matrix == Tensor::kProjection) return row < p_.output ? given + row * columns : nullptr;
    const auto position = static_cast<int>(row / units_);
    const int gate = matrix == Tensor::kInput ? input_gate(p_.cell, position) : position;
    return row % units_ < p_.hidden ? given + (gate * p_.hidden + row % units_) * columns : nullptr;
  }

  [[nodiscard]] Panels<Real> panels(const Run& run, Form form, int64_t layer, int direction,
                                    Tensor matrix) const {
    const rnn::Extent extent = our_extent(layer, matrix);
    Real* data =
        run.scratch[scratch_[run.pass].matrices[static_cast<int>(form)][direction][static_cast<int>(matrix)]];
    return form == Form::kApply ? Panels<Real>{data, extent.columns, extent.rows}
                                : Panels<Real>{data, extent.rows, extent.columns};
  }

  [[nodiscard]] Rows<Real> left_block(const Run& run) const {
    return {run.scratch[scratch_[run.pass].left_block], pitch_};
  }
  [[nodiscard]] Rows<Real> result_block(const Run& run) const {
    return {run.scratch[scratch_[run.pass].result_block], pitch_};
  }

  [[nodiscard]] SweepMemory<Real> sweep_memory(const Run& run, Form form, int direction) const {
    const PassScratch& scratch = scratch_[run.pass];
    return {.shape = p_.cell_shape(),
            .block_rows = block_rows_,
            .recurrent = panels(run, form, 0, direction, Tensor::kRecurrent),
            .projection = panels(run, form, 0, direction, Tensor::kProjection),
            .biases = run.scratch[scratch.biases[direction]],
            .h = {run.scratch[scratch.h], units_},
            .c = {run.scratch[scratch.c], units_},
            .slots = result_block(run),
            .unprojected = {run.scratch[scratch.unprojected], units_},
            .projected = {run.scratch[scratch.projected], units_}};
  }

  template <class Sweep>
  Status run_sweeps(const Run& run, Form form, std::span<const Sweep> sweeps) const {
    for (int d = 0; d < p_.directions; ++d) {
      with_cell(p_.cell, [&]<CellKind kKind>() {
        Sweeps<T, kKind>(sweep_memory(run, form, d)).run(sweeps[d], run.batch);
      });
    }
    return {};
  }

  // Some rows of a matrix in Wide<T>: where they lie, or else in the left block.
  [[nodiscard]] Strided<Real> widened(const Run& run, rnn::ConstMatrix matrix, int64_t first, int64_t rows,
                                      int64_t width) const {
    if constexpr (std::is_same_v<T, Real>) {
      return {rnn::as<Real>(matrix.at(first)), matrix.pitch / static_cast<int64_t>(sizeof(Real))};
    } else {
      for (int64_t i = 0; i < rows; ++i)
        convert_row(rnn::as<T>(matrix.at(first + i)), width, left_block(run)[i], width);
      return left_block(run).strided();
    }
  }

  Status multiply_rows(const Run& run, rnn::ConstMatrix left, const Panels<Real>& right, rnn::Matrix result,
                       bool accumulates) const {
    const Rows<Real> sums = result_block(run);
    for (int64_t first = 0; first < left.rows; first += block_rows_) {
      const int64_t rows = std::min(block_rows_, left.rows - first);
      multiply(rows, widened(run, left, first, rows, right.k), right, sums, false);
      for (int64_t i = 0; i < rows; ++i)
        store_row(sums[i], rnn::as<T>(result.at(first + i)), right.n, accumulates);
    }
    return {};
  }

  // Null `from` is zeros, and null `to` is skipped.
  static void store_row(const Real* from, T* to, int64_t width, bool accumulates) {
    if (to == nullptr) return;
    if (!accumulates) return convert_row(from, width, to, width);
    if (from != nullptr) add_row(from, width, to);
  }

  // Calls `body(the caller's part of a bias, its slot)` for each part that there is.
  template <class Pointers, class Body>
  void for_each_bias(const Pointers& pointers, Body body) const {
    using Element = std::conditional_t<std::is_same_v<Pointers, caulk_rnn_weights>, const T, T>;
    for (int slot = 0; slot < slot_count(p_.cell); ++slot) {
      for (const auto& [bias, gate] : {std::pair(pointers.input_bias, input_gate(p_.cell, slot)),
                                       std::pair(pointers.recurrent_bias, recurrent_gate(p_.cell, slot))}) {
        if (bias != nullptr && gate != kNoGate) body(static_cast<Element*>(bias) + gate * p_.hidden, slot);
      }
    }
  }

  void merge_biases(const caulk_rnn_weights& weights, Real* merged) const {
    std::fill_n(merged, p_.slot_columns(), 0);
    for_each_bias(weights,
                  [&](const T* part, int slot) { add_row(part, p_.hidden, merged + slot * units_); });
  }

  void store_bias_gradients(const Run& run, const Real* slot_sums,
                            const caulk_rnn_weight_gradients& gradients, bool accumulates) const {
    Real* total = left_block(run).data;
    std::fill_n(total, p_.slot_columns(), 0);
    for (int64_t row = 0; slot_sums != nullptr && row < run.batch; ++row) {
      add_row(slot_sums + row * p_.slot_columns(), p_.slot_columns(), total);
    }
    for_each_bias(gradients,
                  [&](T* part, int slot) { store_row(total + slot * units_, part, p_.hidden, accumulates); });
  }

  const rnn::Problem p_;
  const int64_t units_, block_rows_, pitch_;
  rnn::PerPass<PassScratch> scratch_;
};

inline std::unique_ptr<rnn::Kernels> make_rnn_kernels(const rnn::Problem& problem) {
  return with_type(problem.dtype, [&]<class T>() -> std::unique_ptr<rnn::Kernels> {
    return std::make_unique<RnnKernels<T>>(problem);
  });
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
