# The HIP toolchain that `scripts/set-up hip` puts together on Debian 12. It compiles and links for recent GPUs, but
# its runtime is too old to drive them.

get_filename_component(root ${CMAKE_CURRENT_LIST_DIR}/../../build/small-rocm-root ABSOLUTE)
set(CMAKE_HIP_COMPILER clang++-19)
set(CMAKE_HIP_COMPILER_ROCM_ROOT ${root})
set(CMAKE_HIP_FLAGS_INIT "--rocm-path=/usr --rocm-device-lib-path=${root}/lib/amdgcn/bitcode")
