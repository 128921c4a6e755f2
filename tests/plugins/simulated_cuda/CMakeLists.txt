# The cuda plugin's own kernels and driver, compiled for the host. It is a test, and no GPU.
set(cuda ${PROJECT_SOURCE_DIR}/plugins/cuda)
add_test_plugin(simulated "${cuda}/capture.cpp;${cuda}/driver.cpp;${cuda}/gpu.cpp;${cuda}/plugin.cpp"
  OPMUX_SIMULATED OPMUX_VERSION="${PROJECT_VERSION}")
target_sources(test_simulated PRIVATE library_calls.cpp
  ${cuda}/loops/elementwise_loop.cpp ${cuda}/loops/strided_iterator.cpp)
target_sources(test_simulated PRIVATE nvidia.cpp ${cuda}/libraries/passes/passes.cpp)
opmux_add_families(test_simulated "${cuda}/kernels;${cuda}/libraries/layers" opmux::cuda register Kernels)
target_include_directories(test_simulated PRIVATE ${cuda})
target_include_directories(test_simulated SYSTEM PRIVATE .)
# A GPU faults on a misaligned access, where x86 would let it pass.
target_compile_options(test_simulated PRIVATE
  -O1 -fwrapv -fno-strict-aliasing -Wno-unknown-pragmas -fsanitize=alignment -fsanitize-undefined-trap-on-error)

add_library(test_library_search MODULE library_search.cpp ${cuda}/libraries/nvidia/vendor_library.cpp)
target_include_directories(test_library_search PRIVATE ${cuda})
target_link_libraries(test_library_search PRIVATE opmux::sdk ${CMAKE_DL_LIBS})
set_target_properties(test_library_search PROPERTIES
  PREFIX "" OUTPUT_NAME library_search LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-libraries)
add_dependencies(opmux_test_plugins test_library_search)
