# Finds the HIP runtime, as the target caulk_hip_runtime, and the matrix libraries, as CAULK_<LIBRARY>_NAME and _PATH.
# ROCm's own packages are not used: they would have the host compiler be clang, or link what is opened at run time.

set(rocm_hints HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT})
set(rocm_library_folders PATH_SUFFIXES lib lib64)

find_path(CAULK_HIP_INCLUDE_DIR hip/hip_runtime_api.h ${rocm_hints} PATH_SUFFIXES include REQUIRED)
find_library(CAULK_HIP_LIBRARY amdhip64 ${rocm_hints} ${rocm_library_folders} REQUIRED)
add_library(caulk_hip_runtime SHARED IMPORTED)
set_target_properties(caulk_hip_runtime PROPERTIES
  IMPORTED_LOCATION ${CAULK_HIP_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${CAULK_HIP_INCLUDE_DIR}
  INTERFACE_COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__)

# `name` is the library's, and its header's. The NAME that this sets holds the major version, as the loader's does.
function(caulk_find_rocm_library name)
  string(TOUPPER CAULK_${name} option)
  if(NOT ${option})
    return()
  endif()
  find_path(${option}_INCLUDE_DIR ${name}/${name}.h ${rocm_hints} PATH_SUFFIXES include)
  find_library(${option}_LIBRARY ${name} ${rocm_hints} ${rocm_library_folders})
  if(${option}_INCLUDE_DIR AND ${option}_LIBRARY)
    set(CMAKE_REQUIRED_INCLUDES ${${option}_INCLUDE_DIR})
    set(CMAKE_REQUIRED_LIBRARIES caulk_hip_runtime)
    if(NOT ${option}_COMPILES)
      unset(${option}_COMPILES CACHE)  # what it lacked may have been installed since
    endif()
    check_source_compiles(CXX "#include <${name}/${name}.h>\nint main() {}" ${option}_COMPILES)
  endif()
  if(${option}_COMPILES)
    file(REAL_PATH ${${option}_LIBRARY} file)
    string(REGEX MATCH "lib${name}\\.so(\\.[0-9]+)?" loaded_name ${file})
    get_filename_component(folder ${${option}_LIBRARY} DIRECTORY)
    set(${option}_NAME ${loaded_name} PARENT_SCOPE)
    set(${option}_PATH ${folder}/${loaded_name} PARENT_SCOPE)
  elseif(NOT ${option} STREQUAL "AUTO")
    message(FATAL_ERROR "caulk: ${option} is on, but lib${name} is missing or ${name}/${name}.h does not compile")
  endif()
endfunction()

caulk_find_rocm_library(hipblaslt)
caulk_find_rocm_library(rocblas)

list(JOIN CAULK_HIP_ARCHITECTURES ", " CAULK_HIP_TARGETS)
string(JOIN ", " products ${CAULK_HIPBLASLT_NAME} ${CAULK_ROCBLAS_NAME} "its own kernel")
message(STATUS "caulk: HIP back end ON, for ${CAULK_HIP_TARGETS}; products by ${products}")
