# Chooses the NVIDIA GPUs to compile for. Sets CAULK_CUDA_TARGETS, which is ascending and may be empty.

set(CAULK_CUDA_ARCHITECTURES AUTO CACHE STRING
  "Compute capabilities such as 80;90, or all, or none, or AUTO for those of the GPUs that are present")
set(CAULK_CUDA_ARCHITECTURES_WITHOUT_A_GPU all CACHE STRING "What AUTO stands for where no GPU is present")

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[0-9]+" known ${listing})
list(FILTER known INCLUDE REGEX "^(75|[89].|...)$")
list(SORT known COMPARE NATURAL)

# A GPU that nvcc does not know gets the newest code that it can take.
function(caulk_present_architectures result)
  set(${result} "")
  foreach(present IN LISTS CMAKE_CUDA_ARCHITECTURES_NATIVE)
    string(REGEX MATCH "^[0-9]+" present "${present}")
    set(nearest "")
    foreach(architecture IN LISTS known)
      if(architecture LESS_EQUAL present)
        set(nearest ${architecture})
      endif()
    endforeach()
    list(APPEND ${result} ${nearest})
  endforeach()
  return(PROPAGATE ${result})
endfunction()

set(CAULK_CUDA_TARGETS "${CAULK_CUDA_ARCHITECTURES}")
if(CAULK_CUDA_TARGETS STREQUAL "AUTO")
  caulk_present_architectures(CAULK_CUDA_TARGETS)
  if(NOT CAULK_CUDA_TARGETS)
    set(CAULK_CUDA_TARGETS "${CAULK_CUDA_ARCHITECTURES_WITHOUT_A_GPU}")
  endif()
endif()

if(CAULK_CUDA_TARGETS STREQUAL "none")
  set(CAULK_CUDA_TARGETS "")
elseif(CAULK_CUDA_TARGETS STREQUAL "all")
  # Machine code also runs on later GPUs of its generation, but for those built into Arm processors.
  set(current "75|80|90|100|120")
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    string(APPEND current "|87|101|110")
  endif()
  set(CAULK_CUDA_TARGETS ${known})
  list(FILTER CAULK_CUDA_TARGETS INCLUDE REGEX "^(${current})$")
endif()

foreach(architecture IN LISTS CAULK_CUDA_TARGETS)
  if(NOT architecture IN_LIST known)
    message(FATAL_ERROR "caulk: CAULK_CUDA_ARCHITECTURES has '${architecture}'. "
                        "With this nvcc it takes AUTO, all, none, or some of: ${known}")
  endif()
endforeach()
list(REMOVE_DUPLICATES CAULK_CUDA_TARGETS)
list(SORT CAULK_CUDA_TARGETS COMPARE NATURAL)
message(STATUS "caulk: machine code for compute capabilities [${CAULK_CUDA_TARGETS}]")

include(CheckCompilerFlag)
check_compiler_flag(CUDA -fdevice-syntax-only CAULK_NVCC_SKIPS_DEVICE_CODE)

# Compiles a target's kernels for those of `architectures` from `least` up, with PTX for the newest. Code for a `least`
# such as 90a runs on that one GPU, so it has no PTX. If there are none, the kernels exist only for the host code to
# name, and cannot be loaded.
function(caulk_cuda_architectures target least architectures)
  set(code "")
  set(ptx ${least}-virtual)
  foreach(architecture IN LISTS architectures)
    if(least STREQUAL "${architecture}a")
      set(code ${least}-real)
      set(ptx "")
    elseif(NOT least MATCHES "a$" AND architecture GREATER_EQUAL least)
      list(APPEND code ${architecture}-real)
      set(ptx ${architecture}-virtual)
    endif()
  endforeach()
  if(NOT code AND CAULK_NVCC_SKIPS_DEVICE_CODE)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-fdevice-syntax-only>)
  endif()
  set_property(TARGET ${target} PROPERTY CUDA_ARCHITECTURES ${code} ${ptx})
endfunction()
