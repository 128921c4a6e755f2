opmux_add_shipped_plugin(portable plugin.cpp)
opmux_add_families(opmux_portable kernels opmux::portable register opmux::sdk::Registry)
target_link_libraries(opmux_portable PRIVATE Boost::headers)
# Integers wrap, as PyTorch's do. No fused multiply-add, so that every machine gives the same bits.
target_compile_options(opmux_portable PRIVATE -fwrapv -ffp-contract=off -fno-math-errno)
opmux_precompile(opmux_portable <opmux/sdk.hpp> <opmux/sdk/schema.hpp>)
