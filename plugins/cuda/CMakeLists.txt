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

# All but libraries/nvidia and CUB's sort also compile for the host, for the tests' simulation.
# nvcc spends seconds on each file's standard headers, so families share files in kernels/.
opmux_add_plugin(opmux_cuda_kernels capture.cpp driver.cpp gpu.cpp plugin.cpp
  loops/elementwise_loop.cpp loops/strided_iterator.cpp)
opmux_add_families(opmux_cuda_kernels "kernels;libraries;libraries/layers" opmux::cuda register Kernels)
file(GLOB kernels kernels/*.cpp)
set_source_files_properties(${kernels} libraries/passes/passes.cpp PROPERTIES LANGUAGE CUDA)
target_sources(opmux_cuda_kernels PRIVATE libraries/passes/passes.cpp
  libraries/nvidia/cublaslt.cpp libraries/nvidia/system.cpp libraries/nvidia/vendor_library.cpp)
target_include_directories(opmux_cuda_kernels PRIVATE .)
target_compile_definitions(opmux_cuda_kernels PRIVATE OPMUX_VERSION="${PROJECT_VERSION}")
target_compile_options(opmux_cuda_kernels PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr -Xfatbin=-compress-all -Werror=cross-execution-space-call>)
target_link_libraries(opmux_cuda_kernels PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
set_target_properties(opmux_cuda_kernels PROPERTIES
  CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden LINKER_LANGUAGE CXX
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/opmux/plugins/cuda)

# Names such as `native` give no number, and then no GPU is turned away.
string(REGEX MATCHALL "[0-9]+" capabilities "${CMAKE_CUDA_ARCHITECTURES}")
list(SORT capabilities COMPARE NATURAL)
list(APPEND capabilities 0)
list(GET capabilities 0 oldest)
set_source_files_properties(libraries/nvidia/system.cpp PROPERTIES
  COMPILE_DEFINITIONS OPMUX_OLDEST_CAPABILITY=${oldest})

find_path(OPMUX_CUDNN_INCLUDE cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS /usr/include/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
find_path(OPMUX_CUDNN_FRONTEND_INCLUDE cudnn_frontend.h)
if(OPMUX_CUDNN_INCLUDE AND OPMUX_CUDNN_FRONTEND_INCLUDE)
  target_sources(opmux_cuda_kernels PRIVATE libraries/nvidia/cudnn.cpp)
  # The frontend is slow enough to compile without optimising it, and runs none of the arithmetic.
  set_source_files_properties(libraries/nvidia/cudnn.cpp PROPERTIES
    COMPILE_OPTIONS "-O0;-isystem${OPMUX_CUDNN_FRONTEND_INCLUDE};-idirafter${OPMUX_CUDNN_INCLUDE}"
    COMPILE_DEFINITIONS "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING;CUDNN_FRONTEND_SKIP_JSON_LIB")
  file(GLOB licences ${OPMUX_CUDNN_FRONTEND_INCLUDE}/../nvidia_cudnn_frontend-*/licenses/*)
  install(FILES ${licences} DESTINATION share/opmux/licences/cudnn-frontend)
else()
  set(severity WARNING)
  if(SKBUILD)
    set(severity FATAL_ERROR)
  endif()
  message(${severity} "Without the headers of cuDNN 9 and cudnn-frontend, the cuda plugin has no "
    "convolution, and no attention on tensor cores. Name their folders in OPMUX_CUDNN_INCLUDE (now "
    "${OPMUX_CUDNN_INCLUDE}) and OPMUX_CUDNN_FRONTEND_INCLUDE (now ${OPMUX_CUDNN_FRONTEND_INCLUDE}). "
    "They are in the pip packages nvidia-cudnn-cu13 and nvidia-cudnn-frontend.")
  target_sources(opmux_cuda_kernels PRIVATE libraries/nvidia/without_cudnn.cpp)
endif()

add_dependencies(opmux_cuda opmux_cuda_kernels)
install(TARGETS opmux_cuda_kernels LIBRARY DESTINATION lib/opmux/plugins/cuda)
