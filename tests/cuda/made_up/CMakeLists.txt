# The whole CUDA back end, over a runtime and a cuBLASLt that know the facts of several GPUs and run nothing.

# It has the real one's name, so the back end finds it already loaded.
add_library(caulk_made_up_cublaslt SHARED cublaslt.cpp)
set_target_properties(caulk_made_up_cublaslt PROPERTIES
  OUTPUT_NAME cublasLt SOVERSION ${CUDAToolkit_VERSION_MAJOR} CXX_VISIBILITY_PRESET default)
target_include_directories(caulk_made_up_cublaslt PRIVATE ../..)
target_link_libraries(caulk_made_up_cublaslt PRIVATE CUDA::toolkit)

add_executable(caulk_made_up_tests
  ${PROJECT_SOURCE_DIR}/src/api/backends.cpp ${PROJECT_SOURCE_DIR}/src/gpu/vendor/cuda/runtime.cpp
  ../../support/targets.cpp cudart.cpp runtime_test.cpp selection_test.cpp)
target_compile_definitions(caulk_made_up_tests PRIVATE
  CAULK_TEST_HARDWARE=kMadeUp CAULK_WITH_GPU=1 CAULK_WITH_NVIDIA=1 CAULK_NEWEST_ARCHITECTURE=120)
set_target_properties(caulk_made_up_tests PROPERTIES LINKER_LANGUAGE CXX)
set_source_files_properties(runtime_test.cpp selection_test.cpp PROPERTIES COMPILE_OPTIONS -O0)
# The old kind of search path comes before LD_LIBRARY_PATH, which often leads to the real library.
target_link_options(caulk_made_up_tests PRIVATE LINKER:--no-as-needed,--disable-new-dtags)
target_link_libraries(caulk_made_up_tests PRIVATE caulk_contract_suite caulk_core caulk_gpu_host caulk_cuda_host
  caulk_portable_kernels caulk_tensor_kernels caulk_cluster_kernels caulk_hopper_kernels caulk_made_up_cublaslt CUDA::cudart)
gtest_discover_tests(caulk_made_up_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_PREFIX made_up.
  PROPERTIES ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CUDAToolkit_LIBRARY_DIR})
