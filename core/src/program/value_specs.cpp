#include "program/value_specs.hpp"

namespace opmux::program {
namespace {

ValueSpec spec_of(const Graph& graph, ValueId id, std::string name) {
  ValueSpec spec{std::move(name)};
  if (const TensorType* type = graph.type_of(id)) {
    spec.dtype = type->dtype;
    Ints& shape = spec.shape.emplace();
    for (int64_t dim = 0; dim < type->rank(); ++dim)
      shape.push_back(type->is_fixed(dim) ? type->size(dim) : kDynamicSize);
  } else if (const Value* fixed = graph.constant(id)) {
    spec.value.emplace(*fixed);
    if (const auto* number = fixed->get_if<Scalar>()) spec.dtype = number->dtype();
  } else {
    spec.dtype = graph.values[id].example.dtype();
  }
  return spec;
}

}  // namespace

std::vector<ValueSpec> input_specs(const Graph& graph) {
  std::vector<ValueSpec> specs;
  specs.reserve(graph.main.inputs.size());
  for (size_t i = 0; i < graph.main.inputs.size(); ++i)
    specs.push_back(spec_of(graph, graph.main.inputs[i], graph.input_names[i]));
  return specs;
}

std::vector<ValueSpec> output_specs(const Graph& graph) {
  std::vector<ValueSpec> specs;
  const size_t first = graph.updated.size();
  specs.reserve(graph.output_names.size());
  for (size_t i = 0; i < graph.output_names.size(); ++i)
    specs.push_back(spec_of(graph, graph.main.outputs[first + i], graph.output_names[i]));
  return specs;
}

}  // namespace opmux::program
