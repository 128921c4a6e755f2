set(Python_EXECUTABLE ${OPMUX_PYTHON})
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/opmux)

# From Python 3.12 on, one binary serves every version.
nanobind_add_module(opmux_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN opmux
  src/convert.cpp src/errors.cpp src/fingerprint.cpp src/kernel_call.cpp src/module.cpp
  src/plugin.cpp src/program.cpp
  src/runtime.cpp src/tensor.cpp src/tensor_interchange.cpp src/tensor_operators.cpp)
target_link_libraries(opmux_python PRIVATE opmux_library dlpack::dlpack)
# By flag, not by path: Python's environment has a second OpenMP among its folders.
target_compile_options(opmux_python PRIVATE ${OpenMP_CXX_FLAGS})
target_link_options(opmux_python PRIVATE ${OpenMP_CXX_FLAGS})
# nanobind optimises for size, and this loop must keep up with memory.
set_source_files_properties(src/fingerprint.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_target_properties(opmux_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
if(SKBUILD)
  install(TARGETS opmux_python LIBRARY DESTINATION .)
endif()
get_directory_property(libraries BUILDSYSTEM_TARGETS)
list(FILTER libraries INCLUDE REGEX ^nanobind)
target_compile_options(${libraries} PRIVATE -w)

# The build tree's package is the sources, linked, beside the extension.
file(GLOB sources CONFIGURE_DEPENDS opmux/*.py opmux/*.pyi opmux/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/opmux/torch)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

# Through this entry point torch.compile finds its backend, whatever has been imported.
set(metadata ${PROJECT_BINARY_DIR}/python/opmux_build_tree-0.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: opmux-build-tree\nVersion: 0\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nopmux = opmux.torch._compile:backend\n")

if(OPMUX_TESTS)
  nanobind_add_module(opmux_python_suite STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN opmux
    ../tests/python/support/suite_module.cpp src/convert.cpp)
  target_include_directories(opmux_python_suite PRIVATE src)
  target_link_libraries(opmux_python_suite PRIVATE opmux_conformance dlpack::dlpack)
  set_target_properties(opmux_python_suite PROPERTIES
    OUTPUT_NAME opmux_suite LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python)
endif()
