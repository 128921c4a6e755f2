#include "program/read/read_graph.hpp"

#include <algorithm>
#include <map>

#include "program/read/block_reader.hpp"
#include "support/words.hpp"

namespace opmux::program {
namespace {

constexpr int64_t kSchemaMajor = 8;

/// Returns the weights by their names.
std::map<std::string, ValueId> read_inputs(const std::vector<Json>& specs, const ValueIds& ids,
                                           WeightReader weights, Graph& graph) {
  require(specs.size() == ids.size(), "its signature and its graph differ in their inputs");
  std::map<std::string, ValueId> named;
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto [kind, spec] = Union::of(specs[i]);
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      const auto name = spec.at(kind + "_name").string();
      weights.read(name, ids[i]);
      named[name] = ids[i];
      continue;
    }
    require(kind == "user_input" || kind == "constant_input", "it takes a ", printable(kind),
            ", which needs Python or TorchScript; export a model of plain tensors");
    const Union input = Union::of(spec.at(kind == "user_input" ? "arg" : "value"));
    std::string name = spec.string_or("name", text("input", graph.input_names.size()));
    if (input.held.is_object()) {
      name = input.held.at(input.kind == "as_tensor" ? "name" : "as_name").string();
    } else {
      graph.values[ids[i]].constant = read_literal(input);
    }
    graph.main.inputs.push_back(ids[i]);
    graph.input_names.push_back(printable(name));
  }
  return named;
}

void read_outputs(const std::vector<Json>& specs, const ValueIds& ids,
                  const std::map<std::string, ValueId>& weights, const BlockReader& reader,
                  Graph& graph) {
  require(specs.size() == ids.size(), "its signature and its graph differ in their outputs");
  ValueIds for_user;
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto [kind, spec] = Union::of(specs[i]);
    if (kind == "user_output") {
      for_user.push_back(ids[i]);
      continue;
    }
    require(kind.ends_with("_mutation"), "it gives a ", printable(kind),
            ", as a graph for training does; export the model for inference");
    const auto name = spec.at(kind.substr(0, kind.rfind('_')) + "_name").string();
    const auto weight = weights.find(name);
    const bool is_weight = kind != "user_input_mutation" && weight != weights.end();
    const ValueId target = is_weight ? weight->second : reader.find(name);
    require(graph.type_of(target) != nullptr && graph.type_of(ids[i]) != nullptr &&
                (is_weight || std::ranges::count(graph.main.inputs, target) > 0),
            "it updates '", printable(name), "', which is no tensor that it takes");
    graph.updated.push_back(target);
    graph.main.outputs.push_back(ids[i]);
  }
  std::ranges::copy(for_user, std::back_inserter(graph.main.outputs));
}

void read_conditions(Json model, Graph& graph) {
  for (const auto& [expression, range] : model.at("range_constraints").members()) {
    const auto bound = [&](const char* key, int64_t otherwise) {
      // A multiple of a size can have a bound beyond 64 bits.
      const Json given = range.at(key);
      const bool is_open = given.is_null() || std::abs(given.real()) >= 0x1p63;
      return is_open ? otherwise : given.integer();
    };
    graph.ranges.push_back({expression, bound("min_val", INT64_MIN), bound("max_val", INT64_MAX)});
  }
  if (const std::optional<Json> guards = model.find("guards_code")) {
    for (const Json guard : guards->items()) graph.guards.push_back(guard.string());
  }
}

}  // namespace

Graph read_graph(Json model, const WeightSource& source, const OpTable& ops, Device device) {
  const auto major = model.at("schema_version").at("major").integer();
  require(major == kSchemaMajor, "its schema version is ", major, ", and this opmux reads version ",
          kSchemaMajor,
          major > kSchemaMajor ? "; update opmux, or export it with PyTorch 2.14"
                               : "; export it again with PyTorch 2.14");
  Graph graph;
  const Json module = model.at("graph_module");
  const Json signature = module.at("signature");
  BlockReader reader(graph, ops, module.at("graph"), device);
  const auto weights = read_inputs(signature.at("input_specs").items(), reader.define_inputs(),
                                   {source, graph}, graph);
  read_outputs(signature.at("output_specs").items(), reader.read_into(graph.main), weights, reader,
               graph);
  read_conditions(model, graph);
  return graph;
}

}  // namespace opmux::program
