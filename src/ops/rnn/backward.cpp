// The backward pass: from the last front down, and within a front chunk by chunk, a sweep and then the large
// products that turn its gate gradients into those of the input and the weights.
#include <array>
#include <cstddef>
#include <utility>

#include "ops/rnn/arguments.hpp"
#include "ops/rnn/frame.hpp"
#include "ops/rnn/long_sum.hpp"
#include "ops/rnn/plan.hpp"

namespace caulk::rnn {
namespace {

class Backward : Frame {
 public:
  Backward(const Plan& plan, const caulk_rnn_backward_args& args, Group group)
      : Frame(plan, Pass::kBackward, args, group),
        args_(args),
        deferred_(plan.deferred),
        saved_(static_cast<const std::byte*>(args.saved)) {}

  Status run_layers() {
    for (int64_t index = 0; index < front_count(); ++index) {
      const Layers layers = front(index);
      for (int64_t layer = layers.first; layer < layers.end(); ++layer) begin_sums(layer);
      if (run.batch > 0) CAULK_TRY(load(layers));
      CAULK_TRY(draw_kept_units(layers));
      for (int64_t visit = 0; visit < chunk_count(); ++visit) CAULK_TRY(run_chunk(layers, visit));
      if (layers.first > 0) CAULK_TRY(drop(layers.first - 1, passing_output(layers.first - 1), whole_run()));
    }
    return {};
  }

  Status run_deferred_weights() {
    for (int64_t layer = 0; layer < problem.layers; ++layer) {
      begin_sums(layer);
      CAULK_TRY(draw_kept_units({layer, 1}));
      for (int64_t visit = 0; visit < chunk_count(); ++visit) CAULK_TRY(sum_weight_gradients(layer, visit));
      CAULK_TRY(store_weight_gradients(layer));
    }
    return {};
  }

 private:
  [[nodiscard]] ConstSeries input(int64_t layer) const {
    return layer == 0 ? series(args_.x) : saved_output(saved_, layer - 1);
  }

  [[nodiscard]] ConstSeries output_gradient(int64_t layer, int direction) const {
    const ConstSeries both =
        layer + 1 == problem.layers ? series(args_.dy) : passing_output(layer).as_const();
    return both.from_byte(direction * problem.output * problem.element_bytes());
  }

  // In an ensemble the records of a member are not evenly spaced, and a record's h is from before dropout.
  [[nodiscard]] bool copies_previous_h() const {
    return problem.is_ensemble() || problem.recurrent_dropout != 0;
  }

  Status find_previous_h(int64_t layer, int direction, const Chunk& part, ConstMatrix* h) const {
    const ConstSequence all = records(saved_, layer, direction).from_byte(problem.record_layout().h_offset());
    if (!copies_previous_h()) {
      *h = rows_of(all.data, all.batch_stride, part);
      return {};
    }
    const Matrix copy{run.scratch[workspace.previous_h], part.steps * run.batch,
                      padded(problem.output) * problem.element_bytes()};
    *h = copy.as_const();
    return gather({all}, problem.output, part, copy, kept_units(layer, direction));
  }

  [[nodiscard]] Matrix gradient_rows(int64_t layer, int direction, const Chunk& part) const {
    if (args_.deferred == nullptr) return gate_rows(layer, direction, part);
    std::byte* all = Scratch(args_.deferred)[deferred_.gates];
    return rows_of(all + entry(layer, direction) * deferred_.gate_bytes, problem.gate_row_bytes(run.pass),
                   part);
  }

  [[nodiscard]] std::byte* slot_sums(int64_t layer, int direction) const {
    if (args_.deferred == nullptr) return run.scratch[workspace.slot_sums[seat(layer, direction)]];
    return Scratch(args_.deferred)[deferred_.slot_sums] + entry(layer, direction) * deferred_.slot_sum_bytes;
  }

  [[nodiscard]] std::byte* matrix_sums(int64_t layer, int direction, Tensor matrix) const {
    return run.scratch[workspace.matrix_sums[seat(layer, direction)][static_cast<std::size_t>(matrix)]];
  }

  [[nodiscard]] bool sums_in_place(int64_t layer, Tensor matrix) const {
    return workspace.may_sum_in_place && kernels.keeps_layout(layer, matrix);
  }

  [[nodiscard]] bool accumulates() const { return args_.weight_update == CAULK_ACCUMULATE; }

  [[nodiscard]] int64_t entry(int64_t layer, int direction) const {
    return layer * problem.directions + direction;
  }

  // Gives the gradient of a layer's output as a sweep takes it, which may be a copy.
  Status find_incoming(ConstSeries given, int64_t width, const Chunk& part, Matrix staged,
                       ConstSequence* found) const {
    const int64_t sizes = given.rows.step_stride | given.rows.batch_stride | width * problem.element_bytes();
    const bool is_in_whole_words = (reinterpret_cast<std::uintptr_t>(given.rows.data) | sizes) % 4 == 0;
    const bool is_copied = given.rows && (given.is_packed() || !is_in_whole_words);
    *found =
        part.in_sweep_order(is_copied ? as_sequence(staged.as_const()) : given.rows.from_step(part.first));
    return is_copied ? gather(given, width, part, staged) : Status{};
  }

  // They are null where the caller does not want them.
  [[nodiscard]] caulk_rnn_weight_gradients given_gradients(int64_t layer, int direction) const {
    if (args_.weight_gradients == nullptr) return {};
    return run.weights.stacking().shifted(problem, layer, args_.weight_gradients[entry(layer, direction)]);
  }

  [[nodiscard]] std::byte* given_gradient(int64_t layer, int direction, Tensor matrix) const {
    const caulk_rnn_weight_gradients all = given_gradients(layer, direction);
    return static_cast<std::byte*>(pointer_to(all, matrix));
  }

  [[nodiscard]] std::byte* destination(int64_t layer, int direction, Tensor matrix) const {
    return sums_in_place(layer, matrix) ? given_gradient(layer, direction, matrix)
                                        : matrix_sums(layer, direction, matrix);
  }

  void begin_sums(int64_t layer) {
    for (int d = 0; d < problem.directions; ++d) {
      if (workspace.carries_slots) {
        long_slot_sums_[seat(layer, d)] = {slot_sums(layer, d),
                                           run.scratch[workspace.slot_totals[seat(layer, d)]],
                                           run.batch * problem.sum_columns(), kStepsOfACarry};
      }
      if (!workspace.carries_matrices) continue;
      for (const Tensor matrix : kMatrices) {
        const auto index = static_cast<std::size_t>(matrix);
        long_matrix_sums_[seat(layer, d)][index] = {
            destination(layer, d, matrix), run.scratch[workspace.matrix_totals[seat(layer, d)][index]],
            run.members * kernels.our_extent(layer, matrix).elements(), kAdditionsOfACarry};
      }
    }
  }

  Status run_chunk(Layers layers, int64_t visit) {
    if (run.batch > 0) CAULK_TRY(sweep_chunk(layers, visit));
    CAULK_TRY(find_input_gradient(layers.first, visit));
    for (int64_t layer = layers.first; layer < layers.end(); ++layer) {
      CAULK_TRY(sum_weight_gradients(layer, visit));
      if (!is_last(visit)) continue;
      for (int d = 0; d < problem.directions; ++d)
        CAULK_TRY(long_slot_sums_[seat(layer, d)].finish(kernels, run));
      CAULK_TRY(store_weight_gradients(layer));
    }
    return {};
  }

  Status sweep_chunk(Layers layers, int64_t visit) {
    // This comes first, since it may use the staging area.
    for (int64_t layer = layers.first; layer < layers.end() && problem.lean && has_rows(); ++layer) {
      for (int d = 0; d < problem.directions; ++d) CAULK_TRY(recompute_slots(layer, d, chunk(visit, d)));
    }
    PerSeat<BackwardSweep> sweeps{};
    for (int64_t i = 0; i < layers.count; ++i) {
      for (int d = 0; d < problem.directions; ++d)
        CAULK_TRY(describe_sweep(layers.first + i, visit, d, sweeps[i + d]));
    }
    const Chunk whole = chunk(visit, 0);
    const auto hand_over = [&](int64_t layer, const Chunk& piece) {
      return Handover{layer, piece.rows_within(whole, gradient_rows(layer, 0, whole)).as_const(),
                      rows_of(passing_output(layer - 1), piece)};
    };
    return sweep_front(layers, whole, sweeps, hand_over,
                       [&](int64_t layer) { return passing_output(layer); });
  }

  Status describe_sweep(int64_t layer, int64_t visit, int d, BackwardSweep& sweep) {
    const Chunk part = chunk(visit, d);
    sweep.time = timeline(part);
    sweep.from = visit == 0 ? given_states(args_.dh_final, args_.dc_final, layer, d)
                            : carried_states(layer, d).as_const();
    sweep.to = is_last(visit) ? given_states(args_.dh_initial, args_.dc_initial, layer, d)
                              : carried_states(layer, d);
    sweep.slot_sums = slot_sums(layer, d);
    sweep.is_first = visit == 0;
    sweep.kept = kept_units(layer, d);
    sweep.norms = norms(layer, d);
    if (!has_rows()) return {};
    CAULK_TRY(long_slot_sums_[seat(layer, d)].expect(part.steps, kernels, run));
    sweep.records = part.in_sweep_order(records(saved_, layer, d).from_step(part.first));
    sweep.gradients = part.in_sweep_order(as_sequence(gradient_rows(layer, d, part)));
    sweep.slots = problem.lean ? sweep.gradients.as_const() : sweep.records;
    // A wavefront has yet to write these rows, so they cannot be copied. They are padded, so their last word
    // is whole.
    const bool is_padded = layer + 1 < problem.layers && run.wavefront.layers > 1;
    CAULK_TRY(find_incoming(output_gradient(layer, d), is_padded ? padded(problem.output) : problem.output,
                            part, staged_output(d, part), &sweep.dy));
    if (layer + 1 < problem.layers) return {};
    const ConstSeries dc =
        series(args_.d_cell_states).from_byte(d * problem.hidden * problem.element_bytes());
    return find_incoming(dc, problem.hidden, part, staged_cells(d, part), &sweep.dc);
  }

  Status recompute_slots(int64_t layer, int direction, const Chunk& part) const {
    const Matrix gates = gradient_rows(layer, direction, part);
    ConstMatrix x;
    CAULK_TRY(input_rows(layer, input(layer), part, Padding::kMayHoldAnything, &x));
    CAULK_TRY(kernels.project_input(run, layer, direction, x, gates));
    ConstMatrix h;
    CAULK_TRY(find_previous_h(layer, direction, part, &h));
    return kernels.recompute_slots(run, layer, direction, h, gates);
  }

  Status find_input_gradient(int64_t layer, int64_t visit) const {
    const Series dx = layer == 0 ? series(args_.dx) : passing_output(layer - 1);
    if (!has_rows() || !dx.rows) return {};
    const int64_t width = problem.input_width(layer);
    for (int d = 0; d < problem.directions; ++d) {
      const Chunk part = chunk(visit, d);
      const ConstMatrix gates = gradient_rows(layer, d, part).as_const();
      // Two directions take the chunks in opposite orders, and the second to reach one adds to the first.
      const int64_t other_visit = chunk_count() - 1 - visit;
      const bool is_second =
          problem.directions == 2 && (other_visit < visit || (other_visit == visit && d == 1));
      if (const Matrix direct = in_place(dx, width, part); direct.data != nullptr) {
        CAULK_TRY(kernels.project_gradient(run, layer, d, gates, direct, is_second));
      } else {
        const Matrix staged = staged_input(layer, part);
        CAULK_TRY(kernels.project_gradient(run, layer, d, gates, staged, false));
        CAULK_TRY(scatter(staged.as_const(), width, part, dx, is_second));
      }
    }
    return {};
  }

  Status sum_weight_gradients(int64_t layer, int64_t visit) {
    if (!has_rows()) return {};
    for (int d = 0; d < problem.directions; ++d) {
      std::array<GradientProduct, kMatrices.size()> products{};
      std::size_t count = 0;
      for (const Tensor matrix : kMatrices) {
        if (given_gradient(layer, d, matrix) != nullptr)
          CAULK_TRY(describe_product(layer, visit, d, matrix, &products[count++]));
      }
      const std::span wanted = std::span(products).first(count);
      CAULK_TRY(workspace.shares_sums ? sum_and_store_each(layer, d, wanted)
                                      : sum_in_slices(layer, d, wanted));
    }
    return {};
  }

  Status describe_product(int64_t layer, int64_t visit, int direction, Tensor matrix,
                          GradientProduct* product) const {
    const Chunk part = chunk(visit, direction);
    const ConstMatrix gates = gradient_rows(layer, direction, part).as_const();
    const bool is_in_place = sums_in_place(layer, matrix);
    *product = {matrix,      gates,
                {},          destination(layer, direction, matrix),
                is_in_place, visit > 0 || (is_in_place && accumulates())};
    if (matrix == Tensor::kInput) {
      CAULK_TRY(input_rows(layer, input(layer), part, Padding::kMustBeZero, &product->operand));
      product->is_operand_scratch = product->operand.data == run.scratch[workspace.staging];
    } else if (matrix == Tensor::kRecurrent) {
      CAULK_TRY(find_previous_h(layer, direction, part, &product->operand));
      product->is_operand_scratch = copies_previous_h();
      product->gradient = gates.from_byte(problem.columns_before_recurrent() * problem.element_bytes());
    } else {
      product->is_operand_scratch = true;
      product->operand = gates.from_byte(problem.slot_columns() * problem.element_bytes());
      product->gradient = product->operand.from_byte(padded(problem.hidden) * problem.element_bytes());
    }
    return {};
  }

  Status sum_and_store_each(int64_t layer, int direction, std::span<const GradientProduct> products) const {
    for (const GradientProduct& product : products) {
      CAULK_TRY(kernels.sum_gradients(run, layer, {&product, 1}, run.scratch[workspace.staging]));
      if (product.is_in_place) continue;
      PerDirection<caulk_rnn_weight_gradients> alone{};
      pointer_to(alone[direction], product.matrix) = given_gradient(layer, direction, product.matrix);
      CAULK_TRY(store(layer, alone));
    }
    return {};
  }

  // One step of a large batch can have more rows than should be summed between two carries. All of x's
  // slices come first, since the other products may overwrite the staging area. Members that share a group
  // never have so many.
  Status sum_in_slices(int64_t layer, int direction, std::span<const GradientProduct> products) {
    const int64_t rows = products.empty() ? 0 : products[0].gradient.rows;
    const int64_t most = workspace.carries_matrices
                             ? checked_product(kernels.rows_of_an_addition(), kAdditionsOfACarry)
                             : rows;
    if (rows <= most || run.members > 1) return add_to_sums(layer, direction, products);
    for (const GradientProduct& whole : products) {
      for (int64_t first = 0; first < rows; first += most) {
        GradientProduct slice = whole;
        slice.gradient = whole.gradient.some_rows(first, most);
        slice.operand = whole.operand.some_rows(first, most);
        slice.accumulates = whole.accumulates || first > 0;
        CAULK_TRY(add_to_sums(layer, direction, {&slice, 1}));
      }
    }
    return {};
  }

  Status add_to_sums(int64_t layer, int direction, std::span<const GradientProduct> products) {
    for (const GradientProduct& product : products) {
      LongSum& sum = long_matrix_sums_[seat(layer, direction)][static_cast<std::size_t>(product.matrix)];
      CAULK_TRY(sum.expect(ceil_div(product.gradient.rows / run.members, kernels.rows_of_an_addition()),
                           kernels, run));
    }
    return kernels.sum_gradients(run, layer, products, run.scratch[workspace.staging]);
  }

  Status store_weight_gradients(int64_t layer) const {
    if (args_.weight_gradients == nullptr) return {};
    PerDirection<caulk_rnn_weight_gradients> remaining{};
    for (int d = 0; d < problem.directions; ++d) {
      for (const LongSum& sum : long_matrix_sums_[seat(layer, d)]) CAULK_TRY(sum.finish(kernels, run));
      remaining[d] = given_gradients(layer, d);
      if (problem.is_normed()) CAULK_TRY(store_norm_gradients(layer, d, remaining[d]));
      for (const Tensor matrix : kMatrices) {
        if (has_rows() && (workspace.shares_sums || sums_in_place(layer, matrix)))
          pointer_to(remaining[d], matrix) = nullptr;
      }
    }
    return store(layer, remaining);
  }

  // The biases' sums lie among the norms', so this takes those out of what remains.
  Status store_norm_gradients(int64_t layer, int direction, caulk_rnn_weight_gradients& remaining) const {
    const caulk_rnn_norm_gradients wanted = args_.norm_gradients != nullptr
                                                ? args_.norm_gradients[entry(layer, direction)]
                                                : caulk_rnn_norm_gradients{};
    const int gates = gate_count(problem.cell);
    return kernels.store_norm_gradients(
        run, {has_rows() ? slot_sums(layer, direction) : nullptr,
              run.batch,
              problem.hidden,
              padded(problem.hidden),
              accumulates(),
              {{std::exchange(remaining.input_bias, nullptr), NormLayout::kBiasSums, gates},
               {std::exchange(remaining.recurrent_bias, nullptr), NormLayout::kBiasSums, gates},
               {wanted.gate_gain, NormLayout::kGainSums, gates},
               {wanted.recurrent_gain, NormLayout::kGainSums + gates, gates},
               {wanted.cell_gain, NormLayout::kCellGainSums, 1},
               {wanted.cell_bias, NormLayout::kCellBiasSums, 1}}});
  }

  Status store(int64_t layer, const PerDirection<caulk_rnn_weight_gradients>& wanted) const {
    PerDirection<GradientSums> sums{};
    for (int d = 0; d < problem.directions && has_rows(); ++d) {
      sums[d] = {matrix_sums(layer, d, Tensor::kInput), matrix_sums(layer, d, Tensor::kRecurrent),
                 matrix_sums(layer, d, Tensor::kProjection), slot_sums(layer, d)};
    }
    return kernels.store_gradients(
        run, layer, std::span<const GradientSums>(sums).first(problem.directions),
        std::span<const caulk_rnn_weight_gradients>(wanted).first(problem.directions), accumulates());
  }

  const caulk_rnn_backward_args& args_;
  const DeferredLayout& deferred_;
  const std::byte* saved_;
  PerSeat<LongSum> long_slot_sums_;
  PerSeat<std::array<LongSum, kTensors.size()>> long_matrix_sums_;
};

}  // namespace

Status Plan::backward(const caulk_rnn_backward_args& args) const {
  CAULK_TRY(check_backward(*this, args));
  return on_device(*device, [&] {
    return for_each_group(problem, [&](Group group) { return Backward(*this, args, group).run_layers(); });
  });
}

Status Plan::backward_weights(const caulk_rnn_backward_args& args) const {
  CAULK_TRY(check_backward_weights(*this, args));
  return on_device(*device, [&] { return Backward(*this, args, {0, 1}).run_deferred_weights(); });
}

}  // namespace caulk::rnn
