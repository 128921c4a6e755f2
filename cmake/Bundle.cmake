# Gives opmux its own copies of the libraries that the system lacks: see "What is installed" in
# docs/install.md.
#
# The loader takes a library of the same name that is already in the process, whatever its version,
# and binds a symbol to the first library that has it. So the copies get private file names and
# private symbol names, and each of our binaries is patched to use them once it is linked.

set(OPMUX_BUNDLE ${PROJECT_BINARY_DIR}/lib/opmux/libraries)
set(bundle_work ${PROJECT_BINARY_DIR}/bundle)

# Patching makes a binary newer than the linker's list of its inputs, which Ninja would take as a
# reason to link it again in every build.
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)

# Patches TARGET to use the private copies.
function(opmux_use_bundle target)
  if(OPMUX_BUNDLE_RENAMES)
    set_property(TARGET ${target} APPEND PROPERTY BUILD_RPATH ${OPMUX_BUNDLE})
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${bundle_work}/api.map)
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
      COMMAND ${OPMUX_PATCHELF} --rename-dynamic-symbols ${bundle_work}/api.map $<TARGET_FILE:${target}>
      COMMAND ${OPMUX_PATCHELF} ${OPMUX_BUNDLE_RENAMES} $<TARGET_FILE:${target}>)
  endif()
endfunction()

if(NOT OPMUX_BUNDLE_LIBRARIES OR OPMUX_SANITIZE OR CMAKE_CROSSCOMPILING OR OPMUX_LIBRARY_FOLDER MATCHES "^/(usr/)?lib")
  return()
endif()
find_program(OPMUX_PATCHELF patchelf)
if(NOT OPMUX_PATCHELF)
  message(FATAL_ERROR "Bundling the libraries needs patchelf; install it, or set OPMUX_BUNDLE_LIBRARIES=OFF")
endif()

function(bundle_run output)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE said OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${output} "${said}" PARENT_SCOPE)
endfunction()

# Only C types and plain numbers pass between us and these. They may need a newer C++ runtime than
# the system's, so they get one of their own. Our binaries use the system's, as the application does.
set(names deflate miniz stdc++)
set(licensed cli11 dlpack libboost-headers libdeflate miniz nlohmann_json tomlplusplus xxhash)
if(OPMUX_SIMD)
  list(APPEND names hwy hwy_contrib)
  list(APPEND licensed libhwy)
endif()
if(OPMUX_ONEDNN)
  list(APPEND names dnnl)
  list(APPEND licensed onednn)
endif()

set(all_symbols "")
set(api_symbols "")
set(all_renames "")
set(originals "")
foreach(name IN LISTS names)
  file(REAL_PATH ${OPMUX_LIBRARY_FOLDER}/lib${name}.so original)
  list(APPEND originals ${original})
  bundle_run(soname ${OPMUX_PATCHELF} --print-soname ${original})
  bundle_run(listing ${CMAKE_NM} --dynamic --defined-only ${original})
  # Symbols of kind A name versions.
  string(REGEX MATCHALL " [B-Za-z] [^@\n]+" symbols "${listing}")
  list(TRANSFORM symbols REPLACE "^ . (.*)" "\\1 opmux.\\1")
  list(APPEND all_symbols ${symbols})
  list(APPEND all_renames --replace-needed ${soname} libopmux_${name}.so)
  if(NOT name STREQUAL stdc++)
    # What a library has instantiated of the standard's templates is not part of its API.
    list(FILTER symbols EXCLUDE REGEX "^_Z(T[VIS]|GV)?Z?N?K?S[tsabiod]")
    list(APPEND api_symbols ${symbols})
    list(APPEND OPMUX_BUNDLE_RENAMES --replace-needed ${soname} libopmux_${name}.so)
  endif()
endforeach()
foreach(kind all api)
  list(REMOVE_DUPLICATES ${kind}_symbols)
  list(JOIN ${kind}_symbols "\n" lines)
  file(CONFIGURE OUTPUT ${bundle_work}/${kind}.map CONTENT "@lines@\n" @ONLY)
endforeach()

file(MAKE_DIRECTORY ${OPMUX_BUNDLE})
set(copies "")
foreach(name original IN ZIP_LISTS names originals)
  set(copy ${OPMUX_BUNDLE}/libopmux_${name}.so)
  list(APPEND copies ${copy})
  if(NOT ${original} IS_NEWER_THAN ${copy} AND NOT ${bundle_work}/all.map IS_NEWER_THAN ${copy})
    continue()
  endif()
  # Not in place: a running program may have the old copy mapped.
  set(partial ${bundle_work}/partial.so)
  bundle_run(said ${CMAKE_STRIP} --strip-unneeded ${original} -o ${partial})
  bundle_run(said ${OPMUX_PATCHELF} --rename-dynamic-symbols ${bundle_work}/all.map ${partial})
  bundle_run(said ${OPMUX_PATCHELF} ${all_renames} ${partial})
  bundle_run(said ${OPMUX_PATCHELF} --set-soname libopmux_${name}.so ${partial})
  bundle_run(said ${OPMUX_PATCHELF} --force-rpath --set-rpath "$ORIGIN" ${partial})
  file(RENAME ${partial} ${copy})
endforeach()
install(PROGRAMS ${copies} DESTINATION lib/opmux/libraries)

# OpenMP keeps its name. Its ABI is stable, and two copies would keep two sets of spinning threads.
file(REAL_PATH ${OPMUX_LIBRARY_FOLDER}/libgomp.so.1 original)
if(${original} IS_NEWER_THAN ${bundle_work}/libgomp.so.1)
  bundle_run(said ${CMAKE_STRIP} --strip-unneeded ${original} -o ${bundle_work}/libgomp.so.1)
endif()
install(PROGRAMS ${bundle_work}/libgomp.so.1 DESTINATION lib/opmux/libraries)

# conda keeps a package's licence in its cache, and GCC's in the prefix.
cmake_path(GET OPMUX_LIBRARY_FOLDER PARENT_PATH environment)
foreach(package IN LISTS licensed)
  file(GLOB records "${environment}/conda-meta/${package}-[0-9]*.json")
  foreach(record IN LISTS records)
    file(STRINGS ${record} unpacked REGEX extracted_package_dir)
    string(REGEX REPLACE ".*: \"(.*)\".*" "\\1" unpacked "${unpacked}")
    install(DIRECTORY "${unpacked}/info/licenses/" DESTINATION share/opmux/licences/${package} OPTIONAL)
  endforeach()
endforeach()
install(DIRECTORY "${environment}/share/licenses/gcc-libs" DESTINATION share/opmux/licences OPTIONAL)
