# Most of a small file's compile time goes to the standard headers and the SDK's, so each target
# parses them once.

function(opmux_precompile target)
  if(TARGET ${target})
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/standard_headers.hpp ${ARGN})
  endif()
endfunction()

# Compiles FILES with further OPTIONS. They skip the precompiled header, since GCC would silently
# take the header's optimisation options in place of theirs.
function(opmux_file_options)
  cmake_parse_arguments(PARSE_ARGV 0 given "" "" "FILES;OPTIONS")
  set_source_files_properties(${given_FILES} PROPERTIES
    COMPILE_OPTIONS "${given_OPTIONS}" SKIP_PRECOMPILE_HEADERS ON)
endfunction()

if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  # With a time in it, ccache could never reuse the header.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:SHELL:-Xclang -fno-pch-timestamp>")
endif()
