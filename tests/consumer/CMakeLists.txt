# A project outside caulk's, which builds the program in docs/api.md against an installed copy.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
find_package(caulk 0.1 REQUIRED)

file(READ ../../docs/api.md page)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${page}")
file(WRITE ${PROJECT_BINARY_DIR}/main.cpp "${CMAKE_MATCH_1}")
add_executable(consumer ${PROJECT_BINARY_DIR}/main.cpp)
target_link_libraries(consumer PRIVATE caulk::caulk)
