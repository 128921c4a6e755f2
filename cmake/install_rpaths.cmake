# Runs last when installing. Makes every binary look for opmux's libraries by a relative path.
cmake_policy(VERSION 3.25)
file(REAL_PATH "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}" prefix)

# Only what this run installed: the prefix may hold other programs, and vendors' plugins.
foreach(installed IN LISTS CMAKE_INSTALL_MANIFEST_FILES)
  set(file "$ENV{DESTDIR}${installed}")
  file(READ "${file}" magic LIMIT 4 HEX)
  if(NOT magic STREQUAL 7f454c46 OR IS_SYMLINK "${file}" OR file MATCHES "/lib/opmux/libraries/[^/]*$")
    continue()
  endif()
  file(REAL_PATH "${file}" file)
  cmake_path(GET file PARENT_PATH folder)
  file(RELATIVE_PATH to_lib "${folder}" "${prefix}/lib")
  file(RELATIVE_PATH to_libraries "${folder}" "${prefix}/lib/opmux/libraries")
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND ${patchelf} --force-rpath --set-rpath "$ORIGIN/${to_libraries}:$ORIGIN/${to_lib}" "${file}")
endforeach()
