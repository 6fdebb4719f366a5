// rnn::Kernels on the CPU: its scratch, and the division of each call among tasks. A task takes its rows of
// the batch through a whole sweep, so no step waits for another thread.
//
// Everything is computed in Wide<T>. Denormal numbers count as zero: fading states and gradients would
// otherwise spend many steps among them, where processors can be a hundred times slower.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>

#include "cpu/rnn/images.hpp"
#include "cpu/threads.hpp"
#include "ops/rnn/kernels.hpp"

#if defined(CAULK_CPU_RNN_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_KERNELS_INL
#undef CAULK_CPU_RNN_KERNELS_INL
#else
#define CAULK_CPU_RNN_KERNELS_INL
#endif

#include "cpu/rnn/copy-inl.hpp"
#include "cpu/rnn/lone-row-inl.hpp"
#include "cpu/rnn/products-inl.hpp"
#include "cpu/rnn/stepper-inl.hpp"
#include "cpu/rnn/sweeps-inl.hpp"
#include "cpu/rnn/weights-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T>
class RnnKernels final : public rnn::Kernels {
  using Real = Wide<T>;
  using Tensor = rnn::Tensor;
  using Run = rnn::Run;

 public:
  RnnKernels(const rnn::Problem& problem, const Threads& threads)
      : p_(problem),
        threads_(threads),
        units_(rnn::padded(problem.hidden)),
        block_rows_(std::min(kBlockRows, problem.max_steps * problem.max_batch)),
        // The extra vector keeps rows from falling into the same cache sets.
        pitch_(
            std::max({p_.slot_columns(), rnn::padded(p_.input), rnn::padded(p_.output_width()), kStripRows}) +
            rnn::kPadding),
        images_(p_),
        own_(lay_out_task()),
        most_tasks_(count_tasks()),
        tasks_(layout_.add(most_tasks_, own_.layout.bytes())) {}

  [[nodiscard]] const Layout& layout(rnn::Pass /*pass*/) const override { return layout_; }
  [[nodiscard]] const rnn::WeightLayout& weight_layout() const override { return images_.layout(); }
  [[nodiscard]] rnn::ImageSet images_for(const rnn::RunTraits& run) const override { return images_.of(run); }

  // Gate rows should still be in cache when the sweep reads them, but must be enough to repay fetching the
  // weights and, in training, their gradients' sums.
  [[nodiscard]] rnn::ChunkPreference chunk_preference() const override {
    const int64_t row_bytes = p_.directions * p_.gate_row_bytes(rnn::Pass::kForward);
    return {checked_product(most_tasks_, std::max<int64_t>(256 << 10, kBlockRows * row_bytes)),
            rnn::kStepsOfACarry};
  }

  Status make_stepper(std::unique_ptr<rnn::Stepper>* stepper) const override {
    *stepper = stepper_for<T>(p_);
    return {};
  }

  Status copy(const Run& run, const rnn::RowCopy& copy) const override {
    return divide(
        checked_product(copy.steps, copy.batch, copy.width, kWorkOfMove), copy.batch,
        [&](Task task) { copy_rows<T>(copy, task.share_of(copy.batch), left_block(run, task).data); });
  }

  Status draw(const Run& /*run*/, const rnn::KeptDraw& draw) const override {
    const DropoutMask mask(draw.dropout, draw.layer);
    for (int64_t i = 0; i < draw.rows * draw.kept.row_words; ++i)
      draw.kept.words[i] = mask.kept_of_sixteen(i / draw.kept.row_words, i % draw.kept.row_words);
    return {};
  }

  Status pack(const rnn::Weights& weights, int64_t first_layer, int64_t count, int64_t /*members*/,
              caulk_stream /*stream*/) const override {
    const bool is_light = weights.has(images_.unpacked(Tensor::kRecurrent));
    return divide(is_light ? 0 : checked_product(kWorkOfMove, count, layer_elements()), most_tasks_,
                  [&](Task task) {
                    for (int64_t layer = first_layer; layer < first_layer + count; ++layer) {
                      for (int d = 0; d < p_.directions; ++d) pack_entry(weights, layer, d, task);
                    }
                  });
  }

  Status project_input(const Run& run, int64_t layer, int direction, rnn::ConstMatrix x,
                       rnn::Matrix gates) const override {
    if (p_.skips(layer)) {
      for (int64_t row = 0; row < x.rows; ++row) {
        for (int s = 0; s < gate_count(p_.cell); ++s)
          std::copy_n(rnn::as<T>(x.at(row)), units_, rnn::as<T>(gates.at(row)) + s * units_);
      }
      return {};
    }
    const T* given = unpacked(run, layer, direction, Tensor::kInput);
    if (given == nullptr)
      return multiply_rows(run, x, panels(run, Form::kApply, layer, direction, Tensor::kInput), gates, false);
    const WeightMatrix<T> ours(p_, layer, Tensor::kInput);
    return divide(work_of_product(x.rows, ours.extent().elements()), most_tasks_, [&](Task task) {
      ours.apply_unpacked(given, x.rows, rows_of<const T>(x), rows_of<T>(gates),
                          task.share_of(ours.extent().rows, rnn::kPadding));
    });
  }

  Status recompute_slots(const Run& run, int64_t layer, int direction, rnn::ConstMatrix h,
                         rnn::Matrix gates) const override {
    return divide(work_of_steps(h.rows), h.rows, [&](Task task) {
      const SweepMemory<T> memory = sweep_memory(run, Form::kApply, layer, direction, task);
      task.share_of(h.rows).for_each_part(block_rows_, [&](Range rows) {
        multiply(rows.count, products(run, task).widened(h, rows, memory.recurrent.k), memory.recurrent,
                 memory.slots, false);
        for (int64_t i = 0; i < rows.count; ++i)
          memory.cells.recompute(memory.shape, rnn::as<T>(gates.at(rows.first + i)), memory.biases,
                                 {memory.slots[i], units_});
      });
    });
  }

  Status sweep(const Run& run, int64_t layer, std::span<const rnn::ForwardSweep> sweeps) const override {
    return run_sweeps(run, Form::kApply, layer, sweeps);
  }
  Status sweep(const Run& run, int64_t layer, std::span<const rnn::BackwardSweep> sweeps) const override {
    return run_sweeps(run, Form::kTranspose, layer, sweeps);
  }

  Status project_gradient(const Run& run, int64_t layer, int direction, rnn::ConstMatrix gates,
                          rnn::Matrix dx, bool accumulates) const override {
    if (!p_.skips(layer)) {
      return multiply_rows(run, gates, panels(run, Form::kTranspose, layer, direction, Tensor::kInput), dx,
                           accumulates);
    }
    return divide(checked_product(dx.rows, p_.slot_columns(), kWorkOfMove), dx.rows, [&](Task task) {
      Real* sum = left_block(run, task).data;
      const Range rows = task.share_of(dx.rows);
      for (int64_t row = rows.first; row < rows.end(); ++row) {
        convert_row(accumulates ? rnn::as<T>(dx.at(row)) : nullptr, units_, sum, units_);
        for (int s = 0; s < gate_count(p_.cell); ++s)
          add_row(rnn::as<T>(gates.at(row)) + s * units_, units_, sum);
        convert_row(sum, units_, rnn::as<T>(dx.at(row)), units_);
      }
    });
  }

  Status sum_gradients(const Run& run, int64_t layer, std::span<const rnn::GradientProduct> all,
                       std::byte* /*staging*/) const override {
    for (const rnn::GradientProduct& one : all) {
      const rnn::Extent extent = our_extent(layer, one.matrix);
      const int64_t skipped = one.matrix == Tensor::kRecurrent ? first_recurrent_slot(p_.cell) * units_ : 0;
      CAULK_TRY(divide(work_of_product(one.gradient.rows, extent.elements()), most_tasks_, [&](Task task) {
        products(run, task).sum_gradient(one.gradient.from_byte(skipped * sizeof(T)), one.operand,
                                         rnn::as<Real>(one.sums), extent, one.accumulates);
      }));
    }
    return {};
  }

  [[nodiscard]] int64_t rows_of_an_addition() const override { return kBlockRows; }

  Status carry(const Run& /*run*/, const rnn::SumCarry& carry) const override {
    return divide(checked_product(carry.elements, kWorkOfMove), most_tasks_, [&](Task task) {
      const Range share = task.share_of(carry.elements, rnn::kPadding);
      carry_row(rnn::as<Real>(carry.sums) + share.first, rnn::as<Real>(carry.totals) + share.first,
                share.count, carry.kind);
    });
  }

  [[nodiscard]] rnn::Extent our_extent(int64_t layer, Tensor matrix) const override {
    return WeightMatrix<T>(p_, layer, matrix).extent();
  }

  // The GRU's input matrix has its gates in another order.
  [[nodiscard]] bool keeps_layout(int64_t layer, Tensor matrix) const override {
    const rnn::Extent given = p_.extent(layer, matrix);
    const rnn::Extent ours = our_extent(layer, matrix);
    return std::is_same_v<T, Real> && given.rows == ours.rows && given.columns == ours.columns &&
           (matrix != Tensor::kInput || p_.cell != CellKind::kGru);
  }

  Status store_gradients(const Run& run, int64_t layer, std::span<const rnn::GradientSums> sums,
                         std::span<const caulk_rnn_weight_gradients> gradients,
                         bool accumulates) const override {
    return divide(kWorkOfMove * layer_elements(), most_tasks_, [&](Task task) {
      for (int d = 0; d < p_.directions; ++d) {
        for (const Tensor matrix : rnn::kMatrices) {
          if (void* given = pointer_to(gradients[d], matrix)) {
            WeightMatrix<T>(p_, layer, matrix)
                .store_gradient(rnn::as<Real>(sums[d].of(matrix)), static_cast<T*>(given), accumulates, task);
          }
        }
        if (task.index > 0) continue;
        store_bias_gradients<T>(p_, rnn::as<Real>(sums[d].slots), sums[d].slots != nullptr ? run.batch : 0,
                                left_block(run, task).data, result_block(run, task).data, gradients[d],
                                accumulates);
      }
    });
  }

  Status store_norm_gradients(const Run& run, const rnn::NormSums& sums) const override {
    return divide(0, 1, [&](Task task) {
      store_norm_sums<T>(sums, left_block(run, task).data, result_block(run, task).data);
    });
  }

 private:
  // Enough to repay packing and loading a panel, and a multiple of every tile's height.
  static constexpr int64_t kBlockRows = 192;

  struct TaskScratch {
    Layout layout;
    Area<Real> left_block, result_block;
    Area<Real> h, c, unprojected, projected, factors, dropped;
  };

  [[nodiscard]] TaskScratch lay_out_task() const {
    TaskScratch own;
    own.left_block = own.layout.template add<Real>(block_rows_, pitch_);
    own.result_block = own.layout.template add<Real>(block_rows_, pitch_);
    for (Area<Real>* state : {&own.h, &own.c, &own.unprojected, &own.projected}) {
      *state = own.layout.template add<Real>(std::min(block_rows_, p_.max_batch), units_);
    }
    for (Area<Real>* state : {&own.factors, &own.dropped})
      *state = own.layout.template add<Real>(
          p_.recurrent_dropout != 0 ? std::min(block_rows_, p_.max_batch) : 0, units_);
    return own;
  }

  // Their scratch may take half of a cap.
  [[nodiscard]] int64_t count_tasks() const {
    if (p_.stepping) return 1;
    return tasks_for(work_of_product(p_.max_steps * p_.max_batch, layer_elements()),
                     std::min(threads_.count(), p_.max_scratch_bytes / 2 / own_.layout.bytes()));
  }

  [[nodiscard]] int64_t layer_elements() const {
    return p_.directions *
           (p_.most_padded_elements(Tensor::kInput) + p_.most_padded_elements(Tensor::kRecurrent));
  }

  static int64_t work_of_product(int64_t rows, int64_t elements) {
    return checked_product(checked_sum(rows, kWorkOfMove), elements);
  }

  // A cell takes about as long as 64 more terms of its product.
  [[nodiscard]] int64_t work_of_steps(int64_t rows) const {
    return checked_product(rows, p_.slot_columns(), p_.output + 64);
  }

  template <class Body>
  Status divide(int64_t work, int64_t most_parts, const Body& body) const {
    threads_.run(tasks_for(work, std::min(most_parts, most_tasks_)), FloatMode::current().without_denormals(),
                 body);
    return {};
  }

  HWY_NOINLINE void pack_entry(const rnn::Weights& weights, int64_t layer, int direction, Task task) const {
    const caulk_rnn_weights entry = weights.given(layer, direction);
    const auto place = [&](rnn::Image image) {
      const int64_t offset = weights.offset(image, layer);
      return offset != rnn::Weights::kNotPacked ? rnn::as<Real>(weights.start(layer, direction) + offset)
                                                : nullptr;
    };
    for (const Tensor matrix : rnn::kMatrices) {
      const WeightMatrix<T> ours(p_, layer, matrix);
      const auto* given = static_cast<const T*>(pointer_to(entry, matrix));
      if (Real* to = place(images_.panels(Form::kApply, matrix))) ours.pack_applied(given, to, task);
      if (Real* to = place(images_.panels(Form::kTranspose, matrix))) ours.pack_transposed(given, to, task);
      if (matrix != Tensor::kRecurrent) continue;
      if (Real* to = place(images_.triangles(Form::kApply))) ours.pack_applied_triangles(given, to, task);
      if (Real* to = place(images_.triangles(Form::kTranspose)))
        ours.pack_transposed_triangles(given, to, task);
    }
    if (Real* to = place(images_.biases()); to != nullptr && task.index == 0) merge_biases<T>(p_, entry, to);
  }

  // The types that view an image also serve to write it, so they take no const.
  [[nodiscard]] static Real* find(const Run& run, rnn::Image image, int64_t layer, int direction) {
    return const_cast<Real*>(rnn::as<Real>(run.weights.find(image, layer, direction)));
  }

  // Null unless the run multiplies by the caller's own matrix.
  [[nodiscard]] const T* unpacked(const Run& run, int64_t layer, int direction, Tensor matrix) const {
    return rnn::as<T>(run.weights.find(images_.unpacked(matrix), layer, direction));
  }

  [[nodiscard]] Panels<Real> panels(const Run& run, Form form, int64_t layer, int direction,
                                    Tensor matrix) const {
    const WeightMatrix<T> ours(p_, layer, matrix);
    Real* data = find(run, images_.panels(form, matrix), layer, direction);
    return form == Form::kApply ? ours.applied(data) : ours.transposed(data);
  }

  [[nodiscard]] Scratch scratch_of(const Run& run, Task task) const {
    return task.scratch(run.scratch[tasks_], own_.layout);
  }
  [[nodiscard]] Rows<Real> left_block(const Run& run, Task task) const {
    return {scratch_of(run, task)[own_.left_block], pitch_};
  }
  [[nodiscard]] Rows<Real> result_block(const Run& run, Task task) const {
    return {scratch_of(run, task)[own_.result_block], pitch_};
  }

  [[nodiscard]] ChunkProducts<T> products(const Run& run, Task task) const {
    return {block_rows_, left_block(run, task), result_block(run, task), task};
  }

  // Given enough rows of the batch, a task takes the same ones in products as in sweeps, so that they stay in
  // its cache.
  static bool keeps_rows(const Run& run, Task task) {
    return task.count > 1 && run.batch >= 2 * kTallestTile * task.count;
  }

  Status multiply_rows(const Run& run, rnn::ConstMatrix left, const Panels<Real>& right, rnn::Matrix result,
                       bool accumulates) const {
    return divide(work_of_product(left.rows, right.k * right.n), most_tasks_, [&](Task task) {
      const ChunkProducts<T> ours = products(run, task);
      if (!keeps_rows(run, task))
        return ours.multiply_rows(left, right, result, accumulates, ours.share_of(left.rows, right.n));
      for (Range rows = task.share_of(run.batch); rows.first < left.rows; rows.first += run.batch)
        ours.multiply_rows(left, right, result, accumulates, {rows, {0, right.n}});
    });
  }

  [[nodiscard]] HWY_NOINLINE SweepMemory<T> sweep_memory(const Run& run, Form form, int64_t layer,
                                                         int direction, Task task) const {
    const Scratch scratch = scratch_of(run, task);
    return {{p_.cell_shape(), {scratch[own_.h], units_}, {scratch[own_.c], units_}},
            row_cells<T>(p_.cell),
            p_.slot_columns(),
            p_.sum_columns(),
            p_.slot_columns() + (p_.projected ? units_ : p_.columns_before_recurrent()),
            panels(run, form, layer, direction, Tensor::kRecurrent),
            panels(run, form, layer, direction, Tensor::kProjection),
            find(run, images_.biases(), layer, direction),
            result_block(run, task),
            {scratch[own_.unprojected], units_},
            {scratch[own_.projected], units_},
            {scratch[own_.factors], units_},
            {scratch[own_.dropped], units_},
            WeightMatrix<T>(p_, 0, Tensor::kRecurrent),
            unpacked(run, layer, direction, Tensor::kRecurrent)};
  }

  // Tasks that keep no rows divide those of all directions, laid end to end.
  template <class Sweep>
  Status run_sweeps(const Run& run, Form form, int64_t layer, std::span<const Sweep> sweeps) const {
    const int64_t all_rows = p_.directions * run.batch;
    return divide(work_of_steps(checked_product(sweeps[0].time.steps, all_rows)), all_rows, [&](Task task) {
      for (int d = 0; d < p_.directions; ++d) {
        const Range share = keeps_rows(run, task)
                                ? task.share_of(run.batch)
                                : task.share_of(all_rows).within({d * run.batch, run.batch});
        share.for_each_part(even_part(share.count, block_rows_),
                            [&](Range rows) { sweep_block(run, form, layer, d, task, sweeps[d], rows); });
      }
    });
  }

  template <class Sweep>
  void sweep_block(const Run& run, Form form, int64_t layer, int direction, Task task, const Sweep& sweep,
                   Range rows) const {
    const SweepMemory<T> memory = sweep_memory(run, form, layer, direction, task);
    if (!run.images.has(images_.triangles(form))) return BlockSweeps<T>(memory, rows).run(sweep);
    Real* data = find(run, images_.triangles(form), layer, direction);
    const WeightMatrix<T>& ours = memory.recurrent_matrix;
    LoneRowSweeps<T>(memory,
                     form == Form::kApply ? ours.applied_triangles(data) : ours.transposed_triangles(data),
                     left_block(run, task).data)
        .run(sweep);
  }

  const rnn::Problem p_;
  const Threads& threads_;
  const int64_t units_, block_rows_, pitch_;
  const RnnImages images_;
  const TaskScratch own_;
  const int64_t most_tasks_;
  Layout layout_;
  const Area<std::byte> tasks_;
};

inline std::unique_ptr<rnn::Kernels> make_rnn_kernels(const rnn::Problem& problem, const Threads& threads) {
  return with_type(problem.dtype, [&]<class T>() -> std::unique_ptr<rnn::Kernels> {
    return std::make_unique<RnnKernels<T>>(problem, threads);
  });
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
