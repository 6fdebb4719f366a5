# What CMake's HIP language asks of a ROCm root. Debian 12's own file needs the packages of an older compiler.

if(NOT TARGET hip-lang::device)
  add_library(hip-lang::device INTERFACE IMPORTED)
endif()
set(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)
