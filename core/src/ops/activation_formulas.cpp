// The activation functions that are short formulas of other ops.
#include <limits>

#include "rules/elementwise.hpp"
#include "rules/tensor_ops.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// The body of an op whose result is `Formula` of self, with self's dtype and order of dims.
template <Tensor (*Formula)(const Parts&, const Tensor&)>
void activation(Parts& call) {
  const TensorOps t{call};
  const Tensor self = t.input(schema::kSelf);
  const Dims strides = elementwise_strides(self.sizes(), {self.raw()});
  call.result(t.laid_out(Formula(call, t.widened(self)), self.dtype(), strides));
}

constexpr Contract kWideScalarsContract{
    .given =
        "The Scalars are rounded to the dtype that the kernel computes in, which is float32 for a "
        "16-bit self. The output has self's dtype and shape."};

void check_wide_scalars(Check& call) {
  check_unary(call);
  for (int index = schema::kSelf + 1; index < call.arg_count(); ++index) {
    call.round_scalar(index, compute_dtype(call.dtype()));
  }
}

Tensor hardsigmoid(const Parts& call, const Tensor& x) {
  const TensorOps t{call};
  return t.div(call.call<"aten::clamp">(t.add(x, 3), 0, 6), 6);
}

Tensor softplus(const Parts& call, const Tensor& x) {
  using Args = schema::softplus;
  const TensorOps t{call};
  const double beta = call.real(Args::kBeta);
  const Tensor scaled = beta == 1 ? x : t.mul(x, beta);
  const Tensor smooth = t.log1p(t.exp(scaled));
  return t.where(t.gt(scaled, call.real(Args::kThreshold)), x,
                 beta == 1 ? smooth : t.div(smooth, beta));
}

Tensor mish(const Parts& call, const Tensor& x) {
  const TensorOps t{call};
  return t.mul(x, call.call<"aten::tanh">(t.log1p(t.exp(x))));
}

constexpr Contract kShrinkContract{
    .given =
        "lambd is rounded to self's dtype, and for softshrink is not negative. The output has "
        "self's dtype and shape."};

void check_hardshrink(Check& call) {
  check_unary(call);
  call.round_scalar(schema::hardshrink::kLambd, call.dtype());
}

void check_softshrink(Check& call) {
  const double lambd = call.real(schema::softshrink::kLambd);
  require(lambd >= 0 && std::isfinite(lambd), "lambd must be finite and not negative, but is ",
          lambd);
  check_hardshrink(call);
}

void hardshrink(Parts& call) {
  const TensorOps t{call};
  const Tensor x = t.input(schema::kSelf);
  const Tensor is_small = t.le(t.abs(x), call.real(schema::hardshrink::kLambd));
  call.result(
      t.laid_out(t.where(is_small, 0, x), x.dtype(), elementwise_strides(x.sizes(), {x.raw()})));
}

void softshrink(Parts& call) {
  const TensorOps t{call};
  const Tensor x = t.input(schema::kSelf);
  const double lambd = call.real(schema::softshrink::kLambd);
  call.forward<"aten::sub.Tensor">(x, call.call<"aten::clamp">(x, -lambd, lambd));
}

Tensor threshold(const Parts& call, const Tensor& x) {
  using Args = schema::threshold;
  const TensorOps t{call};
  const auto number = [&](int index) {
    return is_integral(x.dtype()) ? Scalar(call.scalar(index).to<int64_t>())
                                  : Scalar(call.real(index));
  };
  return t.where(t.le(x, number(Args::kThreshold)), number(Args::kValue), x);
}

void check_log_sigmoid(Check& call) {
  check_unary(call);
  call.output_at(0).strides = {};
}

void log_sigmoid(Parts& call) {
  const TensorOps t{call};
  const Tensor self = t.input(schema::kSelf);
  const Tensor x = t.widened(self);
  const Tensor tail = t.log1p(t.exp(t.mul(t.abs(x), -1)));
  call.result(t.laid_out(t.sub(t.minimum(x, 0), tail), self.dtype()));
}

void check_celu(Check& call) {
  require(call.real(schema::celu::kAlpha) != 0, "alpha must not be 0");
  check_wide_scalars(call);
}

void celu(Parts& call) {
  const double alpha = call.real(schema::celu::kAlpha);
  call.forward<"aten::elu">(call.arg(schema::kSelf), alpha, 1.0, 1 / alpha);
}

void selu(Parts& call) {
  // The values with which a layer keeps a mean of 0 and a variance of 1 (Klambauer et al., 2017).
  constexpr double kAlpha = 1.6732632423543772;
  constexpr double kScale = 1.0507009873554805;
  call.forward<"aten::elu">(call.arg(schema::kSelf), kAlpha, kScale);
}

/// A softmax that gives 0, not NaN, for a row that is all minus infinity.
void safe_softmax(Parts& call) {
  const schema::_safe_softmax args{call};
  const TensorOps t{call};
  const Tensor weights = call.call<"aten::softmax.int">(args.self, args.dim, call.arg(args.kDtype));
  const Tensor is_admitted = t.ne(args.self, -std::numeric_limits<double>::infinity());
  const Tensor has_any = call.call<"aten::any.dim">(is_admitted, args.dim, true);
  call.result(t.contiguous(t.where(has_any, weights, 0)));
}

void softmax_backward(Parts& call) {
  const schema::_softmax_backward_data args{call};
  const TensorOps t{call};
  const DType dtype = call.same_dtype({args.kGradOutput, args.kOutput});
  require(args.grad_output.sizes() == args.output.sizes(), "grad_output must have output's shape ",
          args.output.sizes(), ", but has ", args.grad_output.sizes());
  require(args.input_dtype != DType::Float16 || dtype != DType::Float32,
          "the gradient of a float16 input cannot be float32");
  const Tensor gradient = t.widened(t.input(args.kGradOutput));
  const Tensor weights = t.widened(t.input(args.kOutput));
  const Tensor mean = t.sum(t.mul(gradient, weights), args.dim, true);
  call.result(t.laid_out(t.mul(weights, t.sub(gradient, mean)), dtype));
}

}  // namespace

void define_activation_formulas(OpTable& ops) {
  ops.composite("aten::hardsigmoid(Tensor self) -> Tensor", {"aten::clamp"},
                activation<hardsigmoid>)
      .checked_by(check_unary, kFloats)
      .contract(kUnaryContract)
      .elementwise()
      .in_place();
  ops.composite("aten::softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor",
                {"aten::exp", "aten::log1p"}, activation<softplus>)
      .checked_by(check_wide_scalars, kFloats)
      .contract(kWideScalarsContract)
      .elementwise();
  ops.composite("aten::mish(Tensor self) -> Tensor", {"aten::exp", "aten::log1p", "aten::tanh"},
                activation<mish>)
      .checked_by(check_unary, kFloats)
      .contract(kUnaryContract)
      .elementwise()
      .in_place();
  ops.composite("aten::hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor", {"aten::where.self"},
                hardshrink)
      .checked_by(check_hardshrink, kFloats)
      .contract(kShrinkContract)
      .elementwise();
  ops.composite("aten::softshrink(Tensor self, Scalar lambd=0.5) -> Tensor", {"aten::clamp"},
                softshrink)
      .checked_by(check_softshrink, kFloats)
      .contract(kShrinkContract)
      .elementwise();
  ops.composite("aten::threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor",
                {"aten::where.self"}, activation<threshold>)
      .checked_by(check_wide_scalars, kNumbers)
      .contract(kWideScalarsContract)
      .elementwise()
      .in_place();
  ops.composite("aten::log_sigmoid(Tensor self) -> Tensor", {"aten::exp", "aten::log1p"},
                log_sigmoid)
      .checked_by(check_log_sigmoid, kFloats)
      .contract(kUnaryContract)
      .elementwise();
  ops.composite("aten::celu(Tensor self, Scalar alpha=1.) -> Tensor", {"aten::elu"}, celu)
      .checked_by(check_celu, kFloats)
      .contract(kWideScalarsContract)
      .elementwise()
      .in_place();
  ops.composite("aten::selu(Tensor self) -> Tensor", {"aten::elu"}, selu)
      .checked_by(check_unary, kFloats)
      .contract(kUnaryContract)
      .elementwise()
      .unnamed_out()
      .in_place();

  ops.composite("aten::_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
                {"aten::_softmax"}, safe_softmax)
      .unnamed_out();
  ops.composite(
         "aten::_softmax_backward_data(Tensor grad_output, Tensor output, int dim, "
         "ScalarType input_dtype) -> Tensor",
         {"aten::sum.dim_IntList"}, softmax_backward)
      .out("out", {"grad_input"})
      .dtypes = kFloats;
}

}  // namespace opmux
