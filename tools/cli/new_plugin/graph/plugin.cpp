// An opmux plugin that takes whole subgraphs. Its "compiler" makes a list of steps, and fuses each
// relu into the step before it. Put your own compiler in `Program`, and its limits in `Compiler`.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <numbers>
#include <opmux/sdk.hpp>
#include <opmux/sdk/graph_backend.hpp>
#include <opmux/sdk/schema.hpp>
#include <string>
#include <vector>

namespace {

using namespace opmux;
using namespace opmux::sdk;
using std::int64_t;

/// Where the graph's values are during one run. All are contiguous float32.
struct Memory {
  ValueMap<float*> addresses;

  /// Null for None. Of the tensors in a graph, only the constants have data of their own.
  float* operator[](TensorView value) const {
    if (!value) return nullptr;
    return value.is_constant() ? value.data<float>() : addresses.at(value.raw());
  }
};

/// Adds one filter's taps, on one channel, to the sums for an output channel.
void add_taps(const schema::convolution& args, TensorView result, const float* image,
              const float* taps, double* sums) {
  const int64_t width = args.input.size(3);
  for (int64_t tap = 0; tap < args.weight.size(2) * args.weight.size(3); ++tap) {
    const int64_t down = (tap / args.weight.size(3) * args.dilation[0]) - args.padding[0];
    const int64_t across = (tap % args.weight.size(3) * args.dilation[1]) - args.padding[1];
    // These are the columns for which the tap is not on the padding.
    const int64_t stride = args.stride[1];
    const int64_t first = std::max<int64_t>(stride - 1 - across, 0) / stride;
    const int64_t end = std::min((width - across + stride - 1) / stride, result.size(3));
    for (int64_t row = 0; row < result.size(2); ++row) {
      const int64_t y = (row * args.stride[0]) + down;
      if (y < 0 || y >= args.input.size(2)) continue;
      double* row_sums = sums + (row * result.size(3));
      for (int64_t column = first; column < end; ++column)
        row_sums[column] += double{taps[tap]} * image[(y * width) + (column * stride) + across];
    }
  }
}

void convolution(const Call& call, const Node& node, const Memory& memory, float* out) {
  const schema::convolution args{node};
  const TensorView result = node.output();
  const int64_t filters = result.size(1);
  const int64_t depth = args.weight.size(1);
  const int64_t pixels = args.input.size(2) * args.input.size(3);
  const int64_t taps = args.weight.size(2) * args.weight.size(3);
  const int64_t area = result.size(2) * result.size(3);
  const float* input = memory[args.input];
  const float* weight = memory[args.weight];
  const float* bias = memory[args.bias];
  const auto compute_planes = [&](int64_t begin, int64_t end) {
    std::vector<double> sums(static_cast<std::size_t>(area));
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t filter = plane % filters;
      const int64_t group = filter / (filters / args.groups);
      const float* images = input + (((plane / filters * args.groups) + group) * depth * pixels);
      std::ranges::fill(sums, bias == nullptr ? 0 : bias[filter]);
      for (int64_t channel = 0; channel < depth; ++channel) {
        add_taps(args, result, images + (channel * pixels),
                 weight + (((filter * depth) + channel) * taps), sums.data());
      }
      std::ranges::copy(sums, out + (plane * area));
    }
  };
  call.parallel_for(result.size(0) * filters, grain_for(area * depth * taps), compute_planes);
}

void linear(const Call& call, const Node& node, const Memory& memory, float* out) {
  const schema::linear args{node};
  const int64_t columns = args.weight.size(0);
  const int64_t depth = args.weight.size(1);
  const float* input = memory[args.input];
  const float* weight = memory[args.weight];
  const float* bias = memory[args.bias];
  call.parallel_for(node.output().numel(), grain_for(depth), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* row = input + (i / columns * depth);
      const float* filter = weight + (i % columns * depth);
      double sum = bias == nullptr ? 0 : bias[i % columns];
      for (int64_t k = 0; k < depth; ++k) sum += double{row[k]} * filter[k];
      out[i] = static_cast<float>(sum);
    }
  });
}

/// With the NaN first, std::max keeps it.
float relu(float x) { return std::max(x, 0.0F); }

float gelu(float x) { return static_cast<float>(0.5 * x * std::erfc(-x / std::numbers::sqrt2)); }

template <float (*Function)(float)>
void activation(const Call& /*call*/, const Node& node, const Memory& memory, float* out) {
  const float* x = memory[node.tensor(schema::kSelf)];
  std::transform(x, x + node.output().numel(), out, Function);
}

void add(const Call& /*call*/, const Node& node, const Memory& memory, float* out) {
  const schema::add_Tensor args{node};
  const float* x = memory[args.self];
  std::transform(x, x + node.output().numel(), memory[args.other], out, std::plus<>());
}

class Program final : public CompiledGraph {
 public:
  /// The graph, with its constants, lives as long as this does.
  explicit Program(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes()) {
      const TensorView input = node.tensor(schema::kSelf);
      // A value that something else reads, or that is an output, must still be computed.
      if (node.op() == "aten::relu" && !steps_.empty() &&
          steps_.back().result.raw() == input.raw() && graph.use_count(input) == 1) {
        steps_.back().then_relu = true;
        steps_.back().result = node.output();
      } else {
        steps_.push_back({function_for(node), node, node.output()});
      }
    }
  }

  void run(const Call& call) const override {
    Memory memory;
    for (int64_t i = 0; i < graph_.inputs().size(); ++i)
      memory.addresses[graph_.inputs()[i]] = call.tensor(i).data<float>();
    for (int64_t i = 0; i < graph_.outputs().size(); ++i)
      memory.addresses[graph_.outputs()[i]] = call.output(i).data<float>();
    for (const Step& step : steps_) {
      float*& out = memory.addresses[step.result.raw()];
      if (out == nullptr) out = call.scratch<float>(step.result.numel());
      step.compute(call, step.node, memory, out);
      if (step.then_relu) std::transform(out, out + step.result.numel(), out, relu);
    }
  }

 private:
  using Compute = void (*)(const Call&, const Node&, const Memory&, float* out);

  struct Step {
    Compute compute;
    Node node;
    TensorView result;
    bool then_relu = false;
  };

  static Compute function_for(const Node& node) {
    if (node.op() == "aten::convolution") return convolution;
    if (node.op() == "aten::linear") return linear;
    if (node.op() == "aten::add.Tensor") return add;
    return node.op() == "aten::relu" ? activation<relu> : activation<gelu>;
  }

  const Graph& graph_;
  std::vector<Step> steps_;
};

class Compiler final : public GraphCompiler {
 public:
  /// Other plugins get the nodes that this gives a reason for. `opmux inspect` shows it.
  std::string why_unsupported(const Node& node) const override {
    if (node.op() == "aten::convolution") {
      const schema::convolution args{node};
      if (args.transposed || args.input.rank() != 4) return "it takes only plain 2-D convolutions";
    } else if (node.op() == "aten::linear") {
      const schema::linear args{node};
      if (args.weight.rank() != 2 ||
          (args.bias && args.bias.sizes() != IntList{args.weight.size(0)}))
        return "it takes only a matrix of weights, and one bias for each column";
    } else if (node.op() == "aten::add.Tensor") {
      const schema::add_Tensor args{node};
      if (args.self.sizes() != args.other.sizes() || args.alpha != 1)
        return "it takes only a plain sum of two tensors of one shape";
    } else if (node.op() == "aten::gelu" && schema::gelu{node}.approximate != "none") {
      return "it has only the exact GELU";
    }
    return {};
  }

  std::unique_ptr<CompiledGraph> compile(const Graph& graph) const override {
    return std::make_unique<Program>(graph);
  }
};

void setup(Registry& registry) {
  // `opmux ops` lists the names, and `opmux ops --op NAME` says what a node's arguments are.
  provide_graphs(registry, std::make_shared<Compiler>(),
                 {.ops = {{"aten::convolution", DType::Float32},
                          {"aten::linear", DType::Float32},
                          {"aten::add.Tensor", DType::Float32},
                          {"aten::relu", DType::Float32},
                          {"aten::gelu", DType::Float32}}});
}

}  // namespace

OPMUX_PLUGIN("acme", "0.1", OPMUX_DEFAULT_PRIORITY, setup)
