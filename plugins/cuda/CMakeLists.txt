if(NOT DEFINED CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# What the host loads is only this small library, so that a machine without a driver pays nothing.
opmux_add_shipped_plugin(cuda loader.cpp)
target_link_libraries(opmux_cuda PRIVATE ${CMAKE_DL_LIBS})

# kernels/ also compiles for the host, for the tests' simulation. libraries/ needs a real GPU.
# nvcc spends seconds on each file's standard headers, so families share files in kernels/.
opmux_add_plugin(opmux_cuda_kernels capture.cpp driver.cpp gpu.cpp plugin.cpp
  loops/elementwise_loop.cpp loops/strided_iterator.cpp)
opmux_add_families(opmux_cuda_kernels "kernels;libraries" opmux::cuda register Kernels)
file(GLOB kernels kernels/*.cpp)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CUDA)
target_include_directories(opmux_cuda_kernels PRIVATE .)
target_compile_definitions(opmux_cuda_kernels PRIVATE OPMUX_VERSION="${PROJECT_VERSION}")
target_compile_options(opmux_cuda_kernels PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr -Xfatbin=-compress-all -Werror=cross-execution-space-call>)
target_link_libraries(opmux_cuda_kernels PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
set_target_properties(opmux_cuda_kernels PROPERTIES
  CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden LINKER_LANGUAGE CXX
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/opmux/plugins/cuda)
add_dependencies(opmux_cuda opmux_cuda_kernels)
install(TARGETS opmux_cuda_kernels LIBRARY DESTINATION lib/opmux/plugins/cuda)
