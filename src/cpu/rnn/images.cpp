#include "cpu/rnn/images.hpp"

namespace caulk::cpu {

using rnn::Pass;
using rnn::Tensor;

namespace {

// Ours is wide and padded, and has no rows for a slot that its product does not feed.
rnn::ImageShape shape_of(const rnn::Problem& problem, Tensor matrix) {
  const auto bytes = [&](int64_t layer) {
    const auto [rows, columns] = problem.padded_extent(layer, matrix);
    const int64_t fed = rows / slot_count(problem.cell) * gate_count(problem.cell);
    return checked_product(matrix == Tensor::kProjection ? rows : fed, columns, problem.wide_bytes());
  };
  return {matrix, {bytes(0), bytes(1)}};
}

}  // namespace

RnnImages::RnnImages(const rnn::Problem& problem) : problem_(problem) {
  for (const Form form : kForms) {
    for (const Tensor matrix : rnn::kMatrices)
      panels_[static_cast<int>(form)][static_cast<int>(matrix)] = layout_.add(shape_of(problem, matrix));
    triangles_[static_cast<int>(form)] = layout_.add(shape_of(problem, Tensor::kRecurrent));
  }
  for (const Tensor matrix : {Tensor::kInput, Tensor::kRecurrent})
    unpacked_[static_cast<int>(matrix)] =
        layout_.add({matrix, shape_of(problem, matrix).bytes, {true, true}});
  const int64_t bias_bytes = problem.slot_columns() * problem.wide_bytes();
  biases_ = layout_.add({Tensor::kInputBias, {bias_bytes, bias_bytes}});

  for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
    if (!problem.runs(pass)) continue;
    for (const int64_t batch : {int64_t{1}, problem.max_batch}) {
      layout_.routes[pass].push_back(of({.pass = pass, .batch = batch, .is_prepared = false}));
      layout_.lasting |= of({.pass = pass, .batch = batch, .is_prepared = true});
    }
  }
}

rnn::ImageSet RnnImages::of(const rnn::RunTraits& run) const {
  constexpr int64_t kMostUnpackedRows = 4;
  const Form form = run.pass == Pass::kForward ? Form::kApply : Form::kTranspose;
  rnn::ImageSet images{panels(form, Tensor::kProjection)};
  if (run.pass == Pass::kForward) {
    images |= {biases_};
    if (!run.is_prepared && problem_.max_steps * problem_.max_batch <= kMostUnpackedRows)
      return images | rnn::ImageSet{unpacked(Tensor::kInput), unpacked(Tensor::kRecurrent)};
  } else if (problem_.is_normed()) {
    images |= {biases_};
  } else if (problem_.lean) {
    images |= {biases_, panels(Form::kApply, Tensor::kInput), panels(Form::kApply, Tensor::kRecurrent)};
  }
  const bool is_lone = run.batch == 1 && !problem_.projected && !problem_.is_normed();
  return images | rnn::ImageSet{panels(form, Tensor::kInput),
                                is_lone ? triangles(form) : panels(form, Tensor::kRecurrent)};
}

}  // namespace caulk::cpu
