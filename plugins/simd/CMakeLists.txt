find_package(hwy 1.4 CONFIG REQUIRED)

opmux_add_shipped_plugin(simd plugin.cpp
  elementwise/chain_code.cpp elementwise/driver.cpp
  products/expression_epilogue.cpp products/packed_memory.cpp products/shared_slabs.cpp products/slow_cases.cpp
  quantized/packed_weight.cpp
  reductions/long_rows.cpp reductions/reducer.cpp reductions/row_tiles.cpp
  sorting/argsort.cpp)
opmux_add_families(opmux_simd kernels opmux::simd choose Choice)
target_link_libraries(opmux_simd PRIVATE hwy::hwy hwy::hwy_contrib)
opmux_use_bundle(opmux_simd)
opmux_precompile(opmux_simd <opmux/sdk.hpp> <opmux/sdk/schema.hpp>)
# Fusing is asked for by name, so that every instruction set with FMA gives the same bits.
target_compile_options(opmux_simd PRIVATE -fwrapv -ffp-contract=off)
opmux_file_options(FILES quantized/packed_weight.cpp reductions/reducer.cpp OPTIONS ${OPMUX_VECTORIZE})
# Only on x86 does a runtime choose among instruction sets.
if(OPMUX_SANITIZE OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_definitions(opmux_simd PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()
# Interleaves the vectors of an unrolled functor, whose latency otherwise sets its speed.
opmux_file_options(FILES kernels/activation.cpp kernels/math.cpp kernels/softmax.cpp kernels/trigonometry.cpp
  OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns> $<$<CXX_COMPILER_ID:GNU>:-fsched-pressure>)
