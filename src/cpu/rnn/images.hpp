// Which images of the weights the CPU's kernels have, and which of them a run reads.
#pragma once

#include <array>
#include <cstdint>

#include "ops/rnn/kernels.hpp"

namespace caulk::cpu {

// A matrix W is packed for the product x W', or for g W.
enum class Form : std::uint8_t { kApply, kTranspose };
inline constexpr std::array kForms{Form::kApply, Form::kTranspose};

class RnnImages {
 public:
  explicit RnnImages(const rnn::Problem& problem);

  [[nodiscard]] const rnn::WeightLayout& layout() const { return layout_; }
  [[nodiscard]] rnn::ImageSet of(const rnn::RunTraits& run) const;

  [[nodiscard]] rnn::Image panels(Form form, rnn::Tensor matrix) const {
    return panels_[static_cast<int>(form)][static_cast<int>(matrix)];
  }
  // A batch of one is swept with these in place of the recurrent matrix's panels.
  [[nodiscard]] rnn::Image triangles(Form form) const { return triangles_[static_cast<int>(form)]; }
  // The caller's own, where a run has too few rows to repay packing it.
  [[nodiscard]] rnn::Image unpacked(rnn::Tensor matrix) const { return unpacked_[static_cast<int>(matrix)]; }
  [[nodiscard]] rnn::Image biases() const { return biases_; }

 private:
  using PerTensor = std::array<rnn::Image, rnn::kTensors.size()>;

  const rnn::Problem& problem_;
  rnn::WeightLayout layout_;
  std::array<PerTensor, kForms.size()> panels_;
  std::array<rnn::Image, kForms.size()> triangles_;
  PerTensor unpacked_;
  rnn::Image biases_;
};

}  // namespace caulk::cpu
