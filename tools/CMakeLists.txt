# The `caulk` command.

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(STATUS "caulk: no command, since it needs Linux")
  return()
endif()

if(NOT TARGET CLI11::CLI11)
  caulk_dependency(CLI11 VERSION 2.1 DEBIAN libcli11-dev
    URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
    SHA256 f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  caulk_dependency(nlohmann_json VERSION 3.11 DEBIAN nlohmann-json3-dev
    URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
    SHA256 d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)
endif()

include_directories(${CMAKE_CURRENT_SOURCE_DIR})
caulk_optimise_for_a_quick_build()

add_executable(caulk_command base/text.cpp command/bench.cpp command/info.cpp command/main.cpp)
set_target_properties(caulk_command PROPERTIES OUTPUT_NAME caulk RUNTIME_OUTPUT_DIRECTORY bin)
target_link_libraries(caulk_command PRIVATE caulk CLI11::CLI11 nlohmann_json::nlohmann_json)
# Parsing arguments and printing gain nothing from the optimiser, which would take most of the build.
target_compile_options(caulk_command PRIVATE -O0)

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
  OUTPUT_VARIABLE library_from_command)
set_property(TARGET caulk_command APPEND PROPERTY INSTALL_RPATH $ORIGIN/${library_from_command})
install(TARGETS caulk_command)

add_subdirectory(audit)
