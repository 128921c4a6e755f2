// Common subexpression elimination. Each layer of a transformer makes its own positions, and turns
// the same mask into numbers again; here all but the first of such nodes are dropped.
#include "program/plan/equal_nodes.hpp"

#include <algorithm>
#include <bit>
#include <complex>
#include <numeric>
#include <unordered_map>

#include "program/plan/passes.hpp"

namespace opmux::program {
namespace {

/// Unlike a comparison, the bits tell 0 from -0, and find a NaN equal to itself.
std::string bits_of(double number) { return text(std::bit_cast<int64_t>(number), ","); }

std::string key_of_number(const Scalar& number) {
  if (number.is_integral()) return text(number.dtype(), " ", number.to<int64_t>());
  const auto parts = number.to<std::complex<double>>();
  return text(number.dtype(), " ", bits_of(parts.real()), bits_of(parts.imag()));
}

std::string key_of_tensor(const Tensor& tensor) {
  return text("tensor ", tensor.dtype(), tensor.sizes(), tensor.strides(),
              tensor.numel() == 1 ? key_of_number(tensor.at(0))
                                  : text("at ", reinterpret_cast<std::intptr_t>(tensor.data())));
}

std::string key_of_node(const Graph& graph, const Node& node) {
  std::string key = text(node.target, " ", node.results.size());
  for (size_t i = 0; i < node.arguments.size(); ++i) key += ";" + key_of(graph, node, i);
  return key;
}

/// Two such views of one value are alike whatever is written to it. PyTorch takes one anew for each
/// read and each write; once they are merged, a scatter and the view that its source came from name
/// the same value, which `update_in_place` needs.
bool is_plain_view(const Node& node) {
  return node.is("aten::select.int") || node.is("aten::slice.Tensor") || node.is("aten::permute");
}

bool may_be_shared(const GraphAnalysis& analysis, const Node& node) {
  // A plugin's own op may have effects that its schema does not show.
  const bool is_known =
      node.kind == Node::Kind::Number || (node.kind == Node::Kind::Op && !node.op->own);
  if (!is_known || node.results.empty()) return false;
  if (is_plain_view(node)) return !analysis.offset_matters(node.result());
  return analysis.is_fusable(node) && std::ranges::none_of(node.results, [&](ValueId id) {
           return analysis.is_written(id) || analysis.escapes(id);
         });
}

}  // namespace

std::string key_of(const Value& constant) {
  if (const auto* number = constant.get_if<Scalar>()) return key_of_number(*number);
  if (const auto* tensor = constant.get_if<Tensor>()) return key_of_tensor(*tensor);
  if (const auto* ints = constant.get_if<Ints>()) return text("ints", IntList(*ints));
  if (const auto* word = constant.get_if<std::string>()) return text(word->size(), "'", *word);
  if (const auto* floats = constant.get_if<Floats>()) {
    std::string key = "floats ";
    for (const double number : *floats) key += bits_of(number);
    return key;
  }
  if (const auto* tensors = constant.get_if<Tensors>()) {
    std::string key = "tensors ";
    for (const Tensor& tensor : *tensors) key += key_of(tensor) + ",";
    return key;
  }
  return to_string(constant);
}

std::string key_of(const Graph& graph, const Node& node, size_t position) {
  const Argument& argument = node.arguments[position];
  if (node.op != nullptr && !argument.is_list && argument.values.empty())
    return key_of(*graph.constant(node, position));
  std::string key = argument.is_list ? "list " : "";
  for (const ValueId id : argument.values) {
    const Value* constant = graph.constant(id);
    key += constant != nullptr ? key_of(*constant) : text("%", id);
    if (argument.is_list) key += ",";
  }
  return key;
}

void merge_equal_nodes(Graph& graph, const Target& target, bool (*is_chosen)(const Node&)) {
  const GraphAnalysis analysis(graph);
  ValueIds replacements(graph.values.size());
  std::iota(replacements.begin(), replacements.end(), 0);
  for_each_block(graph.main, [&](Block& block) {
    std::unordered_map<std::string, const Node*> earlier;
    for (Node& node : block.nodes) {
      for (Argument& argument : node.arguments) {
        for (ValueId& id : argument.values) id = replacements[id];
      }
      if ((is_chosen != nullptr && !is_chosen(node)) || !may_be_shared(analysis, node)) continue;
      const Node*& twin = earlier[key_of_node(graph, node)];
      if (twin == nullptr || (!is_plain_view(node) && !analysis.is_unchanged_until(*twin, node)) ||
          is_random(graph, target, node)) {
        twin = &node;
        continue;
      }
      for (size_t i = 0; i < node.results.size(); ++i)
        replacements[node.results[i]] = twin->results[i];
    }
  });
  eliminate_dead_code(graph);
}

}  // namespace opmux::program
