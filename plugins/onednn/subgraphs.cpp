// Compiles a lowered graph's partitions, and runs them in order.
#include "subgraphs.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <set>

#include "fork_gate.hpp"
#include "primitive.hpp"
#include "subgraph_lowering.hpp"

namespace opmux::onednn {
namespace {

using dnnl::graph::logical_tensor;
using std::size_t;

/// oneDNN keeps packed weights in one cache for the process, and can only empty all of it. The
/// graphs that are left pack theirs again in their next run.
void empty_weight_cache() {
  constexpr size_t kNoLimitInMebibytes = size_t{1} << 30U;
  static constinit std::atomic<bool> is_exiting{false};
  if (is_exiting) return;
  dnnl::graph::set_constant_tensor_cache_capacity(dnnl::engine::kind::cpu, kNoLimitInMebibytes);
  // The cache exists by now, so this runs before it is destroyed. A static runtime may outlive it.
  [[maybe_unused]] static const int kWatching = std::atexit([] { is_exiting = true; });
}

/// A partition of oneDNN's, or a step of the plugin's own.
struct Step {
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  size_t last_op = 0;
  OwnStep own{};
  dnnl::graph::compiled_partition compiled{};
};

/// Each step comes after those that give its inputs.
std::vector<Step> in_order(std::vector<Step> steps) {
  std::ranges::sort(steps, {}, &Step::last_op);
  std::map<size_t, Step*> waiting;
  for (Step& step : steps) {
    for (const size_t port : step.outputs) waiting[port] = &step;
  }
  std::vector<Step> sorted;
  const auto place = [&](const auto& self, size_t port) -> void {
    const auto found = waiting.find(port);
    if (found == waiting.end()) return;
    const Step& step = *found->second;
    for (const size_t output : step.outputs) waiting.erase(output);
    for (const size_t input : step.inputs) self(self, input);
    sorted.push_back(step);
  };
  for (const Step& step : steps) place(place, step.outputs.at(0));
  return sorted;
}

class Subgraph final : public CompiledGraph {
 public:
  Subgraph(dnnl::engine engine, const Graph& graph) : engine_(std::move(engine)) {
    LoweredGraph lowered = lower(graph);
    ports_ = std::move(lowered.ports);
    for (const opmux_tensor* input : graph.inputs())
      inputs_.push_back(lowered.ids.contains(input) ? lowered.ids.at(input) : 0);
    for (const opmux_tensor* output : graph.outputs()) outputs_.push_back(lowered.ids.at(output));
    for (const dnnl::graph::partition& partition : lowered.graph.get_partitions()) {
      const size_t last_op = std::ranges::max(partition.get_ops());
      if (const auto own = lowered.own_steps.find(last_op); own != lowered.own_steps.end()) {
        steps_.push_back({own->second.inputs, {own->second.output}, last_op, own->second.run});
      } else if (partition.is_supported()) {
        steps_.push_back(compile(partition, last_op));
      } else if (!lowered.ends.contains(last_op)) {
        throw GraphDeclined("oneDNN has no kernel for one of its ops");
      }
    }
    steps_ = in_order(std::move(steps_));
    lay_out_scratch();
  }
  Subgraph(const Subgraph&) = delete;
  Subgraph& operator=(const Subgraph&) = delete;
  ~Subgraph() override {
    const ForkGate no_fork;
    steps_.clear();
    if (packs_weights_) empty_weight_cache();
  }

  void run(const Call& call) const override {
    const ForkGate no_fork;
    const ThreadBudget budget(call.threads());
    auto* const scratch = call.scratch<std::byte>(values_bytes_ + scratchpad_bytes_);
    std::map<size_t, void*> given;
    for (size_t i = 0; i < inputs_.size(); ++i)
      given[inputs_[i]] = call.tensor(static_cast<int64_t>(i)).data();
    for (size_t i = 0; i < outputs_.size(); ++i)
      given[outputs_[i]] = call.output(static_cast<int64_t>(i)).data();
    const auto address_of = [&](size_t port) -> void* {
      if (const auto found = offsets_.find(port); found != offsets_.end())
        return scratch + found->second;
      const TensorView value = ports_.at(port).value;
      return value.is_constant() ? value.data() : given.at(port);
    };
    dnnl::stream stream(engine_);
    for (const Step& step : steps_) {
      if (step.own) {
        run_own(call, step, address_of);
        continue;
      }
      const auto tensors = [&](const std::vector<size_t>& ports) {
        std::vector<dnnl::graph::tensor> made;
        made.reserve(ports.size());
        for (const size_t port : ports)
          made.emplace_back(ports_.at(port).description, engine_, address_of(port));
        return made;
      };
      step.compiled.execute(
          stream, tensors(step.inputs), tensors(step.outputs),
          {step.compiled.get_scratchpad_logical_tensor(), engine_, scratch + values_bytes_});
      stream.wait();
    }
  }

 private:
  Step compile(const dnnl::graph::partition& partition, size_t last_op) {
    Step step{{}, {}, last_op};
    const auto list = [&](const std::vector<logical_tensor>& found, std::vector<size_t>& ports) {
      std::vector<logical_tensor> descriptions;
      descriptions.reserve(found.size());
      for (const logical_tensor& one : found)
        descriptions.push_back(ports_.at(ports.emplace_back(one.get_id())).description);
      return descriptions;
    };
    step.compiled = partition.compile(list(partition.get_input_ports(), step.inputs),
                                      list(partition.get_output_ports(), step.outputs), engine_);
    for (const size_t port : step.outputs) {
      require(step.compiled.query_logical_tensor(port).get_dims() ==
                  ports_.at(port).description.get_dims(),
              "oneDNN gives a result another shape");
    }
    for (const size_t port : step.inputs)
      packs_weights_ = packs_weights_ || ports_.at(port).value.is_constant();
    scratchpad_bytes_ = std::max(
        scratchpad_bytes_,
        static_cast<int64_t>(step.compiled.get_scratchpad_logical_tensor().get_mem_size()));
    return step;
  }

  /// Each value between steps takes the first gap among those that are still needed.
  void lay_out_scratch() {
    constexpr int64_t kAlignment = 64;
    std::map<size_t, const Step*> last_reader;
    for (const Step& step : steps_) {
      for (const size_t port : step.inputs) last_reader[port] = &step;
    }
    std::map<int64_t, int64_t> taken;
    for (const Step& step : steps_) {
      for (const size_t port : step.outputs) {
        if (std::ranges::count(outputs_, port) > 0) continue;
        const TensorView value = ports_.at(port).value;
        const int64_t bytes =
            ((value.numel() * item_size(value.dtype())) + kAlignment - 1) / kAlignment * kAlignment;
        int64_t offset = 0;
        for (auto block = taken.begin(); block != taken.end() && block->first < offset + bytes;
             ++block)
          offset = block->second;
        taken[offsets_[port] = offset] = offset + bytes;
        values_bytes_ = std::max(values_bytes_, offset + bytes);
      }
      for (const size_t port : step.inputs) {
        if (last_reader[port] == &step && offsets_.contains(port)) taken.erase(offsets_[port]);
      }
    }
  }

  template <class AddressOf>
  void run_own(const Call& call, const Step& step, const AddressOf& address_of) const {
    std::vector<opmux_tensor> tensors;
    tensors.reserve(step.inputs.size() + 1);
    const auto view_of = [&](size_t id) -> TensorView {
      const Port& port = ports_.at(id);
      opmux_tensor& tensor = tensors.emplace_back(*port.value.raw());
      tensor.data = address_of(id);
      tensor.strides = port.strides.data();
      if (TensorView(&tensor).strides() != port.value.strides()) tensor.flags = 0;
      return &tensor;
    };
    std::vector<TensorView> inputs(step.inputs.size());
    std::ranges::transform(step.inputs, inputs.begin(), view_of);
    step.own(call, view_of(step.outputs[0]), inputs);
  }

  dnnl::engine engine_;
  std::map<size_t, Port> ports_;
  std::vector<size_t> inputs_;  ///< 0, which is no port's id, for one that nothing reads
  std::vector<size_t> outputs_;
  std::vector<Step> steps_;
  std::map<size_t, int64_t> offsets_;  ///< in a run's scratch, by port
  int64_t values_bytes_ = 0;
  int64_t scratchpad_bytes_ = 0;
  bool packs_weights_ = false;
};

class Compiler final : public GraphCompiler {
 public:
  std::string why_unsupported(const Node& node) const override {
    const char* reason = why_not_in_subgraphs(node);
    return reason == nullptr ? "" : reason;
  }

  std::unique_ptr<CompiledGraph> compile(const Graph& graph) const override {
    const ForkGate no_fork;
    const ThreadBudget budget(graph.threads());
    return std::make_unique<Subgraph>(engine_, graph);
  }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
};

}  // namespace

void register_subgraphs(Registry& registry) {
  // Whoever asks for subgraphs wants them used, and `simd`, at 100, has a kernel for each op.
  constexpr std::int32_t kPriority = 200;
  // This also turns the cache on.
  empty_weight_cache();
  provide_graphs(registry, std::make_shared<Compiler>(),
                 {.ops = subgraph_ops(), .priority = kPriority});
}

}  // namespace opmux::onednn
