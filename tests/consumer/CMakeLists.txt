# A project outside caulk's, which builds and runs the programs in the docs against an installed copy.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
find_package(caulk 0.1 REQUIRED)

foreach(page api cholesky gemm)
  file(READ ../../docs/${page}.md text)
  string(REGEX MATCH "```cpp\n([^`]*)```" block "${text}")
  file(WRITE ${PROJECT_BINARY_DIR}/${page}.cpp "${CMAKE_MATCH_1}")
  add_executable(${page} ${PROJECT_BINARY_DIR}/${page}.cpp)
  target_link_libraries(${page} PRIVATE caulk::caulk)
  add_custom_command(TARGET ${page} POST_BUILD COMMAND ${page})
endforeach()
