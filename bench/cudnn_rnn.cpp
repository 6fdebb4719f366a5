#include "cudnn_rnn.hpp"

#include <array>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace caulk::bench {
namespace {

void check_cudnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const std::string message = std::string("cuDNN: ") + cudnnGetErrorString(status);
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) throw CudnnRefusal(message);
  throw std::runtime_error(message);
}

cudnnDataType_t data_type(caulk_dtype dtype) {
  if (dtype == CAULK_F16) return CUDNN_DATA_HALF;
  if (dtype == CAULK_BF16) return CUDNN_DATA_BFLOAT16;
  return dtype == CAULK_F32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

cudnnMathType_t math_type(const Shape& shape) {
  if (bytes_of(shape.dtype) == 2) return CUDNN_TENSOR_OP_MATH;
  return shape.dtype == CAULK_F32 && shape.math == CAULK_MATH_STRICT ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

}  // namespace

Cudnn::Cudnn() { check_cudnn(cudnnCreate(handle_.put())); }

void* CudnnRnn::place_of(const caulk_rnn_piece& piece, const Buffer& weights) const {
  TensorDescriptor matrix_shape;
  TensorDescriptor bias_shape;
  check_cudnn(cudnnCreateTensorDescriptor(matrix_shape.put()));
  check_cudnn(cudnnCreateTensorDescriptor(bias_shape.put()));
  void* matrix = nullptr;
  void* bias = nullptr;
  const bool is_projection = piece.tensor == CAULK_RNN_PROJECTION_MATRIX;
  check_cudnn(cudnnGetRNNWeightParams(
      handle_, rnn_.get(), static_cast<int>(piece.layer * shape_.directions + piece.direction),
      weights.bytes(), weights.data(),
      static_cast<int>((is_projection ? 2 : piece.tensor % 2) * int64_t{shape_.gates()} + piece.gate),
      matrix_shape.get(), &matrix, bias_shape.get(), &bias));
  return is_projection || piece.tensor < CAULK_RNN_INPUT_BIAS ? matrix : bias;
}

CudnnRnn::CudnnRnn(const Cudnn& cudnn, const Context& context, const Shape& shape, cudnnRNNAlgo_t algorithm,
                   bool trains, const Inputs& in, const Outputs& out)
    : handle_(cudnn.get()),
      shape_(shape),
      mode_(trains ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE),
      in_(in),
      out_(out),
      lengths_(context, shape.batch * 4) {
  describe(algorithm);
  std::size_t weight_bytes = 0;
  std::size_t workspace_bytes = 0;
  std::size_t reserve_bytes = 0;
  check_cudnn(cudnnGetRNNWeightSpaceSize(handle_, rnn_.get(), &weight_bytes));
  check_cudnn(
      cudnnGetRNNTempSpaceSizes(handle_, rnn_.get(), mode_, x_.get(), &workspace_bytes, &reserve_bytes));
  weights_ = Buffer(context, static_cast<int64_t>(weight_bytes));
  gradients_ = Buffer(context, static_cast<int64_t>(weight_bytes));
  workspace_ = Buffer(context, static_cast<int64_t>(workspace_bytes));
  reserve_ = Buffer(context, static_cast<int64_t>(reserve_bytes));

  for_each_piece(shape, [&](const caulk_rnn_piece& piece, const caulk_rnn_extent& extent) {
    check_cuda(cudaMemcpy(place_of(piece, weights_), in.weights.at(extent.offset),
                          extent.rows * extent.columns * bytes_of(shape.dtype), cudaMemcpyDeviceToDevice));
  });
}

void CudnnRnn::describe(cudnnRNNAlgo_t algorithm) {
  constexpr std::array kModes{CUDNN_LSTM, CUDNN_GRU, CUDNN_RNN_TANH, CUDNN_RNN_RELU};
  const auto hidden = static_cast<int>(shape_.hidden);
  const auto h_width = static_cast<int>(shape_.h_width());
  const auto input = static_cast<int>(shape_.input);
  const auto layers = static_cast<int>(shape_.layers);
  const auto batch = static_cast<int>(shape_.batch);
  const auto steps = static_cast<int>(shape_.steps);
  const cudnnDataType_t type = data_type(shape_.dtype);

  check_cudnn(cudnnCreateDropoutDescriptor(dropout_.put()));
  check_cudnn(cudnnSetDropoutDescriptor(dropout_.get(), handle_, 0, nullptr, 0, 0));
  check_cudnn(cudnnCreateRNNDescriptor(rnn_.put()));
  check_cudnn(cudnnSetRNNDescriptor_v8(
      rnn_.get(), algorithm, kModes[shape_.cell], shape_.is_bare ? CUDNN_RNN_NO_BIAS : CUDNN_RNN_DOUBLE_BIAS,
      shape_.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL,
      shape_.is_bare ? CUDNN_SKIP_INPUT : CUDNN_LINEAR_INPUT, type,
      shape_.dtype == CAULK_F64 ? type : CUDNN_DATA_FLOAT, math_type(shape_), input, hidden, h_width, layers,
      dropout_.get(), CUDNN_RNN_PADDED_IO_DISABLED));

  const std::vector<int> lengths(batch, steps);
  lengths_.write(std::as_bytes(std::span(lengths)));
  for (const auto& [sequence, width] : {std::pair(&x_, input), std::pair(&y_, shape_.directions * h_width)}) {
    check_cudnn(cudnnCreateRNNDataDescriptor(sequence->put()));
    check_cudnn(cudnnSetRNNDataDescriptor(sequence->get(), type, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
                                          steps, batch, width, lengths.data(), nullptr));
  }

  for (const auto& [state, width] : {std::pair(&h_, h_width), std::pair(&c_, hidden)}) {
    const std::array extents{layers * shape_.directions, batch, width};
    const std::array strides{batch * width, width, 1};
    check_cudnn(cudnnCreateTensorDescriptor(state->put()));
    check_cudnn(cudnnSetTensorNdDescriptor(state->get(), type, 3, extents.data(), strides.data()));
  }
}

void CudnnRnn::run(cudaStream_t stream) const {
  const auto* lengths = static_cast<const int*>(lengths_.data());
  check_cudnn(cudnnSetStream(handle_, stream));
  check_cudnn(cudnnRNNForward(handle_, rnn_.get(), mode_, lengths, x_.get(), in_.x.data(), y_.get(),
                              out_.y.data(), h_.get(), in_.h.data(), out_.h.data(), c_.get(), in_.c.data(),
                              out_.c.data(), weights_.bytes(), weights_.data(), workspace_.bytes(),
                              workspace_.data(), reserve_.bytes(), reserve_.data()));
  if (mode_ == CUDNN_FWD_MODE_INFERENCE) return;
  check_cudnn(cudnnRNNBackwardData_v8(handle_, rnn_.get(), lengths, y_.get(), out_.y.data(), in_.dy.data(),
                                      x_.get(), out_.dx.data(), h_.get(), in_.h.data(), in_.dh.data(),
                                      out_.dh.data(), c_.get(), in_.c.data(), in_.dc.data(), out_.dc.data(),
                                      weights_.bytes(), weights_.data(), workspace_.bytes(),
                                      workspace_.data(), reserve_.bytes(), reserve_.data()));
  // cuDNN only adds to weight gradients.
  check_cuda(cudaMemsetAsync(gradients_.data(), 0, gradients_.bytes(), stream));
  check_cudnn(cudnnRNNBackwardWeights_v8(handle_, rnn_.get(), CUDNN_WGRAD_MODE_ADD, lengths, x_.get(),
                                         in_.x.data(), h_.get(), in_.h.data(), y_.get(), out_.y.data(),
                                         gradients_.bytes(), gradients_.data(), workspace_.bytes(),
                                         workspace_.data(), reserve_.bytes(), reserve_.data()));
}

void CudnnRnn::collect_weight_gradients() const {
  for_each_piece(shape_, [&](const caulk_rnn_piece& piece, const caulk_rnn_extent& extent) {
    check_cuda(cudaMemcpy(out_.dweights.at(extent.offset), place_of(piece, gradients_),
                          extent.rows * extent.columns * bytes_of(shape_.dtype), cudaMemcpyDeviceToDevice));
  });
}

}  // namespace caulk::bench
