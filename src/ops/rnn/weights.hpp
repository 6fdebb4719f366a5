// A network's weights as kernels read them.
//
// An *image* is one tensor of a layer and direction in one layout: a padded matrix, its fragments for one
// tile, or the merged biases. A variant lists its images when it is planned. A run reads only some of them,
// and which ones may depend on its pass, its batch and its stream.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "ops/rnn/ensemble.hpp"
#include "ops/rnn/problem.hpp"

namespace caulk::rnn {

inline constexpr int kMostImages = 16;

// By default it is none, which no set has.
struct Image {
  int index = kMostImages;
};

class ImageSet {
 public:
  ImageSet() = default;
  ImageSet(std::initializer_list<Image> images) {
    for (const Image image : images) bits_ |= 1U << image.index;
  }

  [[nodiscard]] bool has(Image image) const { return (bits_ >> image.index & 1) != 0; }
  [[nodiscard]] ImageSet operator|(ImageSet other) const { return other |= *this; }
  ImageSet& operator|=(ImageSet other) {
    bits_ |= other.bits_;
    return *this;
  }

 private:
  std::uint16_t bits_ = 0;
};

// The first layer's input may have another width than the later layers'. Nothing else differs.
template <class T>
struct PerDepth {
  T& operator[](int64_t layer) { return layer == 0 ? first : later; }
  const T& operator[](int64_t layer) const { return layer == 0 ? first : later; }
  T first{}, later{};
};

struct ImageShape {
  Tensor source;
  PerDepth<int64_t> bytes;     // They are zero in a layer that lacks the image.
  PerDepth<bool> is_source{};  // The caller's tensor has this layout already, so a run can borrow it.
};

struct WeightLayout {
  Image add(const ImageShape& shape);
  [[nodiscard]] int count() const { return static_cast<int>(images.size()); }

  std::vector<ImageShape> images;
  PerPass<std::vector<ImageSet>> routes;  // Each is all that some ordinary run reads.
  ImageSet lasting;                       // Prepared weights hold these: all that any run of theirs reads.
  // Where all layers' images take no more than this, an ordinary run packs them at once.
  int64_t most_bytes_at_once = 0;
  int64_t layers_at_once = 1;  // A wavefront needs the images of so many.
};

enum class Lifetime : std::uint8_t {
  kLayer,  // The layers take turns in as many places as may run at once.
  kRun,
  kLasting,  // Nothing is borrowed.
};

// Where some images lie, for one member after another. It owns nothing.
class Weights {
 public:
  Weights(const Problem& problem, const WeightLayout& layout, ImageSet images, Lifetime lifetime);

  // Those of an ordinary run.
  static Weights of_run(const Problem& problem, const WeightLayout& layout, ImageSet images);

  // `memory` has bytes(), and is aligned like an area. `given` has an entry for each layer and direction. It
  // is needed only to pack and to borrow.
  void place(std::byte* memory, const caulk_rnn_weights* given, Stacking stacking = {}) {
    memory_ = memory;
    given_ = given;
    stacking_ = stacking;
  }

  [[nodiscard]] int64_t bytes() const { return checked_product(problem_->members, member_bytes()); }
  [[nodiscard]] int64_t member_bytes() const;
  [[nodiscard]] const Stacking& stacking() const { return stacking_; }
  [[nodiscard]] Lifetime lifetime() const { return lifetime_; }
  [[nodiscard]] bool has(Image image) const { return images_.has(image); }

  // Null if the layer has no such image here.
  [[nodiscard]] const std::byte* find(Image image, int64_t layer, int direction) const;

  // The rest is for packing.
  static constexpr int64_t kNotPacked = -1;
  [[nodiscard]] int64_t offset(Image image, int64_t layer) const { return offsets_[layer][image.index]; }
  [[nodiscard]] std::byte* start(int64_t layer, int direction) const;
  [[nodiscard]] caulk_rnn_weights given(int64_t layer, int direction) const {
    return stacking_.shifted(*problem_, layer, given_[layer * problem_->directions + direction]);
  }

 private:
  const Problem* problem_;
  const WeightLayout* layout_;
  ImageSet images_;
  Lifetime lifetime_;
  PerDepth<std::array<int64_t, kMostImages + 1>> offsets_;
  PerDepth<int64_t> entry_bytes_;  // An entry is one layer and direction.
  std::byte* memory_ = nullptr;
  const caulk_rnn_weights* given_ = nullptr;
  Stacking stacking_;
};

}  // namespace caulk::rnn
