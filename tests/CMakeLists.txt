find_package(GTest CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)

# The kit's headers are the SDK's, but it drives a runtime, so its target cannot be defined there.
add_library(opmux_testing INTERFACE)
add_library(opmux::testing ALIAS opmux_testing)
target_link_libraries(opmux_testing INTERFACE opmux::core GTest::gmock)

add_subdirectory(plugins)

file(GLOB sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(opmux_tests ${sources})
target_link_libraries(opmux_tests PRIVATE
  opmux::testing opmux_conformance dlpack::dlpack GTest::gmock_main)
target_compile_definitions(opmux_tests PRIVATE OPMUX_TEST_PLUGINS="${PROJECT_BINARY_DIR}/test-plugins")
target_compile_options(opmux_tests PRIVATE -O0)
add_dependencies(opmux_tests opmux_plugins opmux_test_plugins)

add_test(NAME units COMMAND opmux_tests --gtest_filter=-*Conformance* --gtest_brief=1)
set(shards 2)
foreach(shard RANGE 1 ${shards})
  math(EXPR index "${shard} - 1")
  add_test(NAME conformance_${shard} COMMAND opmux_tests --gtest_filter=*Conformance* --gtest_brief=1)
  # The shards share the cores, so a waiting thread must sleep rather than spin.
  set_tests_properties(conformance_${shard} PROPERTIES ENVIRONMENT
    "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index};OMP_WAIT_POLICY=passive")
endforeach()
