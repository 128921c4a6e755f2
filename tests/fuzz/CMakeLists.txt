# Only the memory-checking build links these. In the others they are there for the linter.

add_library(opmux_fuzzing STATIC EXCLUDE_FROM_ALL fuzzing.cpp json_mutation.cpp
  ../../tools/cli/arguments.cpp ../../tools/cli/files.cpp)
target_link_libraries(opmux_fuzzing PUBLIC
  opmux_arrays opmux_conformance miniz::miniz nlohmann_json::nlohmann_json)

# The library hides what these test, so they are linked with its object files instead, and have
# their own entry points.
set(inner_targets graph_builder size_expression)

file(GLOB targets CONFIGURE_DEPENDS targets/*.cpp)
foreach(source IN LISTS targets)
  cmake_path(GET source STEM name)
  if(OPMUX_SANITIZE STREQUAL memory)
    add_executable(fuzz_${name} ${source})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
    add_dependencies(fuzz_${name} opmux_plugins)
  else()
    add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL ${source})
  endif()
  target_include_directories(fuzz_${name} PRIVATE .)
  if(name IN_LIST inner_targets)
    target_sources(fuzz_${name} PRIVATE $<TARGET_OBJECTS:opmux_library>)
    target_include_directories(fuzz_${name} PRIVATE $<TARGET_PROPERTY:opmux_library,INCLUDE_DIRECTORIES>)
    get_target_property(libraries opmux_library LINK_LIBRARIES)
    target_link_libraries(fuzz_${name} PRIVATE ${libraries})
  else()
    target_link_libraries(fuzz_${name} PRIVATE opmux_fuzzing)
  endif()
endforeach()

if(OPMUX_SANITIZE STREQUAL memory)
  # Coverage guides the fuzzers through the parsers and the rules. In kernels it would only cost time.
  foreach(target opmux_library opmux_support opmux_arrays opmux_fuzzing)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  set(case_readers ../../tools/conformance/cases/saved_case.cpp ../../tools/conformance/cases/saved_values.cpp)
  set_property(SOURCE ${case_readers} TARGET_DIRECTORY opmux_conformance
    APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  set_property(SOURCE ${case_readers} TARGET_DIRECTORY opmux_conformance
    PROPERTY SKIP_PRECOMPILE_HEADERS ON)
  set_property(SOURCE ../../core/src/tensor/convert.cpp TARGET_DIRECTORY opmux_library
    APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
  set_source_files_properties(json_mutation.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()
