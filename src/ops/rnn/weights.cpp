#include "ops/rnn/weights.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/layout.hpp"

namespace caulk::rnn {

Image WeightLayout::add(const ImageShape& shape) {
  if (count() == kMostImages) throw std::logic_error("a variant has too many images");
  images.push_back(shape);
  return {count() - 1};
}

Weights::Weights(const Problem& problem, const WeightLayout& layout, ImageSet images, Lifetime lifetime)
    : problem_(&problem), layout_(&layout), images_(images), lifetime_(lifetime) {
  for (const int64_t layer : {0, 1}) {
    offsets_[layer].fill(kNotPacked);
    for (int index = 0; index < layout.count() && layer < problem.layers; ++index) {
      const ImageShape& shape = layout.images[index];
      const bool is_borrowed = shape.is_source[layer] && lifetime != Lifetime::kLasting;
      if (!has({index}) || is_borrowed || shape.bytes[layer] == 0) continue;
      offsets_[layer][index] = entry_bytes_[layer];
      entry_bytes_[layer] = checked_sum(entry_bytes_[layer], in_whole_areas(shape.bytes[layer]));
    }
  }
}

Weights Weights::of_run(const Problem& problem, const WeightLayout& layout, ImageSet images) {
  Weights weights(problem, layout, images, Lifetime::kRun);
  if (weights.bytes() > layout.most_bytes_at_once && layout.layers_at_once < problem.layers)
    weights.lifetime_ = Lifetime::kLayer;
  return weights;
}

int64_t Weights::member_bytes() const {
  const auto [first, later] = entry_bytes_;
  return checked_product(problem_->directions,
                         lifetime_ == Lifetime::kLayer
                             ? checked_product(layout_->layers_at_once, std::max(first, later))
                             : checked_sum(first, checked_product(problem_->layers - 1, later)));
}

// Higher layers come first, as their pieces do in a wavefront, so that one product can stride through both.
std::byte* Weights::start(int64_t layer, int direction) const {
  const auto [first, later] = entry_bytes_;
  const int64_t places = layout_->layers_at_once;
  const int64_t before = lifetime_ == Lifetime::kLayer
                             ? (places - 1 - layer % places) * std::max(first, later)
                             : (problem_->layers - 1 - layer) * later;
  return memory_ + before * problem_->directions + direction * entry_bytes_[layer];
}

const std::byte* Weights::find(Image image, int64_t layer, int direction) const {
  if (offset(image, layer) != kNotPacked) return start(layer, direction) + offset(image, layer);
  if (!has(image) || layout_->images[image.index].bytes[layer] == 0) return nullptr;
  const caulk_rnn_weights entry = given(layer, direction);
  return static_cast<const std::byte*>(pointer_to(entry, layout_->images[image.index].source));
}

}  // namespace caulk::rnn
