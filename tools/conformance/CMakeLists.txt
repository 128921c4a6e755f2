file(GLOB sources CONFIGURE_DEPENDS bounds/*.cpp cases/*.cpp checks/*.cpp database/*.cpp deep/*.cpp large/*.cpp
  runtimes/*.cpp)
file(GLOB unoptimised CONFIGURE_DEPENDS report/*.cpp run/*.cpp cases/plan.cpp cases/saved_case.cpp cases/saved_values.cpp
  cases/shrink.cpp cases/written_cases.cpp database/catalogue.cpp database/own_test_info.cpp
  runtimes/kernel_log.cpp cases/subsets.cpp large/gathered_calls.cpp large/large_case.cpp large/large_plan.cpp
  large/dim_sweep.cpp large/variants.cpp deep/deep_plan.cpp deep/hard_operands.cpp)
list(REMOVE_ITEM sources ${unoptimised})

# These only build lists and text, and optimising them would take longer than running them.
add_library(opmux_conformance_unoptimised OBJECT ${unoptimised})
opmux_add_families(opmux_conformance_unoptimised op_infos opmux::conformance register OpDatabase)
opmux_add_families(opmux_conformance_unoptimised op_ranges opmux::conformance state RangeTable)
opmux_add_families(opmux_conformance_unoptimised large/families opmux::conformance list LargeCaseTable)
target_compile_options(opmux_conformance_unoptimised PRIVATE -O0)
opmux_precompile(opmux_conformance_unoptimised <opmux/runtime.hpp> <opmux/sdk/dims.hpp>)
# These families spend more time computing their bounds than the compiler does optimising them.
foreach(family distance normalization random reduction softmax sorting)
  opmux_file_options(FILES op_infos/${family}.cpp OPTIONS -O1)
endforeach()

add_library(opmux_conformance STATIC ${sources} $<TARGET_OBJECTS:opmux_conformance_unoptimised>)
opmux_precompile(opmux_conformance <opmux/runtime.hpp> <opmux/sdk/dims.hpp>)
foreach(target opmux_conformance opmux_conformance_unoptimised)
  target_include_directories(${target} PUBLIC .. PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${target}
    PUBLIC opmux_library opmux_support PRIVATE opmux_arrays nlohmann_json::nlohmann_json Threads::Threads rt)
endforeach()

file(READ report/page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.html)
file(CONFIGURE OUTPUT page.hpp @ONLY CONTENT "inline constexpr const char* kPage = R\"page(@page@)page\";\n")

file(READ large/gathered_calls.txt calls)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS large/gathered_calls.txt)
file(CONFIGURE OUTPUT gathered_calls_text.hpp @ONLY
  CONTENT "inline constexpr const char* kGatheredCalls = R\"calls(@calls@)calls\";\n")
