// The peer: a network through cuDNN's own API, with its weights already in its own buffer.
#pragma once

#include <cudnn.h>

#include <stdexcept>

#include "caulk/guard.hpp"
#include "workload.hpp"

namespace caulk::bench {

// An algorithm does not take a problem.
class CudnnRefusal : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Cudnn {
 public:
  Cudnn();
  [[nodiscard]] cudnnHandle_t get() const { return handle_.get(); }

 private:
  Guard<cudnnHandle_t, cudnnDestroy> handle_;
};

class CudnnRnn {
 public:
  CudnnRnn(const Cudnn& cudnn, const Context& context, const Shape& shape, cudnnRNNAlgo_t algorithm,
           bool trains, const Inputs& in, const Outputs& out);

  void run(cudaStream_t stream) const;
  // From cuDNN's buffer to the outputs, which is no part of the time.
  void collect_weight_gradients() const;

  [[nodiscard]] int64_t bytes() const { return workspace_.bytes() + reserve_.bytes(); }

 private:
  using TensorDescriptor = Guard<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

  void describe(cudnnRNNAlgo_t algorithm);
  [[nodiscard]] void* place_of(const caulk_rnn_piece& piece, const Buffer& weights) const;

  cudnnHandle_t handle_;
  Shape shape_;
  cudnnForwardMode_t mode_;
  const Inputs& in_;
  const Outputs& out_;
  Guard<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor> dropout_;  // rnn_ points to it
  Guard<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor> rnn_;
  Guard<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor> x_, y_;
  TensorDescriptor h_, c_;
  Buffer lengths_, weights_, gradients_, workspace_, reserve_;
};

}  // namespace caulk::bench
