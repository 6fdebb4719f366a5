# The same tests are linked twice: over libcaulk, and over the portable GPU code running on a simulated device.

add_library(caulk_test_suite OBJECT
  rnn/accuracy_test.cpp
  rnn/property_test.cpp
  support/guarded.cpp
  support/reference.cpp
  support/rig.cpp
  support/scenario.cpp)
target_include_directories(caulk_test_suite PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(caulk_test_suite PUBLIC GTest::gmock GTest::gtest_main)

add_executable(caulk_tests support/targets.cpp)
target_compile_definitions(caulk_tests PRIVATE CAULK_TEST_SIMULATION=false)
target_link_libraries(caulk_tests PRIVATE caulk_test_suite caulk)

set(portable_kernels
  ${PROJECT_SOURCE_DIR}/src/gpu/portable/rnn/row_kernels.cu
  ${PROJECT_SOURCE_DIR}/src/gpu/portable/rnn/step_kernels.cu
  ${PROJECT_SOURCE_DIR}/src/gpu/portable/rnn/weight_kernels.cu)
set_source_files_properties(${portable_kernels} PROPERTIES LANGUAGE CXX)
add_executable(caulk_simulated_tests
  ${portable_kernels}
  ${PROJECT_SOURCE_DIR}/src/api/backends.cpp
  sim/blas.cpp
  sim/block.cpp
  sim/runtime.cpp
  sim/simulation_test.cpp
  support/targets.cpp)
target_include_directories(caulk_simulated_tests BEFORE PRIVATE sim)
target_compile_definitions(caulk_simulated_tests PRIVATE CAULK_TEST_SIMULATION=true CAULK_WITH_GPU=1)
target_compile_options(caulk_simulated_tests PRIVATE -fno-strict-aliasing -U_FORTIFY_SOURCE)
target_link_libraries(caulk_simulated_tests PRIVATE caulk_test_suite caulk_core caulk_gpu_host)

# Listed when they are run, since the machine that runs them may have other devices than the one that built them.
include(GoogleTest)
gtest_discover_tests(caulk_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
gtest_discover_tests(caulk_simulated_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_PREFIX simulated.)
