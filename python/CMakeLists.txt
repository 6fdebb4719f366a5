find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

caulk_optimise_for_a_quick_build()

# It keeps to the stable ABI only where the wheel asks for that.
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  native/arrays.cpp native/cholesky.cpp native/gemm.cpp native/module.cpp native/network.cpp native/plans.cpp native/rnn.cpp
  native/streamer.cpp native/torch_threads.cpp)
target_link_libraries(_core PRIVATE caulk::caulk ${CMAKE_DL_LIBS})

# Only jaxlib's headers are used. The handlers work with its release and later ones.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE jaxlib_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(EXISTS "${jaxlib_folder}/include/xla/ffi/api/ffi.h")
  target_sources(_core PRIVATE native/xla_handlers.cpp native/xla_threads.cpp)
  target_include_directories(_core SYSTEM PRIVATE ${jaxlib_folder}/include)
  target_compile_definitions(_core PRIVATE CAULK_WITH_XLA=1)
else()
  message(STATUS "caulk: no caulk.jax, since ${Python_EXECUTABLE} has no jaxlib")
endif()

add_executable(caulk_launcher launcher.c)
cmake_path(GET Python_STDLIB FILENAME python_name)
target_compile_definitions(caulk_launcher PRIVATE CAULK_PYTHON_NAME="${python_name}")
set_target_properties(caulk_launcher PROPERTIES C_STANDARD 99 OUTPUT_NAME caulk RUNTIME_OUTPUT_DIRECTORY launcher)

if(NOT SKBUILD)
  # The package as it would be installed, for PYTHONPATH, so that testing it needs no second build of the kernels.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/caulk)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/caulk caulk/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/caulk/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
endif()
