# Object libraries, so that the tests can link the same code over a simulated GPU.

caulk_optimise_for_a_quick_build()

add_library(caulk_internal INTERFACE)
target_include_directories(caulk_internal INTERFACE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})

add_library(caulk_core OBJECT
  api/buffer.cpp
  api/cholesky.cpp
  api/context.cpp
  api/gemm.cpp
  api/rnn.cpp
  api/rnn_flat.cpp
  base/status.cpp
  cpu/cholesky/variants.cpp
  cpu/device.cpp
  cpu/gemm/variants.cpp
  cpu/pool.cpp
  cpu/rnn/images.cpp
  cpu/rnn/variants.cpp
  cpu/threads.cpp
  ops/apart.cpp
  ops/cholesky/arguments.cpp
  ops/cholesky/plan.cpp
  ops/gemm/arrays.cpp
  ops/gemm/plan.cpp
  ops/overlap.cpp
  ops/regions.cpp
  ops/rnn/arguments.cpp
  ops/rnn/backward.cpp
  ops/rnn/flat.cpp
  ops/rnn/forward.cpp
  ops/rnn/frame.cpp
  ops/rnn/lengths.cpp
  ops/rnn/overlaps.cpp
  ops/rnn/plan.cpp
  ops/rnn/problem.cpp
  ops/rnn/trial.cpp
  ops/rnn/wavefront.cpp
  ops/rnn/weights.cpp
  ops/search.cpp)
target_link_libraries(caulk_core PUBLIC caulk_internal PRIVATE hwy::hwy Threads::Threads)
target_compile_definitions(caulk_core PRIVATE CAULK_VERSION="${PROJECT_VERSION}")

include(gpu/portable/sources.cmake)
add_library(caulk_gpu_host OBJECT EXCLUDE_FROM_ALL ${CAULK_PORTABLE_HOST_CODE})
target_link_libraries(caulk_gpu_host PUBLIC caulk_internal)

add_library(caulk SHARED api/backends.cpp)
add_library(caulk::caulk ALIAS caulk)
target_sources(caulk PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include FILES
  ${PROJECT_SOURCE_DIR}/include/caulk/caulk.h
  ${PROJECT_SOURCE_DIR}/include/caulk/caulk.hpp
  ${PROJECT_SOURCE_DIR}/include/caulk/guard.hpp
  ${PROJECT_SOURCE_DIR}/include/caulk/streamer.hpp)
# A C project that adds this folder has no C++ compiler of its own, and CMake would fail to look the feature up.
target_compile_features(caulk INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
target_link_libraries(caulk PRIVATE caulk_core)
target_link_options(caulk PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
set_target_properties(caulk PROPERTIES LINKER_LANGUAGE CXX)
if(NOT SKBUILD)  # a wheel cannot hold links
  set_target_properties(caulk PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()

if(CAULK_WITH_CUDA)
  function(caulk_add_kernels name least_architecture)
    add_library(${name} OBJECT ${ARGN})
    target_link_libraries(${name} PRIVATE caulk_internal)
    target_compile_options(${name} PRIVATE -Xfatbin=-compress-all)
    caulk_cuda_architectures(${name} ${least_architecture} "${CAULK_CUDA_TARGETS}")
    target_link_libraries(caulk PRIVATE ${name})
  endfunction()

  # Those that take longest come first, so that no core is left idle at the end.
  caulk_add_kernels(caulk_cluster_kernels 90
    gpu/nvidia/rnn/team/cluster_kernels.cu
    gpu/nvidia/rnn/team/wide_cluster_kernels.cu)
  caulk_add_kernels(caulk_hopper_kernels 90a
    gpu/nvidia/rnn/hopper/packing.cu
    gpu/nvidia/rnn/tall/kernels.cu
    gpu/nvidia/rnn/tiles/backward_kernels.cu
    gpu/nvidia/rnn/tiles/forward_kernels.cu)
  caulk_add_kernels(caulk_tensor_kernels 80
    gpu/nvidia/rnn/grid/broad/kernels.cu
    gpu/nvidia/rnn/grid/fragments.cu
    gpu/nvidia/rnn/grid/kernels.cu
    gpu/nvidia/rnn/grid/normed/kernels.cu
    gpu/nvidia/rnn/team/block_kernels.cu
    gpu/nvidia/rnn/team/fragments.cu)
  caulk_add_kernels(caulk_portable_kernels 75 ${CAULK_PORTABLE_KERNELS})

  foreach(tuned caulk_tensor_kernels caulk_cluster_kernels caulk_hopper_kernels)
    target_compile_options(${tuned} PRIVATE -Xptxas=-warn-spills)
  endforeach()

  add_library(caulk_cuda_host OBJECT
    gpu/nvidia/rnn/costs.cpp
    gpu/nvidia/rnn/gang_layer.cpp
    gpu/nvidia/rnn/grid/normed/sweeps.cpp
    gpu/nvidia/rnn/grid/sweeps.cpp
    gpu/nvidia/rnn/tall/sweeps.cpp
    gpu/nvidia/rnn/team/sweeps.cpp
    gpu/nvidia/rnn/tiles/sweeps.cpp
    gpu/nvidia/rnn/tiles/tiling.cpp
    gpu/nvidia/rnn/variants.cpp
    gpu/vendor/cuda/contexts.cpp
    gpu/vendor/cuda/cublaslt.cpp
    gpu/vendor/cuda/tensor_map.cpp)
  target_link_libraries(caulk_cuda_host PUBLIC caulk_internal PRIVATE CUDA::toolkit)
  target_compile_definitions(caulk_cuda_host PRIVATE
    CAULK_CUBLASLT_NAME="libcublasLt.so.${CUDAToolkit_VERSION_MAJOR}"
    CAULK_CUBLASLT_DIRECTORY="${CUDAToolkit_LIBRARY_DIR}")

  target_link_libraries(caulk PRIVATE caulk_gpu_host caulk_cuda_host CUDA::cudart_static ${CMAKE_DL_LIBS})
  target_sources(caulk PRIVATE gpu/vendor/cuda/runtime.cpp)
  set(architectures 0 ${CAULK_CUDA_TARGETS})
  list(POP_BACK architectures newest)
  target_compile_definitions(caulk PRIVATE CAULK_WITH_GPU=1 CAULK_WITH_NVIDIA=1 CAULK_NEWEST_ARCHITECTURE=${newest})
endif()

if(CAULK_WITH_HIP)
  add_library(caulk_portable_kernels OBJECT ${CAULK_PORTABLE_KERNELS})
  set_source_files_properties(${CAULK_PORTABLE_KERNELS} PROPERTIES LANGUAGE HIP)
  set_target_properties(caulk_portable_kernels PROPERTIES HIP_ARCHITECTURES "${CAULK_HIP_ARCHITECTURES}")
  target_link_libraries(caulk_portable_kernels PRIVATE caulk_internal)
  # In any build type, as with nvcc: unoptimised, their arrays would not be in registers.
  target_compile_options(caulk_portable_kernels PRIVATE -O3)
  # That pass holds every address in shared memory in a register of its own across a loop, until they spill.
  target_compile_options(caulk_portable_kernels PRIVATE "SHELL:-Xarch_device -mllvm=-disable-machine-licm")
  # Pairing the entries of a row for packed arithmetic nearly doubles the registers that it takes.
  set(unpaired_kernels ${CAULK_PORTABLE_KERNELS})
  list(FILTER unpaired_kernels INCLUDE REGEX "/(cholesky/[^/]+|guard_kernels.cu)$")
  set_source_files_properties(${unpaired_kernels} PROPERTIES COMPILE_OPTIONS -fno-slp-vectorize)

  target_sources(caulk PRIVATE gpu/vendor/hip/libraries.cpp gpu/vendor/hip/runtime.cpp)
  target_link_libraries(caulk PRIVATE caulk_gpu_host caulk_portable_kernels caulk_hip_runtime ${CMAKE_DL_LIBS})
  target_compile_definitions(caulk PRIVATE CAULK_WITH_GPU=1 CAULK_HIP_TARGETS="${CAULK_HIP_TARGETS}")
  set_target_properties(caulk PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  foreach(library hipblaslt rocblas)
    string(TOUPPER CAULK_${library} prefix)
    if(${prefix}_NAME)
      target_sources(caulk PRIVATE gpu/vendor/hip/${library}.cpp)
      target_include_directories(caulk SYSTEM PRIVATE ${${prefix}_INCLUDE_DIR})
      target_compile_definitions(caulk PRIVATE ${prefix}_NAME="${${prefix}_NAME}" ${prefix}_PATH="${${prefix}_PATH}")
    endif()
  endforeach()
endif()
