add_subdirectory(made_up)

# Each family's machine code, whatever GPUs the build is for. Only ptxas shows a spill, or an instruction that a GPU
# lacks. The portable kernels take the oldest GPU, which is the strictest.
add_custom_target(caulk_machine_code)

function(caulk_check_machine_code kernels architectures)
  get_target_property(sources ${kernels} SOURCES)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/ REGEX "^[^/]")
  add_library(${kernels}_checked OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${kernels}_checked PRIVATE caulk_internal)
  target_compile_options(${kernels}_checked PRIVATE ${ARGN})
  set_target_properties(${kernels}_checked PROPERTIES CUDA_ARCHITECTURES "${architectures}" EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(caulk_machine_code ${kernels}_checked)
endfunction()

caulk_check_machine_code(caulk_portable_kernels 75-real)
caulk_check_machine_code(caulk_tensor_kernels "80-real;90-real" -Xptxas=-warn-spills,-Werror)
caulk_check_machine_code(caulk_hopper_kernels 90a-real -Xptxas=-warn-spills,-Werror)
caulk_check_machine_code(caulk_cluster_kernels 90-real -Xptxas=-warn-spills,-Werror)
set_target_properties(caulk_hopper_kernels_checked PROPERTIES
  CUDA_COMPILER_LAUNCHER "${PROJECT_SOURCE_DIR}/scripts/refuse-serialised;${CMAKE_CUDA_COMPILER_LAUNCHER}")
