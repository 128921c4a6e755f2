// The activation functions that are short formulas of other ops.
#include <limits>

#include "rules/elementwise.hpp"
#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// The body of an op whose result is `Formula` of self, with self's dtype and order of dims.
template <Term (*Formula)(const Term&)>
void activation(Parts& call) {
  const Term self = checked_input(call, schema::kSelf);
  const Dims strides = elementwise_strides(self->sizes(), {self->raw()});
  call.result(Formula(self.widened()).laid_out(self->dtype(), strides));
}

Term hardsigmoid(const Term& x) { return (x + 3).apply<"aten::clamp">(0, 6) / 6; }

Term softplus(const Term& x) {
  using Args = schema::softplus;
  const Parts& call = x.call();
  const double beta = call.real(Args::kBeta);
  const Term scaled = beta == 1 ? x : x * beta;
  const Term smooth = scaled.exp().log1p();
  return (call.real(Args::kThreshold) < scaled).select(x, beta == 1 ? smooth : smooth / beta);
}

Term mish(const Term& x) { return x * x.exp().log1p().apply<"aten::tanh">(); }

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
  const Term x = checked_input(call, schema::kSelf);
  const Term is_small = x.abs().le(call.real(schema::hardshrink::kLambd));
  call.result(
      is_small.select(0, x).laid_out(x->dtype(), elementwise_strides(x->sizes(), {x->raw()})));
}

void softshrink(Parts& call) {
  const Term x = checked_input(call, schema::kSelf);
  const double lambd = call.real(schema::softshrink::kLambd);
  call.forward<"aten::sub.Tensor">(x, x.apply<"aten::clamp">(-lambd, lambd));
}

Term threshold(const Term& x) {
  using Args = schema::threshold;
  const Parts& call = x.call();
  const auto number = [&](int index) {
    return is_integral(x->dtype()) ? Scalar(call.scalar(index).to<int64_t>())
                                   : Scalar(call.real(index));
  };
  return x.le(number(Args::kThreshold)).select(number(Args::kValue), x);
}

void check_log_sigmoid(Check& call) {
  check_unary(call);
  call.output_at(0).strides = {};
}

void log_sigmoid(Parts& call) {
  const Term self = checked_input(call, schema::kSelf);
  const Term x = self.widened();
  const Term tail = (x.abs() * -1).exp().log1p();
  call.result((x.minimum(0) - tail).laid_out(self->dtype()));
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
  const Tensor weights = call.call<"aten::softmax.int">(args.self, args.dim, call.arg(args.kDtype));
  const Term is_admitted = Term(call, args.kSelf).ne(-std::numeric_limits<double>::infinity());
  const Term has_any = is_admitted.apply<"aten::any.dim">(args.dim, true);
  call.result(has_any.select(weights, 0).contiguous());
}

void softmax_backward(Parts& call) {
  const schema::_softmax_backward_data args{call};
  const DType dtype = call.same_dtype({args.kGradOutput, args.kOutput});
  require(args.grad_output.sizes() == args.output.sizes(), "grad_output must have output's shape ",
          args.output.sizes(), ", but has ", args.grad_output.sizes());
  require(args.input_dtype != DType::Float16 || dtype != DType::Float32,
          "the gradient of a float16 input cannot be float32");
  const Term gradient = checked_input(call, args.kGradOutput).widened();
  const Term weights = checked_input(call, args.kOutput).widened();
  const Term mean = (gradient * weights).sum({args.dim}, true);
  call.result((weights * (gradient - mean)).laid_out(dtype));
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
