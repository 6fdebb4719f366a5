# The same tests are linked twice: over libcaulk, and over the portable GPU code running on a simulated device.

add_library(caulk_test_suite OBJECT
  api/context_test.cpp
  api/search_test.cpp
  cholesky/accuracy_test.cpp
  cholesky/derived_test.cpp
  cholesky/failure_test.cpp
  gemm/accuracy_test.cpp
  gemm/contract_test.cpp
  gemm/errors_test.cpp
  gemm/sums_test.cpp
  rnn/accuracy_test.cpp
  rnn/contract_test.cpp
  rnn/edges_test.cpp
  rnn/ensemble_test.cpp
  rnn/errors_test.cpp
  rnn/flat_test.cpp
  rnn/prepared_test.cpp
  rnn/property_test.cpp
  rnn/sequences_test.cpp
  rnn/stepping_test.cpp
  rnn/sums_test.cpp
  support/cholesky_reference.cpp
  support/cholesky_rig.cpp
  support/gemm_rig.cpp
  support/guarded.cpp
  support/reference.cpp
  support/rig.cpp
  support/scenario.cpp)
target_include_directories(caulk_test_suite PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(caulk_test_suite PUBLIC GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})

# These check no result, so they also run on made-up GPUs.
add_library(caulk_contract_suite OBJECT contract/heap.cpp contract/memory_test.cpp contract/problems.cpp)
target_include_directories(caulk_contract_suite PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(caulk_contract_suite PUBLIC GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})

add_executable(caulk_tests api/guard_test.cpp cpu/kernels_test.cpp cpu/streamer_test.cpp cpu/threads_test.cpp support/targets.cpp)
target_compile_definitions(caulk_tests PRIVATE CAULK_TEST_HARDWARE=kReal)
target_link_libraries(caulk_tests PRIVATE caulk_contract_suite caulk_test_suite caulk)
if(CAULK_WITH_CUDA)
  target_sources(caulk_tests PRIVATE cuda/hopper_test.cpp cuda/tuned_test.cpp)
  target_link_libraries(caulk_tests PRIVATE CUDA::cudart_static)
  if(TARGET CUDA::cupti)
    target_sources(caulk_tests PRIVATE contract/tracer.cpp)
    target_link_libraries(caulk_tests PRIVATE CUDA::cupti)
  endif()
elseif(CAULK_WITH_HIP)
  target_link_libraries(caulk_tests PRIVATE caulk_hip_runtime)
endif()
if(CAULK_WITH_CUDA OR CAULK_WITH_HIP)
  target_sources(caulk_tests PRIVATE streams/gemm_test.cpp streams/streams_test.cpp)
endif()

# The time goes in the references and the kernels. Optimising the tests themselves only slows the build.
foreach(target caulk_contract_suite caulk_test_suite caulk_tests)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "_test\\.cpp$")
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)
endforeach()

# Only these builds give every test the same flags, and clang-tidy, which cannot read GCC's header, never sees them.
if(CAULK_SANITIZERS)
  target_precompile_headers(caulk_test_suite PRIVATE <gmock/gmock.h>)
endif()

add_executable(caulk_plain_c_test api/plain_c_test.c)
set_target_properties(caulk_plain_c_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(caulk_plain_c_test PRIVATE -pedantic-errors)
target_link_libraries(caulk_plain_c_test PRIVATE caulk m)
add_test(NAME PlainC COMMAND caulk_plain_c_test)

include(${PROJECT_SOURCE_DIR}/src/gpu/portable/sources.cmake)
set_source_files_properties(${CAULK_PORTABLE_KERNELS} PROPERTIES LANGUAGE CXX)
add_library(caulk_simulation OBJECT
  ${CAULK_PORTABLE_KERNELS} ${PROJECT_SOURCE_DIR}/src/api/backends.cpp sim/block.cpp sim/runtime.cpp support/targets.cpp)
target_include_directories(caulk_simulation BEFORE PUBLIC sim)
target_compile_definitions(caulk_simulation PRIVATE CAULK_TEST_HARDWARE=kSimulated CAULK_WITH_GPU=1)
target_compile_options(caulk_simulation PUBLIC -fno-strict-aliasing -U_FORTIFY_SOURCE)
target_link_libraries(caulk_simulation PUBLIC caulk_internal PRIVATE caulk_test_suite)

add_executable(caulk_simulated_tests sim/blas.cpp sim/simulation_test.cpp)
target_link_libraries(caulk_simulated_tests PRIVATE
  caulk_simulation caulk_contract_suite caulk_test_suite caulk_core caulk_gpu_host)

# Listed when they are run, since the machine that runs them may have other devices than the one that built them.
include(GoogleTest)
set(reading_free_memory *.DeviceMemory*)  # which any other test on the GPU would change
gtest_discover_tests(caulk_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  TEST_FILTER -${reading_free_memory})
gtest_discover_tests(caulk_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  TEST_FILTER ${reading_free_memory} PROPERTIES RUN_SERIAL ON)
gtest_discover_tests(caulk_simulated_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_PREFIX simulated.)

if(CAULK_WITH_CUDA)
  add_subdirectory(cuda)
elseif(CAULK_WITH_HIP)
  add_subdirectory(hip)
endif()

add_test(NAME OnlyTheAbiIsExported COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/api/check-exports $<TARGET_FILE:caulk>)
