// The activation functions that are made of a few other ops.
#include <cmath>

#include "rules/elementwise.hpp"
#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// The body of an op whose result is `Function` of self, with self's dtype and order of dims.
template <Term (*Function)(const Term&)>
void activation(Parts& call) {
  const Term self = checked_input(call, schema::kSelf);
  const Dims strides = elementwise_strides(self->sizes(), {self->raw()});
  call.result(Function(self.widened()).laid_out(self->dtype(), strides));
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

}  // namespace

void define_activation_forms(OpTable& ops) {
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
}

}  // namespace opmux
