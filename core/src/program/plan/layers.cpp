#include "program/plan/layers.hpp"

namespace opmux::program {

bool have_same_rows(const TensorType& a, const TensorType& b) {
  if (a.rank() != b.rank() || a.rank() == 0) return false;
  for (int64_t dim = 0; dim < a.rank() - 1; ++dim) {
    if (!a.has_size_of(dim, b, dim)) return false;
  }
  return true;
}

bool have_same_last_size(const TensorType& a, const TensorType& b) {
  return a.rank() > 0 && b.rank() > 0 && a.has_size_of(-1, b, -1);
}

bool argument_is_last_dim(const Rewriter& rewriter, const Node& node, size_t position) {
  return rewriter.graph.argument_equals(node, position, -1) ||
         rewriter.graph.argument_equals(node, position, rewriter.type(node.result()).rank() - 1);
}

std::optional<size_t> fill_position(const Graph& graph, const Node& pad) {
  if (!pad.is("aten::pad")) return size_t{schema::constant_pad_nd::kValue};
  const auto* mode = graph.constant_as<std::string>(pad, schema::pad::kMode);
  if (mode == nullptr || *mode != "constant") return std::nullopt;
  return size_t{schema::pad::kValue};
}

Argument given_or_none(Rewriter& rewriter, const Argument& argument) {
  return argument.is_single() ? argument : rewriter.graph.literal({});
}

bool adds_a_bias(const Rewriter& rewriter, const Node& addmm) {
  const std::optional<ValueId> bias = rewriter.tensor_argument(addmm, schema::addmm::kSelf);
  return bias && rewriter.type(*bias).rank() == 1 &&
         have_same_last_size(rewriter.type(*bias), rewriter.type(addmm.result())) &&
         rewriter.graph.argument_equals(addmm, schema::addmm::kBeta, 1) &&
         rewriter.graph.argument_equals(addmm, schema::addmm::kAlpha, 1);
}

const char* activation_of(const Rewriter& rewriter, const Node& node) {
  if (node.is("aten::relu")) return "relu";
  if (node.is("aten::silu")) return "silu";
  if (node.is("aten::gelu")) {
    const auto* approximate =
        rewriter.graph.constant_as<std::string>(node, schema::gelu::kApproximate);
    if (approximate != nullptr && *approximate == "none") return "gelu";
    return approximate != nullptr && *approximate == "tanh" ? "gelu_tanh" : nullptr;
  }
  const auto clamps_to_0_6 = [&](size_t low, size_t high) {
    return rewriter.graph.argument_equals(node, low, 0) &&
           rewriter.graph.argument_equals(node, high, 6);
  };
  const bool is_relu6 =
      node.is("aten::relu6") ||
      (node.is("aten::hardtanh") &&
       clamps_to_0_6(schema::hardtanh::kMinVal, schema::hardtanh::kMaxVal)) ||
      (node.is("aten::clamp") && clamps_to_0_6(schema::clamp::kMin, schema::clamp::kMax));
  return is_relu6 ? "relu6" : nullptr;
}

}  // namespace opmux::program
