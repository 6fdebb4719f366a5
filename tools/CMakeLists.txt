# The `caulk` command, and the libraries that `caulk audit` loads into a program. The command finds those in
# ../lib/caulk from its own file, in the build folder as in an installation.

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(_dl_find_object dlfcn.h CAULK_HAS_RECENT_GLIBC)
if(NOT CAULK_HAS_RECENT_GLIBC OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(STATUS "caulk: no command, since its auditor needs x86-64 Linux with glibc 2.35 or later")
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

add_library(caulk_audit_watcher MODULE
  audit/watcher/calls.cpp
  audit/watcher/functions.cpp
  audit/watcher/ledger.cpp
  audit/watcher/loader.cpp
  audit/watcher/stacks.cpp)
target_include_directories(caulk_audit_watcher PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# Other models of thread-local storage call the program's malloc.
target_compile_options(caulk_audit_watcher PRIVATE -ftls-model=initial-exec)
# It needs only libc, whatever the program's library path holds. GCC 11's static unwinder cannot see the
# program from an auditor's namespace.
target_link_options(caulk_audit_watcher PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL LINKER:-z,now
  $<$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,12>:-static-libgcc>)
set_target_properties(caulk_audit_watcher PROPERTIES OUTPUT_NAME audit-watcher)

add_library(caulk_audit_step MODULE audit/watcher/step.c)
set_target_properties(caulk_audit_step PROPERTIES OUTPUT_NAME audit-step)
set_target_properties(caulk_audit_watcher caulk_audit_step PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY lib/caulk)

add_executable(caulk_command
  audit/analysis.cpp
  audit/audit.cpp
  audit/json_report.cpp
  audit/launch.cpp
  audit/symbols.cpp
  audit/text_report.cpp
  command/main.cpp)
set_target_properties(caulk_command PROPERTIES OUTPUT_NAME caulk RUNTIME_OUTPUT_DIRECTORY bin)
target_include_directories(caulk_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(caulk_command PRIVATE CAULK_VERSION="${PROJECT_VERSION}")
target_link_libraries(caulk_command PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(caulk_command caulk_audit_watcher caulk_audit_step)
# Parsing arguments and printing a report gain nothing from the optimiser, which would take most of the build.
set_source_files_properties(command/main.cpp audit/json_report.cpp audit/text_report.cpp PROPERTIES COMPILE_OPTIONS -O0)

find_path(CAULK_ELFUTILS_INCLUDE_DIR elfutils/libdwfl.h)
if(CAULK_ELFUTILS_INCLUDE_DIR)
  target_include_directories(caulk_command SYSTEM PRIVATE ${CAULK_ELFUTILS_INCLUDE_DIR})
  set_source_files_properties(audit/symbols.cpp PROPERTIES COMPILE_DEFINITIONS CAULK_WITH_ELFUTILS)
else()
  message(STATUS "caulk: audits will have no source lines, since elfutils was not found (on Debian, libdw-dev)")
endif()

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
  OUTPUT_VARIABLE library_from_command)
set_property(TARGET caulk_command APPEND PROPERTY INSTALL_RPATH $ORIGIN/${library_from_command})
cmake_path(SET watchers NORMALIZE ${CMAKE_INSTALL_BINDIR}/../lib/caulk)
install(TARGETS caulk_command)
install(TARGETS caulk_audit_watcher caulk_audit_step DESTINATION ${watchers})
