// What follows from sorting: ranks, medians and quantiles.
#include <limits>

#include "rules/reduction.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// Gives the elements at `ranks` of the sorted rows, and their indices. `ranks` has self's dims,
/// and size 1 along `dim`.
void add_ranked_results(Parts& call, const Term& self, int64_t dim, bool keepdim,
                        const Term& ranks) {
  const Dims kept = reduced_shape(self->sizes(), {dim}, true);
  for (const Tensor& sorted : call.call_all<"aten::sort">(self, dim)) {
    call.result(Term(call, sorted)
                    .gather(dim, ranks.expand(kept))
                    .reshape(reduced_shape(self->sizes(), {dim}, keepdim)));
  }
}

void kthvalue(Parts& call) {
  const schema::kthvalue args{call};
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  require(args.k >= 1 && args.k <= args.self.size(dim), "there is no element number k = ", args.k,
          " along dim ", dim, " of shape ", args.self.sizes());
  add_ranked_results(call, checked_input(call, args.kSelf), dim, args.keepdim,
                     full(call, {}, args.k - 1, DType::Int64));
}

Term count_numbers(const Term& x, int64_t dim) { return x.eq(x).sum({dim}, true); }

/// The lower of two middle elements. NaN sorts last, so the first NaN follows the numbers.
Term median_ranks(const Term& x, int64_t dim, bool skips_nan) {
  const int64_t length = TensorView(x->raw()).size(dim);
  require(length > 0, "dim ", dim, " of shape ", x->sizes(), " is empty, and has no median");
  const Term numbers = count_numbers(x, dim);
  if (!skips_nan) return numbers.lt(length).select(numbers, (length - 1) / 2);
  return (numbers.eq(0).select(length, numbers) - 1).floor_divide(2);
}

template <bool SkipsNan>
void median_along_dim(Parts& call) {
  const schema::median_dim args{call};
  const Term self = checked_input(call, args.kSelf);
  const int64_t dim = wrap_dim(args.dim, self->rank());
  add_ranked_results(call, self, dim, args.keepdim, median_ranks(self, dim, SkipsNan));
}

template <bool SkipsNan>
void median(Parts& call) {
  const Term all = checked_input(call, schema::kSelf).flatten();
  if (all->numel() == 0) return call.result(full(call, {}, kNaN, DType::Float32).to(all->dtype()));
  const Term sorted = all.apply<"aten::sort">();
  call.result(sorted.gather(0, median_ranks(all, 0, SkipsNan)).reshape({}));
}

Term quantile_levels(const Parts& call) {
  using Args = schema::quantile;
  constexpr std::string_view kOutOfRange = "q must be between 0 and 1";
  if (!call.is_tensor(Args::kQ)) {
    require(call.real(Args::kQ) >= 0 && call.real(Args::kQ) <= 1, kOutOfRange);
    return full(call, {}, call.real(Args::kQ), call.tensor(Args::kSelf).dtype());
  }
  Term q(call, Args::kQ);
  call.same_dtype({Args::kSelf, Args::kQ});
  require(q->rank() <= 1, "q must have 0 or 1 dims, but has shape ", q->sizes());
  require_all((0 <= q).logical_and(q.le(1)), kOutOfRange);
  return q;
}

/// The elements of the sorted rows at fractional `ranks`.
Term interpolated(const Term& sorted, const Term& ranks, std::string_view method) {
  const auto at = [&](const Term& whole) { return sorted.gather(-1, whole.to(DType::Int64)); };
  if (method == "nearest") return at(ranks.apply<"aten::round">());
  if (method == "lower") return at(ranks);
  Term above = at(ranks.apply<"aten::ceil">());
  if (method == "higher") return above;
  require(method == "linear" || method == "midpoint",
          "interpolation must be 'linear', 'lower', 'higher', 'midpoint' or 'nearest', not '",
          method, "'");
  const Term below = at(ranks);
  const Term gap = above - below;
  if (method == "midpoint") return above - (gap * 0.5);
  // From the nearer end, so that each end is met exactly.
  const Term weight = (ranks - ranks.floor()).to(sorted->dtype());
  return weight.lt(0.5).select(below + (gap * weight), above - (gap * (1 - weight)));
}

template <bool SkipsNan>
void quantile(Parts& call) {
  const schema::quantile args{call};
  const Term self = checked_input(call, args.kSelf);
  require(self->numel() > 0, "self must not be empty");
  const Term q = quantile_levels(call);
  const int64_t dim = wrap_dim(args.dim.value_or(0), self->rank());
  Dims shape =
      reduced_shape(self->sizes(), args.dim ? Dims{dim} : all_dims(self->rank()), args.keepdim);
  const Term along_last =
      args.dim && self->rank() > 0 ? self.unsqueeze(-1).transpose(dim, -1) : self.flatten();
  const int64_t length = along_last->sizes().back();
  const Term rows = along_last.reshape({self->numel() / length, length});
  // float32 cannot count a longer row.
  const DType counter = length > (1 << 24) ? DType::Float64 : self->dtype();
  const Term levels = q.flatten().to(counter);
  const Term last = (count_numbers(rows, 1) - 1).to(counter);
  const Term ranks =
      SkipsNan ? (levels * last).maximum(0) : last.lt(length - 1).select(length - 1, levels * last);
  const Term values =
      interpolated(rows.apply<"aten::sort">(), ranks, args.interpolation).contiguous();
  if (q->rank() == 0) return call.result(values.reshape(shape));
  shape.insert(0, q->numel());
  call.result(values.transpose(0, 1).reshape(shape));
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
