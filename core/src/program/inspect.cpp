// Describes an archive's programs without loading them, so also those that cannot be loaded.
#include <algorithm>
#include <opmux/detail/programs.hpp>
#include <tuple>

#include "program/load.hpp"
#include "program/plan/dry_run.hpp"
#include "program/plan/weights.hpp"
#include "program/read/errors.hpp"
#include "program/read/read_graph.hpp"
#include "program/subgraphs/partition.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

using detail::ProgramReport;

/// What loading would say of the ops, dtypes and kernels that are lacking. Empty if none is.
std::string missing_from(const Graph& graph, const Target& target) {
  try {
    require_kernels(graph, target);
    return {};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NoKernel) throw;
    return error.what();
  }
}

/// Whether the node by itself would be refused. The graph lends its values, and loses its nodes.
bool is_missing(const Node& node, Graph& graph, const Target& target) {
  if (!node.blocks.empty()) return false;
  graph.main.nodes = {node};
  return !missing_from(graph, target).empty();
}

std::optional<DType> first_dtype(const Graph& graph, const Node& node) {
  std::optional<DType> found;
  const auto note = [&](ValueId id) {
    const TensorType* type = graph.type_of(id);
    if (!found && type != nullptr) found = type->dtype;
  };
  node.for_each_input(note);
  std::ranges::for_each(node.results, note);
  return found;
}

ProgramReport::Op routing_of(const Graph& graph, const Target& target, const Node& node) {
  ProgramReport::Op op{node.target, first_dtype(graph, node), {}};
  std::vector<RoutedCall> calls = routed_calls(graph, target, node);
  const auto is_main = [&](const RoutedCall& call) {
    return call.op == node.op || std::ranges::count(node.op->main_parts, call.op) > 0;
  };
  std::ranges::stable_partition(calls, is_main);
  if (!calls.empty() && is_main(calls[0])) op.dtype = calls[0].dtype;
  for (const RoutedCall& call : calls) {
    const bool goes_to_host =
        call.route.kernels.empty() && target.device != nullptr && target.runtime.host_fallback;
    const Route& route = goes_to_host ? target.runtime.cpu_router().route(
                                            *call.op, call.dtype, [&] { return call.elements; })
                                      : call.route;
    if (route.kernels.empty()) return {op.name, op.dtype, {}};
    op.through_host = op.through_host || goes_to_host;
    const std::string plugin = route.kernels[0]->plugin->name();
    if (std::ranges::count(op.plugins, plugin) == 0) op.plugins.push_back(plugin);
  }
  if (calls.empty()) op.plugins = {"core"};
  return op;
}

/// In the order of their names.
std::vector<ProgramReport::Op> ops_of(Graph graph, const Target& target) {
  struct Group {
    ProgramReport::Op op;
    const Node* first;
  };
  using Key = std::tuple<std::string, std::optional<DType>, std::vector<std::string>, bool>;
  std::map<Key, Group> groups;
  const Block main = std::exchange(graph.main, {});
  for_each_block(main, [&](const Block& block) {
    for (const Node& node : block.nodes) {
      const ProgramReport::Op op = routing_of(graph, target, node);
      const Key key(op.name, op.dtype, op.plugins, op.through_host);
      ++groups.try_emplace(key, Group{op, &node}).first->second.op.count;
    }
  });
  std::vector<ProgramReport::Op> ops;
  for (auto& [key, group] : groups) {
    if (is_missing(*group.first, graph, target)) group.op.plugins.clear();
    ops.push_back(std::move(group.op));
  }
  return ops;
}

ProgramReport report_on(const Archive& archive, const std::string& name, const Target& target) {
  const auto without_elements = [&](const std::string& entry) {
    return placeholder({archive.size_of(entry)}, {1}, DType::UInt8);
  };
  Graph graph = from_file([&] {
    return read_graph(archive.graph_of(name).root(), weights_in(archive, name, without_elements),
                      target.runtime.ops, target.device_context().device);
  });
  ProgramReport report{printable(name), input_specs(graph), output_specs(graph)};
  const std::set<size_t> updated = updated_storages(graph);
  for (const Weight& weight : graph.weights) {
    const TensorType& type = *graph.type_of(weight.id);
    report.weights.push_back(
        {printable(weight.name), type.dtype, type.sizes, updated.contains(weight.storage)});
  }
  for (const Tensor& storage : graph.storages) report.weight_bytes += storage.numel();
  report.missing = missing_from(graph, target);
  report.ops = ops_of(std::move(graph), target);
  return report;
}

}  // namespace
}  // namespace opmux::program

namespace opmux::detail {

std::vector<ProgramReport> inspect(const Runtime& runtime, const std::string& file,
                                   const ProgramOptions& options) try {
  const program::Target target = program::target_on(runtime.state(), options.device);
  const auto archive = program::from_file([&] { return program::Archive(file); });
  const std::vector<std::string> names =
      options.name.empty() ? archive.programs() : std::vector{archive.choose_program(options.name)};
  std::vector<ProgramReport> reports;
  reports.reserve(names.size());
  for (const std::string& name : names) {
    reports.push_back(program::naming_program(
        name, names.size(), [&] { return program::report_on(archive, name, target); }));
    if (!reports.back().missing.empty() || program::graph_plugins(target).empty()) continue;
    // The runtime outlives the plan, so this pointer need not own it.
    const std::shared_ptr<const RuntimeState> borrowed(std::shared_ptr<void>(), &runtime.state());
    reports.back().partition =
        describe_partition(program::load(borrowed, archive, {name}, options).front()->graph);
  }
  return reports;
} catch (...) {
  rethrow_as_error(printable(file));
}

}  // namespace opmux::detail
