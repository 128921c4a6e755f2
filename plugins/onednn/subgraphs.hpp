// Takes whole subgraphs, through oneDNN's Graph API.
#pragma once

#include <opmux/sdk/graph_backend.hpp>
#include <opmux/sdk/quantized_schema.hpp>
#include <string>
#include <vector>

#include "onednn.hpp"

namespace opmux::onednn {

inline constexpr const char* kQuantize = "quantized_decomposed::quantize_per_tensor";
inline constexpr const char* kDequantize = "quantized_decomposed::dequantize_per_tensor";
inline constexpr const char* kDequantizeChannels = "quantized_decomposed::dequantize_per_channel";

using Quantize = schema::quantized_decomposed_quantize_per_tensor;
using Dequantize = schema::quantized_decomposed_dequantize_per_tensor;
using DequantizeChannels = schema::quantized_decomposed_dequantize_per_channel;

std::vector<GraphOptions::Op> subgraph_ops();
/// Null for a node that the plugin claims.
const char* why_not_in_subgraphs(const Node& node);

void register_subgraphs(Registry& registry);

}  // namespace opmux::onednn
