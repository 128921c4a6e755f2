find_package(CLI11 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /main.cpp$)
# A library, so that the Python package can run the command in a process that has Python.
add_library(opmux_cli SHARED ${sources})
target_link_libraries(opmux_cli PRIVATE
  opmux_arrays opmux_bench opmux_compare opmux_conformance CLI11::CLI11 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
opmux_use_bundle(opmux_cli)
target_link_options(opmux_cli PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# These files only parse and print, and their libraries' templates are slow to optimise.
target_compile_options(opmux_cli PRIVATE -O0)
opmux_precompile(opmux_cli <nlohmann/json.hpp> <opmux/program.hpp>)

# new-plugin carries its project in the program, so that it needs no file.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/new_plugin new_plugin/*)
set(entries "")
foreach(file IN LISTS files)
  file(READ new_plugin/${file} content)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS new_plugin/${file})
  string(APPEND entries "{\"${file}\", R\"file(${content})file\"},\n")
endforeach()
file(CONFIGURE OUTPUT new_plugin_files.inc @ONLY CONTENT "@entries@")
target_include_directories(opmux_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_executable(opmux_command main.cpp)
target_link_libraries(opmux_command PRIVATE opmux_cli opmux_library)
set_target_properties(opmux_command PROPERTIES OUTPUT_NAME opmux EXPORT_NAME command)
# The start-up file of conda's sysroot marks a program as needing x86-64-v2, so that the loader refuses
# it on older processors. Only oneDNN has such a need, and no manylinux tag allows the mark.
if(OPMUX_BUNDLE_RENAMES AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND (SKBUILD OR NOT OPMUX_ONEDNN))
  add_custom_command(TARGET opmux_command POST_BUILD VERBATIM
    COMMAND ${CMAKE_OBJCOPY} --remove-section .note.gnu.property $<TARGET_FILE:opmux_command>)
endif()

install(TARGETS opmux_cli LIBRARY DESTINATION lib)
install(TARGETS opmux_command EXPORT opmux RUNTIME DESTINATION bin)
