set(unoptimised call_recorder.cpp comparison.cpp messages.cpp model_channel.cpp report.cpp reproduction.cpp
  subgraphs.cpp worker.cpp)
add_library(opmux_compare STATIC drift.cpp elements.cpp judge.cpp noise.cpp recording.cpp rewrites.cpp ${unoptimised})
target_include_directories(opmux_compare PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(opmux_compare PUBLIC opmux_conformance PRIVATE nlohmann_json::nlohmann_json)
# These only build lists and text.
set_source_files_properties(${unoptimised} PROPERTIES COMPILE_OPTIONS -O0)

file(READ page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html)
file(CONFIGURE OUTPUT compare_page.hpp @ONLY CONTENT "inline constexpr const char* kPage = R\"page(@page@)page\";\n")
