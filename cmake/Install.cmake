include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/caulk)
install(TARGETS caulk EXPORT caulk FILE_SET HEADERS)
install(EXPORT caulk FILE caulk-config.cmake NAMESPACE caulk:: DESTINATION ${package_directory})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/caulk-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/caulk-config-version.cmake DESTINATION ${package_directory})
