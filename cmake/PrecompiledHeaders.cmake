# Most of a small file's compile time goes to the standard headers and the SDK's, so each target
# parses them once. A precompiled header serves only files with the target's own -O and -m options.

function(opmux_precompile target)
  if(TARGET ${target})
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/standard_headers.hpp ${ARGN})
  endif()
endfunction()

if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  # With a time in it, ccache could never reuse the header.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:SHELL:-Xclang -fno-pch-timestamp>")
endif()
