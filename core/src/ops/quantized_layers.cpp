// The fused ops that a quantised model is rewritten to. Each stands for dequantising its operands,
// one float op with its epilogue, and perhaps quantising the result.
#include <cstdlib>

#include "ops/epilogue.hpp"
#include "rules/convolution.hpp"
#include "rules/pooling.hpp"
#include "rules/quantization.hpp"
#include "rules/restride.hpp"

namespace opmux {
namespace {

/// Any 8-bit zero point is within it, and a kernel's 16-bit differences cannot overflow.
constexpr int64_t kLargestZeroPoint = 256;
/// What is added to a 4-bit value when it is stored.
constexpr int kInt4Offset = 8;
/// A sum of this many products of bytes fits in int32.
constexpr int64_t kLongestIntegerSum = 65536;

void check_zero_point(const Check& call, int index) {
  const int64_t zero_point = call.integer(index);
  require(zero_point >= -kLargestZeroPoint && zero_point <= kLargestZeroPoint, call.name(index),
          " must be from -256 to 256, but is ", zero_point);
}

template <class Args>
QuantizedRange output_range(const Args& args, DType dtype) {
  if (args.output_range.empty()) return QuantizedRange::of(dtype);
  require(args.output_range.size() == 2, "output_range must be empty or have two values, but is ",
          args.output_range);
  return QuantizedRange{args.output_range[0], args.output_range[1]}.within(dtype);
}

/// Routes the call, checks how the output is quantised, and returns its dtype.
template <class Args>
DType checked_output_dtype(Check& call, const Args& args) {
  const DType dtype = args.out_dtype.value_or(call.route_as(args.input.dtype()));
  require_dtype("out_dtype", dtype, kUnquantized | kBytes);
  if (!kBytes.contains(dtype)) return dtype;
  require(args.output_scale != 0, "output_scale must not be 0");
  check_zero_point(call, args.kOutputZeroPoint);
  const QuantizedRange range = output_range(args, dtype);
  call.set_ints(args.kOutputRange, {range.low, range.high});
  return dtype;
}

template <class Args>
Term quantized_output(const Args& args, const Term& values) {
  const DType dtype = args.out_dtype.value_or(args.input.dtype());
  if (!kBytes.contains(dtype)) return values;
  const QuantizedRange range = output_range(args, dtype);
  return values.apply<"quantized_decomposed::quantize_per_tensor">(
      args.output_scale, args.output_zero_point, range.low, range.high, dtype);
}

Term dequantized(const Term& values, double scale, int64_t zero_point) {
  if (!kBytes.contains(values->dtype())) return values.widened();
  const QuantizedRange range = QuantizedRange::of(values->dtype());
  return values.apply<"quantized_decomposed::dequantize_per_tensor">(scale, zero_point, range.low,
                                                                     range.high, values->dtype());
}

Term activated(const Term& values, std::string_view activation) {
  if (activation == "none") return values;
  if (activation == "relu") return values.apply<"aten::relu">();
  if (activation == "relu6") return values.apply<"aten::hardtanh">(0, 6);
  if (activation == "silu") return values.apply<"aten::silu">();
  return values.apply<"aten::gelu">(std::string_view(activation == "gelu" ? "none" : "tanh"));
}

/// Checks the weight's scale and zero point, apart from their shape.
template <class Args>
void check_weight_parameters(const Args& args) {
  require_dtype("weight_scale", args.weight_scale.dtype(), kUnquantized);
  if (!args.weight_zero_point) return;
  require(is_integral(args.weight.dtype()), "a weight of 8-bit floats takes no zero point");
  require_dtype("weight_zero_point", args.weight_zero_point.dtype(), DType::Int8);
  require(args.weight_zero_point.sizes() == args.weight_scale.sizes(),
          "weight_zero_point must have weight_scale's shape ", args.weight_scale.sizes(),
          ", but has ", args.weight_zero_point.sizes());
}

/// The number of values in a row of a weight. Each uint8 holds two.
int64_t row_length(TensorView weight) {
  return checked_mul(weight.size(1), weight.dtype() == DType::UInt8 ? 2 : 1);
}

template <class Args>
void check_matrix_weight(const Check& call, const Args& args) {
  call.require_rank(args.kWeight, 2);
  call.require_rank(args.kWeightScale, 2);
  require_dtype("weight", args.weight.dtype(), kBytes | kFloat8s);
  check_weight_parameters(args);
  const int64_t rows = args.weight_scale.size(0);
  const int64_t groups = args.weight_scale.size(1);
  require((rows == 1 || rows == args.weight.size(0)) && groups > 0 &&
              row_length(args.weight) % groups == 0,
          "weight_scale of shape ", args.weight_scale.sizes(), " does not divide ",
          args.weight.size(0), " rows of ", row_length(args.weight), " values into groups");
}

/// A matrix weight's values, in float32. `zero_point` may be undefined.
Term dequantized_rows(const Parts& call, const Tensor& weight, const Tensor& scale,
                      const Tensor& zero_point) {
  const int64_t rows = weight.sizes()[0];
  const int64_t length = row_length(weight.raw());
  const int64_t groups = scale.sizes()[1];
  Term values(call, weight);
  if (weight.dtype() == DType::UInt8) {
    const Tensors halves{values.apply<"aten::bitwise_and.Scalar">(15).tensor(),
                         values.apply<"aten::__rshift__.Scalar">(4).tensor()};
    values = Term(call, call.call<"aten::stack">(TensorList(halves), -1));
    values = values.to(DType::Float32) - kInt4Offset;
  }
  const auto for_groups = [&](const Tensor& parameter) {
    return Term(call, parameter).to(DType::Float32).unsqueeze(-1);
  };
  values = values.to(DType::Float32).reshape({rows, groups, length / groups});
  if (zero_point.defined()) values = values - for_groups(zero_point);
  return (values * for_groups(scale)).reshape({rows, length});
}

/// Checks what a linear layer and a convolution share, once the output has been added. The input
/// has `rows` rows that may each have a scale.
template <class Args>
void check_layer(Check& call, const Args& args, int64_t rows) {
  if (kBytes.contains(args.input.dtype())) {
    require(static_cast<bool>(args.input_scale), "a quantised input needs input_scale");
    for (const int index : {args.kInputScale, args.kInputZeroPoint}) {
      if (!call.has(index)) continue;
      const TensorView given = call.tensor(index);
      require(given.numel() == 1 || given.numel() == rows, call.name(index), " of shape ",
              given.sizes(), " must have one element", rows == 1 ? "" : ", or one for each row");
      require_dtype(call.name(index), given.dtype(),
                    index == args.kInputScale ? kFloats : kIntegers);
      call.cast(index, index == args.kInputScale ? DType::Float32 : DType::Int32);
    }
  } else {
    require(!args.input_scale && !args.input_zero_point,
            "a float input takes no input_scale or input_zero_point");
  }
  if (args.bias) {
    require(args.bias.sizes() == IntList{args.weight.size(0)}, "the bias must have shape [",
            args.weight.size(0), "], but has ", args.bias.sizes());
    require_dtype("bias", args.bias.dtype(), kFloats);
    call.cast(args.kBias, DType::Float32);
  }
  check_activation(args.activation);
  if (!args.residual) return;
  require_dtype("residual", args.residual.dtype(), kUnquantized | kBytes);
  check_residual_shape(call, args.residual);
  check_zero_point(call, args.kResidualZeroPoint);
}

/// The tensor at `index`, as one column.
Term column(const Parts& call, int index, DType dtype) {
  return Term(call, index).to(dtype).reshape({call.tensor(index).numel(), 1});
}

/// The input's values. A float input keeps its dtype, in which the product then runs.
template <class Args>
Term dequantized_input(const Parts& call, const Args& args, Term input) {
  if (!args.input_scale) return input;
  input = input.to(DType::Float32);
  if (args.input_zero_point) input = input - column(call, args.kInputZeroPoint, DType::Float32);
  return input * column(call, args.kInputScale, DType::Float32);
}

/// Everything after the product. The bias lies along `channel_dim`.
template <class Args>
Term finish_layer(const Parts& call, const Args& args, const Term& product, int64_t channel_dim) {
  Term values = product.widened();
  if (args.bias) {
    Dims shape = Dims::filled(values->rank(), 1);
    shape[channel_dim] = args.bias.numel();
    values = values + Term(call, args.kBias).to(DType::Float32).reshape(shape);
  }
  if (args.residual) {
    values =
        values + dequantized({call, args.kResidual}, args.residual_scale, args.residual_zero_point);
  }
  return quantized_output(args, activated(values, args.activation));
}

constexpr Contract kLinearContract{
    .given =
        "A quantised tensor stands for (value - zero point) * scale, and a zero point that is None "
        "is 0. input is [..., K]. If it is int8 or uint8, input_scale is cast to float32 and "
        "input_zero_point to int32, and each has one element, or one for each row; if it is a "
        "float, both are None. weight is int8 or an 8-bit float [N, K], or uint8 [N, K / 2] with "
        "two 4-bit values in a byte, the earlier in the low half, each stored plus 8. weight_scale "
        "is float32, float16 or bfloat16 [N or 1, G], for G equal groups along K, and "
        "weight_zero_point is int8 of that shape. bias is None, or is cast to float32 [N]. "
        "residual is None, or has the output's shape, and is a float or is quantised. The result "
        "is activation(linear + bias + residual), with an activation of opmux::fused_linear. Sums "
        "of integers must not saturate. A float output is that result; an int8 or uint8 one is as "
        "quantized_decomposed::quantize_per_tensor gives it, within the two values of "
        "output_range. Zero points that are numbers are from -256 to 256."};

using LinearArgs = schema::opmux_quantized_linear;

Dims linear_shape(const LinearArgs& args) {
  Dims shape = args.input.sizes();
  shape.back() = args.weight.size(0);
  return shape;
}

int64_t row_count(TensorView input) { return checked_numel(input.sizes().first(input.rank() - 1)); }

void check_linear(Check& call) {
  const LinearArgs args{call};
  const DType dtype = checked_output_dtype(call, args);
  check_matrix_weight(call, args);
  require(args.input.rank() > 0 && args.input.size(-1) == row_length(args.weight),
          "the weight takes ", row_length(args.weight), " features, but the input has shape ",
          args.input.sizes());
  call.output(dtype, linear_shape(args));
  check_layer(call, args, row_count(args.input));
}

/// The product of bytes, with exact sums. The zero points are taken out of the sums afterwards.
Term integer_product(const Parts& call, const LinearArgs& args, const Term& input) {
  const Term weight = Term(call, args.kWeight).apply<"aten::t">();
  const auto row = [&](int index, DType dtype) {
    return column(call, index, dtype).apply<"aten::t">();
  };
  Term sums = input.apply<"aten::_int_mm">(weight).to(DType::Int64);
  if (args.input_zero_point)
    sums = sums - (column(call, args.kInputZeroPoint, DType::Int64) * weight.sum({0}, true));
  if (args.weight_zero_point) {
    Term totals = input.sum({1}, true);
    if (args.input_zero_point)
      totals = totals - (column(call, args.kInputZeroPoint, DType::Int64) * args.input.size(-1));
    sums = sums - (totals * row(args.kWeightZeroPoint, DType::Int64));
  }
  // A row with an infinite scale dequantises to NaN. The difference is NaN then, and else 0.
  const Term scale = column(call, args.kInputScale, DType::Float32);
  return sums.to(DType::Float32) * (scale + (scale - scale)) *  // NOLINT(misc-redundant-expression)
         row(args.kWeightScale, DType::Float32);
}

Term linear(const Operands& operands) {
  const Parts& call = operands.call();
  const LinearArgs args{call};
  const int64_t depth = args.input.size(-1);
  Term rows = Term(call, args.kInput).reshape({row_count(args.input), depth});
  if (args.input_scale && args.weight.dtype() == DType::Int8 && args.weight_scale.size(1) == 1 &&
      depth <= kLongestIntegerSum) {
    rows = integer_product(call, args, rows);
  } else {
    const Term weight =
        dequantized_rows(call, call.handle(args.kWeight), call.handle(args.kWeightScale),
                         call.handle(args.kWeightZeroPoint));
    rows = dequantized_input(call, args, rows);
    rows = rows.apply<"aten::linear">(weight.to(rows->dtype()));
  }
  const Dims shape = linear_shape(args);
  return finish_layer(call, args, rows.reshape(shape), shape.size() - 1);
}

constexpr Contract kConvolutionContract{
    .given =
        "input, stride, padding, dilation and groups are as for aten::convolution, and it is never "
        "transposed. The padding stands for 0, so it is the zero point. weight is int8, and "
        "weight_scale and weight_zero_point have shape [1], or one value for each output channel. "
        "input_scale and input_zero_point have one element. The rest is as for "
        "opmux::quantized_linear."};

void check_convolution(Check& call) {
  const schema::opmux_quantized_convolution args{call};
  const DType dtype = checked_output_dtype(call, args);
  const Convolution conv(call, args);
  require_dtype("weight", args.weight.dtype(), DType::Int8);
  check_weight_parameters(args);
  const IntList scales = args.weight_scale.sizes();
  require(scales == IntList{1} || scales == IntList{conv.out_channels},
          "weight_scale must have shape [1] or [", conv.out_channels, "], but has ", scales);
  require(args.input.size(1) > 0, "the input has no channels");
  const Dims sizes = conv.output_shape();
  conv.normalize(call, args);
  call.output(dtype, sizes, conv.strides_for(sizes));
  check_layer(call, args, 1);
}

Term convolution(const Operands& operands) {
  const Parts& call = operands.call();
  const schema::opmux_quantized_convolution args{call};
  Dims channels = Dims::filled(args.weight.rank(), 1);
  channels[0] = args.weight_scale.numel();
  const auto for_channels = [&](int index) {
    return Term(call, index).to(DType::Float32).reshape(channels);
  };
  Term weight = Term(call, args.kWeight).to(DType::Float32);
  if (args.weight_zero_point) weight = weight - for_channels(args.kWeightZeroPoint);
  const Term input = dequantized_input(call, args, {call, args.kInput});
  weight = (weight * for_channels(args.kWeightScale)).to(input->dtype());
  const Term product =
      input.apply<"aten::convolution">(weight, std::nullopt, args.stride, args.padding,
                                       args.dilation, false, IntList{0}, args.groups);
  return finish_layer(call, args, product, 1);
}

constexpr Contract kEmbeddingContract{
    .given =
        "weight, weight_scale and weight_zero_point are as for opmux::quantized_linear. indices is "
        "cast to int64, and may have any shape. The output holds the dequantised row of each "
        "index, in out_dtype, which is the routing dtype.",
    .must_check = "Every index must be a row of weight, and not negative."};

Dims embedding_shape(const schema::opmux_quantized_embedding& args) {
  Dims shape = args.indices.sizes();
  shape.push_back(row_length(args.weight));
  return shape;
}

void check_embedding(Check& call) {
  const schema::opmux_quantized_embedding args{call};
  check_matrix_weight(call, args);
  require_index_dtype(args.indices, "indices");
  call.cast(args.kIndices, DType::Int64);
  call.output(call.route_as(args.out_dtype), embedding_shape(args));
}

/// Only the rows that are looked up are dequantised.
Term embedding(const Operands& operands) {
  const Parts& call = operands.call();
  const schema::opmux_quantized_embedding args{call};
  const Tensor indices = flattened(call, call.handle(args.kIndices));
  const auto rows_of = [&](int index) {
    const bool is_shared = index != args.kWeight && args.weight_scale.size(0) == 1;
    if (!call.has(index) || is_shared) return call.handle(index);
    return call.call<"aten::index_select">(call.arg(index), 0, indices);
  };
  return dequantized_rows(call, rows_of(args.kWeight), rows_of(args.kWeightScale),
                          rows_of(args.kWeightZeroPoint))
      .reshape(embedding_shape(args));
}

constexpr Contract kAddContract{
    .given =
        "input and other have one shape, and one dtype, which is int8 or uint8. The result is "
        "activation(input + other) of the values that they stand for. The rest is as for "
        "opmux::quantized_linear."};

void check_add(Check& call) {
  const schema::opmux_quantized_add args{call};
  const DType dtype = checked_output_dtype(call, args);
  call.same_dtype({args.kInput, args.kOther});
  require(args.input.sizes() == args.other.sizes(),
          "input and other must have one shape, but have ", args.input.sizes(), " and ",
          args.other.sizes());
  check_zero_point(call, args.kInputZeroPoint);
  check_zero_point(call, args.kOtherZeroPoint);
  check_activation(args.activation);
  call.output_like(dtype, args.input);
}

Term add(const Operands& operands) {
  const Parts& call = operands.call();
  const schema::opmux_quantized_add args{call};
  const Term sum = dequantized({call, args.kInput}, args.input_scale, args.input_zero_point) +
                   dequantized({call, args.kOther}, args.other_scale, args.other_zero_point);
  return quantized_output(args, activated(sum, args.activation));
}

constexpr Contract kAvgPoolContract{
    .given =
        "input [N, C, H, W] is int8 or uint8. The result is aten::avg_pool2d of the values that it "
        "stands for, and each list has two values: an empty kernel_size, which means the whole "
        "image, has been replaced by [H, W]. The rest is as for opmux::quantized_linear."};

void check_avg_pool(Check& call) {
  const schema::opmux_quantized_avg_pool2d args{call};
  const DType dtype = checked_output_dtype(call, args);
  call.require_rank(args.kInput, 4);
  check_zero_point(call, args.kInputZeroPoint);
  if (args.kernel_size.empty()) call.set_ints(args.kKernelSize, args.input.sizes().last(2));
  if (args.padding.empty()) call.set_ints(args.kPadding, {0});
  const Dims sizes = pooled_shape(call, args, 2);
  call.output(dtype, sizes, dense_strides(sizes, suggested_format(args.input)));
}

Term avg_pool(const Operands& operands) {
  const Parts& call = operands.call();
  const schema::opmux_quantized_avg_pool2d args{call};
  const IntList window = args.kernel_size.empty() ? args.input.sizes().last(2) : args.kernel_size;
  const Dims padding = args.padding.empty() ? Dims{0} : Dims(args.padding);
  const Term values = dequantized({call, args.kInput}, args.input_scale, args.input_zero_point);
  return quantized_output(
      args, values.apply<"aten::avg_pool2d">(window, args.stride, IntList(padding), args.ceil_mode,
                                             args.count_include_pad));
}

/// The main parts of an op, with those that quantise and dequantise around them.
std::vector<std::string> quantized(std::vector<std::string> parts) {
  parts.insert(parts.end(), {"quantized_decomposed::quantize_per_tensor",
                             "quantized_decomposed::dequantize_per_tensor"});
  return parts;
}

}  // namespace

void define_quantized_layers(OpTable& ops) {
  const std::string operands =
      "(Tensor input, Tensor? input_scale, Tensor? input_zero_point, Tensor weight, "
      "Tensor weight_scale, Tensor? weight_zero_point, ";
  const std::string epilogue =
      "Tensor? residual=None, float residual_scale=1., int residual_zero_point=0, "
      R"(str activation="none", )";
  const std::string output =
      "ScalarType? out_dtype=None, float output_scale=1., int output_zero_point=0, "
      "int[] output_range=[]) -> Tensor";
  std::vector<std::string> linear_parts = quantized(with_epilogue_parts("aten::linear"));
  linear_parts.emplace_back("aten::_int_mm");
  ops.composite("opmux::quantized_linear" + operands + "Tensor? bias=None, " + epilogue + output,
                linear_parts, computed_by<linear>)
      .checked_by(check_linear, kUnquantized | kBytes)
      .contract(kLinearContract)
      .float_parts();
  ops.composite("opmux::quantized_convolution" + operands +
                    "Tensor? bias, SymInt[] stride, SymInt[] padding, SymInt[] dilation, "
                    "SymInt groups, " +
                    epilogue + output,
                quantized(with_epilogue_parts("aten::convolution")), computed_by<convolution>)
      .checked_by(check_convolution, kUnquantized | kBytes)
      .contract(kConvolutionContract)
      .float_parts();
  ops.composite(
         "opmux::quantized_embedding(Tensor weight, Tensor weight_scale, "
         "Tensor? weight_zero_point, Tensor indices, ScalarType out_dtype) -> Tensor",
         {"aten::index_select"}, computed_by<embedding>)
      .checked_by(check_embedding, kUnquantized)
      .contract(kEmbeddingContract);
  ops.composite(
         "opmux::quantized_add(Tensor input, float input_scale, int input_zero_point, "
         R"(Tensor other, float other_scale, int other_zero_point, str activation="none", )" +
             output,
         quantized(with_epilogue_parts("aten::add.Tensor")), computed_by<add>)
      .checked_by(check_add, kBytes)
      .contract(kAddContract)
      .float_parts();
  ops.composite(
         "opmux::quantized_avg_pool2d(Tensor input, float input_scale, int input_zero_point, "
         "int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, bool "
         "count_include_pad, " +
             output,
         quantized({"aten::avg_pool2d"}), computed_by<avg_pool>)
      .checked_by(check_avg_pool, kBytes)
      .contract(kAvgPoolContract)
      .float_parts();
}

}  // namespace opmux
