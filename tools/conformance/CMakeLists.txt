add_library(opmux_conformance STATIC
  accuracy.cpp case.cpp checks.cpp expectation.cpp record.cpp samples.cpp suite.cpp)
opmux_add_families(opmux_conformance records opmux::conformance describe Database)
target_include_directories(opmux_conformance PUBLIC .. PRIVATE .)
target_link_libraries(opmux_conformance PUBLIC opmux_library)
# Records only build lists, and optimising them would take longer than running them.
file(GLOB records records/*.cpp)
set_source_files_properties(${records} PROPERTIES COMPILE_OPTIONS -O0)
