#include "program/read/read_graph.hpp"

#include <algorithm>
#include <map>

#include "program/read/archive.hpp"
#include "program/read/block_reader.hpp"
#include "program/read/call_names.hpp"
#include "support/words.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

constexpr int64_t kSchemaMajor = 8;

/// An archive may hold several programs. `torch.export.save` writes one, called "model".
std::string program_name(const Archive& archive) {
  constexpr std::string_view kFolder = "models/";
  std::vector<std::string> found;
  for (const std::string& name : archive.names()) {
    if (name.starts_with(kFolder) && name.ends_with(".json"))
      found.push_back(name.substr(kFolder.size(), name.rfind('.') - kFolder.size()));
  }
  if (std::ranges::count(found, "model") > 0) return "model";
  require(!found.empty(), "it holds no graph, as a package from AOTInductor does not; save the ",
          "exported program itself, with torch.export.save");
  require(found.size() == 1, "it holds several programs (", printable(join(found)),
          "); save the one to run with torch.export.save");
  return found[0];
}

class WeightReader {
 public:
  WeightReader(const Archive& archive, const std::string& program, Graph& graph)
      : archive_(archive), graph_(graph) {
    for (const std::string kind : {"weights", "constants"}) {
      const std::string folder = text("data/", kind, "/");
      require(!archive.has(text(folder, program, ".pt")), "its ", kind, " are one pickle, which ",
              "opmux never opens; export it again with PyTorch 2.14");
      const std::string index = text(folder, program, "_", kind, "_config.json");
      if (archive.has(index)) indexes_.emplace_back(folder, archive.json(index));
    }
  }

  void read(const std::string& name, ValueId id) {
    for (const auto& [folder, index] : indexes_) {
      const std::optional<Json> payload = index.root().at("config").find(name);
      if (!payload) continue;
      return with_errors_named(text("the weight '", printable(name), "'"),
                               [&] { read_payload(folder, *payload, id); });
    }
    fail("it lacks the weight '", printable(name), "'; export the model again");
  }

 private:
  void read_payload(const std::string& folder, Json payload, ValueId id) {
    require(!payload.at("use_pickle").boolean(), "it is pickled, as quantized weights and other ",
            "tensor subclasses are, and opmux never opens a pickle; make it a plain tensor, and "
            "export again");
    const TensorType saved = read_tensor_type(payload.at("tensor_meta"));
    const TensorType* expected = graph_.type_of(id);
    require(expected != nullptr && saved.dtype == expected->dtype && saved.sizes == expected->sizes,
            "it is ", saved.dtype, IntList(saved.sizes), ", which is not what the graph takes");
    const std::string path = folder + payload.at("path_name").string();
    const auto [place, is_new] = storages_.emplace(path, graph_.storages.size());
    if (is_new) graph_.storages.push_back(archive_.bytes(path));
    const Tensor& storage = graph_.storages[place->second];
    require(storage.numel() > 0 || checked_numel(saved.sizes) == 0,
            "it has no data, as in a model ",
            "that was exported on the meta device; export it with its weights loaded");
    try {
      view_of(storage.raw(), saved.sizes, saved.strides, saved.offset, saved.dtype);
    } catch (const std::exception& error) {
      fail(error.what(), "; the file is damaged, so export it again");
    }
    graph_.values[id].type = saved;
    graph_.weights.push_back({id, place->second});
  }

  const Archive& archive_;
  Graph& graph_;
  std::vector<std::pair<std::string, JsonDocument>> indexes_;
  std::map<std::string, size_t> storages_;
};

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

Graph read_program(const Archive& archive, const OpTable& ops, Device device) {
  const std::string name = program_name(archive);
  const JsonDocument document = archive.json(text("models/", name, ".json"));
  const Json model = document.root();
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
                                    {archive, name, graph}, graph);
  const InputNames names(module, inputs.names);
  const std::vector<std::string> own_names = names.unique();
  for (size_t i = 0; i < own_names.size(); ++i)
    builder.add_input(inputs.ids[i], own_names[i], inputs.names[i]);
  read_outputs(module, reader.read_nodes(), inputs.weights, builder);
  read_conditions(model, names, builder);
  return graph;
}

}  // namespace

Graph read_graph(const std::string& file, WeightFile& weights, const OpTable& ops, Device device) {
  Graph graph = read_program(Archive(file, weights), ops, device);
  weights.close();
  return graph;
}

}  // namespace opmux::program
