// Convolutions. They run channels-last, on weights in oneDNN's own layout: forced to any other, it
// falls back to a path several times slower.
#include <algorithm>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "bfloat16.hpp"
#include "epilogue.hpp"
#include "fork_gate.hpp"
#include "limits.hpp"
#include "plan_cache.hpp"
#include "primitive.hpp"
#include "quantized.hpp"

namespace opmux::onednn {
namespace {

/// A call of a plain, a fused or a quantised convolution, with the arguments of any of them.
struct ConvolutionCall : Call {
  template <class Args>
  ConvolutionCall(const Call& call, const Args& args)
      : Call(call),
        input(args.input),
        weight(args.weight),
        weight_position(args.kWeight),
        stride(args.stride),
        padding(args.padding),
        dilation(args.dilation),
        groups(args.groups) {
    if constexpr (std::is_same_v<Args, schema::convolution>) {
      bias = args.bias;
      transposed = args.transposed;
      output_padding = args.output_padding;
    } else if constexpr (std::is_same_v<Args, schema::opmux_fused_convolution>) {
      bias = args.bias;
      epilogue = Epilogue::of(args.residual, args.activation);
    } else if (args.input_zero_point) {
      zero_point = *args.input_zero_point.template data<std::int32_t>();
    }
  }

  TensorView input;
  TensorView weight;
  int weight_position;
  TensorView bias;              ///< None where the plugin adds it itself
  std::int32_t zero_point = 0;  ///< of a quantised input
  IntList stride;
  IntList padding;
  IntList dilation;
  int64_t groups;
  bool transposed = false;
  IntList output_padding;
  std::optional<Epilogue> epilogue = Epilogue();  ///< empty if the plugin lacks the activation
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

bool has_dense_layout(TensorView tensor) {
  return tensor.is_contiguous() || is_channels_last(tensor);
}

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

/// How much of a transposed convolution's output padding oneDNN computes: what the input reaches,
/// and less than one stride beyond that. `fill_with_bias` writes the rest.
int64_t reached_padding(const ConvolutionCall& call, int64_t dim) {
  if (!call.transposed) return 0;
  return std::min(call.output_padding[dim], call.padding[dim] + call.stride[dim] - 1);
}

struct Plan {
  Primitive convolution;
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
  const memory::desc any_weight(given_weight.get_dims(), type_of(weight.dtype()),
                                memory::format_tag::any);
  const memory::desc bias =
      call.bias ? memory::desc({output.size(1)}, type, memory::format_tag::a) : memory::desc();
  const memory::dims before = dims_of(call.padding);
  memory::dims after = before;
  // oneDNN counts a dilation as the gap between taps, so no dilation is 0.
  memory::dims gaps = dims_of(call.dilation);
  for (std::size_t dim = 0; dim < gaps.size(); ++dim) {
    --gaps[dim];
    after[dim] -= reached_padding(call, static_cast<int64_t>(dim));
  }
  dnnl::primitive_attr attributes = common_attributes();
  if (call.zero_point != 0) attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
  const auto describe = [&]<class Forward>(dnnl::algorithm algorithm) -> dnnl::primitive_desc {
    return typename Forward::primitive_desc(engine, dnnl::prop_kind::forward_inference, algorithm,
                                            source, any_weight, bias, destination,
                                            dims_of(call.stride), gaps, before, after, attributes);
  };
  const dnnl::primitive_desc description =
      call.transposed
          ? describe.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
          : describe.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
  return std::make_shared<const Plan>(Plan{
      Primitive(description),
      {engine, image_layout(input, is_channels_last(input)), source, Relayout::Role::Input},
      {engine, given_weight, description.weights_desc(0), Relayout::Role::Input},
      {engine, image_layout(output, is_channels_last(output)), destination, Relayout::Role::Output},
      bias});
}

PlanKey key_of(const ConvolutionCall& call, TensorView input, TensorView weight,
               TensorView output) {
  PlanKey key{call.threads(),    static_cast<int64_t>(input.dtype()),
              call.groups,       call.transposed ? 1 : 0,
              call.bias ? 1 : 0, call.zero_point != 0 ? 1 : 0};
  for (const TensorView tensor : {input, weight, output}) {
    key.push_back(is_channels_last(tensor) ? 1 : 0);
    key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  const auto add = [&](IntList list) { key.insert(key.end(), list.begin(), list.end()); };
  for (const IntList list : {call.stride, call.padding, call.dilation}) add(list);
  if (call.transposed) add(call.output_padding);
  return key;
}

struct State {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  PlanCache<Plan> plans{};
};

void fill_with_bias(const ConvolutionCall& call) {
  const TensorView output = call.output();
  Dims sizes = Dims::filled(output.rank(), 1);
  Dims strides = Dims::filled(output.rank(), 0);
  float zero = 0;
  const opmux_tensor no_bias = scalar_tensor(zero);
  const TensorView bias = call.bias ? call.bias : &no_bias;
  sizes[1] = bias.numel();
  strides[1] = bias.stride(0);
  copy(call, output, SubView(bias, sizes, strides).at(0));
}

/// Computes `output`, which is all of the call's or what the input reaches of it.
Status convolve(State& state, const ConvolutionCall& call, DType input_dtype, DType weight_dtype,
                StagedTensor& output) {
  StagedTensor input(call, call.input, input_dtype, has_dense_layout(call.input));
  StagedTensor weight(call, call.weight, weight_dtype, has_dense_layout(call.weight));
  const ThreadBudget budget(call.threads());
  const auto plan = state.plans.find_or_make(
      key_of(call, input.view(), weight.view(), output.view()),
      [&] { return make_plan(state.engine, call, input.view(), weight.view(), output.view()); });
  if (!plan) return call.unsupported("oneDNN has no kernel for this geometry");

  if (output.view().sizes() != call.output().sizes()) fill_with_bias(call);
  Execution execution{call, state.engine};
  const PackedWeights weights = plan->weight.read_weights(
      execution, call.weight_position, weight,
      {static_cast<int64_t>(input_dtype), call.zero_point != 0 ? 1 : 0, call.transposed ? 1 : 0});
  const memory result = plan->output.allocate(execution, output);
  Operands operands{{DNNL_ARG_SRC, plan->input.read(execution, input)},
                    {DNNL_ARG_WEIGHTS, weights.operand},
                    {DNNL_ARG_DST, result}};
  if (call.bias) {
    StagedTensor bias(call, call.bias, input_dtype, call.bias.is_contiguous());
    operands.emplace(DNNL_ARG_BIAS, execution.wrap(plan->bias, bias.read()));
  }
  std::int32_t zero_point = call.zero_point;
  if (zero_point != 0) {
    operands.emplace(
        DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC,
        execution.wrap({{1}, memory::data_type::s32, memory::format_tag::a}, &zero_point));
  }
  plan->convolution.run(execution, std::move(operands));
  plan->output.write(execution, result, output);
  return Status::Ok;
}

/// For some of these, oneDNN 3.13's AVX-512 kernels for bfloat16 and for bytes give wrong sums.
bool is_flat_volume(TensorView input) { return input.rank() == 5 && input.size(2) == 1; }

Status convolution(State& state, const ConvolutionCall& call) {
  const ForkGate no_fork;
  if (!call.epilogue) return call.unsupported("of the activations it has only relu and relu6");
  if (const char* reason = why_geometry_is_unsupported(call)) return call.unsupported(reason);
  const bool in_bfloat16 =
      !is_flat_volume(call.input) &&
      may_stay_in_bfloat16(call, schema::convolution::kInput, call.weight_position, call.bias);
  const DType dtype = in_bfloat16 ? DType::BFloat16 : DType::Float32;
  Dims reached = call.output().sizes();
  for (int64_t dim = 2; dim < reached.size() && call.transposed; ++dim) {
    reached[dim] -= call.output_padding[dim - 2] - reached_padding(call, dim - 2);
    if (reached[dim] <= 0) return call.unsupported("the output is all padding");
  }
  SubView part(call.output(), reached, call.output().strides());
  StagedTensor output(call, part.at(0), dtype, has_dense_layout(part.at(0)));
  const Status status = convolve(state, call, dtype, dtype, output);
  if (status == Status::Ok) call.epilogue->apply(call);
  return status;
}

Status quantized_convolution(State& state, const Call& plain_call) {
  const ForkGate no_fork;
  const schema::opmux_quantized_convolution args{plain_call};
  const ConvolutionCall call(plain_call, args);
  const QuantizedLayer layer(args);
  for (const char* reason : {layer.why_unsupported(call), why_geometry_is_unsupported(call),
                             why_int8_is_unreliable(call)}) {
    if (reason != nullptr) return call.unsupported(reason);
  }
  if (is_flat_volume(call.input)) return call.unsupported("the volume has a depth of 1");
  if (!is_value_of(call.dtype(), call.zero_point))
    return call.unsupported("the input's zero point is not a value of its dtype");
  const memory::dims strides = dense_strides(call.output().sizes(), true);
  auto* const sums = call.scratch<std::int32_t>(call.output().numel());
  const opmux_tensor image = integer_sums(call, sums, call.output().sizes(), strides);
  StagedTensor output(call, &image, DType::Int32, true);
  const Status status = convolve(state, call, call.dtype(), DType::Int8, output);
  if (status == Status::Ok) layer.finish(call, sums, 1);
  return status;
}

}  // namespace

void register_convolution(Registry& registry) {
  const auto state = std::make_shared<State>();
  registry.add("aten::convolution", kSingleOrHalf, kTakesStrides, [state](const Call& call) {
    return convolution(*state, {call, schema::convolution{call}});
  });
  registry.add("opmux::fused_convolution", kSingleOrHalf, kTakesStrides, [state](const Call& call) {
    return convolution(*state, {call, schema::opmux_fused_convolution{call}});
  });
  if (!has_vnni()) return;
  registry.add("opmux::quantized_convolution", kBytes, kTakesStrides,
               [state](const Call& call) { return quantized_convolution(*state, call); });
}

}  // namespace opmux::onednn
