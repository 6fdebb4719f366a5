# What every GPU build and the tests' simulation compile.

set(CAULK_PORTABLE_KERNELS
  cholesky/inverse_kernels.cu
  cholesky/narrow_kernels.cu
  cholesky/small_kernels.cu
  cholesky/strip_kernels.cu
  cholesky/tiled_kernels.cu
  cholesky/tiny_kernels.cu
  gemm/kernels.cu
  rnn/fused_kernels.cu
  rnn/guard_kernels.cu
  rnn/norm_kernels.cu
  rnn/persistent_kernels.cu
  rnn/projection_kernels.cu
  rnn/row_kernels.cu
  rnn/step_kernels.cu
  rnn/stepper_kernels.cu
  rnn/weight_kernels.cu)

set(CAULK_PORTABLE_HOST_CODE
  cholesky/strips.cpp
  cholesky/variants.cpp
  device.cpp
  gemm/row_product.cpp
  gemm/tiled.cpp
  gemm/variants.cpp
  gemm/vendor_gemm.cpp
  rnn/fused_step.cpp
  rnn/fused_sweeps.cpp
  rnn/layer.cpp
  rnn/layer_guards.cpp
  rnn/layer_weights.cpp
  rnn/persistent.cpp
  rnn/resident_projection.cpp
  rnn/resident_wavefront.cpp
  rnn/stepper.cpp
  rnn/stepwise.cpp)

list(TRANSFORM CAULK_PORTABLE_KERNELS PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
list(TRANSFORM CAULK_PORTABLE_HOST_CODE PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
