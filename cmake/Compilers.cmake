# Language levels, warnings and sanitizers for everything in this project. Sets CAULK_WITH_CUDA.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Zero is the default of every field in the API's structs, so leaving one out is no mistake.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")

if(CAULK_SANITIZERS)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${CAULK_SANITIZERS};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${CAULK_SANITIZERS})
endif()

set(CAULK_WITH_CUDA OFF)
if(CAULK_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(CAULK_WITH_CUDA ON)
  endif()
elseif(CAULK_CUDA)
  set(CAULK_WITH_CUDA ON)
endif()

if(CAULK_WITH_CUDA)
  enable_language(CUDA)
  find_package(CUDAToolkit 12.3 REQUIRED)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this only from 3.25.2
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  # 445 is a false alarm about lambdas with explicit template parameters.
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-diag-suppress=445>")
endif()
message(STATUS "caulk: CUDA back end ${CAULK_WITH_CUDA}")

# Compiles a target's kernels for the chosen architectures from `least` up, or else for `least` alone.
function(caulk_cuda_architectures target least)
  set(machine_code "")
  set(newest ${least})
  foreach(architecture IN LISTS CAULK_CUDA_ARCHITECTURES)
    if(architecture GREATER_EQUAL least)
      list(APPEND machine_code ${architecture}-real)
      set(newest ${architecture})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${machine_code};${newest}-virtual")
  if(NOT machine_code)
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES ${newest}-virtual)
  endif()
endfunction()
