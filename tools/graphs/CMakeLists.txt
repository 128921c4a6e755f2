# These build on compare's judge, and compare builds on them, so they are one library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(opmux_compare PRIVATE ${sources})
target_link_libraries(opmux_compare PRIVATE opmux_arrays)
# The others only build lists and text.
list(FILTER sources EXCLUDE REGEX /expectation.cpp$)
set_source_files_properties(${sources} TARGET_DIRECTORY opmux_compare PROPERTIES COMPILE_OPTIONS -O0)
