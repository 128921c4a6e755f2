# The cuda plugin's own kernels and driver, compiled for the host. It is a test, and no GPU.
set(cuda ${PROJECT_SOURCE_DIR}/plugins/cuda)
add_test_plugin(simulated "${cuda}/capture.cpp;${cuda}/driver.cpp;${cuda}/gpu.cpp;${cuda}/plugin.cpp"
  OPMUX_SIMULATED OPMUX_VERSION="${PROJECT_VERSION}")
target_sources(test_simulated PRIVATE library_calls.cpp
  ${cuda}/loops/elementwise_loop.cpp ${cuda}/loops/strided_iterator.cpp)
opmux_add_families(test_simulated ${cuda}/kernels opmux::cuda register Kernels)
target_include_directories(test_simulated PRIVATE ${cuda})
target_include_directories(test_simulated SYSTEM PRIVATE .)
# A GPU faults on a misaligned access, where x86 would let it pass.
target_compile_options(test_simulated PRIVATE
  -O1 -fwrapv -fno-strict-aliasing -Wno-unknown-pragmas -fsanitize=alignment -fsanitize-undefined-trap-on-error)
