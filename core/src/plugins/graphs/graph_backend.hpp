// A plugin's graph extension: what it supports, and the graphs that it has compiled.
#pragma once

#include <opmux/graphs.h>

#include <deque>
#include <optional>
#include <set>
#include <string_view>

#include "memory/device_context.hpp"
#include "plugins/graphs/graph_cache.hpp"
#include "plugins/graphs/graph_view.hpp"
#include "plugins/plugin.hpp"

namespace opmux {

class GraphBackend;

/// A backend's handle, which it releases. The runtime must outlive it.
class CompiledGraph {
 public:
  CompiledGraph(const GraphBackend& backend, std::shared_ptr<const GraphView> view, void* handle,
                std::shared_ptr<Stream> stream);
  CompiledGraph(const CompiledGraph&) = delete;
  CompiledGraph& operator=(const CompiledGraph&) = delete;
  ~CompiledGraph();

  /// To all that follows compiling, it is a kernel whose arguments are the graph's inputs.
  const Kernel& kernel() const { return kernel_; }
  const std::shared_ptr<const GraphView>& view() const { return view_; }

  bool fits(const GraphView& resized) const;
  /// Throws the reason if the backend fails.
  std::string save() const;

 private:
  const GraphBackend& backend_;
  std::shared_ptr<const GraphView> view_;
  void* handle_;
  std::shared_ptr<Stream> stream_;
  std::uint32_t made_at_ = fork_depth();
  Kernel kernel_;
};

class GraphBackend {
 public:
  /// What the kernel that stands for one of the backend's ops is registered with.
  struct Op {
    const GraphBackend& backend;
    const OpDef& op;
  };

  /// Throws the reason if the table cannot be used.
  GraphBackend(const Plugin& owner, const opmux_graph_api& table, const PluginOptions& given,
               const Log& runtime_log);

  /// Notes that the backend may support the op in these dtypes.
  const Op& declare(const OpDef& op, DTypeSet dtypes);
  bool declares(const OpDef& op, DType dtype) const {
    return slots_.contains(slot_of(*op.kernel_op, dtype));
  }
  const std::deque<Op>& ops() const { return ops_; }
  Precision precision() const { return {api.precision & kEveryProfile.bits}; }

  /// Empty if the backend claims the node.
  std::optional<Refusal> ask(const OpDef& op, const opmux_node& node) const;
  /// The same for each node of a finished graph.
  std::optional<Refusal> ask(const GraphView& view) const;

  /// For a graph whose nodes it has claimed. With `saved`, it restores rather than compiles.
  Compilation compile(std::shared_ptr<const GraphView> view, const DeviceContext& device_context,
                      std::optional<std::string_view> saved = std::nullopt) const;

  const Plugin& plugin;
  const opmux_graph_api& api;
  const Log& log;
  /// The plugin's options, as one text that tells their values apart.
  std::string options;
  /// Whether its runs share work only through the host.
  bool uses_only_host_threads = false;
  /// The graphs of one node that single calls have been compiled to.
  mutable GraphCache single_calls{1024};

 private:
  std::deque<Op> ops_;
  std::set<size_t> slots_;
};

std::vector<Compilation::Output> outputs_of(const GraphView& view);

/// The kernel of each op that a backend declares: it runs the call as a graph of one node.
opmux_status run_as_graph(const opmux_call* call);

/// Whether the op quantises or dequantises, and so belongs with the op beside it.
bool quantizes(const OpDef& op);
bool dequantizes(const OpDef& op);

}  // namespace opmux
