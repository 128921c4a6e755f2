#include "program/plan/dry_run.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "program/plan/analysis.hpp"
#include "program/run/arguments.hpp"
#include "program/run/layouts.hpp"
#include "support/words.hpp"

namespace opmux::program {
namespace {

/// Whether `fusing_plugin` comes no later than the first plugin that would keep the call for
/// itself.
bool may_take(const Plugin* fusing_plugin, const RoutedCall& call) {
  const Ranking& ranking = *call.route.ranking;
  for (const Plugin* plugin : ranking.plugins) {
    if (plugin == fusing_plugin) return true;
    const Kernel* kernel = plugin->kernel_for(*call.op, call.dtype, ranking.device_type);
    if (kernel != nullptr && !kernel->yields_to_fusions) return false;
  }
  return call.route.kernels.empty();
}

/// Missing ops, dtypes or kernels, each with the first node that needs it.
class MissingList {
 public:
  void add(const std::string& what, const Node& node) {
    Need& need = needs_[what];
    if (need.count++ == 0) need.first = label_of(node);
  }
  bool empty() const { return needs_.empty(); }

  friend void append(std::string& message, const MissingList& missing) {
    for (const auto& [what, need] : missing.needs_) {
      message += text("\n  ", what, ", for ", need.first,
                      need.count > 1 ? text(" and ", need.count - 1, " more") : "");
    }
  }

 private:
  struct Need {
    std::string first;
    int64_t count = 0;
  };

  std::map<std::string, Need> needs_;
};

/// Says how to get the missing kernels. `able` names the plugins that have some of them on the CPU.
/// If there are none, a disabled plugin may have them.
std::string advice_for_missing_kernels(const Target& target, const std::set<std::string>& able) {
  std::vector<std::string> others(able.begin(), able.end());
  for (const Plugin* plugin : by_priority(target.runtime.plugins)) {
    if (plugin->info.status == PluginStatus::Disabled && able.empty())
      others.push_back(plugin->name());
  }
  std::string advice = "Load a plugin that has them";
  if (!others.empty())
    advice =
        text("Let the backends and the config's routes allow more plugins (", join(others), ")");
  if (target.device == nullptr) return advice + ".";
  constexpr std::string_view kFallback =
      "host_fallback = true in the config, to run them on the CPU.";
  return able.empty() ? text(advice, ", and set ", kFallback) : text("Set ", kFallback);
}

}  // namespace

DryRunResult dry_run(const Graph& graph, const Target& target, const Node& node,
                     std::map<ValueId, Value> inputs) {
  DryRunResult run;
  if (node.kind != Node::Kind::Op) return run;
  Context context = target.context();
  context.dry_run = true;
  context.routed_calls = &run.calls;
  try {
    node.for_each_input([&](ValueId id) { inputs.try_emplace(id, example_of(graph, id)); });
    run.results = call_op(context, node, [&](ValueId id) -> const Value& { return inputs.at(id); });
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    if (error != nullptr && error->kind() == ErrorKind::UnsupportedDType)
      run.refused_dtype = error->what();
  }
  return run;
}

Value example_of(const Graph& graph, ValueId id) {
  if (const TensorType* type = graph.type_of(id)) return placeholder_for(*type);
  const Value* constant = graph.constant(id);
  return constant != nullptr ? *constant : Value(graph.values[id].example);
}

std::vector<RoutedCall> routed_calls(const Graph& graph, const Target& target, const Node& node) {
  return dry_run(graph, target, node).calls;
}

std::optional<TensorType> type_of_functional_result(const Graph& graph, const Target& target,
                                                    Node node) {
  node.in_place = false;
  Results results = dry_run(graph, target, node).results;
  if (results.size() != 1 || !results[0].defined()) return std::nullopt;
  return TensorType::of(results[0]);
}

bool is_random(const Graph& graph, const Target& target, const Node& node) {
  return std::ranges::any_of(routed_calls(graph, target, node),
                             [](const RoutedCall& call) { return call.op->is_random; });
}

const Kernel* first_kernel(const Graph& graph, const Target& target, const Node& node) {
  const std::vector<RoutedCall> calls = routed_calls(graph, target, node);
  return calls.empty() || calls[0].route.kernels.empty() ? nullptr : calls[0].route.kernels[0];
}

bool may_replace(const Graph& graph, const Target& target, const std::vector<const Node*>& replaced,
                 const Node& fused) {
  const std::vector<RoutedCall> own = routed_calls(graph, target, fused);
  if (own.empty() || own[0].op != fused.op || own[0].route.kernels.empty()) return false;
  return std::ranges::all_of(replaced, [&](const Node* node) {
    return std::ranges::all_of(routed_calls(graph, target, *node), [&](const RoutedCall& call) {
      // An op that stays is routed as before.
      return call.op == fused.op || may_take(own[0].route.kernels[0]->plugin, call);
    });
  });
}

void check_recorded_dtypes(Graph& graph, const Target& target) {
  const GraphAnalysis analysis(graph);
  const auto check = [&](const Node& node) {
    // A plugin's own op is checked as it runs, with a message of its own.
    if (node.kind != Node::Kind::Op || node.op->own) return;
    Results results = dry_run(graph, target, node).results;
    for (size_t i = 0; i < node.results.size() && std::cmp_less(i, results.size()); ++i) {
      std::optional<TensorType>& type = graph.values[node.results[i]].type;
      const Tensor& result = results[static_cast<int64_t>(i)];
      if (!type || !result.defined() || result.dtype() == type->dtype) continue;
      if (analysis.use_count(node.results[i]) > 0)
        raise(ErrorKind::File, label_of(node), ": ", dtype_mismatch(node, result, *type));
      type->dtype = result.dtype();
    }
  };
  for_each_block(graph.main,
                 [&](const Block& block) { std::ranges::for_each(block.nodes, check); });
}

void require_kernels(const Graph& graph, const Target& target) {
  const RuntimeState& runtime = target.runtime;
  MissingList undefined;
  MissingList refused;
  MissingList unserved;
  std::set<std::string> others;
  const auto check = [&](const Node& node) {
    if (node.kind == Node::Kind::Unknown) undefined.add(node.target, node);
    std::set<std::string> lacking;
    const DryRunResult run = dry_run(graph, target, node);
    if (!run.refused_dtype.empty()) refused.add(run.refused_dtype, node);
    for (const RoutedCall& call : run.calls) {
      const bool goes_to_host = target.device != nullptr && runtime.host_fallback &&
                                !runtime.cpu_router()
                                     .route(*call.op, call.dtype, [&] { return call.elements; })
                                     .kernels.empty();
      if (!call.route.kernels.empty() || goes_to_host) continue;
      lacking.insert(text(call.op->kernel_op->name(), " ", call.dtype));
      for (const Plugin& plugin : runtime.plugins) {
        if (plugin.kernel_for(*call.op, call.dtype, OPMUX_DEVICE_CPU) != nullptr)
          others.insert(plugin.name());
      }
    }
    for (const std::string& what : lacking) unserved.add(what, node);
  };
  for_each_block(graph.main,
                 [&](const Block& block) { std::ranges::for_each(block.nodes, check); });

  std::vector<std::string> parts;
  if (!undefined.empty()) {
    parts.push_back(text("opmux does not have these ops:", undefined,
                         "\nExport the model with opmux.torch.export, which decomposes them; for a "
                         "vendor's own op, load its plugin."));
  }
  if (!refused.empty())
    parts.push_back(text("these ops lack a dtype:", refused,
                         "\nCast to one that they take, and export again."));
  if (!unserved.empty()) {
    parts.push_back(text("the chosen backends have no kernel on ",
                         name_of(target.device_context().device), " for:", unserved, "\n",
                         advice_for_missing_kernels(target, others)));
  }
  if (!parts.empty()) raise(ErrorKind::NoKernel, join(parts, "\nAlso, "));
}

}  // namespace opmux::program
