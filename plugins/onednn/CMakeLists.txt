find_package(dnnl 3 CONFIG REQUIRED)

opmux_add_shipped_plugin(onednn bfloat16.cpp convolution.cpp fork_gate.cpp matrix.cpp multiplier.cpp node_kernels.cpp
  plugin.cpp primitive.cpp quantized.cpp quantized_matrix.cpp subgraph_lowering.cpp subgraph_support.cpp subgraphs.cpp)
target_link_libraries(opmux_onednn PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)
opmux_use_bundle(opmux_onednn)
opmux_precompile(opmux_onednn <oneapi/dnnl/dnnl.hpp> <opmux/sdk.hpp> <opmux/sdk/schema.hpp>)
opmux_file_options(FILES bfloat16.cpp node_kernels.cpp quantized.cpp OPTIONS ${OPMUX_VECTORIZE})
