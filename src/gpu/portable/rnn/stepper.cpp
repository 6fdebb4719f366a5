#include "gpu/portable/rnn/stepper.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "gpu/portable/gemm/row_product.hpp"
#include "gpu/portable/rnn/stepper_kernels.hpp"

namespace caulk::gpu {
namespace {

bool can_join(const rnn::Problem& problem) {
  return !problem.projected && !problem.skips_input && problem.weight_dtype == problem.dtype;
}

class JoinedStepper final : public rnn::Stepper {
 public:
  JoinedStepper(const GpuDevice& device, const rnn::Problem& problem)
      : device_(device),
        p_(problem),
        kernels_(stepper_kernels(problem.dtype, problem.cell)),
        products_(first_recurrent_slot(problem.cell) == 0 ? 1 : 2),
        results_(gate_count(problem.cell) * rnn::padded(problem.hidden)),
        vendor_bytes_(std::min<int64_t>(1 << 20, problem.max_scratch_bytes / 8) / kAreaAlignment *
                      kAreaAlignment) {}

  Status plan() {
    CAULK_TRY(device_.load({kernels_.pack, kernels_.join, kernels_.cells}));
    int64_t columns = 0;
    for (int64_t layer = 0; layer < std::min<int64_t>(p_.layers, 2); ++layer) {
      CAULK_TRY(plan_layer(p_.input_width(layer), layers_[layer]));
      columns = std::max(columns, layers_[layer].shape.columns());
    }
    rows_ = scratch_.add(p_.max_batch, columns, p_.element_bytes());
    sums_ = scratch_.add(p_.max_batch, products_, results_, p_.wide_bytes());
    vendor_ = scratch_.add(vendor_bytes_);
    return {};
  }

  [[nodiscard]] int64_t prepared_bytes() const override { return offset_of(p_.layers); }
  [[nodiscard]] int64_t workspace_bytes() const override { return scratch_.bytes(); }

  Status prepare(const caulk_rnn_prepare_args& args) const override {
    for (int64_t layer = 0; layer < p_.layers; ++layer) {
      const Layer& ours = layers_[layer];
      const Scratch memory = weights_in(args.memory, layer);
      CAULK_TRY(launch(
          kernels_.pack, device_.grid_for(kernels_.pack, results_ * ours.shape.columns()), args.stream,
          JoinedPacking{ours.shape, p_.cell, args.weights[layer], memory[ours.matrix], memory[ours.biases]}));
    }
    return {};
  }

  Status step(const caulk_rnn_step_args& args) const override {
    return on_device(device_, [&]() -> Status {
      for (int64_t layer = 0; layer < p_.layers; ++layer) CAULK_TRY(step_layer(args, layer));
      return {};
    });
  }

 private:
  struct Layer {
    JoinedShape shape{};
    Layout layout;
    Area<std::byte> matrix, biases;
    std::array<RowProduct, 2> products;
  };

  Status plan_layer(int64_t input, Layer& layer) const {
    const auto narrow = [](int64_t size) { return static_cast<int32_t>(size); };
    layer.shape = {narrow(input), narrow(p_.hidden), narrow(rnn::padded(input)),
                   narrow(rnn::padded(p_.hidden))};
    layer.matrix = layer.layout.add(results_, layer.shape.columns(), p_.element_bytes());
    layer.biases = layer.layout.add(p_.slot_columns(), p_.wide_bytes());
    for (int i = 0; i < products_; ++i) {
      const int64_t half = i == 0 ? layer.shape.padded_input : layer.shape.padded_hidden;
      gemm::Shape shape{.input = p_.dtype,
                        .transposes_b = true,
                        .allows_tf32 = p_.allows_tf32,
                        .m = p_.max_batch,
                        .n = results_,
                        .k = products_ == 1 ? layer.shape.columns() : half};
      shape.output = wide(p_.dtype);
      CAULK_TRY(
          layer.products[i].plan(device_, {shape, &gemm::Shape::m, vendor_bytes_, p_.selection.algorithm}));
    }
    return {};
  }

  [[nodiscard]] int64_t offset_of(int64_t layer) const {
    return layer == 0 ? 0
                      : checked_sum(layers_.first.layout.bytes(),
                                    checked_product(layer - 1, layers_.later.layout.bytes()));
  }

  // Steps only read what they are given here.
  [[nodiscard]] Scratch weights_in(const void* memory, int64_t layer) const {
    return Scratch(static_cast<std::byte*>(const_cast<void*>(memory)) + offset_of(layer));
  }

  [[nodiscard]] rnn::States states_of(const caulk_rnn_step_args& args, int64_t layer) const {
    const auto part = [&](void* all) -> rnn::BasicState<std::byte> {
      if (all == nullptr) return {};
      return {static_cast<std::byte*>(all) + layer * args.batch * p_.hidden * size_of(p_.state_dtype),
              p_.state_dtype != p_.dtype};
    };
    return {part(args.h), part(args.c)};
  }

  Status step_layer(const caulk_rnn_step_args& args, int64_t layer) const {
    const Layer& ours = layers_[layer];
    const Scratch scratch(args.workspace);
    const Scratch weights = weights_in(args.prepared.data, layer);
    const rnn::States states = states_of(args, layer);
    const int64_t columns = ours.shape.columns();

    Joining joining{
        ours.shape, args.batch, {static_cast<const std::byte*>(args.x)}, states.as_const().h, scratch[rows_]};
    if (layer > 0) joining.x = states_of(args, layer - 1).as_const().h;
    CAULK_TRY(launch(kernels_.join, device_.grid_for(kernels_.join, args.batch * columns / kJoinedElements),
                     args.stream, joining));
    for (int i = 0; i < products_; ++i) {
      const int64_t skipped = int64_t{i} * ours.shape.padded_input * p_.element_bytes();
      std::byte* sums = scratch[sums_] + i * results_ * p_.wide_bytes();
      CAULK_TRY(
          ours.products[i].run(args.batch, 1, {{columns}, {columns}, {products_ * results_}},
                               {1, 0, scratch[rows_] + skipped, weights[ours.matrix] + skipped, sums, sums},
                               scratch[vendor_], args.stream));
    }
    return launch(kernels_.cells, device_.grid_for(kernels_.cells, args.batch * p_.hidden), args.stream,
                  JoinedCells{.shape = ours.shape,
                              .batch = args.batch,
                              .sums = {scratch[sums_], args.batch, products_ * results_ * p_.wide_bytes()},
                              .biases = weights[ours.biases],
                              .states = states,
                              .y = layer + 1 == p_.layers ? static_cast<std::byte*>(args.y) : nullptr,
                              .clip = p_.cell_shape().clip});
  }

  const GpuDevice& device_;
  const rnn::Problem p_;
  const StepperKernels kernels_;
  const int products_;
  const int64_t results_, vendor_bytes_;
  rnn::PerDepth<Layer> layers_;
  Layout scratch_;
  Area<std::byte> rows_, sums_, vendor_;
};

}  // namespace

bool prefers_stepper(const rnn::Problem& problem) {
  constexpr int64_t kMostUnitsToLoad = 256;
  return problem.stepping && can_join(problem) && problem.hidden > kMostUnitsToLoad;
}

Status make_joined_stepper(const GpuDevice& device, const rnn::Problem& problem,
                           std::unique_ptr<rnn::Stepper>* stepper) {
  if (!can_join(problem)) return {};
  auto made = std::make_unique<JoinedStepper>(device, problem);
  CAULK_TRY(made->plan());
  *stepper = std::move(made);
  return {};
}

}  // namespace caulk::gpu
