# Language levels, warnings and sanitizers for everything in this project.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Zero is the default of every field in the API's structs, so leaving one out is no mistake.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX,HIP>:-Wall;-Wextra;-Wno-missing-field-initializers>")

if(CAULK_SANITIZERS)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${CAULK_SANITIZERS};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${CAULK_SANITIZERS})
endif()

# For caulk's own folders, and not for a benchmark's peers. The kernels are vectorised by hand, so -O3 doubles their
# build and gains nothing. They do need short loops unrolled, which GCC otherwise does only at -O3. The host's side of
# a .cu file only fills in tables.
macro(caulk_optimise_for_a_quick_build)
  add_compile_options(
    "$<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O2;$<$<CXX_COMPILER_ID:GNU>:-fpeel-loops>>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-O0>")
endmacro()

include(${CMAKE_CURRENT_LIST_DIR}/Gpu.cmake)
