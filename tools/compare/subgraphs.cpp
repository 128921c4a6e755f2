#include "subgraphs.hpp"

#include <algorithm>
#include <optional>

#include "graphs/call_graphs.hpp"
#include "graphs/expectation.hpp"
#include "graphs/worker_client.hpp"

namespace opmux::compare {
namespace {

using detail::CallGraph;
using detail::SubgraphRun;

void name_nodes(Divergence& place, const CallGraph& graph) {
  const CallGraph::Call& last = graph.calls.back();
  place.node = last.node;
  place.module = last.module;
  place.call = place.saved_call = graphs::describe(graph);
  place.nodes.clear();
  for (const CallGraph::Call& call : graph.calls) place.nodes.push_back(call.node);
}

/// Empty if the backend does not take the part alone, as with a view that changes nothing.
std::optional<Verdict> judge_alone(const Runtime& runtime, Device device, const std::string& plugin,
                                   graphs::GraphExpectation& expectation, std::size_t index,
                                   const SubgraphWatch& watch) try {
  const CallGraph part = graphs::part_of(expectation.graph(), {index});
  watch.before_part(part);
  const Tensors outputs = detail::CompiledCalls(runtime, plugin, device, part)
                              .run(graphs::copies_on(runtime, device, part.inputs));
  runtime.synchronize();
  watch.on_progress("checking the node " + part.calls[0].node);
  return expectation.judge_call(index, part.outputs, outputs);
} catch (const Error& error) {
  if (error.kind() == ErrorKind::NoKernel || error.kind() == ErrorKind::Declined)
    return std::nullopt;
  if (error.kind() != ErrorKind::KernelFailed) throw;
  return Verdict{Outcome::Diverged, error.what()};
}

}  // namespace

std::vector<std::pair<KernelRun, Verdict>> judge_subgraph(const Runtime& runtime, Device device,
                                                          const Judge& judge,
                                                          const SubgraphRun& run,
                                                          const SubgraphWatch& watch) {
  graphs::GraphExpectation expectation(judge, run.graph, run.plugin, run.precision);
  const CallGraph& graph = expectation.graph();
  for (std::size_t i = 0; i < graph.calls.size() && graph.calls.size() > 1; ++i) {
    if (const auto verdict = judge_alone(runtime, device, run.plugin, expectation, i, watch))
      watch.on_verdict(graphs::part_of(graph, {i}), *verdict);
  }
  watch.on_progress("checking the outputs of " + run.name);
  const Verdict whole = expectation.judge(run.results);
  watch.on_verdict(graph, whole);

  std::vector<std::pair<KernelRun, Verdict>> output_nodes;
  for (std::size_t i = 0; i < graph.calls.size(); ++i) {
    KernelRun call = expectation.as_run(i);
    Verdict verdict{whole.outcome};
    for (std::size_t result = 0; result < call.results.size(); ++result) {
      const auto output = static_cast<std::size_t>(
          std::ranges::find(graph.outputs, call.results[result].raw(), &Tensor::raw) -
          graph.outputs.begin());
      if (output == graph.outputs.size()) continue;
      call.results[result] = run.results[output];
      verdict.bounds.resize(result + 1);
      if (output < whole.bounds.size()) verdict.bounds[result] = whole.bounds[output];
    }
    call.results.resize(verdict.bounds.size());
    if (!call.results.empty()) output_nodes.emplace_back(std::move(call), std::move(verdict));
  }
  return output_nodes;
}

Divergence place_in(const SubgraphRun& run, const CallGraph& graph) {
  const std::string op = graph.calls.size() == 1 ? graph.calls[0].op : "subgraph";
  Divergence place{"", "", {op, graphs::dtype_of(graph), run.plugin}, false, "", ""};
  place.subgraph = run.name;
  name_nodes(place, graph);
  return place;
}

bool narrow(graphs::SavedGraph& saved, const detail::ToolOptions& options, double timeout,
            Divergence& found) {
  constexpr conformance::Seconds kBudget{120};
  conformance::Setup setup{options, saved.plugin, saved.device, conformance::kReference,
                           saved.precision};
  setup.options.threads = saved.threads;
  graphs::GraphClient client(setup, {}, conformance::Seconds(timeout));
  const std::optional<graphs::GraphFinding> finding =
      client.shrunk(saved.graph, found.kind, kBudget);
  if (!finding) return false;
  saved.graph = finding->graph;
  saved.message = found.message = finding->message;
  name_nodes(found, saved.graph);
  if (saved.graph.calls.size() == 1) found.kernel.op = saved.graph.calls[0].op;
  return true;
}

}  // namespace opmux::compare
