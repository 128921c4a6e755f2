// Compiles a lowered graph's partitions, and runs them in order.
#include "subgraphs.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>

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

/// Either oneDNN has compiled it, or it is one node that the plugin computes with `kernel`.
struct Partition {
  std::vector<size_t> inputs;  ///< ids of ports, as are the outputs
  std::vector<size_t> outputs;
  size_t last_op = 0;
  NodeKernel kernel{};
  dnnl::graph::compiled_partition compiled{};
};

/// Sorts the partitions so that each comes after those that write its inputs.
std::vector<Partition> in_order(std::vector<Partition> partitions) {
  std::ranges::sort(partitions, {}, &Partition::last_op);
  std::map<size_t, Partition*> waiting;
  for (Partition& partition : partitions) {
    for (const size_t port : partition.outputs) waiting[port] = &partition;
  }
  std::vector<Partition> sorted;
  const auto place = [&](const auto& self, size_t port) -> void {
    const auto found = waiting.find(port);
    if (found == waiting.end()) return;
    const Partition& partition = *found->second;
    for (const size_t output : partition.outputs) waiting.erase(output);
    for (const size_t input : partition.inputs) self(self, input);
    sorted.push_back(partition);
  };
  for (const Partition& partition : partitions) place(place, partition.outputs.at(0));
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
    for (const dnnl::graph::partition& given : lowered.graph.get_partitions()) {
      const size_t last_op = std::ranges::max(given.get_ops());
      if (const auto op = lowered.plugin_ops.find(last_op); op != lowered.plugin_ops.end()) {
        partitions_.push_back({op->second.inputs, {op->second.output}, last_op, op->second.run});
      } else if (given.is_supported()) {
        partitions_.push_back(compile(given, last_op));
      } else if (!lowered.ends.contains(last_op)) {
        throw GraphDeclined("oneDNN has no kernel for one of its ops");
      }
    }
    partitions_ = in_order(std::move(partitions_));
    lay_out_scratch();
  }
  Subgraph(const Subgraph&) = delete;
  Subgraph& operator=(const Subgraph&) = delete;
  ~Subgraph() override {
    const ForkGate no_fork;
    partitions_.clear();
    if (packs_weights_) empty_weight_cache();
  }

  void run(const Call& call) const override {
    const ForkGate no_fork;
    const ThreadBudget budget(call.threads());
    auto* const scratch = call.scratch<std::byte>(values_bytes_ + scratchpad_bytes_);
    std::map<size_t, void*> arguments;
    for (size_t i = 0; i < inputs_.size(); ++i)
      arguments[inputs_[i]] = call.tensor(static_cast<int64_t>(i)).data();
    for (size_t i = 0; i < outputs_.size(); ++i)
      arguments[outputs_[i]] = call.output(static_cast<int64_t>(i)).data();
    const auto address_of = [&](size_t port) -> void* {
      if (const auto found = offsets_.find(port); found != offsets_.end())
        return scratch + found->second;
      const TensorView value = ports_.at(port).value;
      return value.is_constant() ? value.data() : arguments.at(port);
    };
    dnnl::stream stream(engine_);
    for (const Partition& partition : partitions_) {
      if (partition.kernel) {
        run_kernel(call, partition, address_of);
        continue;
      }
      const auto tensors = [&](const std::vector<size_t>& ports) {
        std::vector<dnnl::graph::tensor> made;
        made.reserve(ports.size());
        for (const size_t port : ports)
          made.emplace_back(ports_.at(port).description, engine_, address_of(port));
        return made;
      };
      partition.compiled.execute(
          stream, tensors(partition.inputs), tensors(partition.outputs),
          {partition.compiled.get_scratchpad_logical_tensor(), engine_, scratch + values_bytes_});
      stream.wait();
    }
  }

 private:
  Partition compile(const dnnl::graph::partition& given, size_t last_op) {
    Partition partition{{}, {}, last_op};
    const auto list = [&](const std::vector<logical_tensor>& found, std::vector<size_t>& ports) {
      std::vector<logical_tensor> descriptions;
      descriptions.reserve(found.size());
      for (const logical_tensor& one : found)
        descriptions.push_back(ports_.at(ports.emplace_back(one.get_id())).description);
      return descriptions;
    };
    partition.compiled = given.compile(list(given.get_input_ports(), partition.inputs),
                                       list(given.get_output_ports(), partition.outputs), engine_);
    for (const size_t port : partition.outputs) {
      require(partition.compiled.query_logical_tensor(port).get_dims() ==
                  ports_.at(port).description.get_dims(),
              "oneDNN gives a result another shape");
    }
    for (const size_t port : partition.inputs)
      packs_weights_ = packs_weights_ || ports_.at(port).value.is_constant();
    scratchpad_bytes_ = std::max(
        scratchpad_bytes_,
        static_cast<int64_t>(partition.compiled.get_scratchpad_logical_tensor().get_mem_size()));
    return partition;
  }

  /// Gives each value between two partitions an offset in scratch memory: the first gap that fits
  /// it, among the values that are still needed.
  void lay_out_scratch() {
    constexpr int64_t kAlignment = 64;
    std::map<size_t, const Partition*> last_reader;
    for (const Partition& partition : partitions_) {
      for (const size_t port : partition.inputs) last_reader[port] = &partition;
    }
    std::map<int64_t, int64_t> taken;
    for (const Partition& partition : partitions_) {
      for (const size_t port : partition.outputs) {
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
      for (const size_t port : partition.inputs) {
        if (last_reader[port] == &partition && offsets_.contains(port)) taken.erase(offsets_[port]);
      }
    }
  }

  template <class AddressOf>
  void run_kernel(const Call& call, const Partition& partition, const AddressOf& address_of) const {
    std::vector<opmux_tensor> tensors;
    tensors.reserve(partition.inputs.size() + 1);
    const auto view_of = [&](size_t id) -> TensorView {
      const Port& port = ports_.at(id);
      opmux_tensor& tensor = tensors.emplace_back(*port.value.raw());
      tensor.data = address_of(id);
      tensor.strides = port.strides.data();
      if (TensorView(&tensor).strides() != port.value.strides()) tensor.flags = 0;
      return &tensor;
    };
    std::vector<TensorView> inputs(partition.inputs.size());
    std::ranges::transform(partition.inputs, inputs.begin(), view_of);
    partition.kernel(call, view_of(partition.outputs[0]), inputs);
  }

  dnnl::engine engine_;
  std::map<size_t, Port> ports_;
  std::vector<size_t> inputs_;  ///< ids of ports; an input that nothing reads has 0
  std::vector<size_t> outputs_;
  std::vector<Partition> partitions_;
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
