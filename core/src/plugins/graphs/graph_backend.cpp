#include "plugins/graphs/graph_backend.hpp"

#include "base/callback_context.hpp"
#include "base/stack.hpp"
#include "base/team.hpp"
#include "memory/observer.hpp"
#include "memory/stream.hpp"
#include "plugins/host_threads.hpp"
#include "rules/operands.hpp"
#include "support/words.hpp"

namespace opmux {
namespace {

/// Runs one of the plugin's functions. A compiler may need a deep stack, threads of its own, or
/// another runtime.
template <class Function>
opmux_status enter(opmux_context& context, const Function& function) {
  const TeamScope no_team(nullptr);
  const ObserverScope unseen(nullptr);
  opmux_status status = OPMUX_FAILED;
  auto body = [&] {
    try {
      status = function();
    } catch (...) {
      status = report_escaped_exception(context);
    }
  };
  if (is_short_of_stack()) {
    run_on_large_stack(body);
  } else {
    body();
  }
  return status;
}

/// What no graph can hold, whatever the backend.
const char* why_not_in_graphs(const OpDef& op, const opmux_node& node) {
  const sdk::Arguments args(node.args, node.arg_count);
  if (op.is_random) {
    // Attention draws only for its dropout.
    const int64_t dropout = op.schema.index_of("dropout_p");
    if (dropout < 0 || args.real(dropout) != 0) return "a graph cannot draw random numbers";
  }
  bool has_empty = false;
  for_each_tensor(node.args, op.tensor_mask,
                  [&](int, TensorView tensor) { has_empty = has_empty || tensor.numel() == 0; });
  for (const TensorView output : TensorViews(node.outputs, node.output_count))
    has_empty = has_empty || (output && output.numel() == 0);
  return has_empty ? "a graph cannot hold an empty tensor" : nullptr;
}

std::string why_shapes_differ(const opmux_graph_api& api, const void* handle,
                              const opmux_graph& graph) {
  for (int64_t i = 0; api.output_shape != nullptr && i < graph.output_count; ++i) {
    const opmux_list list = api.output_shape(api.data, handle, i);
    if (list.size < 0) continue;
    if (list.size > kMaxRank || (list.size > 0 && list.items == nullptr))
      return text("it gives no usable shape for output ", i);
    const IntList given(static_cast<const int64_t*>(list.items), list.size);
    if (const IntList right = TensorView(graph.outputs[i]).sizes(); given != right)
      return text("it gives output ", i, " the shape ", given, ", which should be ", right);
  }
  return {};
}

}  // namespace

CompiledGraph::CompiledGraph(const GraphBackend& backend, std::shared_ptr<const GraphView> view,
                             void* handle, std::shared_ptr<Stream> stream)
    : backend_(backend), view_(std::move(view)), handle_(handle), stream_(std::move(stream)) {
  kernel_.run = backend.api.run;
  kernel_.data = handle;
  kernel_.takes = backend.uses_only_host_threads ? kTakesTeam : 0;
  kernel_.precision = backend.precision();
  kernel_.dtype = static_cast<DType>(view_->raw().nodes[0].dtype);
  kernel_.plugin = &backend.plugin;
  kernel_.serial = next_kernel_serial();
}

CompiledGraph::~CompiledGraph() {
  if (fork_depth() != made_at_) return;
  if (stream_) stream_->deferring_errors([&] { stream_->synchronize_unless_capturing(); });
  opmux_context context(backend_.plugin.name(), backend_.log);
  enter(context, [&] {
    backend_.api.release(backend_.api.data, handle_);
    return OPMUX_OK;
  });
}

bool CompiledGraph::fits(const GraphView& resized) const {
  const opmux_graph_api& api = backend_.api;
  opmux_context context(backend_.plugin.name(), backend_.log);
  return api.fits != nullptr &&
         enter(context, [&] {
           return api.fits(api.data, handle_, &resized.raw()) == 1 ? OPMUX_OK : OPMUX_UNSUPPORTED;
         }) == OPMUX_OK;
}

std::string CompiledGraph::save() const {
  struct Sink {
    std::string bytes;
    bool is_whole = true;
  } sink;
  const opmux_write_fn write = [](void* data, const void* bytes, int64_t count) noexcept {
    auto& own = *static_cast<Sink*>(data);
    try {
      own.bytes.append(static_cast<const char*>(bytes), static_cast<size_t>(count));
    } catch (const std::exception&) {
      own.is_whole = false;
    }
  };
  const opmux_graph_api& api = backend_.api;
  opmux_context context(backend_.plugin.name(), backend_.log);
  const opmux_status status =
      enter(context, [&] { return api.save(api.data, &context, handle_, write, &sink); });
  require(status == OPMUX_OK, context.reason());
  require(sink.is_whole, "there is no memory for what it saves");
  return std::move(sink.bytes);
}

GraphBackend::GraphBackend(const Plugin& owner, const opmux_graph_api& table,
                           const PluginOptions& given, const Log& runtime_log)
    : plugin(owner), api(table), log(runtime_log) {
  require(api.struct_size >= sizeof(opmux_graph_api), "its graphs' struct_size is too small");
  require(api.supports != nullptr && api.compile != nullptr && api.run != nullptr &&
              api.release != nullptr,
          "one of its graphs' functions is null");
  require(api.op_count > 0 && api.ops != nullptr, "it takes graphs, but lists no op for them");
  require((api.save == nullptr) == (api.restore == nullptr) &&
              (api.save == nullptr) == (api.compatibility == nullptr),
          "its graphs need all of save, restore and compatibility, or none");
  for (const auto& [key, value] : given) options += text(key, '\0', value, '\0');
}

const GraphBackend::Op& GraphBackend::declare(const OpDef& op, DTypeSet dtypes) {
  require(op.mutated_mask == 0, "it changes an argument, which a graph cannot");
  for (const DType dtype : kDTypes) {
    if (dtypes.contains(dtype) && plugin.allowed_precision.contains(precision()))
      slots_.insert(slot_of(op, dtype));
  }
  return ops_.emplace_back(Op{*this, op});
}

std::optional<Refusal> GraphBackend::ask(const OpDef& op, const opmux_node& node) const {
  const auto dtype = static_cast<DType>(node.dtype);
  if (!declares(op, dtype))
    return Refusal{.reason = text("its graphs lack ", op.kernel_op->name(), " for ", dtype)};
  if (const char* reason = why_not_in_graphs(op, node)) return Refusal{.reason = reason};
  opmux_context context(plugin.name(), log);
  const opmux_status status =
      enter(context, [&] { return api.supports(api.data, &context, &node); });
  if (status == OPMUX_OK) return std::nullopt;
  if (status == OPMUX_UNSUPPORTED) return Refusal{.reason = printable(context.reason())};
  return Refusal{Refusal::Kind::Failed, text("it failed to tell whether it supports ", node.op,
                                             ": ", printable(context.reason()))};
}

std::optional<Refusal> GraphBackend::ask(const GraphView& view) const {
  for (int64_t i = 0; i < view.raw().node_count; ++i) {
    if (auto refusal = ask(view.op_of(static_cast<size_t>(i)), view.raw().nodes[i])) return refusal;
  }
  return std::nullopt;
}

Compilation GraphBackend::compile(std::shared_ptr<const GraphView> view,
                                  const DeviceContext& device_context,
                                  std::optional<std::string_view> saved) const {
  const opmux_graph& graph = view->raw();
  opmux_context context(plugin.name(), log);
  context.device_context = &device_context;
  Compilation made{.outputs = outputs_of(*view)};
  const opmux_status status = enter(context, [&] {
    void* handle = nullptr;
    const opmux_status own =
        saved ? api.restore(api.data, &context, &graph, saved->data(), std::ssize(*saved), &handle)
              : api.compile(api.data, &context, &graph, &handle);
    if (own != OPMUX_OK) return own;
    made.graph = std::make_shared<CompiledGraph>(*this, view, handle, device_context.stream);
    const std::string difference = why_shapes_differ(api, handle, graph);
    return difference.empty() ? own : report(&context, OPMUX_FAILED, difference.c_str());
  });
  if (status == OPMUX_OK) return made;
  const bool declined = status == OPMUX_UNSUPPORTED;
  return {.refusal = {
              declined ? Refusal::Kind::Declined : Refusal::Kind::Failed,
              text(declined ? "it declined" : "it failed", " to ", saved ? "restore" : "compile",
                   " what it had claimed: ", printable(context.reason()))}};
}

std::vector<Compilation::Output> outputs_of(const GraphView& view) {
  std::vector<Compilation::Output> outputs;
  for (const TensorView output : TensorViews(view.raw().outputs, view.raw().output_count))
    outputs.push_back({output.dtype(), Ints(output.sizes().begin(), output.sizes().end())});
  return outputs;
}

bool quantizes(const OpDef& op) { return op.name().find("::quantize_") != std::string::npos; }
bool dequantizes(const OpDef& op) { return op.name().find("::dequantize_") != std::string::npos; }

}  // namespace opmux
