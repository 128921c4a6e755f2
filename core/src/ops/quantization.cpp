// The ops that PT2E quantisation puts in a graph: a scale for a tensor, a channel, a token or a
// group. Their parts round where PyTorch's do, so the results are the same bit for bit.
#include "rules/quantization.hpp"

#include <limits>

#include "rules/restride.hpp"

namespace opmux {
namespace {

/// The position of every op's input.
constexpr int kInput = 0;

template <class Args>
QuantizedRange range_of(const Args& args) {
  return QuantizedRange{args.quant_min, args.quant_max}.within(args.dtype);
}

void require_one_element(const OpArguments& call, Positions positions) {
  for (const int index : positions) {
    require(call.tensor(index).numel() == 1, call.name(index),
            " must have one element, but has shape ", call.tensor(index).sizes());
  }
}

/// The tensor at `index`, which has one element, without its dims.
Term single(const Parts& call, int index, DType dtype) {
  return Term(call, view_with(call.handle(index), {}, {})).to(dtype);
}

constexpr Contract kQuantizeContract{
    .given =
        "The output has input's shape and the given dtype, which holds quant_min and quant_max. An "
        "element is round(input * float32(1 / scale)) + zero_point, clamped to those two, all in "
        "float32. Ties round to even, and a NaN gives 0. A scale or a zero_point that is a tensor "
        "has one element, in any dtype; scales and zero_points have one for each index of axis."};

template <class Args>
void output_quantized(Check& call, const Args& args) {
  call.route_as(args.input.dtype());
  range_of(args);
  call.output_like(args.dtype, args.input);
}

void check_quantize(Check& call) {
  const schema::quantized_decomposed_quantize_per_tensor args{call};
  require(args.scale != 0, "scale must not be 0");
  output_quantized(call, args);
}

Term quantize(const Operands& operands) {
  const schema::quantized_decomposed_quantize_per_tensor args{operands.call()};
  return range_of(args).clamp(rounded(operands[kInput] * (1 / args.scale)) + args.zero_point);
}

void check_quantize_by_tensors(Check& call) {
  const schema::quantized_decomposed_quantize_per_tensor_tensor args{call};
  require_one_element(call, {args.kScale, args.kZeroPoint});
  output_quantized(call, args);
}

/// Serves both overloads whose scale is a tensor.
Term unclamped_by_tensors(const Parts& call) {
  using Args = schema::quantized_decomposed_quantize_per_tensor_tensor;
  const Term reciprocal = single(call, Args::kScale, DType::Float64).apply<"aten::reciprocal">();
  return rounded(Term(call, kInput).widened() * reciprocal.to(DType::Float32)) +
         single(call, Args::kZeroPoint, DType::Float32);
}

Term quantize_by_tensors(const Operands& operands) {
  const schema::quantized_decomposed_quantize_per_tensor_tensor args{operands.call()};
  return range_of(args).clamp(unclamped_by_tensors(operands.call()));
}

void quantize_by_tensor_range(Parts& call) {
  const schema::quantized_decomposed_quantize_per_tensor_tensor2 args{call};
  call.require_supported(args.input.dtype());
  require_dtype("dtype", args.dtype, kQuantized);
  require_one_element(call, {args.kScale, args.kZeroPoint, args.kQuantMin, args.kQuantMax});
  const Term clamped = unclamped_by_tensors(call).clamp(
      single(call, args.kQuantMin, DType::Float32), single(call, args.kQuantMax, DType::Float32));
  call.result(clamped.to(args.dtype));
}

constexpr Contract kDequantizeContract{
    .given =
        "The output has input's shape, and out_dtype, or float32 for None. An element is (input - "
        "zero_point) * scale. quant_min and quant_max are to be ignored. A scale or a zero_point "
        "that is a tensor has one element, in any dtype; scales and zero_points, which may be "
        "None, have one for each index of axis."};

template <class Args>
void output_dequantized(Check& call, const Args& args) {
  require(args.input.dtype() == args.dtype, "dtype is ", args.dtype, ", but the input is ",
          args.input.dtype());
  call.route_as(args.dtype);
  const DType dtype = args.out_dtype.value_or(DType::Float32);
  require_dtype("out_dtype", dtype, kFloats);
  call.output_like(dtype, args.input);
}

void check_dequantize(Check& call) {
  output_dequantized(call, schema::quantized_decomposed_dequantize_per_tensor{call});
}

Term dequantize(const Operands& operands) {
  const schema::quantized_decomposed_dequantize_per_tensor args{operands.call()};
  const Term values = operands.exact(kInput).to(args.out_dtype.value_or(DType::Float32));
  return (values - args.zero_point) * args.scale;
}

template <class Args>
void check_dequantize_by_tensors(Check& call) {
  const Args args{call};
  require_one_element(call, {args.kScale, args.kZeroPoint});
  output_dequantized(call, args);
}

template <class Args>
Term dequantize_by_tensors(const Operands& operands) {
  const Parts& call = operands.call();
  const Args args{call};
  const DType dtype = args.out_dtype.value_or(DType::Float32);
  const Term values = operands.exact(kInput).to(dtype) - single(call, args.kZeroPoint, dtype);
  // The product takes a single factor in float32's precision only beside a tensor that has dims.
  const Term rows = values.unsqueeze(0);
  return (rows * single(call, args.kScale, compute_dtype(dtype))).squeeze(0);
}

/// The shape in which a value for each channel broadcasts to the input.
template <class Args>
Dims channel_shape(const Args& args) {
  require(args.input.rank() > 0, "the input must have at least one dim");
  const int64_t axis = wrap_dim(args.axis, args.input.rank());
  const int64_t channels = args.input.size(axis);
  require(args.scales.rank() > 0 && args.scales.size(0) == args.scales.numel() &&
              args.scales.numel() == channels &&
              (!args.zero_points || args.zero_points.numel() == channels),
          "scales and zero_points must have one value for each of the ", channels, " channels");
  Dims shape = Dims::filled(args.input.rank(), 1);
  shape[axis] = channels;
  return shape;
}

Term reshaped(const Parts& call, int index, IntList shape) {
  return Term(call, index).reshape(shape);
}

void check_quantize_per_channel(Check& call) {
  const schema::quantized_decomposed_quantize_per_channel args{call};
  channel_shape(args);
  output_quantized(call, args);
}

Term quantize_per_channel(const Operands& operands) {
  const Parts& call = operands.call();
  const schema::quantized_decomposed_quantize_per_channel args{call};
  const Dims shape = channel_shape(args);
  const Term steps = in_steps_of(operands[kInput], reshaped(call, args.kScales, shape));
  return range_of(args).clamp(rounded(steps) + reshaped(call, args.kZeroPoints, shape));
}

void check_dequantize_per_channel(Check& call) {
  const schema::quantized_decomposed_dequantize_per_channel args{call};
  channel_shape(args);
  output_dequantized(call, args);
}

Term dequantize_per_channel(const Operands& operands) {
  const Parts& call = operands.call();
  const schema::quantized_decomposed_dequantize_per_channel args{call};
  const Dims shape = channel_shape(args);
  Term values = operands.exact(kInput);
  if (args.zero_points) values = values - reshaped(call, args.kZeroPoints, shape);
  return values * reshaped(call, args.kScales, shape);
}

/// The ops for tokens and groups add the zero point before they round.
template <class Args>
Term quantize_rounding_last(const Args& args, const Term& values, const Term& scales,
                            const Term& zero_points) {
  return range_of(args).clamp(rounded(in_steps_of(values, scales) + zero_points)).to(args.dtype);
}

void quantize_per_token(Parts& call) {
  const schema::quantized_decomposed_quantize_per_token args{call};
  call.require_supported(args.input.dtype());
  require(args.input.rank() > 0, "the input must have at least one dim");
  const int64_t tokens = checked_numel(args.input.sizes().first(args.input.rank() - 1));
  require(args.scales.numel() == tokens && args.zero_points.numel() == tokens,
          "scales and zero_points must have one value for each of the ", tokens, " tokens");
  call.result(
      quantize_rounding_last(args, {call, kInput}, {call, args.kScales}, {call, args.kZeroPoints}));
}

void dequantize_per_token(Parts& call) {
  const schema::quantized_decomposed_dequantize_per_token args{call};
  call.require_supported(args.input.dtype());
  const Term values = (Term(call, kInput) - args.zero_points) * args.scales;
  call.result(values.to(args.output_dtype));
}

/// The input with one group in each row.
template <class Args>
Term in_groups(const Parts& call, const Args& args) {
  call.require_supported(args.input.dtype());
  call.require_rank(kInput, 2);
  const int64_t width = args.input.size(1);
  require(args.group_size > 1, "group_size must be more than 1, but is ", args.group_size);
  const bool is_one_group = args.scales.rank() > 0 && args.scales.size(-1) == 1;
  const int64_t size = is_one_group ? std::min(args.group_size, width) : args.group_size;
  require(size > 0 && width % size == 0, "groups of ", size, " do not divide rows of ", width);
  return reshaped(call, kInput, {-1, size});
}

void quantize_per_group(Parts& call) {
  const schema::quantized_decomposed_quantize_per_channel_group args{call};
  const Term groups =
      quantize_rounding_last(args, in_groups(call, args), reshaped(call, args.kScales, {-1, 1}),
                             reshaped(call, args.kZeroPoints, {-1, 1}));
  call.result(groups.reshape(args.input.sizes()));
}

void dequantize_per_group(Parts& call) {
  const schema::quantized_decomposed_dequantize_per_channel_group args{call};
  Term groups = in_groups(call, args);
  if (args.zero_points) groups = groups - reshaped(call, args.kZeroPoints, {-1, 1});
  groups = groups * reshaped(call, args.kScales, {-1, 1});
  call.result(groups.reshape(args.input.sizes()).to(args.output_dtype));
}

constexpr Contract kChooseContract{
    .given =
        "input is not empty, and quant_min <= 0 <= quant_max. The outputs are a float64 scale and "
        "an int64 zero point, each of shape [1]. With low and high for the input's extremes, "
        "widened to include 0, the scale is (high - low) / (quant_max - quant_min), in input's "
        "dtype, and at least float32(eps). The zero point is quant_min - round(low / scale), in "
        "float32, clamped to the range. The symmetric op takes 2 * max(high, -low) for high - low, "
        "and its zero point is 128 for uint8 and otherwise 0. A NaN makes the scale NaN."};

void check_choose(Check& call) {
  const schema::quantized_decomposed_choose_qparams_tensor args{call};
  call.route_as(args.input.dtype());
  require_dtype("dtype", args.dtype, kQuantized);
  require(args.input.numel() > 0, "the input must not be empty");
  const QuantizedRange range = QuantizedRange{args.quant_min, args.quant_max}.within(DType::Int32);
  require(range.low <= 0 && range.high >= 0 && range.low < range.high, "the quantised range [",
          range.low, ", ", range.high, "] must hold 0 and another value");
  call.output(DType::Float64, {1});
  call.output(DType::Int64, {1});
}

template <bool Symmetric>
void choose(Parts& call) {
  const schema::quantized_decomposed_choose_qparams_tensor args{call};
  const QuantizedRange range{args.quant_min, args.quant_max};
  const auto [low, high] =
      extremes_with_zero({call, flattened(call, call.handle(kInput))}, {0}, true);
  const Term width =
      Symmetric ? high.maximum(-low) / (range.steps() / 2) : (high - low) / range.steps();
  const Term scale = width.widened().apply<"aten::clamp">(args.eps);
  call.result(scale.to(DType::Float64));
  if (Symmetric) {
    const int middle = args.dtype == DType::UInt8 ? 128 : 0;
    return call.result(call.call<"aten::full">(IntList{1}, middle, DType::Int64));
  }
  const Term offset = rounded(low.widened() / scale).to(DType::Int32);
  call.result(range.clamp(-offset + range.low).to(DType::Int64));
}

void choose_symmetric_per_token(Parts& call) {
  const schema::quantized_decomposed_choose_qparams_per_token args{call};
  call.require_supported(args.input.dtype());
  require_dtype("dtype", args.dtype, DType::Int8);
  Term largest = Term(call, kInput).abs().amax({-1}, true);
  if (largest->dtype() == DType::Float16) largest = largest.widened();
  const Term scales = largest.apply<"aten::clamp">(1e-5) / 127;
  call.result(scales);
  call.result(scales.apply<"aten::zeros_like">());
}

/// The range is int8's, whatever the dtype. The zero point comes from the end that is nearer to it.
void choose_asymmetric_per_token(Parts& call) {
  call.require_supported(call.tensor(kInput).dtype());
  const QuantizedRange range = QuantizedRange::of(DType::Int8);
  const auto [low, high] = extremes_with_zero({call, kInput}, {-1}, true);
  const Term scale =
      ((high - low) / range.steps()).apply<"aten::clamp">(std::numeric_limits<float>::epsilon());
  const Term below = low / scale;
  const Term above = high / scale;
  const Term zero_point = ((below + range.low) + (above + range.high))
                              .gt(0)
                              .select(-below + range.low, -above + range.high);
  call.result(scale.to(DType::Float64));
  call.result(rounded(range.clamp(zero_point)).to(DType::Int64));
}

/// The contract describes what the rule has checked, so an op without a rule has none.
OpDef& define(OpTable& ops, const char* schema, const char* main_part, DTypeSet dtypes, Body body,
              Rule rule, const Contract& contract) {
  OpDef& op = ops.composite(text("quantized_decomposed::", schema), {main_part}, body);
  op.checked_by(rule, dtypes).unnamed_out();
  return rule == nullptr ? op : op.contract(contract);
}

void define_quantize(OpTable& ops) {
  const auto add = [&](const char* schema, Body body, Rule rule) {
    define(ops, schema, "aten::round", kUnquantized, body, rule, kQuantizeContract);
  };
  add("quantize_per_tensor(Tensor input, float scale, int zero_point, int quant_min, "
      "int quant_max, ScalarType dtype) -> Tensor",
      computed_by<quantize>, check_quantize);
  add("quantize_per_tensor.tensor(Tensor input, Tensor scale, Tensor zero_point, int quant_min, "
      "int quant_max, ScalarType dtype) -> Tensor",
      computed_by<quantize_by_tensors>, check_quantize_by_tensors);
  add("quantize_per_tensor.tensor2(Tensor input, Tensor scale, Tensor zero_point, "
      "Tensor quant_min, Tensor quant_max, ScalarType dtype) -> Tensor",
      quantize_by_tensor_range, nullptr);
  add("quantize_per_channel(Tensor input, Tensor scales, Tensor zero_points, int axis, "
      "int quant_min, int quant_max, ScalarType dtype) -> Tensor",
      computed_by<quantize_per_channel>, check_quantize_per_channel);
  add("quantize_per_token(Tensor input, Tensor scales, Tensor zero_points, int quant_min, "
      "int quant_max, ScalarType dtype) -> Tensor",
      quantize_per_token, nullptr);
  add("quantize_per_channel_group(Tensor input, Tensor scales, Tensor zero_points, "
      "int quant_min, int quant_max, ScalarType dtype, int group_size) -> Tensor",
      quantize_per_group, nullptr);
}

void define_dequantize(OpTable& ops) {
  using ByTensors = schema::quantized_decomposed_dequantize_per_tensor_tensor;
  using ByTensorRange = schema::quantized_decomposed_dequantize_per_tensor_tensor2;
  const auto add = [&](const char* schema, Body body, Rule rule) {
    define(ops, schema, "aten::mul.Tensor", kQuantized, body, rule, kDequantizeContract)
        .float_parts();
  };
  add("dequantize_per_tensor(Tensor input, float scale, int zero_point, int quant_min, "
      "int quant_max, ScalarType dtype, *, ScalarType? out_dtype=None) -> Tensor",
      computed_by<dequantize>, check_dequantize);
  add("dequantize_per_tensor.tensor(Tensor input, Tensor scale, Tensor zero_point, "
      "int quant_min, int quant_max, ScalarType dtype, *, ScalarType? out_dtype=None) -> Tensor",
      computed_by<dequantize_by_tensors<ByTensors>>, check_dequantize_by_tensors<ByTensors>);
  add("dequantize_per_tensor.tensor2(Tensor input, Tensor scale, Tensor zero_point, "
      "Tensor quant_min, Tensor quant_max, ScalarType dtype, *, ScalarType? out_dtype=None) -> "
      "Tensor",
      computed_by<dequantize_by_tensors<ByTensorRange>>,
      check_dequantize_by_tensors<ByTensorRange>);
  add("dequantize_per_channel(Tensor input, Tensor scales, Tensor? zero_points, int axis, "
      "int quant_min, int quant_max, ScalarType dtype, *, ScalarType? out_dtype=None) -> Tensor",
      computed_by<dequantize_per_channel>, check_dequantize_per_channel);
  add("dequantize_per_token(Tensor input, Tensor scales, Tensor zero_points, int quant_min, "
      "int quant_max, ScalarType dtype, ScalarType output_dtype) -> Tensor",
      dequantize_per_token, nullptr);
  add("dequantize_per_channel_group(Tensor input, Tensor scales, Tensor? zero_points, "
      "int quant_min, int quant_max, ScalarType dtype, int group_size, ScalarType output_dtype) "
      "-> Tensor",
      dequantize_per_group, nullptr);
}

void define_choose(OpTable& ops) {
  const auto add = [&](const char* schema, Body body, Rule rule) {
    define(ops, schema, "aten::amax", kUnquantized, body, rule, kChooseContract);
  };
  add("choose_qparams.tensor(Tensor input, int quant_min, int quant_max, float eps, "
      "ScalarType dtype) -> (Tensor, Tensor)",
      choose<false>, check_choose);
  add("choose_qparams_symmetric.tensor(Tensor input, int quant_min, int quant_max, float eps, "
      "ScalarType dtype) -> (Tensor, Tensor)",
      choose<true>, check_choose);
  add("choose_qparams_per_token(Tensor input, ScalarType dtype) -> (Tensor, Tensor)",
      choose_symmetric_per_token, nullptr);
  add("choose_qparams_per_token_asymmetric(Tensor input, ScalarType dtype) -> (Tensor, Tensor)",
      choose_asymmetric_per_token, nullptr);
  add("_choose_qparams_per_token_asymmetric_impl(Tensor input, ScalarType dtype) -> "
      "(Tensor, Tensor)",
      choose_asymmetric_per_token, nullptr);
}

}  // namespace

void define_quantization(OpTable& ops) {
  define_quantize(ops);
  define_dequantize(ops);
  define_choose(ops);
}

}  // namespace opmux
