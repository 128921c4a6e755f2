add_library(opmux_bench STATIC side_by_side.cpp timing.cpp)
target_link_libraries(opmux_bench PUBLIC opmux_conformance)

if(OPMUX_TORCH_PREFIX)
  # Not Torch's CMake package, which would bring that environment's OpenMP to every target.
  add_executable(opmux_versus_torch EXCLUDE_FROM_ALL versus_torch.cpp)
  target_include_directories(opmux_versus_torch SYSTEM PRIVATE ${OPMUX_TORCH_PREFIX}/include)
  target_link_libraries(opmux_versus_torch PRIVATE opmux::core opmux_bench
    ${OPMUX_TORCH_PREFIX}/lib/libtorch_cpu.so ${OPMUX_TORCH_PREFIX}/lib/libc10.so)
  target_link_options(opmux_versus_torch PRIVATE LINKER:-rpath-link,${OPMUX_TORCH_PREFIX}/lib)
endif()
