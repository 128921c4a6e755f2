// A backend for the tests that has only graphs. It runs their nodes with portable's kernels, on the
// test device or on the CPU. Its options:
//
//   device = "cpu"        otherwise it provides the test device
//   ops = "A B ..."       in place of the usual ones
//   max_elements = N      it leaves the nodes whose results are larger
//   any_sizes = true      a graph of elementwise ops serves inputs of any size
//   compatibility = "X"   it saves and restores its graphs
//   kernel = "OP"         it also has a kernel for this op, on the CPU
//   journal = "FILE"      it notes there each graph that it compiles, restores or releases
//   fault = "NAME"        see `Program` and `Compiler`
#include <algorithm>
#include <csignal>
#include <deque>
#include <map>
#include <opmux/sdk/graph_backend.hpp>
#include <opmux/sdk/schema.hpp>
#include <opmux/sdk/sub_view.hpp>
#include <sstream>
#include <thread>

#include "../portable_kernels.hpp"
#include "driver.hpp"

namespace opmux::late {
namespace {

constexpr const char* kUsualOps =
    "aten::convolution aten::addmm aten::mm aten::bmm aten::add.Tensor aten::sub.Tensor "
    "aten::mul.Tensor aten::relu aten::tanh aten::gelu aten::_softmax aten::mean.dim aten::cat "
    "aten::view_copy aten::permute_copy aten::slice_copy.Tensor aten::expand_copy";

struct Settings {
  bool is_on_cpu;
  int64_t max_elements;
  bool any_sizes;
  Journal journal;
  std::string fault;
  std::map<std::string, const opmux_kernel*, std::less<>> kernels{};
  std::shared_ptr<FirstFailure> failure{};
};

/// `args` has the node's arguments, with their elements.
void run_view(const Call& call, std::string_view op, const Arguments& args, TensorView out) {
  const TensorView self = args.tensor(schema::kSelf);
  if (op == "aten::expand_copy") return copy(call, out, self);
  Dims strides = op == "aten::view_copy" ? out.strides() : self.strides();
  int64_t offset = 0;
  if (op == "aten::permute_copy") {
    const IntList dims = schema::permute_copy{args}.dims;
    for (int64_t dim = 0; dim < dims.size(); ++dim) strides[dim] = self.stride(dims[dim]);
  } else if (op == "aten::slice_copy.Tensor") {
    const schema::slice_copy_Tensor slice{args};
    const int64_t size = self.size(slice.dim);
    const int64_t start = slice.start.value_or(0);
    offset =
        std::clamp<int64_t>(start < 0 ? start + size : start, 0, size) * self.stride(slice.dim);
    if (out.size(slice.dim) > 1)
      strides[slice.dim < 0 ? slice.dim + self.rank() : slice.dim] *= slice.step;
  }
  copy(call, out, SubView(self, out.sizes(), strides).at(offset));
}

class Program final : public CompiledGraph {
 public:
  Program(std::shared_ptr<const Settings> settings, const Graph& graph, bool is_restored)
      : settings_(std::move(settings)), graph_(graph), is_restored_(is_restored) {
    settings_->journal.note(is_restored ? "restored " : "compiled ", graph.nodes().size());
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() override { settings_->journal.note("released ", graph_.nodes().size()); }

  void run(const Call& call) const override {
    require(!has("fails_to_run"), "the chip is too hot");
    if (settings_->is_on_cpu) return compute(call);
    stream_at(call.raw().stream)
        .queue([this, kept = std::make_shared<KeptCall>(*call.raw().host, call.raw())] {
          try {
            compute(Call(kept->call()));
          } catch (const std::exception& error) {
            settings_->failure->note(error.what());
          }
        });
  }

  std::optional<IntList> output_shape(int64_t index) const override {
    const IntList shape = TensorView(graph_.outputs()[index]).sizes();
    return has("wrong_shape") && !shape.empty() ? shape.drop(1) : shape;
  }

  bool fits(const Graph& resized) const override {
    if (has("fits_wrongly")) return true;
    return settings_->any_sizes && std::ranges::all_of(resized.nodes(), [](const Node& node) {
             return node.op() == "aten::relu" || node.op() == "aten::tanh";
           });
  }

  std::string save() const override { return text("a graph of ", graph_.nodes().size()); }

 private:
  /// Each fault shows only in a graph of several nodes.
  bool has(std::string_view fault) const {
    return settings_->fault == fault && graph_.nodes().size() > 1;
  }

  /// Whether the node's result goes to a relu, and nowhere else.
  bool feeds_relu(const Node& node) const {
    return graph_.use_count(node.output()) == 1 &&
           std::ranges::any_of(graph_.nodes(), [&](const Node& other) {
             return other.op() == "aten::relu" && other.tensor(0).raw() == node.output().raw();
           });
  }

  void compute(const Call& call) const {
    ValueMap<opmux_tensor> values;
    for (int64_t i = 0; i < graph_.inputs().size(); ++i)
      values[graph_.inputs()[i]] = *call.tensor(i).raw();
    if (has("keeps_first_input") && call.arg_count() > 0) {
      opmux_tensor& input = values[graph_.inputs()[0]];
      const auto bytes = static_cast<std::size_t>(input.numel * item_size(call.tensor(0).dtype()));
      if (first_input_.empty()) first_input_.assign(static_cast<const char*>(input.data), bytes);
      input.data = first_input_.data();
    }
    for (int64_t i = 0; i < graph_.outputs().size(); ++i) {
      // It forgets to write an output that is also read inside.
      if (!has("loses_inner_output") || graph_.use_count(graph_.outputs()[i]) == 1)
        values[graph_.outputs()[i]] = *call.output(i).raw();
    }
    for (auto& [value, real] : values) {
      if (has("fits_wrongly"))
        real = {real.data,   value->sizes, value->strides, value->numel,
                value->rank, value->dtype, real.device,    real.flags};
    }
    for (const Node& node : graph_.nodes()) compute(call, node, values);
    if (has("restores_wrongly") && is_restored_)
      std::fill_n(call.output().data<char>(), item_size(call.output().dtype()), 'A');
  }

  void compute(const Call& call, const Node& node, ValueMap<opmux_tensor>& values) const {
    const auto real = [&](const opmux_tensor* value) -> const opmux_tensor* {
      return value == nullptr || TensorView(value).is_constant() ? value : &values.at(value);
    };
    std::vector<opmux_value> args(node.raw().args, node.raw().args + node.arg_count());
    std::deque<std::vector<const opmux_tensor*>> lists;
    for (opmux_value& value : args) {
      if (value.kind == OPMUX_VALUE_TENSOR) value.as.tensor = real(value.as.tensor);
      if (value.kind != OPMUX_VALUE_TENSOR_LIST) continue;
      const TensorViews items = Arguments(&value, 1).tensors(0);
      std::ranges::transform(items, std::back_inserter(lists.emplace_back()), real);
      value.as.list.items = static_cast<const void*>(lists.back().data());
    }
    const bool is_relu = node.op() == "aten::relu";
    const bool follows_node = graph_.producer(node.inputs().at(0)) != nullptr;
    const auto [entry, is_new] = values.try_emplace(node.output().raw(), *node.output().raw());
    const opmux_tensor* out = &entry->second;
    if (is_new) {
      // At other sizes, an elementwise result is like its input.
      if (is_relu || node.op() == "aten::tanh") entry->second = *args[0].as.tensor;
      entry->second.flags = OPMUX_TENSOR_CONTIGUOUS;
      // It works in place, although a later node may read the input.
      if (!has("overwrites_shared") || !is_relu || !follows_node)
        entry->second.data = call.scratch<char>(out->numel * item_size(node.output().dtype()));
    }
    if (has("drops_bias") && node.op() == "aten::convolution" && feeds_relu(node))
      args[schema::convolution::kBias].kind = OPMUX_VALUE_NONE;

    if (settings_->fault == "ignores_alpha" && node.op() == "aten::add.Tensor")
      args[schema::add_Tensor::kAlpha] = Scalar(1).raw();

    const auto kernel = settings_->kernels.find(node.op());
    if (kernel == settings_->kernels.end())
      return run_view(call, node.op(), Arguments(args.data(), node.arg_count()), out);
    opmux_call own = call.raw();
    own.kernel_data = kernel->second->data;
    own.args = args.data();
    own.arg_count = node.arg_count();
    own.outputs = &out;
    own.output_count = 1;
    own.dtype = node.raw().dtype;
    require(kernel->second->run(&own) == OPMUX_OK, node.op(), " failed");
    if (has("loses_nan") && is_relu && follows_node && node.dtype() == DType::Float32) {
      auto* results = static_cast<float*>(out->data);
      std::replace_if(results, results + out->numel, [](float x) { return std::isnan(x); }, 0.0F);
    }
  }

  std::shared_ptr<const Settings> settings_;
  const Graph& graph_;
  bool is_restored_;
  mutable std::string first_input_;
};

class Compiler final : public GraphCompiler {
 public:
  explicit Compiler(std::shared_ptr<const Settings> settings) : settings_(std::move(settings)) {}

  std::string why_unsupported(const Node& node) const override {
    require(settings_->fault != "cannot_tell", "the table of ops is missing");
    if (settings_->fault == "claims_nothing") return "it claims <nothing>";
    return node.output().numel() > settings_->max_elements ? "the result is too large" : "";
  }

  std::unique_ptr<CompiledGraph> compile(const Graph& graph) const override {
    const std::string& fault = settings_->fault;
    if (fault == "refuses") throw GraphDeclined("it has changed its mind");
    if (fault == "declines_several" && graph.nodes().size() > 1)
      throw GraphDeclined("the graph is too large");
    const bool fuses_relu = std::ranges::any_of(graph.nodes(), [&](const Node& node) {
      return node.op() == "aten::relu" && graph.producer(node.tensor(0)) != nullptr;
    });
    require(!fuses_relu || fault != "throws", "internal compiler error");
    if (fuses_relu && fault == "crashes") std::ignore = std::raise(SIGSEGV);
    if (fuses_relu && fault == "hangs") std::this_thread::sleep_for(std::chrono::hours(1));
    return std::make_unique<Program>(settings_, graph, false);
  }

  std::unique_ptr<CompiledGraph> restore(const Graph& graph,
                                         std::string_view saved) const override {
    require(saved == text("a graph of ", graph.nodes().size()), "that is not what was saved");
    return std::make_unique<Program>(settings_, graph, true);
  }

 private:
  std::shared_ptr<const Settings> settings_;
};

void set_up(Registry& registry) {
  const auto settings = std::make_shared<Settings>(Settings{
      registry.option("device") == "cpu",
      std::stoll(registry.option("max_elements").value_or("1000000000")),
      registry.option("any_sizes") == "true", Journal{registry.option("journal").value_or("")},
      registry.option("fault").value_or("")});
  GraphOptions options{.ops = {}, .compatibility = registry.option("compatibility").value_or("")};
  std::istringstream names(registry.option("ops").value_or(kUsualOps));
  for (std::string name; names >> name;) {
    const bool is_cast = name == "aten::_to_copy";
    options.ops.push_back({name, is_cast ? kAllTypes : DType::Float32 | DType::BFloat16});
    for (const opmux_kernel& kernel : portable_kernels(registry.host())) {
      if (name == kernel.op && DTypeSet(kernel.dtypes).contains(DType::Float32))
        settings->kernels[name] = &kernel;
    }
  }
  if (const auto name = registry.option("kernel")) {
    const opmux_kernel* kernel = settings->kernels.at(*name);
    registry.add(name->c_str(), DType::Float32, kernel->takes, [kernel](const Call& call) {
      opmux_call own = call.raw();
      own.kernel_data = kernel->data;
      require(kernel->run(&own) == OPMUX_OK, "the kernel failed");
    });
  }
  if (!settings->is_on_cpu) {
    const auto driver = std::make_shared<Driver>(registry.host(), 2'000'000'000, true);
    provide_device(registry, OPMUX_DEVICE_EXT, 1, driver);
    settings->failure = driver->failure;
    options.device_type = OPMUX_DEVICE_EXT;
  }
  provide_graphs(registry, std::make_shared<Compiler>(settings), std::move(options));
}

}  // namespace
}  // namespace opmux::late

OPMUX_PLUGIN(NAME, "1.0", OPMUX_DEFAULT_PRIORITY, opmux::late::set_up)
