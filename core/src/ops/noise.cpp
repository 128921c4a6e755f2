// The layers besides plain dropout that add noise in training.
#include "rules/terms.hpp"

namespace opmux {
namespace {

/// Feature dropout drops whole channels. Alpha dropout sets what it drops to the lowest value of
/// selu, and then restores the mean and the variance. The result is the input itself if nothing can
/// be dropped.
template <bool ByFeature, bool IsAlpha>
Term dropped_out(const Parts& call) {
  const schema::feature_dropout args{call};
  Term x = checked_input(call, args.kInput);
  const double p = args.p;
  require(p >= 0 && p <= 1, "p must be between 0 and 1, but is ", p);
  if (p == 0 || !args.train || x->numel() == 0) return x;
  if (p == 1) return x * false;
  if (!kFloats.contains(x->dtype()))
    raise(ErrorKind::UnsupportedDType, "does not take ", x->dtype(), " to train");
  require(!ByFeature || x->rank() >= 2,
          "the input needs a batch dim and a channel dim, but has shape ", x->sizes());
  Dims sizes = x->sizes();
  for (int64_t dim = 2; ByFeature && dim < x->rank(); ++dim) sizes[dim] = 1;
  const Term wide = x.widened();
  const Term drawn(call, call.call<"aten::rand">(IntList(sizes), DType::Float64));
  const Term kept = (p <= drawn).to(wide->dtype());
  if (!IsAlpha) return (wide * (kept / (1 - p))).to(x->dtype());
  constexpr double kDepth = 1.7580993408473766;  // selu's alpha times its scale
  const double scale = 1 / std::sqrt(((kDepth * kDepth * p) + 1) * (1 - p));
  const Term shift = (kept + (p - 1)) * (kDepth * scale);
  return ((wide * (kept * scale)) + shift).to(x->dtype());
}

template <bool ByFeature, bool IsAlpha>
void define_dropout(OpTable& ops, std::string_view name) {
  ops.composite(text(name, "(Tensor input, float p, bool train) -> Tensor"), {"aten::mul.Tensor"},
                [](Parts& call) { call.result(dropped_out<ByFeature, IsAlpha>(call)); })
      .unnamed_out()
      .random()
      .aliases_inputs()
      .dtypes = kEveryDType;
  const Body in_place = [](Parts& call) {
    const Tensor self = call.handle(schema::kSelf);
    const Tensor result = dropped_out<ByFeature, IsAlpha>(call);
    if (result.raw() != self.raw()) call.call_all<"aten::copy_">(self, result);
    call.result(self);
  };
  ops.composite(text(name, "_(Tensor(a!) self, float p, bool train) -> Tensor(a!)"),
                {"aten::mul.Tensor"}, in_place)
      .random()
      .dtypes = kEveryDType;
}

/// A leaky relu whose slopes are random in training, and otherwise their mean.
void rrelu(Parts& call) {
  const schema::rrelu args{call};
  const Term self = checked_input(call, args.kSelf);
  const double lower = call.real(args.kLower);
  const double upper = call.real(args.kUpper);
  require(std::isfinite(lower) && std::isfinite(upper) && lower <= upper, "[", lower, ", ", upper,
          "] is not a finite range");
  if (!args.training)
    return call.result(self.apply<"aten::leaky_relu">((lower + upper) / 2).contiguous());
  if (self->dtype() == DType::Float16)
    raise(ErrorKind::UnsupportedDType, "does not take ", self->dtype(), " to train");
  const Term x = self.widened();
  const Term drawn(call, call.call<"aten::rand">(x->sizes(), x->dtype()));
  const Term slopes = (drawn * (upper - lower)) + lower;
  call.result(x.le(0).select(x * slopes, x).laid_out(self->dtype()));
}

void dropout_backward(Parts& call) {
  const schema::native_dropout_backward args{call};
  call.result((checked_input(call, args.kGradOutput) * args.mask) * args.scale);
}

}  // namespace

void define_noise(OpTable& ops) {
  define_dropout<true, false>(ops, "aten::feature_dropout");
  define_dropout<false, true>(ops, "aten::alpha_dropout");
  define_dropout<true, true>(ops, "aten::feature_alpha_dropout");
  ops.composite(
         "aten::rrelu(Tensor self, Scalar lower=0.125, Scalar upper=0.3333333333333333, "
         "bool training=False, Generator? generator=None) -> Tensor",
         {"aten::leaky_relu"}, rrelu)
      .unnamed_out()
      .in_place()
      .random()
      .dtypes = kFloats;
  ops.composite(
      "aten::native_dropout_backward(Tensor grad_output, Tensor mask, float scale) -> Tensor",
      {"aten::mul.Tensor"}, dropout_backward);
}

}  // namespace opmux
