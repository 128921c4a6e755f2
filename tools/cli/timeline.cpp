#include "timeline.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "output.hpp"

namespace opmux::cli {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Calls `run(instance)` five times, or fewer if it is slow. Returns the shortest time, and calls
/// `keep` after each run that was the fastest so far.
template <class Run, class Keep>
Clock::duration fastest_of(const Program& program, const Run& run, const Keep& keep) {
  constexpr int kMostRuns = 5;
  const auto deadline = Clock::now() + 1s;
  auto best = Clock::duration::max();
  for (int runs = 0; runs == 0 || (runs < kMostRuns && Clock::now() < deadline); ++runs) {
    const Program instance = program.instance();
    const auto start = Clock::now();
    run(instance);
    if (const auto took = Clock::now() - start; took < best) {
      best = took;
      keep();
    }
  }
  return best;
}

std::string shapes_of(const Keywords& arguments) {
  std::vector<std::string> shapes;
  for (const auto& [name, value] : arguments) {
    if (const auto* tensor = value.get_if<Tensor>()) shapes.push_back(text(tensor->sizes()));
  }
  return join(shapes);
}

Json event_for(const Timeline::Span& span, const std::string& name, const char* category) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  return {{"name", name},
          {"cat", category},
          {"ph", "X"},
          {"pid", 1},
          {"tid", 1},
          {"ts", Microseconds(span.start).count()},
          {"dur", Microseconds(span.duration).count()},
          {"args", {{"node", span.node}, {"module", span.module}}}};
}

}  // namespace

Timeline record_timeline(const Runtime& runtime, const Program& program,
                         const ParsedArguments& inputs) {
  Timeline latest;
  Clock::time_point origin;
  Watcher watcher{
      [&](const NodeRun& run) {
        latest.nodes.push_back({{run.node, run.module, run.start - origin, run.duration}, run.op});
      },
      [&](const KernelRun& run) {
        if (run.step.empty) return;
        latest.kernels.push_back({{run.node, run.module, run.start - origin, run.duration},
                                  run.step,
                                  shapes_of(run.arguments),
                                  run.copy_duration});
      }};
  watcher.on_subgraph = [&](const detail::SubgraphRun& run) {
    std::vector<std::string> nodes(run.graph.calls.size());
    std::ranges::transform(run.graph.calls, nodes.begin(), &detail::CallGraph::Call::node);
    latest.subgraphs.push_back(
        {{run.name, "", run.start - origin, run.duration}, run.plugin, nodes, run.refusal});
  };
  const auto watched = [&](const Program& instance) {
    latest = {};
    origin = Clock::now();
    instance.run(inputs.args, inputs.keywords, watcher);
  };
  const auto unwatched = [&](const Program& instance) {
    instance.run(inputs.args, inputs.keywords);
    runtime.synchronize();
  };
  Timeline best;
  fastest_of(program, watched, [&] { std::swap(best, latest); });
  best.whole = fastest_of(program, unwatched, [] {});
  best.left_out = program.partition().left_out;
  return best;
}

std::string to_trace(const Timeline& timeline) {
  std::map<std::string, Json> left_out;
  for (const auto& [node, plugin, reason] : timeline.left_out) left_out[node.name][plugin] = reason;
  for (const Timeline::Subgraph& subgraph : timeline.subgraphs) {
    for (const std::string& node : subgraph.nodes) {
      if (!subgraph.refusal.empty()) left_out[node][subgraph.plugin] = subgraph.refusal;
    }
  }
  std::vector<Json> events;
  for (const Timeline::Node& node : timeline.nodes) {
    const std::string name = node.module.empty() ? node.node : text(node.module, ": ", node.node);
    events.emplace_back(event_for(node, name, "node"))["args"]["op"] = node.op;
    if (const auto reasons = left_out.find(node.node); reasons != left_out.end())
      events.back()["args"]["left_out"] = reasons->second;
  }
  for (const Timeline::Subgraph& subgraph : timeline.subgraphs) {
    if (!subgraph.refusal.empty()) continue;
    events.emplace_back(event_for(subgraph, subgraph.node, "subgraph"))["args"].update(
        {{"plugin", subgraph.plugin}, {"nodes", subgraph.nodes}});
  }
  for (const Timeline::Kernel& kernel : timeline.kernels) {
    events.emplace_back(event_for(kernel, kernel.step.op, "kernel"))["args"].update(
        {{"plugin", kernel.step.plugin},
         {"dtype", name_of(kernel.step.dtype)},
         {"shapes", kernel.shapes},
         {"copy_seconds", std::chrono::duration<double>(kernel.copy_duration).count()}});
  }
  // A viewer nests spans in the order in which it reads them, so the outer one comes first.
  std::ranges::stable_sort(events, {}, [](const Json& event) {
    return std::pair(event["ts"].get<double>(), -event["dur"].get<double>());
  });
  return Json{{"displayTimeUnit", "ns"}, {"traceEvents", events}}.dump(
      -1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace opmux::cli
