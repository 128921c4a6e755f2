#include "program/load.hpp"

#include "program/read/errors.hpp"
#include "program/read/read_graph.hpp"
#include "program/read/storage_pool.hpp"

namespace opmux::program {
namespace {

std::vector<NamedGraph> read_graphs(const Archive& archive, const std::vector<std::string>& names,
                                    const Target& target) {
  StoragePool storages(archive, *target.weights, names.size() > 1);
  const auto read_entry = [&](const std::string& entry) { return storages.placeholder_for(entry); };
  std::vector<NamedGraph> graphs;
  graphs.reserve(names.size());
  for (const std::string& name : names) {
    const auto read = [&] {
      return read_graph(archive.graph_of(name).root(), weights_in(archive, name, read_entry),
                        target.runtime.ops, target.device_context().device);
    };
    graphs.push_back({name, naming_program(name, names.size(), read)});
  }
  std::set<std::string> needed;
  for (const NamedGraph& read : graphs) add_needed_weights(read.graph, needed);
  for (NamedGraph& read : graphs)
    naming_program(read.name, names.size(), [&] { storages.fill(read.graph, needed); });
  return graphs;
}

}  // namespace

Target target_on(const RuntimeState& runtime, Device device) {
  return {runtime, device.type == OPMUX_DEVICE_CPU ? nullptr : &runtime.context_for(device),
          std::make_shared<WeightFile>()};
}

std::vector<std::shared_ptr<const Plan>> load(const std::shared_ptr<const RuntimeState>& runtime,
                                              const Archive& archive,
                                              const std::vector<std::string>& names,
                                              const ProgramOptions& options) {
  const Target target = target_on(*runtime, options.device);
  auto plans = Plan::for_all(
      runtime, target, from_file([&] { return read_graphs(archive, names, target); }), options);
  target.weights->close();
  return plans;
}

std::shared_ptr<const Plan> load(const std::shared_ptr<const RuntimeState>& runtime,
                                 const detail::GraphWithWeights& given,
                                 const ProgramOptions& options) {
  const Target target = target_on(*runtime, options.device);
  const auto read = [&] {
    return read_graph(JsonDocument(given.json, "it").root(), weights_among(given.weights),
                      runtime->ops, target.device_context().device);
  };
  std::vector<NamedGraph> graphs;
  graphs.push_back({"model", from_file(read)});
  return Plan::for_all(runtime, target, std::move(graphs), options).front();
}

}  // namespace opmux::program
