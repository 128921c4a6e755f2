set(exports ${PROJECT_SOURCE_DIR}/cmake/library_exports.map)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX /src/ops/[^/]*$)
add_library(opmux_library SHARED ${sources})
opmux_add_families(opmux_library src/ops opmux define OpTable)
target_include_directories(opmux_library PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE src)
target_link_libraries(opmux_library
  PUBLIC opmux::sdk
  PRIVATE dlpack::dlpack OpenMP::OpenMP_CXX Boost::headers opmux_support ${CMAKE_DL_LIBS})
opmux_use_bundle(opmux_library)
opmux_precompile(opmux_library <opmux/detail/typed_call.hpp> <opmux/sdk/dims.hpp> <opmux/sdk/schema.hpp>)
set_target_properties(opmux_library PROPERTIES
  OUTPUT_NAME opmux SOVERSION 1 EXPORT_NAME library LINK_DEPENDS ${exports})
target_compile_options(opmux_library PRIVATE -fno-semantic-interposition)
# conda's linker looks for a library's own dependencies only where it is told to.
target_link_options(opmux_library PRIVATE LINKER:-Bsymbolic-functions "LINKER:--version-script=${exports}"
  INTERFACE "$<BUILD_INTERFACE:LINKER:-rpath-link,${OPMUX_BUNDLE}:${OPMUX_LIBRARY_FOLDER}>"
            $<INSTALL_INTERFACE:LINKER:-rpath-link,$<INSTALL_PREFIX>/lib/opmux/libraries>)
set_source_files_properties(src/api/runtime.cpp PROPERTIES
  COMPILE_DEFINITIONS OPMUX_VERSION="${PROJECT_VERSION}")
opmux_file_options(FILES src/tensor/convert.cpp OPTIONS ${OPMUX_VECTORIZE})
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # GCC clears small structs with `rep stos` and pairs up their stores: a sixth of a small call.
  set_source_files_properties(src/call/dispatch.cpp src/call/kernel_call.cpp src/call/typed_call.cpp
    PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS
    "-fno-tree-slp-vectorize;-mmemset-strategy=unrolled_loop:256:noalign,libcall:-1:noalign")
endif()

if(OPMUX_SANITIZE)
  # Optimising instrumented code takes longer than the tests spend in code that only loads programs.
  # Clang would refuse the precompiled header for its other level, which changes nothing in it.
  list(FILTER sources INCLUDE REGEX /src/program/)
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "-O0;-Xclang;-fno-validate-pch")
endif()

add_executable(opmux_write_typed_calls generator/write_typed_calls.cpp)
target_link_libraries(opmux_write_typed_calls PRIVATE opmux_library)
set_target_properties(opmux_write_typed_calls PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${generated}/opmux)
add_custom_command(OUTPUT ${generated}/opmux/ops.hpp
  COMMAND opmux_write_typed_calls ${generated}/opmux/ops.hpp
  DEPENDS opmux_write_typed_calls)
add_custom_target(opmux_typed_calls DEPENDS ${generated}/opmux/ops.hpp)

# What applications link: the library and its typed calls.
add_library(opmux_core INTERFACE)
add_library(opmux::core ALIAS opmux_core)
add_dependencies(opmux_core opmux_typed_calls)
target_include_directories(opmux_core SYSTEM INTERFACE $<BUILD_INTERFACE:${generated}>)
set_target_properties(opmux_core PROPERTIES EXPORT_NAME core)
target_link_libraries(opmux_core INTERFACE opmux_library)

install(TARGETS opmux_library EXPORT opmux LIBRARY DESTINATION lib)
install(DIRECTORY include/ ${generated}/ DESTINATION include)
