// Running products, extremes and log-sums along one dim. Each step combines every element with the
// one `reach` places before it, and then doubles the reach, so n elements take log2(n) steps.
#include "rules/tensor_ops.hpp"

namespace opmux {
namespace {

/// The two overlapping parts of a tensor that one step combines.
struct Step {
  int64_t dim;
  int64_t reach;

  Tensor earlier(const Tensor& x) const { return narrowed(x, dim, 0, x.sizes()[dim] - reach); }
  Tensor later(const Tensor& x) const { return narrowed(x, dim, reach, x.sizes()[dim] - reach); }
};

template <class Combine>
void for_each_step(const Tensor& x, int64_t dim, const Combine& combine) {
  for (int64_t reach = 1; x.numel() > 0 && reach < x.sizes()[dim]; reach *= 2)
    combine(Step{dim, reach});
}

/// The product of a run in the middle may overflow where no running product does, as after a 0. So
/// mantissas and exponents are kept apart until the end.
Tensor running_float_product(const Parts& call, const Tensor& x, int64_t dim) {
  const TensorOps t{call};
  Results parts = call.call_all<"aten::frexp.Tensor">(t.laid_out(x, DType::Float64));
  const Tensor mantissas = parts[0];
  const Tensor exponents = t.cast(parts[1], DType::Int64);
  for_each_step(x, dim, [&](Step step) {
    Results product =
        call.call_all<"aten::frexp.Tensor">(t.mul(step.earlier(mantissas), step.later(mantissas)));
    copy_into(call, step.later(mantissas), product[0]);
    copy_into(call, step.later(exponents),
              t.add(t.add(step.earlier(exponents), step.later(exponents)), product[1]));
  });
  // Two finite factors reach every float64, and leave a 0 or an infinity as it is.
  const Tensor exponent = t.cast(t.clamp(exponents, -2044, 2044), DType::Float64);
  const Tensor half = t.floor(t.mul(exponent, 0.5));
  const auto power = [&](const Tensor& n) { return call.call<"aten::pow.Tensor_Tensor">(2, n); };
  return t.mul(t.mul(mantissas, power(half)), power(t.sub(exponent, half)));
}

void cumprod(Parts& call) {
  const schema::cumprod args{call};
  const TensorOps t{call};
  const DType own = args.self.dtype();
  // In place, an integer keeps its dtype.
  const bool widens = is_integral(own) && !call.destination().in_place;
  const DType dtype = args.dtype.value_or(widens ? DType::Int64 : own);
  require(!call.destination().in_place || dtype == own, "in place, dtype must be self's");
  call.require_supported(dtype);
  if (dtype == DType::Bool && args.self.rank() > 0 && args.self.numel() > 0)
    raise(ErrorKind::UnsupportedDType, "cannot multiply in bool");
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  Tensor x = t.copy(t.at_least_1d(call.handle(args.kSelf)), dtype);
  if (is_float(dtype)) {
    x = running_float_product(call, x, dim);
  } else {
    for_each_step(x, dim, [&](Step step) {
      copy_into(call, step.later(x), t.mul(step.earlier(x), step.later(x)));
    });
  }
  call.result(t.reshape(t.laid_out(x, dtype), args.self.sizes()));
}

/// Among equal elements the last wins, and so does the last NaN.
template <bool Largest>
void running_extreme(Parts& call) {
  const schema::cummax args{call};
  const TensorOps t{call};
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  const Tensor values = t.copy(t.at_least_1d(t.input(args.kSelf)), args.self.dtype());
  const Tensor places =
      t.along(t.arange(values.numel() == 0 ? 1 : values.sizes()[dim]), dim, values.rank());
  const Tensor indices = t.copy(t.expand(places, values.sizes()), DType::Int64);
  for_each_step(values, dim, [&](Step step) {
    const Tensor earlier = step.earlier(values);
    const Tensor later = step.later(values);
    const Tensor stays =
        t.logical_or(Largest ? t.ge(later, earlier) : t.le(later, earlier), t.isnan(later));
    for (const Tensor& x : {values, indices})
      copy_into(call, step.later(x), t.where(stays, step.later(x), step.earlier(x)));
  });
  call.result(t.reshape(values, args.self.sizes()));
  call.result(t.reshape(indices, args.self.sizes()));
}

void logcumsumexp(Parts& call) {
  const schema::logcumsumexp args{call};
  const TensorOps t{call};
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  const DType dtype = args.self.dtype();
  const Tensor x = t.copy(t.at_least_1d(t.input(args.kSelf)), compute_dtype(dtype));
  for_each_step(x, dim, [&](Step step) {
    const Tensor high = t.maximum(step.earlier(x), step.later(x));
    const Tensor low = t.minimum(step.earlier(x), step.later(x));
    // Two equal infinities have no difference.
    const Tensor gap = t.where(t.eq(low, high), 0, t.sub(low, high));
    copy_into(call, step.later(x), t.add(high, t.log1p(t.exp(gap))));
  });
  call.result(t.reshape(t.cast(x, dtype), args.self.sizes()));
}

}  // namespace

void define_scan(OpTable& ops) {
  ops.composite("aten::cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
                {"aten::mul.Tensor"}, cumprod)
      .in_place()
      .dtypes = kReals;
  ops.composite("aten::cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)",
                {"aten::where.self"}, running_extreme<true>)
      .dtypes = kReals;
  ops.composite("aten::cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)",
                {"aten::where.self"}, running_extreme<false>)
      .dtypes = kReals;
  ops.composite("aten::logcumsumexp(Tensor self, int dim) -> Tensor", {"aten::exp", "aten::log1p"},
                logcumsumexp)
      .dtypes = kFloats;
}

}  // namespace opmux
