# What a wheel adds to an installation. The package's folder is the prefix, with bin/, include/ and lib/ as in any.

# A wheel is built once, and most of a small file's time goes in its headers, so each of these is one file.
foreach(target _core caulk_audit caulk_audit_watcher caulk_command caulk_core caulk_cuda_host caulk_gpu_host
        nanobind-static nanobind-static-abi3)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endforeach()
# Highway includes the first three again for each target, and the rest have local types that clash or leak.
set(apart cpu/cholesky/variants.cpp cpu/gemm/variants.cpp cpu/rnn/variants.cpp
  api/buffer.cpp api/cholesky.cpp api/gemm.cpp gpu/portable/cholesky/variants.cpp)
list(TRANSFORM apart PREPEND ${PROJECT_SOURCE_DIR}/src/)
set_source_files_properties(${apart} TARGET_DIRECTORY caulk PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

install(TARGETS _core DESTINATION .)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
set_target_properties(caulk PROPERTIES INSTALL_RPATH $ORIGIN)

if(TARGET caulk_command)
  install(TARGETS caulk_launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()

# A system's Highway may be a shared library, which the machine that installs the wheel need not have.
get_target_property(highway_type hwy::hwy TYPE)
if(highway_type STREQUAL "SHARED_LIBRARY")
  get_target_property(highway hwy::hwy LOCATION)
  file(REAL_PATH ${highway} highway)
  install(FILES ${highway} RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy> TYPE LIB)
endif()

if(CAULK_WITH_CUDA)
  # Where pip puts cuBLASLt, from CUDA 13 on and before. A process gets one copy, and a framework needs its own. So
  # these must come before LD_LIBRARY_PATH, which DT_RPATH does and DT_RUNPATH does not.
  set_property(TARGET caulk APPEND PROPERTY INSTALL_RPATH
    $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/cublas/lib)
  target_link_options(caulk PRIVATE LINKER:--disable-new-dtags)
endif()
