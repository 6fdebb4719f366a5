# The library, its headers, and the files that find_package and pkg-config read. An installation can be moved.

include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/caulk)
install(TARGETS caulk EXPORT caulk FILE_SET HEADERS)
install(EXPORT caulk FILE caulk-config.cmake NAMESPACE caulk:: DESTINATION ${package_directory})
# The ABI only grows.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/caulk-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/caulk-config-version.cmake DESTINATION ${package_directory})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}
  OUTPUT_VARIABLE headers_from_library)
configure_file(${CMAKE_CURRENT_LIST_DIR}/caulk.pc.in ${PROJECT_BINARY_DIR}/caulk.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/caulk.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
