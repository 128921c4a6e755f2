// Convolutions. They run channels-last, on weights in oneDNN's own layout: forced to any other, it
// falls back to a path several times slower.
#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "bfloat16.hpp"
#include "epilogue.hpp"
#include "fork_gate.hpp"
#include "plan_cache.hpp"
#include "primitive.hpp"

namespace opmux::onednn {
namespace {

enum Argument : std::uint8_t {
  Input,
  Weight,
  Bias,
  Stride,
  Padding,
  Dilation,
  Transposed,
  OutputPadding,
  Groups
};

/// What opmux::fused_convolution has after the dilation instead.
enum FusedArgument : std::uint8_t { FusedGroups = Dilation + 1, Residual, Activation };

/// A call of either op.
struct ConvolutionCall : Call {
  ConvolutionCall(const Call& call, bool is_fused)
      : Call(call),
        groups(integer(is_fused ? int{FusedGroups} : Groups)),
        transposed(!is_fused && flag(Transposed)),
        epilogue(is_fused ? Epilogue::of(tensor(Residual), string(Activation)) : Epilogue()) {}

  int64_t groups;
  bool transposed;
  std::optional<Epilogue> epilogue;
};

memory::dims dense_strides(IntList sizes, bool channels_last) {
  memory::dims strides(static_cast<std::size_t>(sizes.size()), 1);
  int64_t extent = channels_last ? sizes[1] : 1;
  for (int64_t dim = sizes.size(); dim-- > 0;) {
    if (channels_last && dim == 1) continue;
    strides[static_cast<std::size_t>(dim)] = extent;
    extent *= sizes[dim];
  }
  return strides;
}

bool is_channels_last(TensorView tensor) {
  const memory::dims strides = dense_strides(tensor.sizes(), true);
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.size(dim) > 1 && tensor.stride(dim) != strides[static_cast<std::size_t>(dim)])
      return false;
  }
  return true;
}

bool is_plain(TensorView tensor) { return tensor.is_contiguous() || is_channels_last(tensor); }

memory::desc image_layout(TensorView image, bool channels_last) {
  return {dims_of(image.sizes()), type_of(image.dtype()),
          dense_strides(image.sizes(), channels_last)};
}

/// oneDNN wants [group][output channel][input channel]..., transposed or not.
memory::desc weight_layout(const ConvolutionCall& call, TensorView weight) {
  memory::dims sizes = dims_of(weight.sizes());
  memory::dims strides = dense_strides(weight.sizes(), is_channels_last(weight));
  const int64_t groups = call.groups;
  sizes[0] /= groups;
  const int64_t group_stride = sizes[0] * strides[0];
  if (call.transposed) {
    std::swap(sizes[0], sizes[1]);
    std::swap(strides[0], strides[1]);
  }
  if (groups > 1) {
    sizes.insert(sizes.begin(), groups);
    strides.insert(strides.begin(), group_stride);
  }
  return {sizes, type_of(weight.dtype()), strides};
}

/// The part of a transposed convolution's output padding that its input reaches. oneDNN takes less
/// than a stride beyond that.
int64_t reached_padding(const ConvolutionCall& call, int64_t dim) {
  if (!call.transposed) return 0;
  return std::min(call.ints(OutputPadding)[dim],
                  call.ints(Padding)[dim] + call.ints(Stride)[dim] - 1);
}

struct Plan {
  Step convolution;
  Relayout input;
  Relayout weight;
  Relayout output;
  memory::desc bias;
};

std::shared_ptr<const Plan> make_plan(const dnnl::engine& engine, const ConvolutionCall& call,
                                      TensorView input, TensorView weight, TensorView output) {
  const memory::data_type type = type_of(input.dtype());
  const memory::desc source = image_layout(input, true);
  const memory::desc destination = image_layout(output, true);
  const memory::desc given_weight = weight_layout(call, weight);
  const memory::desc any_weight(given_weight.get_dims(), type, memory::format_tag::any);
  const memory::desc bias =
      call.has(Bias) ? memory::desc({output.size(1)}, type, memory::format_tag::a) : memory::desc();
  const memory::dims before = dims_of(call.ints(Padding));
  memory::dims after = before;
  memory::dims gaps = dims_of(call.ints(Dilation));
  for (std::size_t dim = 0; dim < gaps.size(); ++dim) {
    --gaps[dim];
    after[dim] -= reached_padding(call, static_cast<int64_t>(dim));
  }
  const auto describe = [&]<class Primitive>(dnnl::algorithm algorithm) -> dnnl::primitive_desc {
    return typename Primitive::primitive_desc(
        engine, dnnl::prop_kind::forward_inference, algorithm, source, any_weight, bias,
        destination, dims_of(call.ints(Stride)), gaps, before, after, common_attributes());
  };
  const dnnl::primitive_desc description =
      call.transposed
          ? describe.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
          : describe.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
  return std::make_shared<const Plan>(Plan{
      Step(description),
      {engine, image_layout(input, is_channels_last(input)), source, Relayout::Role::Input},
      {engine, given_weight, description.weights_desc(0), Relayout::Role::Input},
      {engine, image_layout(output, is_channels_last(output)), destination, Relayout::Role::Output},
      bias});
}

PlanKey key_of(const ConvolutionCall& call, TensorView input, TensorView weight,
               TensorView output) {
  PlanKey key{call.threads(), static_cast<int64_t>(input.dtype()), call.groups,
              call.transposed ? 1 : 0, call.has(Bias) ? 1 : 0};
  for (const TensorView tensor : {input, weight, output}) {
    key.push_back(is_channels_last(tensor) ? 1 : 0);
    key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  const auto add = [&](IntList list) { key.insert(key.end(), list.begin(), list.end()); };
  for (const int list : {Stride, Padding, Dilation}) add(call.ints(list));
  if (call.transposed) add(call.ints(OutputPadding));
  return key;
}

struct State {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  PlanCache<Plan> plans{};
};

void fill_with_bias(const Call& call) {
  const TensorView output = call.output();
  Dims sizes = Dims::filled(output.rank(), 1);
  Dims strides = Dims::filled(output.rank(), 0);
  float zero = 0;
  const opmux_tensor no_bias{&zero, nullptr, nullptr, 1, 0, OPMUX_FLOAT32, output.raw()->device, 0};
  const TensorView bias = call.has(Bias) ? call.tensor(Bias) : &no_bias;
  sizes[1] = bias.numel();
  strides[1] = bias.stride(0);
  copy(call, output, SubView(bias, sizes, strides).at(0));
}

Status convolution(State& state, const ConvolutionCall& call) {
  const ForkGate no_fork;
  if (!call.epilogue) return call.unsupported("of the activations it has only relu and relu6");
  for (const int list : {Stride, Padding, Dilation}) {
    // oneDNN holds these in 32 bits, and multiplies them.
    constexpr int64_t kLargest = 1 << 14;
    if (std::ranges::max(call.ints(list)) > kLargest)
      return call.unsupported("a stride, padding or dilation is too large");
  }
  const bool in_bfloat16 = may_stay_in_bfloat16(call, Input, call.tensor(Bias));
  const DType dtype = in_bfloat16 ? DType::BFloat16 : DType::Float32;
  Staged input(call, call.tensor(Input), dtype, is_plain(call.tensor(Input)));
  Staged weight(call, call.tensor(Weight), dtype, is_plain(call.tensor(Weight)));
  Dims reached = call.output().sizes();
  for (int64_t dim = 2; dim < reached.size() && call.transposed; ++dim) {
    reached[dim] -= call.ints(OutputPadding)[dim - 2] - reached_padding(call, dim - 2);
    if (reached[dim] <= 0) return call.unsupported("the output is all padding");
  }
  SubView part(call.output(), reached, call.output().strides());
  Staged output(call, part.at(0), dtype, is_plain(part.at(0)));
  const ThreadBudget budget(call);
  const auto plan = state.plans.find_or_make(
      key_of(call, input.view(), weight.view(), output.view()),
      [&] { return make_plan(state.engine, call, input.view(), weight.view(), output.view()); });
  if (!plan) return call.unsupported("oneDNN has no kernel for this geometry");

  if (reached != call.output().sizes()) fill_with_bias(call);
  Execution execution{call, state.engine};
  const Held weights =
      plan->weight.read_weights(execution, Weight, weight, call.transposed ? 1 : 0);
  const memory result = plan->output.room(execution, output);
  Operands operands{{DNNL_ARG_SRC, plan->input.read(execution, input)},
                    {DNNL_ARG_WEIGHTS, weights.operand},
                    {DNNL_ARG_DST, result}};
  if (call.has(Bias)) {
    Staged bias(call, call.tensor(Bias), dtype, call.tensor(Bias).is_contiguous());
    operands.emplace(DNNL_ARG_BIAS, execution.at(plan->bias, bias.read()));
  }
  plan->convolution.run(execution, std::move(operands));
  plan->output.write(execution, result, output);
  call.epilogue->apply(call);
  return Status::Ok;
}

}  // namespace

void register_convolution(Registry& registry) {
  const auto state = std::make_shared<State>();
  registry.add("aten::convolution", kSingleOrHalf, kTakesStrides,
               [state](const Call& call) { return convolution(*state, {call, false}); });
  registry.add("opmux::fused_convolution", kSingleOrHalf, kTakesStrides,
               [state](const Call& call) { return convolution(*state, {call, true}); });
}

}  // namespace opmux::onednn
