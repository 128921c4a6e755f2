file(GLOB sources CONFIGURE_DEPENDS bounds/*.cpp cases/*.cpp checks/*.cpp database/*.cpp runtimes/*.cpp)
file(GLOB unoptimised CONFIGURE_DEPENDS op_infos/*.cpp report/*.cpp run/*.cpp)
add_library(opmux_conformance STATIC ${sources} ${unoptimised})
opmux_add_families(opmux_conformance op_infos opmux::conformance register OpDatabase)
target_include_directories(opmux_conformance PUBLIC .. PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(opmux_conformance
  PUBLIC opmux_library opmux_support PRIVATE opmux_arrays nlohmann_json::nlohmann_json Threads::Threads rt)
# These only build lists and text, and optimising them would take longer than running them.
set_source_files_properties(${unoptimised} cases/plan.cpp cases/saved_case.cpp cases/shrink.cpp
  database/catalogue.cpp database/own_test_info.cpp PROPERTIES COMPILE_OPTIONS -O0)
# These families spend more time computing their bounds than the compiler does optimising them.
foreach(family distance normalization random reduction softmax sorting)
  set_source_files_properties(op_infos/${family}.cpp PROPERTIES COMPILE_OPTIONS -O1)
endforeach()

file(READ report/page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.html)
file(CONFIGURE OUTPUT page.hpp @ONLY CONTENT "inline constexpr const char* kPage = R\"page(@page@)page\";\n")
