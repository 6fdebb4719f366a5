# The HIP back end's host code, over stand-ins for what needs an AMD GPU.

# The program defines the runtime's functions itself, and libcaulk finds those first.
add_executable(caulk_hip_runtime_tests runtime_test.cpp stand_ins/runtime.cpp)
set_target_properties(caulk_hip_runtime_tests PROPERTIES ENABLE_EXPORTS ON CXX_VISIBILITY_PRESET default)
target_include_directories(caulk_hip_runtime_tests PRIVATE ..)
target_link_libraries(caulk_hip_runtime_tests PRIVATE caulk caulk_hip_runtime GTest::gmock GTest::gtest_main)
gtest_discover_tests(caulk_hip_runtime_tests DISCOVERY_MODE PRE_TEST)

if(NOT CAULK_HIPBLASLT_NAME OR NOT CAULK_ROCBLAS_NAME)
  return()
endif()

add_library(caulk_stand_in_blas SHARED stand_ins/hipblaslt.cpp stand_ins/host_gemm.cpp stand_ins/rocblas.cpp)
set_target_properties(caulk_stand_in_blas PROPERTIES CXX_VISIBILITY_PRESET default)
target_include_directories(caulk_stand_in_blas PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_include_directories(caulk_stand_in_blas SYSTEM PUBLIC ${CAULK_HIPBLASLT_INCLUDE_DIR} ${CAULK_ROCBLAS_INCLUDE_DIR})
target_compile_definitions(caulk_stand_in_blas PRIVATE CAULK_REAL_HIPBLASLT="${CAULK_HIPBLASLT_PATH}")
target_link_libraries(caulk_stand_in_blas PUBLIC caulk_hip_runtime PRIVATE ${CMAKE_DL_LIBS})

# The suite on the simulated GPUs, with the back end's own code for both libraries.
set(wrappers ${PROJECT_SOURCE_DIR}/src/gpu/vendor/hip)
add_executable(caulk_hip_blas_tests blas_test.cpp ${wrappers}/hipblaslt.cpp ${wrappers}/libraries.cpp ${wrappers}/rocblas.cpp)
foreach(macro CAULK_HIPBLASLT_NAME CAULK_HIPBLASLT_PATH CAULK_ROCBLAS_NAME CAULK_ROCBLAS_PATH)
  target_compile_definitions(caulk_hip_blas_tests PRIVATE ${macro}="$<TARGET_FILE:caulk_stand_in_blas>")
endforeach()
target_link_libraries(caulk_hip_blas_tests PRIVATE
  caulk_simulation caulk_test_suite caulk_core caulk_gpu_host caulk_stand_in_blas)
add_test(NAME StandInBlas COMMAND caulk_hip_blas_tests --gtest_brief=1 --gtest_filter=-*Cholesky*:*_tiled)
