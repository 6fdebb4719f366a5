# Each dependency is taken from the system where it is installed, and otherwise from a pinned release.

include(FetchContent)

# Finds `package`, or builds it as part of this project with nothing of its own installed.
function(caulk_dependency package)
  cmake_parse_arguments(ARG "" "VERSION;URL;SHA256;DEBIAN" "OPTIONS" ${ARGN})
  find_package(${package} ${ARG_VERSION} CONFIG QUIET GLOBAL)
  if(${package}_FOUND)
    return()
  endif()
  message(STATUS "caulk: downloading ${package}; to build offline, install it (on Debian, ${ARG_DEBIAN})")
  foreach(option IN LISTS ARG_OPTIONS)
    set(${option} OFF CACHE BOOL "" FORCE)
  endforeach()
  set(BUILD_SHARED_LIBS OFF)
  FetchContent_Declare(${package} URL ${ARG_URL} URL_HASH SHA256=${ARG_SHA256} DOWNLOAD_EXTRACT_TIMESTAMP ON SYSTEM)
  FetchContent_MakeAvailable(${package})
endfunction()

find_package(Threads REQUIRED)

caulk_dependency(hwy VERSION 1.0 DEBIAN libhwy-dev
  URL https://github.com/google/highway/archive/refs/tags/1.2.0.tar.gz
  SHA256 7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343
  OPTIONS HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_INSTALL HWY_ENABLE_TESTS)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

if(CAULK_BUILD_TESTS)
  caulk_dependency(GTest VERSION 1.12 DEBIAN "libgtest-dev and libgmock-dev"
    URL https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz
    SHA256 8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7
    OPTIONS INSTALL_GTEST)
endif()

if(CAULK_BUILD_BENCH AND CAULK_WITH_CUDA)
  caulk_dependency(nlohmann_json VERSION 3.11 DEBIAN nlohmann-json3-dev
    URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
    SHA256 d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)
endif()
if(CAULK_BUILD_BENCH)
  caulk_dependency(CLI11 VERSION 2.1 DEBIAN libcli11-dev
    URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
    SHA256 f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
endif()
