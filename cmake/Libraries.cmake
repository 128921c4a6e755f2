# The libraries that more than one folder uses.
find_package(Boost 1.91 CONFIG QUIET COMPONENTS headers)
if(NOT TARGET Boost::headers)
  # conda-forge's headers come without a CMake package.
  find_path(OPMUX_BOOST_INCLUDE_DIR boost/version.hpp REQUIRED)
  add_library(Boost::headers INTERFACE IMPORTED)
  target_include_directories(Boost::headers INTERFACE ${OPMUX_BOOST_INCLUDE_DIR})
endif()
find_package(dlpack CONFIG REQUIRED)
find_package(libdeflate CONFIG REQUIRED)
find_package(miniz CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)

get_target_property(miniz_file miniz::miniz LOCATION)
cmake_path(GET miniz_file PARENT_PATH OPMUX_LIBRARY_FOLDER)
