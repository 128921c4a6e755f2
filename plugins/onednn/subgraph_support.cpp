// Which nodes the plugin claims. It leaves out pools, softmax and sigmoid, where oneDNN loses a
// NaN.
#include <algorithm>
#include <cmath>

#include "limits.hpp"
#include "quantized.hpp"
#include "subgraphs.hpp"

namespace opmux::onednn {
namespace {

const char* why_not_convolution(const schema::convolution& args) {
  if (args.transposed || args.input.rank() != 4) return "it takes only plain 2-D convolutions";
  return why_geometry_is_unsupported(args);
}

const char* why_not_product(TensorView bias, TensorView result) {
  if (result.rank() < 2) return "it takes only products of matrices";
  return bias && bias.sizes() != IntList{result.size(-1)} ? "it takes only a bias for each column"
                                                          : nullptr;
}

const char* why_not_layer_norm(const schema::layer_norm& args) {
  if (args.normalized_shape.size() != 1 || args.input.rank() < 2)
    return "it normalises only the rows of a matrix";
  if (static_cast<bool>(args.weight) != static_cast<bool>(args.bias))
    return "it takes both a weight and a bias, or neither";
  return args.eps >= 1e-30 && args.eps <= 1 ? nullptr : "eps must be a small positive float32";
}

template <class Args>
const char* why_not_per_tensor(const Args& args) {
  if (!kBytes.contains(args.dtype)) return "it takes only int8 and uint8";
  return std::isnormal(static_cast<float>(args.scale)) && std::abs(args.zero_point) <= 1 << 20
             ? nullptr
             : "the scale or the zero point is out of the usual range";
}

}  // namespace

std::vector<GraphOptions::Op> subgraph_ops() {
  std::vector<GraphOptions::Op> ops;
  for (const char* name : {"aten::convolution", "aten::linear", "aten::addmm", "aten::mm",
                           "aten::bmm", "aten::add.Tensor", "aten::mul.Tensor", "aten::relu",
                           "aten::hardtanh", "aten::gelu", "aten::tanh", "aten::layer_norm"})
    ops.push_back({name, DType::Float32});
  // Without these, a quantised model's layers would dequantise their weights outside, in each run.
  ops.insert(ops.end(),
             {{kQuantize, DType::Float32}, {kDequantize, kBytes}, {kDequantizeChannels, kBytes}});
  return ops;
}

const char* why_not_in_subgraphs(const Node& node) {
  const std::string_view op = node.op();
  const TensorView result = node.output();
  std::vector<TensorView> tensors = node.inputs();
  tensors.push_back(result);
  const auto is_too_large = [](TensorView one) {
    return one.rank() > 5 || one.numel() > INT32_MAX;
  };
  if (std::ranges::any_of(tensors, is_too_large))
    return "a tensor has over 5 dims, or is too large";
  if (op == kQuantize) return why_not_per_tensor(Quantize{node});
  if (result.dtype() != DType::Float32) return "it computes only in float32";
  if (op == kDequantize) return why_not_per_tensor(Dequantize{node});
  if (op == kDequantizeChannels) return nullptr;
  if (std::ranges::count(tensors, DType::Float32, &TensorView::dtype) < std::ssize(tensors))
    return "it computes only in float32";
  if (op == "aten::convolution") return why_not_convolution(schema::convolution{node});
  // A channels-last image reaches a linear layer as a batch too.
  const bool is_batch = op == "aten::bmm" || (op == "aten::linear" && result.rank() > 3);
  if (is_batch && tensors[0].size(-1) >= kTooDeepForBatches)
    return "oneDNN's sums can be wrong for a batch of deep products";
  if (op == "aten::linear") {
    const schema::linear args{node};
    return args.weight.rank() == 2 ? why_not_product(args.bias, result) : "the weight is a vector";
  }
  if (op == "aten::addmm") {
    const schema::addmm args{node};
    return args.alpha == 1 && args.beta == 1 ? why_not_product(args.self, result)
                                             : "alpha and beta must be 1";
  }
  if (op == "aten::add.Tensor" && schema::add_Tensor{node}.alpha != 1) return "alpha must be 1";
  if (op == "aten::gelu" && schema::gelu{node}.approximate != "tanh")
    return "oneDNN's exact GELU overflows for large inputs, and is NaN at infinity";
  if (op == "aten::hardtanh") {
    const schema::hardtanh args{node};
    return args.min_val.to<float>() <= args.max_val.to<float>() ? nullptr : "its range is empty";
  }
  return op == "aten::layer_norm" ? why_not_layer_norm(schema::layer_norm{node}) : nullptr;
}

}  // namespace opmux::onednn
