find_package(dnnl 3 CONFIG REQUIRED)

opmux_add_shipped_plugin(onednn convolution.cpp matrix.cpp plugin.cpp)
target_link_libraries(opmux_onednn PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)
