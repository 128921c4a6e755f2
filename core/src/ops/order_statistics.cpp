// What follows from sorting: ranks, medians and quantiles.
#include <limits>

#include "rules/reduction.hpp"
#include "rules/tensor_ops.hpp"

namespace opmux {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// Gives the elements at `ranks` of the sorted rows, and their indices. `ranks` has self's dims,
/// and size 1 along `dim`.
void give_ranked(Parts& call, const Tensor& self, int64_t dim, bool keepdim, const Tensor& ranks) {
  const TensorOps t{call};
  const Dims kept = reduced_shape(self.sizes(), {dim}, true);
  for (const Tensor& sorted : call.call_all<"aten::sort">(self, dim)) {
    call.result(t.reshape(t.gather(sorted, dim, t.expand(ranks, kept)),
                          reduced_shape(self.sizes(), {dim}, keepdim)));
  }
}

void kthvalue(Parts& call) {
  const schema::kthvalue args{call};
  const TensorOps t{call};
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  require(args.k >= 1 && args.k <= args.self.size(dim), "there is no element number k = ", args.k,
          " along dim ", dim, " of shape ", args.self.sizes());
  give_ranked(call, t.input(args.kSelf), dim, args.keepdim, t.full({}, args.k - 1, DType::Int64));
}

Tensor count_numbers(const TensorOps& t, const Tensor& x, int64_t dim) {
  return t.sum(t.eq(x, x), dim, true);
}

/// The lower of two middle elements. NaN sorts last, so the first NaN follows the numbers.
Tensor median_ranks(const Parts& call, const Tensor& x, int64_t dim, bool skips_nan) {
  const TensorOps t{call};
  const int64_t length = TensorView(x.raw()).size(dim);
  require(length > 0, "dim ", dim, " of shape ", x.sizes(), " is empty, and has no median");
  const Tensor numbers = count_numbers(t, x, dim);
  if (!skips_nan) return t.where(t.lt(numbers, length), numbers, (length - 1) / 2);
  return t.floor_divide(t.sub(t.where(t.eq(numbers, 0), length, numbers), 1), 2);
}

template <bool SkipsNan>
void median_along_dim(Parts& call) {
  const schema::median_dim args{call};
  const Tensor self = TensorOps{call}.input(args.kSelf);
  const int64_t dim = wrap_dim(args.dim, self.rank());
  give_ranked(call, self, dim, args.keepdim, median_ranks(call, self, dim, SkipsNan));
}

template <bool SkipsNan>
void median(Parts& call) {
  const TensorOps t{call};
  const Tensor all = t.flatten(t.input(schema::kSelf));
  if (all.numel() == 0) return call.result(t.cast(t.full({}, kNaN, DType::Float32), all.dtype()));
  const Tensor sorted = call.call<"aten::sort">(all);
  call.result(t.reshape(t.gather(sorted, 0, median_ranks(call, all, 0, SkipsNan)), {}));
}

Tensor quantile_levels(const Parts& call) {
  using Args = schema::quantile;
  const TensorOps t{call};
  constexpr std::string_view kOutOfRange = "q must be between 0 and 1";
  if (!call.is_tensor(Args::kQ)) {
    require(call.real(Args::kQ) >= 0 && call.real(Args::kQ) <= 1, kOutOfRange);
    return t.full({}, call.real(Args::kQ), call.tensor(Args::kSelf).dtype());
  }
  Tensor q = call.handle(Args::kQ);
  call.same_dtype({Args::kSelf, Args::kQ});
  require(q.rank() <= 1, "q must have 0 or 1 dims, but has shape ", q.sizes());
  t.require_all(t.logical_and(t.ge(q, 0), t.le(q, 1)), kOutOfRange);
  return q;
}

/// The elements of the sorted rows at fractional `ranks`.
Tensor interpolated(const Parts& call, const Tensor& sorted, const Tensor& ranks,
                    std::string_view method) {
  const TensorOps t{call};
  const auto at = [&](const Tensor& whole) {
    return t.gather(sorted, -1, t.cast(whole, DType::Int64));
  };
  if (method == "nearest") return at(call.call<"aten::round">(ranks));
  if (method == "lower") return at(ranks);
  Tensor above = at(call.call<"aten::ceil">(ranks));
  if (method == "higher") return above;
  require(method == "linear" || method == "midpoint",
          "interpolation must be 'linear', 'lower', 'higher', 'midpoint' or 'nearest', not '",
          method, "'");
  const Tensor below = at(ranks);
  const Tensor gap = t.sub(above, below);
  if (method == "midpoint") return t.sub(above, t.mul(gap, 0.5));
  // From the nearer end, so that each end is met exactly.
  const Tensor weight = t.cast(t.sub(ranks, t.floor(ranks)), sorted.dtype());
  return t.where(t.lt(weight, 0.5), t.add(below, t.mul(gap, weight)),
                 t.sub(above, t.mul(gap, t.sub(1, weight))));
}

template <bool SkipsNan>
void quantile(Parts& call) {
  const schema::quantile args{call};
  const TensorOps t{call};
  const Tensor self = t.input(args.kSelf);
  require(self.numel() > 0, "self must not be empty");
  const Tensor q = quantile_levels(call);
  const int64_t dim = wrap_dim(args.dim.value_or(0), self.rank());
  Dims shape =
      reduced_shape(self.sizes(), args.dim ? Dims{dim} : all_dims(self.rank()), args.keepdim);
  const Tensor along_last =
      args.dim && self.rank() > 0 ? t.transpose(t.unsqueeze(self, -1), dim, -1) : t.flatten(self);
  const int64_t length = along_last.sizes().back();
  const Tensor rows = t.reshape(along_last, {self.numel() / length, length});
  // float32 cannot count a longer row.
  const DType counter = length > (1 << 24) ? DType::Float64 : self.dtype();
  const Tensor levels = t.cast(t.flatten(q), counter);
  const Tensor last = t.cast(t.sub(count_numbers(t, rows, 1), 1), counter);
  const Tensor ranks = SkipsNan ? t.maximum(t.mul(levels, last), 0)
                                : t.where(t.lt(last, length - 1), length - 1, t.mul(levels, last));
  const Tensor values =
      t.contiguous(interpolated(call, call.call<"aten::sort">(rows), ranks, args.interpolation));
  if (q.rank() == 0) return call.result(t.reshape(values, shape));
  shape.insert(0, q.numel());
  call.result(t.reshape(t.transpose(values, 0, 1), shape));
}

// The sort kernel is always stable.

void sort_stable(Parts& call) {
  const schema::sort_stable args{call};
  call.forward<"aten::sort">(args.self, args.dim, args.descending);
}

template <class Args>
void argsort(Parts& call) {
  const Args args{call};
  call.result(call.call_all<"aten::sort">(args.self, args.dim, args.descending)[1]);
}

template <bool SkipsNan>
void define_forms(OpTable& ops, std::string_view prefix) {
  ops.composite(text(prefix, "median(Tensor self) -> Tensor"), {"aten::sort"}, median<SkipsNan>)
      .dtypes = kNumbers;
  ops.composite(text(prefix,
                     "median.dim(Tensor self, int dim, bool keepdim=False) -> "
                     "(Tensor values, Tensor indices)"),
                {"aten::sort"}, median_along_dim<SkipsNan>)
      .out("dim_values")
      .dtypes = kNumbers;
  for (const char* form :
       {"quantile(Tensor self, Tensor q", "quantile.scalar(Tensor self, float q"}) {
    ops.composite(text(prefix, form,
                       R"(, int? dim=None, bool keepdim=False, *, str interpolation="linear") -> )"
                       "Tensor"),
                  {"aten::sort"}, quantile<SkipsNan>)
        .dtypes = kFloats - kHalves;
  }
}

}  // namespace

void define_order_statistics(OpTable& ops) {
  ops.composite(
         "aten::sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> "
         "(Tensor values, Tensor indices)",
         {"aten::sort"}, sort_stable)
      .out("values_stable")
      .dtypes = kReals;
  ops.composite("aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
                {"aten::sort"}, argsort<schema::argsort>)
      .unnamed_out()
      .dtypes = kReals;
  ops.composite(
         "aten::argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> "
         "Tensor",
         {"aten::sort"}, argsort<schema::argsort_stable>)
      .dtypes = kReals;
  ops.composite(
         "aten::msort(Tensor self) -> Tensor", {"aten::sort"},
         [](Parts& call) { call.result(call.call<"aten::sort">(call.arg(schema::kSelf), 0)); })
      .dtypes = kReals;
  ops.composite(
         "aten::kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> "
         "(Tensor values, Tensor indices)",
         {"aten::sort"}, kthvalue)
      .out("values")
      .dtypes = kNumbers;
  define_forms<false>(ops, "aten::");
  define_forms<true>(ops, "aten::nan");
}

}  // namespace opmux
