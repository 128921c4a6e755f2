// The header lists each tensor once, under "values", and all else refers to one by its index there.
#include "graphs/saved_graph.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "conformance/cases/saved_values.hpp"
#include "conformance/run/case_file.hpp"

namespace opmux::graphs {
namespace {

using namespace conformance;
using Json = StrictOrderedJson;
using sdk::require;

constexpr int kFormatVersion = 1;
constexpr const char* kHeader = "graph";

class Writer {
 public:
  /// None is null.
  Json indices_of(const Tensors& tensors, bool with_elements = true) {
    Json indices = Json::array();
    for (const Tensor& tensor : tensors) {
      if (!tensor.defined()) {
        indices.push_back(nullptr);
        continue;
      }
      const auto [entry, is_new] = indices_.try_emplace(tensor.raw(), values.size());
      if (is_new) {
        values.push_back(with_elements ? encode_tensor(tensor, text("value", values.size()), arrays)
                                       : Json());
      }
      indices.push_back(entry->second);
    }
    return indices;
  }

  Json argument(const Value& value) {
    if (const auto* tensor = value.get_if<Tensor>()) return {{"value", indices_of({*tensor})[0]}};
    if (const auto* tensors = value.get_if<Tensors>()) return {{"values", indices_of(*tensors)}};
    return encode_value(value, "", arrays);
  }

  NamedArrays arrays;
  Json values = Json::array();

 private:
  std::map<const opmux_tensor*, size_t> indices_;
};

class Reader {
 public:
  Reader(const Json& entries, const NamedArrays& arrays) : arrays_(arrays) {
    for (const Json& entry : entries) values_.push_back(decode_tensor(entry, arrays));
  }

  Tensor read(const Json& index) const {
    if (index.is_null()) return {};
    const Tensor& value = values_[checked(index)];
    require(value.defined(), "the value ", index.dump(), " is read before any call gives it");
    return value;
  }
  Tensors read_all(const Json& indices) const {
    Tensors tensors;
    for (const Json& index : indices) tensors.push_back(read(index));
    return tensors;
  }

  Tensor result(const Json& index) {
    if (index.is_null()) return {};
    Tensor& value = values_[checked(index)];
    if (!value.defined()) value = Tensor::empty({0}, DType::Bool);
    require(results.insert(value.raw()).second, "two calls give the value ", index.dump());
    return value;
  }

  Value argument(const Json& entry) const {
    if (entry.contains("value")) return read(entry.at("value"));
    if (entry.contains("values")) return read_all(entry.at("values"));
    return decode_value(entry, arrays_);
  }

  std::set<const opmux_tensor*> results;

 private:
  size_t checked(const Json& index) const {
    const auto number = index.get<int64_t>();
    require(number >= 0 && number < std::ssize(values_), "there is no value ", number);
    return static_cast<size_t>(number);
  }

  const NamedArrays& arrays_;
  Tensors values_;
};

SavedGraph decode(const NamedArrays& arrays) try {
  const Json header = header_of(arrays, kHeader, kFormatVersion);
  SavedGraph saved{{},
                   header.at("plugin").get<std::string>(),
                   header.at("device").get<std::string>(),
                   header.at("seed").get<std::uint64_t>(),
                   header.at("threads").get<int>(),
                   {},
                   header.at("message").get<std::string>()};
  for (const Json& name : header.at("precision"))
    saved.precision = saved.precision | profile_named(name.get<std::string>());
  Reader reader(header.at("values"), arrays);
  CallGraph& graph = saved.graph;
  graph.inputs = reader.read_all(header.at("inputs"));
  require(std::ranges::all_of(graph.inputs, &Tensor::defined), "an input is None");
  for (const Json& entry : header.at("calls")) {
    CallGraph::Call& call = graph.calls.emplace_back();
    call.node = entry.at("node").get<std::string>();
    call.module = entry.at("module").get<std::string>();
    call.op = entry.at("op").get<std::string>();
    for (const auto& [name, value] : entry.at("arguments").items())
      call.arguments.emplace_back(name, reader.argument(value));
    for (const Json& index : entry.at("results")) call.results.push_back(reader.result(index));
    require(!call.results.empty() && call.results[0].defined(), "a call has no result");
  }
  graph.outputs = reader.read_all(header.at("outputs"));
  const auto is_result = [&](const Tensor& output) {
    return reader.results.contains(output.raw());
  };
  require(!graph.outputs.empty() && std::ranges::all_of(graph.outputs, is_result),
          "its outputs must be results of its calls");
  return saved;
} catch (const Json::exception& error) {
  sdk::fail("its description is damaged: ", error.what());
}

}  // namespace

std::string encode_graph(const SavedGraph& saved, bool with_results) {
  Writer writer;
  const Json inputs = writer.indices_of(saved.graph.inputs);
  Json calls = Json::array();
  for (const CallGraph::Call& call : saved.graph.calls) {
    Json arguments = Json::object();
    for (const auto& [name, value] : call.arguments) arguments[name] = writer.argument(value);
    calls.push_back({{"node", call.node},
                     {"module", call.module},
                     {"op", call.op},
                     {"arguments", arguments},
                     {"results", writer.indices_of(call.results, with_results)}});
  }
  const Json outputs = writer.indices_of(saved.graph.outputs);
  const Json header{{"version", kFormatVersion}, {"values", writer.values},
                    {"inputs", inputs},          {"calls", calls},
                    {"outputs", outputs},        {"plugin", saved.plugin},
                    {"device", saved.device},    {"precision", names_of(saved.precision)},
                    {"seed", saved.seed},        {"threads", saved.threads},
                    {"message", saved.message}};
  return encode_file(header, kHeader, std::move(writer.arrays));
}

SavedGraph decode_graph(const std::string& bytes) { return decode(arrays::decode_npz(bytes)); }

std::optional<SavedGraph> read_graph(const std::string& file) {
  const NamedArrays arrays = arrays::read_arrays(file);
  if (std::ranges::count(arrays, kHeader, &arrays::NamedArray::name) == 0) return std::nullopt;
  try {
    return decode(arrays);
  } catch (const std::exception& reason) {
    throw Error(ErrorKind::File, text("cannot read ", file, ": ", reason.what()));
  }
}

std::string save_graph(const SavedGraph& saved, const std::string& folder,
                       const std::string& suffix) {
  return write_case(encode_graph(saved), saved.plugin, {"subgraph", dtype_of(saved.graph)}, folder,
                    suffix);
}

}  // namespace opmux::graphs
