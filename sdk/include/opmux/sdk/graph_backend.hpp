// For a plugin that compiles graphs of ops. It is experimental, as <opmux/graphs.h> is.
#pragma once

#include <opmux/graphs.h>

#include <memory>
#include <opmux/sdk/graph.hpp>
#include <opmux/sdk/registry.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opmux::sdk {

/// Thrown by `compile` for a graph that the backend cannot take as a whole, such as one that is too
/// large. Any other exception is a fault.
class GraphDeclined : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// It may keep the Graph that it was compiled from, and the tensors and constants in it.
class CompiledGraph {
 public:
  CompiledGraph() = default;
  CompiledGraph(const CompiledGraph&) = delete;
  CompiledGraph& operator=(const CompiledGraph&) = delete;
  virtual ~CompiledGraph() = default;

  /// `call.tensor(i)` is the graph's input i, and `call.output(i)` its output i. It may run on many
  /// threads at once.
  virtual void run(const Call& call) const = 0;

  /// The shape that the compiler worked out for an output, for the host to check.
  virtual std::optional<IntList> output_shape(std::int64_t /*index*/) const { return std::nullopt; }

  /// Whether it can also run this graph, which differs from its own only in its sizes.
  virtual bool fits(const Graph& /*resized*/) const { return false; }

  /// Needed only with a `compatibility`.
  virtual std::string save() const { fail("the backend has a compatibility, but cannot save"); }
};

/// Its functions may run on many threads at once.
class GraphCompiler {
 public:
  GraphCompiler() = default;
  GraphCompiler(const GraphCompiler&) = delete;
  GraphCompiler& operator=(const GraphCompiler&) = delete;
  virtual ~GraphCompiler() = default;

  /// Returns nothing to claim the node, or else the reason, which `opmux inspect` shows.
  virtual std::string why_unsupported(const Node& node) const = 0;

  virtual std::unique_ptr<CompiledGraph> compile(const Graph& graph) const = 0;

  /// Needed only with a `compatibility`. `saved` is what `save` gave for an equal graph.
  virtual std::unique_ptr<CompiledGraph> restore(const Graph& /*graph*/,
                                                 std::string_view /*saved*/) const {
    fail("the backend has a compatibility, but cannot restore");
  }
};

/// See opmux_graph_api.
struct GraphOptions {
  struct Op {
    std::string name;
    DTypeSet dtypes;
  };

  std::vector<Op> ops;
  std::int32_t device_type = OPMUX_DEVICE_CPU;
  std::uint32_t precision = 0;
  std::string compatibility{};  ///< empty if compiled graphs cannot be saved
  std::int32_t priority = 0;
};

namespace detail {

struct GraphTable {
  struct Compiled {
    const Graph graph;
    std::unique_ptr<CompiledGraph> made{};
  };

  const opmux_host& host;
  std::shared_ptr<const GraphCompiler> compiler;
  GraphOptions options;
  std::vector<opmux_graph_op> ops{};
  opmux_graph_api api{};

  static const GraphTable& of(void* data) { return *static_cast<const GraphTable*>(data); }
  static const CompiledGraph& made(const void* compiled) {
    return *static_cast<const Compiled*>(compiled)->made;
  }

  template <class Body>
  static opmux_status guarded(const opmux_host& host, opmux_context* context,
                              const Body& body) noexcept {
    try {
      body();
      return OPMUX_OK;
    } catch (const GraphDeclined& reason) {
      return host.report(context, OPMUX_UNSUPPORTED, reason.what());
    } catch (...) {
      return report_exception(host, context);
    }
  }

  template <class Make>
  static opmux_status hand_over(void* data, opmux_context* context, const opmux_graph& graph,
                                void** compiled, const Make& make) noexcept {
    return guarded(of(data).host, context, [&] {
      auto whole = std::make_unique<Compiled>(Compiled{Graph(graph)});
      whole->made = make(*of(data).compiler, whole->graph);
      require(whole->made != nullptr, "the compiler gave nothing");
      *compiled = whole.release();
    });
  }

  static opmux_status supports(void* data, opmux_context* context, const opmux_node* node) {
    std::string reason;
    const opmux_status status = guarded(
        of(data).host, context, [&] { reason = of(data).compiler->why_unsupported(*node); });
    return reason.empty() ? status
                          : of(data).host.report(context, OPMUX_UNSUPPORTED, reason.c_str());
  }

  static opmux_status compile(void* data, opmux_context* context, const opmux_graph* graph,
                              void** compiled) {
    return hand_over(data, context, *graph, compiled,
                     [](const GraphCompiler& own, const Graph& read) { return own.compile(read); });
  }

  static opmux_status restore(void* data, opmux_context* context, const opmux_graph* graph,
                              const void* bytes, std::int64_t count, void** compiled) {
    const std::string_view saved(static_cast<const char*>(bytes), static_cast<std::size_t>(count));
    return hand_over(
        data, context, *graph, compiled,
        [&](const GraphCompiler& own, const Graph& read) { return own.restore(read, saved); });
  }

  static opmux_status run(const opmux_call* call) {
    return guarded(*call->host, call->context, [&] { made(call->kernel_data).run(Call(*call)); });
  }

  static void release(void* /*data*/, void* compiled) { delete static_cast<Compiled*>(compiled); }

  static opmux_list output_shape(void* /*data*/, const void* compiled, std::int64_t index) noexcept
      try {
    const std::optional<IntList> shape = made(compiled).output_shape(index);
    return shape ? opmux_list{shape->data(), shape->size()} : opmux_list{nullptr, -1};
  } catch (...) {
    return {nullptr, -1};
  }

  static std::int32_t fits(void* /*data*/, const void* compiled, const opmux_graph* graph) noexcept
      try {
    return made(compiled).fits(Graph(*graph)) ? 1 : 0;
  } catch (...) {
    return 0;
  }

  static opmux_status save(void* data, opmux_context* context, const void* compiled,
                           opmux_write_fn write, void* sink) {
    return guarded(of(data).host, context, [&] {
      const std::string bytes = made(compiled).save();
      write(sink, bytes.data(), static_cast<std::int64_t>(bytes.size()));
    });
  }
};

}  // namespace detail

/// Makes the plugin a backend that takes subgraphs. It may have kernels too, which then get the
/// single calls of their ops.
inline void provide_graphs(Registry& registry, std::shared_ptr<const GraphCompiler> compiler,
                           GraphOptions options) {
  using Table = detail::GraphTable;
  const auto table =
      std::make_shared<Table>(Table{registry.host(), std::move(compiler), std::move(options)});
  const GraphOptions& own = table->options;
  for (const auto& [name, dtypes] : own.ops) table->ops.push_back({name.c_str(), dtypes.bits});
  const bool saves = !own.compatibility.empty();
  table->api = {sizeof(opmux_graph_api),
                own.precision,
                own.device_type,
                own.priority,
                table->ops.data(),
                static_cast<std::int64_t>(table->ops.size()),
                table.get(),
                Table::supports,
                Table::compile,
                Table::run,
                Table::release,
                Table::output_shape,
                Table::fits,
                saves ? own.compatibility.c_str() : nullptr,
                saves ? Table::save : nullptr,
                saves ? Table::restore : nullptr};
  registry.provide(OPMUX_EXTENSION_GRAPHS, std::shared_ptr<const void>(table, &table->api));
}

}  // namespace opmux::sdk
