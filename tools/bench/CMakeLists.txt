add_library(opmux_timing STATIC ceilings.cpp timing.cpp)
target_include_directories(opmux_timing PUBLIC ..)
# By flag, not by path: the benchmark against libtorch has a second OpenMP among its folders.
target_compile_options(opmux_timing PRIVATE ${OpenMP_CXX_FLAGS})
target_link_options(opmux_timing INTERFACE ${OpenMP_CXX_FLAGS})
set_source_files_properties(ceilings.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

add_library(opmux_bench STATIC baseline.cpp changing_call.cpp crash_note.cpp model_calls.cpp side_by_side.cpp
  workload.cpp)
target_compile_options(opmux_bench PRIVATE -O0)
# Some of it runs while the clock does.
set_source_files_properties(changing_call.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(opmux_bench PUBLIC opmux_conformance opmux_timing PRIVATE opmux_compare nlohmann_json::nlohmann_json)

if(OPMUX_TESTS)
  opmux_add_plugin(opmux_idle programs/idle_plugin.cpp)
  set_target_properties(opmux_idle PROPERTIES
    EXCLUDE_FROM_ALL ON LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_executable(opmux_program_probe EXCLUDE_FROM_ALL programs/memory.cpp programs/probe.cpp)
  target_link_libraries(opmux_program_probe PRIVATE opmux::core opmux_arrays)
  target_compile_definitions(opmux_program_probe PRIVATE OPMUX_IDLE_PLUGIN="$<TARGET_FILE:opmux_idle>")
  add_dependencies(opmux_program_probe opmux_idle)
endif()

if(OPMUX_TORCH_PREFIX)
  # Not Torch's CMake package, which would bring that environment's OpenMP to every target.
  add_executable(opmux_versus_torch EXCLUDE_FROM_ALL versus_torch/hard_rows.cpp
    versus_torch/harness.cpp versus_torch/rows.cpp)
  target_include_directories(opmux_versus_torch SYSTEM PRIVATE ${OPMUX_TORCH_PREFIX}/include)
  target_link_libraries(opmux_versus_torch PRIVATE opmux::core opmux_timing
    ${OPMUX_TORCH_PREFIX}/lib/libtorch_cpu.so ${OPMUX_TORCH_PREFIX}/lib/libc10.so)
  target_link_options(opmux_versus_torch PRIVATE LINKER:-rpath-link,${OPMUX_TORCH_PREFIX}/lib)
endif()
