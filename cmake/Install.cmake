# The CMake and pkg-config packages, the libraries that go with an installed tree, and its archive.
include(CMakePackageConfigHelpers)

# The build tree is a prefix too.
set(package lib/cmake/opmux)
foreach(file opmuxConfig.cmake opmuxPlugin.cmake plugin_exports.map)
  configure_file(cmake/package/${file} ${package}/${file} COPYONLY)
  install(FILES cmake/package/${file} DESTINATION ${package})
endforeach()
write_basic_package_version_file(${package}/opmuxConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/${package}/opmuxConfigVersion.cmake DESTINATION ${package})
install(TARGETS opmux_sdk opmux_core EXPORT opmux)
export(EXPORT opmux NAMESPACE opmux:: FILE ${package}/opmuxTargets.cmake)
install(EXPORT opmux NAMESPACE opmux:: FILE opmuxTargets.cmake DESTINATION ${package})

configure_file(cmake/package/opmux.pc.in opmux.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/opmux.pc DESTINATION lib/pkgconfig)

install(FILES CHANGELOG.md DESTINATION share/opmux)
install(DIRECTORY docs examples DESTINATION share/opmux PATTERN __pycache__ EXCLUDE)

if(OPMUX_BUNDLE_RENAMES)
  install(CODE "set(patchelf [==[${OPMUX_PATCHELF}]==])")
  install(SCRIPT cmake/install_rpaths.cmake)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME opmux-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
