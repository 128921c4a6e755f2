// Layer, RMS, group and batch norm. With a 16-bit input, the parameters and statistics may have its
// dtype or all be float32. Core casts them, so that kernels always read and write float32.
#include <algorithm>
#include <limits>

#include "rules/parts.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// The dtype of the first of these tensors that is present, or else the input's.
DType parameter_dtype(const OpArguments& call, TensorView input, Positions parameters) {
  for (const int index : parameters) {
    if (call.has(index)) return call.tensor(index).dtype();
  }
  return input.dtype();
}

/// Routes by the input, and checks that the `parameters` that are present have `dtype`.
void route_with_parameters(Check& call, TensorView input, DType dtype, Positions parameters) {
  const DType computed = compute_dtype(call.route_as(input.dtype()));
  for (const int index : parameters) {
    if (!call.has(index)) continue;
    const DType own = call.tensor(index).dtype();
    require(own == input.dtype() || own == computed, call.name(index), " is ", own,
            ", which does not go with an input of ", input.dtype());
    require(own == dtype, call.name(index), " is ", own, ", but the parameters' dtype is ", dtype);
    call.cast(index, computed);
  }
}

/// Adds an output for a statistic or a parameter's gradient, which kernels write in the dtype that
/// they compute in.
void output_computed(Check& call, DType dtype, IntList sizes) {
  call.output(dtype, sizes).kernel_dtype = compute_dtype(dtype);
}

/// For tensors whose shape is free: kernels take their elements in row-major order.
void require_numel(const Check& call, Positions positions, int64_t numel) {
  for (const int index : positions) {
    if (!call.has(index)) continue;
    require(call.tensor(index).numel() == numel, call.name(index), " must have ", numel,
            " elements, but has shape ", call.tensor(index).sizes());
  }
}

/// output_mask says which of the gradients of the input, the weight and the bias are wanted.
IntList checked_output_mask(IntList mask) {
  require(mask.size() == 3, "output_mask must have 3 items, but is ", mask);
  return mask;
}

void output_parameter_gradients(Check& call, IntList mask, DType dtype, IntList sizes) {
  for (const int64_t wanted : mask.drop(1)) {
    if (wanted != 0) {
      output_computed(call, dtype, sizes);
    } else {
      call.output_none();
    }
  }
}

/// Checks that the input ends in `shape`, and returns the shape of its statistics.
Dims layer_statistics_shape(TensorView input, IntList shape) {
  require(!shape.empty(), "normalized_shape must have at least one dim");
  require(shape.size() <= input.rank() && input.sizes().last(shape.size()) == shape,
          "the input's shape ", input.sizes(), " must end in normalized_shape ", shape);
  Dims sizes = input.sizes().first(input.rank() - shape.size());
  sizes.append(Dims::filled(shape.size(), 1));
  return sizes;
}

constexpr Contract kLayerNormContract{
    .given =
        "input ends in normalized_shape, which has at least one dim. weight and bias are None or "
        "have that shape. The outputs are the result, in input's dtype, and each row's mean and "
        "rstd, which is 1 / sqrt(variance + eps) with the biased variance. The mean of an empty "
        "row is 0. weight, bias, mean and rstd are in float32 for a 16-bit input, and otherwise in "
        "input's dtype."};

void check_layer_norm(Check& call) {
  const schema::native_layer_norm args{call};
  const DType dtype = parameter_dtype(call, args.input, {args.kWeight, args.kBias});
  route_with_parameters(call, args.input, dtype, {args.kWeight, args.kBias});
  const Dims statistics = layer_statistics_shape(args.input, args.normalized_shape);
  call.require_shape({args.kWeight, args.kBias}, args.normalized_shape);
  call.output(args.input.dtype(), args.input.sizes());
  output_computed(call, dtype, statistics);
  output_computed(call, dtype, statistics);
}

constexpr Contract kLayerNormBackwardContract{
    .given =
        "input ends in normalized_shape. grad_out has input's dtype and number of elements, and "
        "mean and rstd have one element for each row; their shapes are not checked, so read them "
        "in row-major order. weight is None or has normalized_shape, and bias is always None. The "
        "outputs are the gradients of input, weight and bias; each is None if its value in "
        "output_mask is 0. weight, mean, rstd and the last two outputs are in float32 for a 16-bit "
        "input, and otherwise in input's dtype."};

void check_layer_norm_backward(Check& call) {
  const schema::native_layer_norm_backward args{call};
  const IntList mask = checked_output_mask(args.output_mask);
  require_numel(call, {args.kMean, args.kRstd},
                product(layer_statistics_shape(args.input, args.normalized_shape)));
  require_numel(call, {args.kGradOut}, args.input.numel());
  call.require_shape({args.kWeight, args.kBias}, args.normalized_shape);
  require(mask[1] == 0 || call.has(args.kWeight), "the gradient of a weight of None is wanted");
  require(mask[2] == 0 || call.has(args.kBias), "the gradient of a bias of None is wanted");
  call.same_dtype({args.kInput, args.kGradOut});
  if (mask[2] != 0) call.same_dtype({args.kMean, args.kBias});
  call.set_none(args.kBias);
  const DType dtype = parameter_dtype(call, args.input, {args.kWeight});
  route_with_parameters(call, args.input, dtype, {args.kWeight, args.kMean, args.kRstd});
  if (mask[0] != 0) {
    call.output(args.input.dtype(), args.input.sizes());
  } else {
    call.output_none();
  }
  output_parameter_gradients(call, mask, dtype, args.normalized_shape);
}

/// Checks N, C, HxW and group, and returns the shape of the statistics.
template <class Args>
Dims group_statistics_shape(const Args& args) {
  require(checked_numel({args.N, args.C, args.HxW}) == args.input.numel(), "an input of shape ",
          args.input.sizes(), " does not have N = ", args.N, ", C = ", args.C,
          " and HxW = ", args.HxW);
  require(args.group > 0 && args.C % args.group == 0, "cannot split ", args.C, " channels into ",
          args.group, " groups");
  return {args.N, args.group};
}

void output_in_format(Check& call, TensorView input, MemoryFormat format) {
  call.output(input.dtype(), input.sizes(), dense_strides(input.sizes(), format));
}

constexpr Contract kGroupNormContract{
    .given =
        "input has N * C * HxW elements, and is to be read as [N, C, HxW] whatever its shape. C "
        "and HxW are positive, and group divides C. weight and bias are None or [C]. The outputs "
        "are the result, in input's dtype, and the mean and rstd [N, group], where rstd is 1 / "
        "sqrt(variance + eps) with the biased variance. weight, bias, mean and rstd are in float32 "
        "for a 16-bit input, and otherwise in input's dtype."};

void check_group_norm(Check& call) {
  const schema::native_group_norm args{call};
  const DType dtype = parameter_dtype(call, args.input, {args.kWeight, args.kBias});
  route_with_parameters(call, args.input, dtype, {args.kWeight, args.kBias});
  const Dims statistics = group_statistics_shape(args);
  require(args.C > 0 && args.HxW > 0, "the groups are empty: the input has shape ",
          args.input.sizes());
  call.require_shape({args.kWeight, args.kBias}, {args.C});
  output_in_format(call, args.input, suggested_format(args.input));
  output_computed(call, dtype, statistics);
  output_computed(call, dtype, statistics);
}

constexpr Contract kGroupNormBackwardContract{
    .given =
        "input and grad_out have one dtype, and are to be read as [N, C, HxW], and mean and rstd "
        "as [N, group], whatever their shapes. group divides C. weight is None or [C]. The outputs "
        "are the gradients of input, weight and bias; each is None if its value in output_mask is "
        "0. weight, mean, rstd and the last two outputs are in float32 for a 16-bit input, and "
        "otherwise in input's dtype."};

void check_group_norm_backward(Check& call) {
  const schema::native_group_norm_backward args{call};
  const IntList mask = checked_output_mask(args.output_mask);
  call.same_dtype({args.kInput, args.kGradOut});
  const DType dtype = args.mean.dtype();
  route_with_parameters(call, args.input, dtype, {args.kMean, args.kRstd, args.kWeight});
  require(dtype == args.input.dtype() || call.has(args.kWeight) || (mask[1] == 0 && mask[2] == 0),
          "without a weight, the parameters' gradients need statistics of the input's dtype ",
          args.input.dtype(), ", not ", dtype);
  require_numel(call, {args.kMean, args.kRstd}, checked_numel(group_statistics_shape(args)));
  require_numel(call, {args.kGradOut}, args.input.numel());
  call.require_shape({args.kWeight}, {args.C});
  if (mask[0] != 0) {
    output_in_format(call, args.input, suggested_format(args.input));
  } else {
    call.output_none();
  }
  output_parameter_gradients(call, mask, dtype, {args.C});
}

int64_t channels_of(TensorView input) {
  require(input.rank() >= 2, "the input needs a batch dim and a channel dim, but has shape ",
          input.sizes());
  return input.size(1);
}

/// If the parameters are contiguous, PyTorch gives the output the first format that the input is
/// contiguous in. That can differ from the suggested format, which also goes by the strides of dims
/// of size 1.
MemoryFormat batch_norm_format(const Check& call, TensorView input, Positions parameters) {
  const bool parameters_are_dense = std::ranges::all_of(parameters, [&](int index) {
    return !call.has(index) || call.tensor(index).is_contiguous();
  });
  for (const MemoryFormat format :
       {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast, MemoryFormat::ChannelsLast3d}) {
    if (parameters_are_dense && is_contiguous_in(input, format)) return format;
  }
  return suggested_format(input);
}

/// Checks the first five arguments, which both batch norm kernels have.
void output_batch_norm(Check& call, bool training) {
  const schema::_native_batch_norm_legit_no_training args{call};
  const int64_t channels = channels_of(args.input);
  const DType dtype =
      parameter_dtype(call, args.input, {args.kWeight, args.kBias, args.kRunningMean});
  route_with_parameters(call, args.input, dtype,
                        {args.kWeight, args.kBias, args.kRunningMean, args.kRunningVar});
  call.require_shape({args.kWeight, args.kBias, args.kRunningMean, args.kRunningVar}, {channels});
  require(!training || args.input.numel() > 0, "cannot train on an empty input of shape ",
          args.input.sizes());
  output_in_format(
      call, args.input,
      batch_norm_format(call, args.input,
                        {args.kWeight, args.kBias, args.kRunningMean, args.kRunningVar}));
  output_computed(call, dtype, {training ? channels : 0});
  output_computed(call, dtype, {training ? channels : 0});
}

constexpr Contract kBatchNormContract{
    .given =
        "input is [N, C, ...]. running_mean and running_var are [C], and weight and bias are None "
        "or [C]. These and the last two outputs are in float32 for a 16-bit input, and otherwise "
        "in input's dtype. In training, input is not empty, and the last two outputs are each "
        "channel's mean and 1 / sqrt(variance + eps), with the biased variance. The second is 0 if "
        "the variance and eps are both 0. The kernel then also updates running_mean and "
        "running_var in place, with the unbiased variance. Outside training, those two outputs are "
        "empty."};

void check_batch_norm(Check& call) {
  output_batch_norm(call, schema::_native_batch_norm_legit{call}.training);
}

constexpr Contract kBatchNormNoTrainingContract{
    .given =
        "input is [N, C, ...]. running_mean and running_var are [C], and weight and bias are None "
        "or [C]. These and the last two outputs are in float32 for a 16-bit input, and otherwise "
        "in input's dtype. Those two outputs are empty, and momentum is to be ignored."};

void check_batch_norm_no_training(Check& call) { output_batch_norm(call, false); }

void layer_norm(Parts& call) {
  const schema::layer_norm args{call};
  call.result(call.call<"aten::native_layer_norm">(args.input, args.normalized_shape, args.weight,
                                                   args.bias, args.eps));
}

double epsilon_of(DType computed) {
  return computed == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                    : std::numeric_limits<float>::epsilon();
}

constexpr Contract kRmsNormContract{
    .given =
        "The output is input / sqrt(mean(input * input) + eps) * weight, with the mean along the "
        "last dim, and has input's dtype and shape. input has at least one dim. weight is None or "
        "has one value for each index of that dim, in float32 for a 16-bit input, and otherwise in "
        "input's dtype."};

void check_rms_norm(Check& call) {
  const schema::opmux_rms_norm args{call};
  route_with_parameters(call, args.input, parameter_dtype(call, args.input, {args.kWeight}),
                        {args.kWeight});
  require(args.input.rank() > 0, "the input must have at least one dim");
  call.require_shape({args.kWeight}, {args.input.size(-1)});
  call.output_like(args.input.dtype(), args.input);
}

void rms_norm(Parts& call) {
  const schema::opmux_rms_norm args{call};
  const DType dtype = args.input.dtype();
  const DType computed = compute_dtype(dtype);
  const Tensor x = dtype == computed ? call.handle(args.kInput)
                                     : call.call<"aten::_to_copy">(args.input, computed);
  const Tensor result = call.empty(x.sizes(), computed, strides_like(args.input));
  call.call_into<"aten::pow.Tensor_Scalar">(result, x, 2);
  const Tensor scale = call.call<"aten::mean.dim">(result, IntList{-1}, true);
  call.call_into<"aten::add.Tensor">(scale, scale, args.eps);
  call.call_into<"aten::rsqrt">(scale, scale);
  call.call_into<"aten::mul.Tensor">(result, x, scale);
  if (args.weight) call.call_into<"aten::mul.Tensor">(result, result, args.weight);
  if (dtype != computed) return call.forward<"aten::_to_copy">(result, dtype);
  call.result(result);
}

constexpr Contract kAtenRmsNormContract{
    .given =
        "input ends in normalized_shape, which has at least one dim. weight is None or has that "
        "shape, in float32 for a 16-bit input, and otherwise in input's dtype. eps is never None. "
        "The output has input's dtype and shape."};

void check_aten_rms_norm(Check& call) {
  const schema::rms_norm args{call};
  const DType computed = compute_dtype(call.route_as(args.input.dtype()));
  layer_statistics_shape(args.input, args.normalized_shape);
  call.require_shape({args.kWeight}, args.normalized_shape);
  if (args.weight) {
    // PyTorch has no promotion between an 8-bit float and another dtype.
    if (kFloat8s.contains(args.weight.dtype())) call.require_supported(args.weight.dtype());
    call.cast(args.kWeight, computed);
  }
  if (!args.eps) call.set(args.kEps, epsilon_of(computed));
  output_in_format(call, args.input, suggested_format(args.input));
}

/// Flattens the normalised dims into one, for opmux::rms_norm.
void aten_rms_norm(Parts& call) {
  const schema::rms_norm args{call};
  const DType computed = compute_dtype(args.input.dtype());
  Dims rows = args.input.sizes().first(args.input.rank() - args.normalized_shape.size());
  rows.push_back(product(args.normalized_shape));
  Tensor weight = call.handle(args.kWeight);
  if (weight.defined()) {
    weight = call.call<"aten::reshape">(weight, IntList{rows.back()});
    if (weight.dtype() != args.input.dtype() && weight.dtype() != computed)
      weight = call.call<"aten::_to_copy">(weight, computed);
  }
  const Tensor normalized =
      call.call<"opmux::rms_norm">(call.call<"aten::reshape">(args.input, IntList(rows)), weight,
                                   args.eps.value_or(epsilon_of(computed)));
  const Tensor shaped = call.call<"aten::reshape">(normalized, args.input.sizes());
  const Dims strides = dense_strides(args.input.sizes(), suggested_format(args.input));
  if (strides == shaped.strides()) return call.result(shaped);
  const Tensor result = call.empty(args.input.sizes(), args.input.dtype(), strides);
  call.call_all<"aten::copy_">(result, shaped);
  call.result(result);
}

void group_norm(Parts& call) {
  const schema::group_norm args{call};
  const int64_t channels = channels_of(args.input);
  call.result(call.call<"aten::native_group_norm">(
      args.input, args.weight, args.bias, args.input.size(0), channels,
      product(args.input.sizes().drop(2)), args.num_groups, args.eps));
}

/// The kernel needs running statistics, so it gets temporary ones, which are thrown away.
void batch_norm_without_statistics(Parts& call) {
  const schema::_native_batch_norm_legit_no_stats args{call};
  require(args.training, "outside training, running statistics are needed");
  const auto zeros = [&] {
    return call.call<"aten::zeros">(IntList{channels_of(args.input)},
                                    parameter_dtype(call, args.input, {args.kWeight, args.kBias}));
  };
  call.forward<"aten::_native_batch_norm_legit">(args.input, args.weight, args.bias, zeros(),
                                                 zeros(), true, args.momentum, args.eps);
}

/// In training it updates the running statistics, though ATen's schema does not say so.
void batch_norm(Parts& call) {
  const schema::batch_norm args{call};
  if (args.input.numel() == 0) {
    // An empty batch has no statistics, so the running ones stay as they are.
    for (const int index : {args.kWeight, args.kBias}) {
      const TensorView parameter = call.tensor(index);
      require(!parameter || (parameter.rank() > 0 && parameter.numel() > 0), call.name(index),
              " has no channels");
    }
    if (!kFloats.contains(args.input.dtype())) {
      raise(ErrorKind::UnsupportedDType, "does not take ", args.input.dtype(), "; it takes ",
            kFloats);
    }
    return call.result(call.empty(args.input.sizes(), args.input.dtype()));
  }
  require(call.has(args.kRunningMean) == call.has(args.kRunningVar),
          "give both running_mean and running_var, or neither");
  if (!args.running_mean) {
    call.result(call.call<"aten::_native_batch_norm_legit.no_stats">(
        args.input, args.weight, args.bias, args.training, args.momentum, args.eps));
  } else if (args.training) {
    call.result(call.call<"aten::_native_batch_norm_legit">(args.input, args.weight, args.bias,
                                                            args.running_mean, args.running_var,
                                                            true, args.momentum, args.eps));
  } else {
    call.result(call.call<"aten::_native_batch_norm_legit_no_training">(
        args.input, args.weight, args.bias, args.running_mean, args.running_var, args.momentum,
        args.eps));
  }
}

}  // namespace

void define_normalization(OpTable& ops) {
  ops.kernel(
         "aten::native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, "
         "Tensor? bias, float eps) -> (Tensor, Tensor, Tensor)",
         kFloats, check_layer_norm)
      .contract(kLayerNormContract);
  ops.kernel(
         "aten::native_layer_norm_backward(Tensor grad_out, Tensor input, "
         "SymInt[] normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, "
         "bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
         kFloats, check_layer_norm_backward)
      .contract(kLayerNormBackwardContract);
  ops.composite(
         "aten::layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, "
         "Tensor? bias=None, float eps=1e-05, bool cudnn_enable=True) -> Tensor",
         {"aten::native_layer_norm"}, layer_norm)
      .unnamed_out();

  ops.composite("opmux::rms_norm(Tensor input, Tensor? weight, float eps) -> Tensor",
                {"aten::mean.dim", "aten::pow.Tensor_Scalar", "aten::add.Tensor", "aten::rsqrt",
                 "aten::mul.Tensor", "aten::_to_copy"},
                rms_norm)
      .checked_by(check_rms_norm, kFloats)
      .contract(kRmsNormContract);
  ops.composite(
         "aten::rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, "
         "float? eps=None) -> Tensor",
         {"opmux::rms_norm"}, aten_rms_norm)
      .checked_by(check_aten_rms_norm, kFloats)
      .contract(kAtenRmsNormContract)
      .unnamed_out();

  ops.kernel(
         "aten::native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, "
         "SymInt HxW, int group, float eps) -> (Tensor, Tensor, Tensor)",
         kFloats, check_group_norm)
      .contract(kGroupNormContract);
  ops.kernel(
         "aten::native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, "
         "Tensor rstd, Tensor? weight, SymInt N, SymInt C, SymInt HxW, int group, "
         "bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
         kFloats, check_group_norm_backward)
      .contract(kGroupNormBackwardContract);
  ops.composite(
         "aten::group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, "
         "float eps=1e-05, bool cudnn_enabled=True) -> Tensor",
         {"aten::native_group_norm"}, group_norm)
      .unnamed_out();

  ops.kernel(
         "aten::_native_batch_norm_legit(Tensor input, Tensor? weight, Tensor? bias, "
         "Tensor(a!) running_mean, Tensor(b!) running_var, bool training, float momentum, "
         "float eps) -> (Tensor, Tensor, Tensor)",
         kFloats, check_batch_norm)
      .contract(kBatchNormContract)
      .out("out", {"out", "save_mean", "save_invstd"});
  ops.kernel(
         "aten::_native_batch_norm_legit_no_training(Tensor input, Tensor? weight, Tensor? bias, "
         "Tensor running_mean, Tensor running_var, float momentum, float eps) -> "
         "(Tensor, Tensor, Tensor)",
         kFloats, check_batch_norm_no_training)
      .contract(kBatchNormNoTrainingContract);
  ops.composite(
         "aten::_native_batch_norm_legit.no_stats(Tensor input, Tensor? weight, Tensor? bias, "
         "bool training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
         {"aten::_native_batch_norm_legit"}, batch_norm_without_statistics)
      .out("no_stats_out", {"out", "save_mean", "save_invstd"});
  ops.composite(
         "aten::batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, "
         "Tensor? running_var, bool training, float momentum, float eps, bool cudnn_enabled) -> "
         "Tensor",
         {"aten::_native_batch_norm_legit_no_training", "aten::_native_batch_norm_legit.no_stats",
          "aten::_native_batch_norm_legit"},
         batch_norm)
      .unnamed_out()
      .parts_only();  // its schema does not say that it updates the running statistics
}

}  // namespace opmux
