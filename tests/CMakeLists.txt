find_package(GTest CONFIG REQUIRED)

# The kit's headers are the SDK's, but it drives a runtime, so its target cannot be defined there.
add_library(opmux_testing INTERFACE)
add_library(opmux::testing ALIAS opmux_testing)
target_link_libraries(opmux_testing INTERFACE opmux::core GTest::gmock)

add_subdirectory(plugins)

add_executable(opmux_stress stress/stress_test.cpp)
target_include_directories(opmux_stress PRIVATE cpp)
target_link_libraries(opmux_stress PRIVATE opmux::testing GTest::gmock_main)
set(paths OPMUX_TEST_PLUGINS="${PROJECT_BINARY_DIR}/test-plugins"
  OPMUX_EXAMPLE_MODEL="${PROJECT_SOURCE_DIR}/examples/shapes/shapes.pt2")
target_compile_definitions(opmux_stress PRIVATE ${paths})
target_compile_options(opmux_stress PRIVATE -O0)
add_dependencies(opmux_stress opmux_plugins opmux_test_plugins)
if(NOT OPMUX_SANITIZE)
  add_test(NAME stress COMMAND opmux_stress --gtest_brief=1)
endif()

add_subdirectory(fuzz)

file(GLOB sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(opmux_tests ${sources})
target_link_libraries(opmux_tests PRIVATE
  opmux::testing dlpack::dlpack GTest::gmock_main)
target_compile_definitions(opmux_tests PRIVATE ${paths})
target_compile_options(opmux_tests PRIVATE -O0)
opmux_precompile(opmux_tests <gmock/gmock.h> <opmux/ops.hpp> <opmux/testing.hpp>)
add_dependencies(opmux_tests opmux_plugins opmux_test_plugins)

add_test(NAME units COMMAND opmux_tests --gtest_brief=1)

if(NOT OPMUX_SANITIZE)
  add_executable(opmux_large_cases suite/large_cases_test.cpp)
  target_link_libraries(opmux_large_cases PRIVATE opmux_conformance GTest::gmock_main)
  target_compile_options(opmux_large_cases PRIVATE -O0)
  add_dependencies(opmux_large_cases opmux_plugins)
  add_test(NAME large_cases COMMAND opmux_large_cases --gtest_brief=1)

  # The library hides these parts, so the test has copies of its own.
  set(core ${PROJECT_SOURCE_DIR}/core/src)
  add_executable(opmux_thread_tests threads/threads_test.cpp
    ${core}/base/cpu_quota.cpp ${core}/base/stack.cpp ${core}/base/team.cpp ${core}/base/threads.cpp)
  target_include_directories(opmux_thread_tests PRIVATE cpp ${core})
  target_link_libraries(opmux_thread_tests PRIVATE opmux::testing OpenMP::OpenMP_CXX GTest::gmock_main)
  target_compile_definitions(opmux_thread_tests PRIVATE ${paths})
  target_compile_options(opmux_thread_tests PRIVATE -O0)
  add_dependencies(opmux_thread_tests opmux_portable test_own_openmp)
  add_test(NAME threads COMMAND opmux_thread_tests --gtest_brief=1)
  # A thread that never gets its range leaves the others spinning.
  set_tests_properties(threads PROPERTIES TIMEOUT 300)
  if(OPMUX_TORCH_PREFIX)
    add_test(NAME threads_on_llvm_openmp COMMAND opmux_thread_tests --gtest_brief=1)
    set_tests_properties(threads_on_llvm_openmp PROPERTIES
      ENVIRONMENT LD_PRELOAD=${OPMUX_TORCH_PREFIX}/lib/libomp.so TIMEOUT 300)
  endif()
endif()

# The suite uses every core by itself.
function(add_suite_run name)
  add_test(NAME conformance_${name} COMMAND ${launcher} $<TARGET_FILE:opmux_command> conform --timeout 300 ${ARGN})
  set_tests_properties(conformance_${name} PROPERTIES RUN_SERIAL ON)
endfunction()

function(add_simd_run isa)
  file(CONFIGURE OUTPUT ${isa}.toml CONTENT "[plugins.simd.options]\nmax_isa = '${isa}'\n")
  add_suite_run(${isa} --plugin simd --config ${isa}.toml --max-elements 0)
endfunction()

set(plugins ${PROJECT_BINARY_DIR}/test-plugins)
if(OPMUX_SANITIZE)
  # One dtype for each kind of code; the guard pages watch them all in the plain build.
  add_suite_run(shipped --dtype float32,int8,complex64 --max-elements 0)
  add_suite_run(graphs --load ${plugins}/fuser.so --plugin fuser --dtype float32 --quick)
  return()
endif()
add_suite_run(test_device --load ${plugins}/late.so --plugin late --dtype float16,int64 --max-elements 0)
add_suite_run(simulated_cuda --load ${plugins}/simulated.so --plugin simulated --max-elements 0)
add_suite_run(shipped --max-elements 0)
if(OPMUX_SIMD)
  add_simd_run(baseline)
  file(READ /proc/cpuinfo processor LIMIT 16384)
  if(processor MATCHES avx512f)
    add_simd_run(avx2)
  endif()
endif()
if(OPMUX_SIMD AND OPMUX_ONEDNN)
  file(CONFIGURE OUTPUT subgraphs.toml CONTENT "[plugins.onednn.options]\nsubgraphs = true\n")
  add_suite_run(onednn_subgraphs --plugin onednn --config subgraphs.toml --max-elements 4194304)
  # The large cases take minutes in every dtype, so only this run has them. Every thread of it,
  # OpenMP's too, gets a stack of only 128 KiB.
  set(launcher sh -c "ulimit -s 128 && exec \"$@\"" sh)
  add_suite_run(large --plugin simd,onednn --dtype float32,int8 --max-elements 4194304)
endif()
