# The programs that the auditor's tests run it on. The tests themselves are in Python.

if(NOT TARGET caulk_audit_watcher)
  return()
endif()

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(-g -O0 -Wno-unused-parameter)

function(caulk_audited name type source)
  cmake_parse_arguments(ARG "" "" "COMPILE;LINK;INCLUDE" ${ARGN})
  if(type STREQUAL "PROGRAM")
    add_executable(audited_${name} programs/${source})
  else()
    add_library(audited_${name} ${type} programs/${source})
  endif()
  set_target_properties(audited_${name} PROPERTIES OUTPUT_NAME ${name})
  target_compile_options(audited_${name} PRIVATE ${ARG_COMPILE})
  target_include_directories(audited_${name} SYSTEM PRIVATE ${ARG_INCLUDE})
  target_link_libraries(audited_${name} PRIVATE ${ARG_LINK})
endfunction()

caulk_audited(vendor SHARED made_up_vendor.c)
caulk_audited(lazy PROGRAM linked.c LINK audited_vendor -Wl,-z,lazy)
caulk_audited(now PROGRAM linked.c LINK audited_vendor -Wl,-z,now)
caulk_audited(no_plt PROGRAM linked.c COMPILE -fno-plt LINK audited_vendor)
caulk_audited(by_address PROGRAM linked.c COMPILE -DBY_ADDRESS LINK audited_vendor)
caulk_audited(no_pie PROGRAM linked.c COMPILE -DBY_ADDRESS -fno-pie LINK audited_vendor -no-pie)
caulk_audited(plugin MODULE linked.c LINK audited_vendor)
caulk_audited(no_plt_plugin MODULE linked.c COMPILE -fno-plt LINK audited_vendor)
caulk_audited(inlined PROGRAM inlined.cpp COMPILE -O1 LINK audited_vendor)
caulk_audited(escape PROGRAM escape.cpp LINK audited_vendor)
caulk_audited(endurance PROGRAM endurance.c LINK audited_vendor)
caulk_audited(recursion PROGRAM recursion.c LINK audited_vendor)
caulk_audited(tried_plans PROGRAM tried_plans.cpp LINK audited_vendor)
caulk_audited(thread_cache MODULE thread_cache.c)
caulk_audited(static PROGRAM empty.c LINK -static)
caulk_audited(static_vendor PROGRAM linked.c)
target_sources(audited_static_vendor PRIVATE programs/made_up_vendor.c)

include(CheckLinkerFlag)
check_linker_flag(C -fsanitize=address CAULK_HAS_ASAN)
if(CAULK_HAS_ASAN)
  caulk_audited(sanitized PROGRAM endurance.c COMPILE -fsanitize=address
    LINK audited_vendor -fsanitize=address)
endif()

find_package(Python COMPONENTS Interpreter QUIET)
find_package(CUDAToolkit QUIET)
# A toolkit seldom has cuDNN, but the PyTorch that `scripts/set-up python_tests` installs brings one.
set(cudnn_of_pytorch ${Python_SITELIB}/nvidia/cudnn)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ${cudnn_of_pytorch}
  PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR}
  PATHS ${cudnn_of_pytorch} PATH_SUFFIXES lib)
if(TARGET CUDA::cublasLt)
  caulk_audited(gemm PROGRAM gemm.c LINK CUDA::cublasLt CUDA::cudart)
endif()
if(CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
  caulk_audited(cudnn PROGRAM descriptors.c INCLUDE ${CUDNN_INCLUDE_DIR} LINK ${CUDNN_LIBRARY} CUDA::toolkit)
  if(TARGET CUDA::cusolver)
    caulk_audited(device PROGRAM device.c INCLUDE ${CUDNN_INCLUDE_DIR}
      LINK ${CUDNN_LIBRARY} CUDA::cusolver CUDA::cudart_static)
  endif()
endif()

find_path(MIOPEN_INCLUDE_DIR miopen/miopen.h PATHS /opt/rocm/include)
find_library(MIOPEN_LIBRARY MIOpen PATHS /opt/rocm/lib)
if(MIOPEN_INCLUDE_DIR AND MIOPEN_LIBRARY)
  caulk_audited(miopen PROGRAM descriptors.c COMPILE -DWITH_MIOPEN -D__HIP_PLATFORM_AMD__
    INCLUDE ${MIOPEN_INCLUDE_DIR} LINK ${MIOPEN_LIBRARY})
endif()

# One test for each file, which counts as skipped if all of the file is.
foreach(topic children command contexts cublaslt cudnn generated gpu growth host linking miopen misuse reports
    suppressions vendors_own)
  add_test(NAME audit.${topic} COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider
    -p no:hypothesispytest ${CMAKE_CURRENT_SOURCE_DIR}/test_${topic}.py)
  set_tests_properties(audit.${topic} PROPERTIES ENVIRONMENT CAULK_TEST_BUILD=${PROJECT_BINARY_DIR}
    SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in;No module named pytest")
  if(NOT Python_FOUND)
    set_tests_properties(audit.${topic} PROPERTIES DISABLED ON)
  endif()
endforeach()
# One of its programs takes all the GPU's memory.
set_tests_properties(audit.gpu PROPERTIES RUN_SERIAL ON)
