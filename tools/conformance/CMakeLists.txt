file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB unhurried CONFIGURE_DEPENDS records/*.cpp report/*.cpp run/*.cpp)
add_library(opmux_conformance STATIC ${sources} ${unhurried})
opmux_add_families(opmux_conformance records opmux::conformance describe Database)
target_include_directories(opmux_conformance PUBLIC . .. PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(opmux_conformance
  PUBLIC opmux_library opmux_support PRIVATE opmux_arrays nlohmann_json::nlohmann_json Threads::Threads rt)
# These only build lists and text, and optimising them would take longer than running them.
set_source_files_properties(${unhurried} catalogue.cpp own_record.cpp plan.cpp saved_case.cpp shrink.cpp PROPERTIES COMPILE_OPTIONS -O0)
# The bounds of these take longer to work out than to optimise.
foreach(family distance normalization random reduction softmax sorting)
  set_source_files_properties(records/${family}.cpp PROPERTIES COMPILE_OPTIONS -O1)
endforeach()

file(READ report/page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.html)
file(CONFIGURE OUTPUT page.hpp @ONLY CONTENT "inline constexpr const char* kPage = R\"page(@page@)page\";\n")
