#include "program/read/read_graph.hpp"

#include <algorithm>
#include <map>

#include "program/read/block_reader.hpp"
#include "program/read/call_names.hpp"
#include "support/words.hpp"

namespace opmux::program {
namespace {

constexpr int64_t kSchemaMajor = 8;

struct Inputs {
  std::map<std::string, ValueId> weights;
  /// The user's inputs, and the graph's names for them.
  ValueIds ids;
  std::vector<std::string> names;
};

Inputs read_inputs(const std::vector<Json>& specs, const ValueIds& ids, WeightReader weights,
                   Graph& graph) {
  require(specs.size() == ids.size(), "its signature and its graph differ in their inputs");
  Inputs inputs;
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto [kind, spec] = Union::of(specs[i]);
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      const auto name = spec.at(kind + "_name").string();
      weights.read(name, ids[i]);
      inputs.weights[name] = ids[i];
      continue;
    }
    require(kind == "user_input" || kind == "constant_input", "it takes a ", printable(kind),
            ", which needs Python or TorchScript; export a model of plain tensors");
    const Union input = Union::of(spec.at(kind == "user_input" ? "arg" : "value"));
    std::string name = spec.string_or("name", text("input", inputs.ids.size()));
    if (input.held.is_object()) {
      name = input.held.at(input.kind == "as_tensor" ? "name" : "as_name").string();
    } else {
      graph.values[ids[i]].constant = read_literal(input);
    }
    inputs.ids.push_back(ids[i]);
    inputs.names.push_back(printable(name));
  }
  return inputs;
}

void read_outputs(Json module, const ValueIds& ids, const std::map<std::string, ValueId>& weights,
                  GraphBuilder& builder) {
  const std::vector<Json> specs = module.at("signature").at("output_specs").items();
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
    builder.add_update(is_weight ? weight->second : builder.find(name), ids[i], name);
  }
  const std::vector<std::string> names = read_output_names(module, for_user.size());
  for (size_t i = 0; i < names.size(); ++i) builder.add_output(for_user[i], names[i]);
}

void read_conditions(Json model, const InputNames& names, GraphBuilder& builder) {
  for (const auto& [expression, range] : model.at("range_constraints").members()) {
    const auto bound = [&](const char* key, int64_t otherwise) {
      // A multiple of a size can have a bound beyond 64 bits.
      const Json given = range.at(key);
      const bool is_open = given.is_null() || std::abs(given.real()) >= 0x1p63;
      return is_open ? otherwise : given.integer();
    };
    builder.add_range(expression, bound("min_val", INT64_MIN), bound("max_val", INT64_MAX));
  }
  if (const std::optional<Json> guards = model.find("guards_code")) {
    for (const Json guard : guards->items())
      builder.add_guard(guard.string(), [&](List<PathStep> path) { return names.find(path); });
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
  GraphBuilder builder(graph, ops);
  BlockReader reader(builder, module.at("graph"), device);
  const Inputs inputs = read_inputs(signature.at("input_specs").items(), reader.define_inputs(),
                                    {source, graph}, graph);
  const InputNames names(module, inputs.names);
  const std::vector<std::string> own_names = names.unique();
  for (size_t i = 0; i < own_names.size(); ++i)
    builder.add_input(inputs.ids[i], own_names[i], inputs.names[i]);
  read_outputs(module, reader.read_nodes(), inputs.weights, builder);
  read_conditions(model, names, builder);
  return graph;
}

}  // namespace opmux::program
