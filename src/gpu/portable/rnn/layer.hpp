// All of a GPU variant but its sweeps: packing weights, the large products, and storing gradients.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "gpu/portable/device.hpp"
#include "gpu/portable/gemm/row_product.hpp"
#include "gpu/portable/rnn/guard_kernels.hpp"
#include "gpu/portable/rnn/layer_sweeps.hpp"
#include "gpu/portable/rnn/row_kernels.hpp"
#include "gpu/portable/rnn/weight_kernels.hpp"
#include "ops/rnn/kernels.hpp"

namespace caulk::gpu {

Status check_narrow_type(const rnn::Problem& problem);

// Refuses what only `stepwise` takes, or does better. A projection is left to the caller.
Status check_plain_layer(const rnn::Problem& problem);

// A sweep sums the slots' gradients over its steps with no carry, so it takes no more than this.
inline constexpr int64_t kMostSweepSteps = 4096;

class LayerKernels : public rnn::Kernels {
 public:
  [[nodiscard]] rnn::Share share() const final { return problem_.share; }
  [[nodiscard]] const Layout& layout(rnn::Pass pass) const final { return scratch_[pass].layout; }
  [[nodiscard]] rnn::ChunkPreference chunk_preference() const final;

  Status copy(const rnn::Run& run, const rnn::RowCopy& copy) const final;
  Status draw(const rnn::Run& run, const rnn::KeptDraw& draw) const final;
  Status spoil(const rnn::Run& run, const rnn::BadLengths& outputs) const final;
  [[nodiscard]] const rnn::WeightLayout& weight_layout() const final { return weight_layout_; }
  [[nodiscard]] rnn::ImageSet images_for(const rnn::RunTraits& run) const final {
    return common_images(run.pass) | rnn::ImageSet{sweep_image(run)};
  }
  Status pack(const rnn::Weights& weights, int64_t first_layer, int64_t count, int64_t members,
              caulk_stream stream) const override;
  Status project_input(const rnn::Run& run, int64_t layer, int direction, rnn::ConstMatrix x,
                       rnn::Matrix gates) const final;
  [[nodiscard]] bool sweeps_take_x() const final {
    return needs_.order == GateOrder::kBySlot && !merges_projection();
  }
  [[nodiscard]] bool fuses_input() const final { return needs_.fuses_input; }
  Status recompute_slots(const rnn::Run& run, int64_t layer, int direction, rnn::ConstMatrix h,
                         rnn::Matrix gates) const final;
  Status project_gradient(const rnn::Run& run, int64_t layer, int direction, rnn::ConstMatrix gates,
                          rnn::Matrix dx, bool accumulates) const final;
  Status sum_gradients(const rnn::Run& run, int64_t layer, std::span<const rnn::GradientProduct> products,
                       std::byte* staging) const final;
  [[nodiscard]] int64_t rows_of_an_addition() const final { return rows_of_an_addition_; }
  Status carry(const rnn::Run& run, const rnn::SumCarry& carry) const final;
  [[nodiscard]] rnn::Extent our_extent(int64_t layer, rnn::Tensor matrix) const final;
  [[nodiscard]] bool keeps_layout(int64_t layer, rnn::Tensor matrix) const final;
  Status store_gradients(const rnn::Run& run, int64_t layer, std::span<const rnn::GradientSums> sums,
                         std::span<const caulk_rnn_weight_gradients> gradients, bool accumulates) const final;
  Status store_norm_gradients(const rnn::Run& /*run*/, const rnn::NormSums& /*sums*/) const override {
    return unsupported("the variant has no layer normalisation");
  }

 protected:
  struct SweepNeeds {
    GateOrder order;
    bool multiplies_recurrent;  // or else the sweeps pack that matrix in a way of their own
    bool fuses_input = false;   // and then forward's fragments have the input matrix too
  };

  LayerKernels(const GpuDevice& device, const rnn::Problem& problem, SweepNeeds needs);

  // Lays out scratch, loads kernels and plans products. A variant then adds its own.
  Status prepare_layers();

  [[nodiscard]] const GpuDevice& device() const { return device_; }
  [[nodiscard]] const rnn::Problem& problem() const { return problem_; }
  // From bytes to the network's elements.
  [[nodiscard]] gemm::Strides strides(int64_t pitch, int64_t batch = 0) const {
    return {pitch / problem_.element_bytes(), batch / problem_.element_bytes()};
  }
  // The gradient of a projected output, where Problem::gate_row_bytes puts it.
  [[nodiscard]] rnn::ConstMatrix dh_in(const rnn::ConstMatrix& gate_rows) const {
    return gate_rows.from_byte((problem_.slot_columns() + rnn::padded(problem_.hidden)) *
                               problem_.element_bytes());
  }
  [[nodiscard]] Layout& growing_layout(rnn::Pass pass) { return scratch_[pass].layout; }

  [[nodiscard]] GateOrder gate_order() const { return needs_.order; }
  [[nodiscard]] bool merges_projection() const { return problem_.projected && !needs_.multiplies_recurrent; }

  // It must come before prepare_layers.
  void allow_wavefronts_of(int64_t layers) { weight_layout_.layers_at_once = layers; }

  [[nodiscard]] int64_t runs_in_a_row() const {
    return rnn::padded(problem_.hidden) / units_in_a_run(problem_.element_bytes());
  }

  // A gate row's columns from the first that belongs to a matrix's rows.
  template <class Byte>
  [[nodiscard]] rnn::BasicMatrix<Byte> columns_of(rnn::BasicMatrix<Byte> gates, rnn::Tensor matrix) const {
    const bool is_offset = needs_.order == GateOrder::kBySlot && matrix == rnn::Tensor::kRecurrent;
    return gates.from_byte(is_offset ? first_recurrent_slot(problem_.cell) * slot_bytes() : 0);
  }

  // These add an image of the recurrent matrix that some runs of a pass are swept with.
  rnn::Image add_terms(rnn::Pass pass);
  rnn::Image add_fragments(rnn::Pass pass, int order, rnn::PerDepth<int64_t> bytes, int64_t thread_bytes);
  rnn::Image add_fragments(rnn::Pass pass, int order, int64_t bytes, int64_t thread_bytes) {
    return add_fragments(pass, order, {bytes, bytes}, thread_bytes);
  }

  // The one of those that a run is swept with, if any.
  [[nodiscard]] virtual rnn::Image sweep_image(const rnn::RunTraits& /*run*/) const { return {}; }

  // A variant that has fragments launches a kernel that can pack those too.
  virtual Status launch_packing(const WeightPacking& packing, Grid grid, caulk_stream stream) const {
    return launch(weight_kernels_.pack, grid, stream, packing);
  }

  // Under a merged projection, the images that sweeps read are packed by a second launch, from that matrix.
  enum class Source : std::uint8_t { kGiven, kMerged };
  Status pack_from(Source source, const rnn::Weights& weights, int64_t first_layer, int64_t count,
                   int64_t members, caulk_stream stream) const;
  [[nodiscard]] rnn::Matrix merged_matrix(const rnn::Weights& all, int64_t layer, int direction) const;

  [[nodiscard]] rnn::ConstMatrix weights(const rnn::Weights& all, int64_t layer, int direction,
                                         rnn::Tensor matrix) const;
  [[nodiscard]] rnn::ConstMatrix weights(const rnn::Run& run, int64_t layer, int direction,
                                         rnn::Tensor matrix) const {
    return weights(run.weights, layer, direction, matrix);
  }
  // For a matrix of so many rows.
  [[nodiscard]] MemberBiases biases(const rnn::Run& run, int64_t layer, int direction, int64_t rows) const {
    return {run.weights.find(biases_, layer, direction), run.weights.member_bytes(),
            static_cast<uint32_t>(rows / run.members)};
  }

  template <class Sweep>
  [[nodiscard]] LayerSweeps<Sweep> describe(const rnn::Run& run, int64_t layer, std::span<const Sweep> sweeps,
                                            rnn::Image image) const {
    LayerSweeps<Sweep> described{.shape = problem_.cell_shape(),
                                 .count = static_cast<int>(sweeps.size()),
                                 .batch = static_cast<int>(run.member_rows()),
                                 .member_bytes = run.weights.member_bytes()};
    for (int i = 0; i < described.count; ++i) {
      const int64_t own_layer = layer + i / problem_.directions;
      described.sweeps[i] = sweeps[i];
      described.weights[i] = run.weights.find(image, own_layer, i % problem_.directions);
      described.biases[i] = run.weights.find(biases_, own_layer, i % problem_.directions);
    }
    return described;
  }

  // Whether the backward sweep activates the lean mode's slots, which saves a pass over them.
  [[nodiscard]] virtual bool activates_recomputed(const rnn::Run& /*run*/) const { return false; }

  // Zeroes the first `bytes` of each row.
  Status clear(const rnn::Run& run, rnn::Matrix rows, int64_t bytes) const;

  // The three products of a matrix W, with rows of operands x and of their results' gradients g.
  enum class Form : std::uint8_t {
    kApply,      // x W'
    kTranspose,  // g W
    kGradient,   // g' x
  };
  [[nodiscard]] gemm::Shape shape_of(rnn::Extent matrix, Form form, int64_t rows) const;
  [[nodiscard]] int64_t chunk_rows(rnn::Pass pass) const;
  [[nodiscard]] int64_t vendor_scratch_bytes(rnn::Pass pass) const { return scratch_[pass].vendor_bytes; }
  [[nodiscard]] std::byte* vendor_scratch(const rnn::Run& run) const {
    return run.scratch[scratch_[run.pass].vendor];
  }
  Status plan_product(rnn::Pass pass, rnn::Extent matrix, Form form, Dtype output, int64_t max_rows,
                      bool is_of_a_step, RowProduct* planned) const;
  // `left` gives the number of rows. Of a matrix of weights, `right` is the first member's.
  Status multiply(const rnn::Run& run, const RowProduct& planned, rnn::ConstMatrix left,
                  rnn::ConstMatrix right, rnn::Matrix result, bool accumulates) const;

 private:
  template <class T>
  using PerTensor = std::array<T, rnn::kTensors.size()>;

  struct PassScratch {
    Layout layout;
    Area<std::byte> vendor;
    int64_t vendor_bytes = 0;
  };

  struct MatrixProducts {
    rnn::PerPass<RowProduct> apply;
    RowProduct transpose, gradient, gradient_in_place;
  };

  [[nodiscard]] int64_t slot_bytes() const { return rnn::padded(problem_.hidden) * problem_.element_bytes(); }
  [[nodiscard]] GateLayout gate_layout() const { return {needs_.order, problem_.cell_shape().padded_hidden}; }
  [[nodiscard]] GateShape gate_shape() const { return {problem_.cell, problem_.hidden, gate_layout()}; }
  [[nodiscard]] MatrixShape matrix_shape(int64_t layer, rnn::Tensor matrix) const;
  [[nodiscard]] rnn::ImageSet common_images(rnn::Pass pass) const;
  rnn::Image add_image(const rnn::ImageShape& shape, ImageKind kind, int64_t thread_bytes, int order = 0);
  void add_route(rnn::Pass pass, rnn::Image swept);
  [[nodiscard]] int64_t vendor_bytes(rnn::Pass pass) const;
  // The first layer's input may be of another width than the rest's.
  [[nodiscard]] const MatrixProducts& products_of(int64_t layer, rnn::Tensor matrix) const {
    return products_[layer > 0 && matrix == rnn::Tensor::kInput ? 1 : 0][static_cast<std::size_t>(matrix)];
  }
  Status load_kernels();
  Status plan_products(int64_t layer, rnn::Tensor matrix);
  Status map_units(const rnn::Run& run, const Kernel<UnitMap>& kernel, UnitMap map) const;
  Status sum_gradient(const rnn::Run& run, int64_t layer, const rnn::GradientProduct& product) const;
  Status sum_and_mend(const rnn::Run& run, int64_t layer,
                      std::span<const rnn::GradientProduct> products) const;
  [[nodiscard]] Mending::Product mending_of(const rnn::Run& run, int64_t layer,
                                            const rnn::GradientProduct& product) const;
  Status mend(const rnn::Run& run, const Mending& mending, int64_t count) const;
  Status add_and_mend(const rnn::Run& run, int64_t layer, const rnn::GradientProduct& product,
                      std::byte* staging) const;
  Status clean_and_add(const rnn::Run& run, int64_t layer, rnn::GradientProduct product,
                       std::byte* staging) const;

  const GpuDevice& device_;
  rnn::Problem problem_;
  SweepNeeds needs_;
  rnn::PerPass<PassScratch> scratch_;
  rnn::WeightLayout weight_layout_;
  std::vector<WeightPacking::Job> packing_jobs_;  // There is one for each image.
  PerTensor<rnn::Image> matrices_;
  rnn::Image biases_, merged_;
  RowKernels row_kernels_;
  WeightKernels weight_kernels_;
  GuardKernels guard_kernels_;
  int64_t rows_of_an_addition_ = kOverflow;
  std::array<PerTensor<MatrixProducts>, 2> products_;
};

}  // namespace caulk::gpu
