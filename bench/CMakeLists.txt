# Most of these programs is their command line, which takes long to optimise.
set_source_files_properties(gemm_cpu.cpp gemm_gpu.cpp headline.cpp variants.cpp PROPERTIES COMPILE_OPTIONS -Og)

find_library(OPENBLAS_LIBRARY openblas)
find_path(OPENBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas)
if(OPENBLAS_LIBRARY AND OPENBLAS_INCLUDE_DIR)
  add_library(lapack_loop MODULE lapack_loop.c)
  target_link_libraries(lapack_loop PRIVATE ${OPENBLAS_LIBRARY})

  add_executable(caulk_bench_gemm_cpu gemm_cpu.cpp)
  set_target_properties(caulk_bench_gemm_cpu PROPERTIES OUTPUT_NAME gemm_cpu)
  target_include_directories(caulk_bench_gemm_cpu SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIR})
  target_link_libraries(caulk_bench_gemm_cpu PRIVATE caulk CLI11::CLI11 ${OPENBLAS_LIBRARY})
endif()

add_library(streaming MODULE streaming.cpp)
target_link_libraries(streaming PRIVATE caulk)

if(NOT CAULK_WITH_CUDA)
  return()
endif()

add_library(caulk_bench_support OBJECT arrays.cu)
caulk_cuda_architectures(caulk_bench_support 75 "${CAULK_CUDA_TARGETS}")
target_link_libraries(caulk_bench_support PUBLIC caulk CUDA::cudart_static)

function(caulk_add_bench name)
  add_executable(caulk_bench_${name} ${name}.cpp ${ARGN})
  set_target_properties(caulk_bench_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(caulk_bench_${name} PRIVATE caulk_bench_support CLI11::CLI11)
endfunction()

caulk_add_bench(gemm_gpu)
target_link_libraries(caulk_bench_gemm_gpu PRIVATE CUDA::cublasLt)
caulk_add_bench(options)
caulk_add_bench(variants)

find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
if(CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
  caulk_add_bench(headline cudnn_rnn.cpp)
  target_include_directories(caulk_bench_headline SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
  target_link_libraries(caulk_bench_headline PRIVATE ${CUDNN_LIBRARY} nlohmann_json::nlohmann_json)
else()
  message(STATUS "caulk: no headline benchmark, since cuDNN was not found; add its folder to CMAKE_PREFIX_PATH")
endif()
