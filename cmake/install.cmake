# The install rules, the CMake package, the pkg-config file and the .deb (`cpack` in the build folder).

include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shapevm)
install(TARGETS shapevm_shared shapevm_static EXPORT shapevm COMPONENT library)
install(DIRECTORY include/shapevm TYPE INCLUDE COMPONENT library)
install(EXPORT shapevm NAMESPACE shapevm:: FILE shapevm-targets.cmake DESTINATION ${package_folder} COMPONENT library)
write_basic_package_version_file(shapevm-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/shapevm-config.cmake ${PROJECT_BINARY_DIR}/shapevm-config-version.cmake
        DESTINATION ${package_folder} COMPONENT library)

# Paths are relative to the .pc file, so that they hold under any prefix.
file(RELATIVE_PATH include_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/shapevm.pc.in shapevm.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/shapevm.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The ShapeVM project")
set(CPACK_PACKAGE_DESCRIPTION "The shapevm command, and the libraries and headers for C and C++ hosts.")
set(CPACK_STRIP_FILES ON)
# One package of these components. The Python module is left to pip.
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_COMPONENTS_ALL library command)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
