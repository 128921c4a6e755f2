// Running products, extremes and log-sums along one dim. Each pass combines every element with the
// one `reach` places before it, and then doubles the reach, so n elements take log2(n) passes.
#include "rules/restride.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

/// The two overlapping parts of a tensor that one pass combines.
struct Pass {
  int64_t dim;
  int64_t reach;

  Term earlier(const Term& x) const { return narrowed(x, dim, 0, x->sizes()[dim] - reach); }
  Term later(const Term& x) const { return narrowed(x, dim, reach, x->sizes()[dim] - reach); }
};

template <class Combine>
void for_each_pass(const Tensor& x, int64_t dim, const Combine& combine) {
  for (int64_t reach = 1; x.numel() > 0 && reach < x.sizes()[dim]; reach *= 2)
    combine(Pass{dim, reach});
}

/// The product of a run in the middle may overflow where no running product does, as after a 0. So
/// mantissas and exponents are kept apart until the end.
Term running_float_product(const Parts& call, const Term& x, int64_t dim) {
  Results parts = call.call_all<"aten::frexp.Tensor">(x.laid_out(DType::Float64));
  const Term mantissas(call, parts[0]);
  const Term exponents = Term(call, parts[1]).to(DType::Int64);
  for_each_pass(x, dim, [&](Pass pass) {
    Results product =
        call.call_all<"aten::frexp.Tensor">(pass.earlier(mantissas) * pass.later(mantissas));
    copy_into(call, pass.later(mantissas), product[0]);
    copy_into(call, pass.later(exponents),
              (pass.earlier(exponents) + pass.later(exponents)) + product[1]);
  });
  // Two finite factors reach every float64, and leave a 0 or an infinity as it is.
  const Term exponent = exponents.clamp(-2044, 2044).to(DType::Float64);
  const Term half = (exponent * 0.5).floor();
  const auto power = [&](const Term& n) { return n.apply_reversed<"aten::pow.Tensor_Tensor">(2); };
  return (mantissas * power(half)) * power(exponent - half);
}

void cumprod(Parts& call) {
  const schema::cumprod args{call};
  const DType own = args.self.dtype();
  // In place, an integer keeps its dtype.
  const bool widens = is_integral(own) && !call.destination().in_place;
  const DType dtype = args.dtype.value_or(widens ? DType::Int64 : own);
  require(!call.destination().in_place || dtype == own, "in place, dtype must be self's");
  call.require_supported(dtype);
  if (dtype == DType::Bool && args.self.rank() > 0 && args.self.numel() > 0)
    raise(ErrorKind::UnsupportedDType, "cannot multiply in bool");
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  Term x = Term(call, args.kSelf).at_least_1d().copy(dtype);
  if (is_float(dtype)) {
    x = running_float_product(call, x, dim);
  } else {
    for_each_pass(x, dim, [&](Pass pass) {
      copy_into(call, pass.later(x), pass.earlier(x) * pass.later(x));
    });
  }
  call.result(x.laid_out(dtype).reshape(args.self.sizes()));
}

/// Among equal elements the last wins, and so does the last NaN.
template <bool Largest>
void running_extreme(Parts& call) {
  const schema::cummax args{call};
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  const Term values = checked_input(call, args.kSelf).at_least_1d().copy(args.self.dtype());
  const Term places =
      arange(call, values->numel() == 0 ? 1 : values->sizes()[dim]).along(dim, values->rank());
  const Term indices = places.expand(values->sizes()).copy(DType::Int64);
  for_each_pass(values, dim, [&](Pass pass) {
    const Term earlier = pass.earlier(values);
    const Term later = pass.later(values);
    const Term stays = (Largest ? earlier.le(later) : later.le(earlier)).logical_or(later.isnan());
    for (const Term& x : {values, indices})
      copy_into(call, pass.later(x), stays.select(pass.later(x), pass.earlier(x)));
  });
  call.result(values.reshape(args.self.sizes()));
  call.result(indices.reshape(args.self.sizes()));
}

void logcumsumexp(Parts& call) {
  const schema::logcumsumexp args{call};
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  const DType dtype = args.self.dtype();
  const Term x = checked_input(call, args.kSelf).at_least_1d().copy(compute_dtype(dtype));
  for_each_pass(x, dim, [&](Pass pass) {
    const Term high = pass.earlier(x).maximum(pass.later(x));
    const Term low = pass.earlier(x).minimum(pass.later(x));
    // Two equal infinities have no difference.
    const Term gap = low.eq(high).select(0, low - high);
    copy_into(call, pass.later(x), high + gap.exp().log1p());
  });
  call.result(x.to(dtype).reshape(args.self.sizes()));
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
