# `caulk audit`, and the libraries that it loads into a program. The command finds those in ../lib/caulk from
# its own file, in the build folder as in an installation.

add_library(caulk_audit OBJECT
  analysis.cpp
  audit.cpp
  growth.cpp
  json_report.cpp
  launch.cpp
  signals.cpp
  symbols.cpp
  text_report.cpp)
target_include_directories(caulk_audit PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(caulk_audit PRIVATE CAULK_VERSION="${PROJECT_VERSION}")
target_link_libraries(caulk_audit PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(caulk_command PRIVATE caulk_audit)
# Printing a report gains nothing from the optimiser.
set_source_files_properties(json_report.cpp text_report.cpp PROPERTIES COMPILE_OPTIONS -O0)

find_path(CAULK_ELFUTILS_INCLUDE_DIR elfutils/libdwfl.h)
if(CAULK_ELFUTILS_INCLUDE_DIR)
  target_include_directories(caulk_audit SYSTEM PRIVATE ${CAULK_ELFUTILS_INCLUDE_DIR})
  set_source_files_properties(symbols.cpp PROPERTIES COMPILE_DEFINITIONS CAULK_WITH_ELFUTILS)
else()
  message(STATUS "caulk: audits will have no source lines without elfutils (on Debian, libdw-dev)")
endif()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(_dl_find_object dlfcn.h CAULK_HAS_RECENT_GLIBC)
if(NOT CAULK_HAS_RECENT_GLIBC OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(STATUS "caulk: no audits, since they need x86-64 with glibc 2.35 or later")
  return()
endif()
set_source_files_properties(launch.cpp PROPERTIES COMPILE_DEFINITIONS CAULK_WITH_WATCHER)

add_library(caulk_audit_watcher MODULE
  watcher/calls.cpp
  watcher/census.cpp
  watcher/contexts.cpp
  watcher/functions.cpp
  watcher/ledger.cpp
  watcher/loader.cpp
  watcher/stacks.cpp)
# Other models of thread-local storage call the program's malloc.
target_compile_options(caulk_audit_watcher PRIVATE -ftls-model=initial-exec)
# It needs only libc, whatever the program's library path holds. GCC 11's static unwinder cannot see the
# program from an auditor's namespace.
target_link_options(caulk_audit_watcher PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL LINKER:-z,now
  $<$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,12>:-static-libgcc>)
set_target_properties(caulk_audit_watcher PROPERTIES OUTPUT_NAME audit-watcher)

add_library(caulk_audit_step MODULE watcher/children.cpp watcher/step.c)
# Every audited program loads it, so it needs only libc.
target_compile_options(caulk_audit_step PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions>)
target_link_options(caulk_audit_step PRIVATE LINKER:--as-needed LINKER:-z,now)
set_target_properties(caulk_audit_step PROPERTIES OUTPUT_NAME audit-step)

set_target_properties(caulk_audit_watcher caulk_audit_step PROPERTIES PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ../lib/caulk)
add_dependencies(caulk_command caulk_audit_watcher caulk_audit_step)
cmake_path(SET watchers NORMALIZE ${CMAKE_INSTALL_BINDIR}/../lib/caulk)
install(TARGETS caulk_audit_watcher caulk_audit_step DESTINATION ${watchers})
