# What core and the tools both need to read and write files, and to survive a fork. Never installed.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(opmux_support STATIC ${sources})
target_include_directories(opmux_support PUBLIC include PRIVATE ../core/include)
target_link_libraries(opmux_support PUBLIC opmux::sdk
  PRIVATE Boost::headers libdeflate::libdeflate_shared miniz::miniz tomlplusplus::tomlplusplus)
opmux_precompile(opmux_support)
