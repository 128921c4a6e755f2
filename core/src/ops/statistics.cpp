// Reductions that are built on others: deviations, norms, and sums that leave some elements out.
#include <algorithm>
#include <cmath>

#include "rules/promotion.hpp"
#include "rules/reduction.hpp"
#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

using schema::kSelf;

/// Adds a reduction's result, which is contiguous whatever its input's strides are.
void add_result(Parts& call, const Term& result, DType dtype) {
  call.result(result.to(dtype).apply<"aten::contiguous">());
}

/// The standard deviation, and the mean too if the op has two results.
void deviation(Parts& call) {
  const schema::std_correction args{call};
  const DType dtype = args.self.dtype();
  call.require_supported(dtype);
  // A variance needs twice the range of exponents that its root does.
  const Term wide = Term(call, kSelf).to(dtype == DType::Float16 ? DType::Float32 : DType::Float64);
  Results moments = call.call_all<"aten::var_mean.correction">(
      wide.tensor(), call.arg(args.kDim), call.arg(args.kCorrection), args.keepdim);
  add_result(call, Term(call, moments[0]).apply<"aten::sqrt">(), dtype);
  if (call.op().schema.returns.size() == 2) add_result(call, Term(call, moments[1]), dtype);
}

/// The overload of `Name` that takes only `unbiased`.
template <OpName Name>
void over_all_dims(Parts& call) {
  const schema::var args{call};
  call.forward<Name>(args.self, std::nullopt, args.unbiased ? 1 : 0);
}

/// The overload of `Name` that takes dims and `unbiased`.
template <OpName Name>
void over_dims(Parts& call) {
  const schema::var_dim args{call};
  call.forward<Name>(args.self, call.arg(args.kDim), args.unbiased ? 1 : 0, args.keepdim);
}

void logsumexp(Parts& call) {
  const schema::logsumexp args{call};
  const DType dtype = promote_to_float(args.self.dtype());
  call.require_supported(dtype);
  const Term x = Term(call, kSelf).to(compute_dtype(dtype));
  if (x->numel() == 0) return add_result(call, x.sum(args.dim, args.keepdim).log(), dtype);
  require(!args.dim.empty() || args.keepdim || x->rank() == 0, "dim must name at least one dim");
  // An infinity cannot be taken out, and needs no protection from overflow.
  const Term largest = x.amax(args.dim, true);
  const Term shift = largest.apply<"aten::isinf">().select(0, largest);
  const Term logarithm = (x - shift).exp().sum(args.dim, args.keepdim).log();
  add_result(call, logarithm + shift.reshape(logarithm->sizes()), dtype);
}

/// The norm of `x`, which is already widened, along `dims`, or along all if there are none.
Term norm_of(const Term& x, double order, IntList dims, bool keepdim) {
  const Dims reduced = dims.empty() ? all_dims(x->rank()) : wrap_dims(dims, x->rank());
  const auto size_of = [&](int64_t dim) { return TensorView(x->raw()).size(dim); };
  const bool has_empty_rows =
      std::ranges::any_of(reduced, [&](int64_t dim) { return size_of(dim) == 0; });
  const bool needs_an_element = order < 0 || std::isinf(order);
  require(!has_empty_rows || !needs_an_element, "a norm of order ", order,
          " needs an element, but the shape is ", x->sizes());
  if (order == 0)
    return x.ne(0).apply<"aten::sum.dim_IntList">(dims, keepdim, real_dtype(x->dtype()));
  // A power of a lone element could overflow, though its norm is only its magnitude.
  if (order == 1 || std::ranges::all_of(reduced, [&](int64_t dim) { return size_of(dim) == 1; }))
    return x.abs().sum(dims, keepdim);
  if (std::isinf(order) && order > 0) return x.abs().amax(dims, keepdim);
  if (std::isinf(order)) return x.abs().amin(dims, keepdim);
  const Term base = order == 2 && is_float(x->dtype()) ? x : x.abs();
  return base.apply<"aten::pow.Tensor_Scalar">(order)
      .sum(dims, keepdim)
      .apply<"aten::pow.Tensor_Scalar">(1 / order);
}

double real_number(const Parts& call, int index) {
  require(!call.scalar(index).is_complex(), call.name(index), " = ", call.scalar(index),
          " must be a real number");
  return call.real(index);
}

void vector_norm(Parts& call) {
  const schema::linalg_vector_norm args{call};
  call.require_supported(args.self.dtype());
  const DType dtype = args.dtype.value_or(args.self.dtype());
  require(is_complex(dtype) == is_complex(args.self.dtype()) &&
              promote_types(args.self.dtype(), dtype) == dtype,
          "dtype = ", dtype, " must be of the same kind as self's ", args.self.dtype(),
          ", and at least as wide");
  const Term x = Term(call, kSelf).to(compute_dtype(dtype));
  add_result(call, norm_of(x, real_number(call, args.kOrd), args.dim, args.keepdim),
             real_dtype(dtype));
}

void dist(Parts& call) {
  const schema::dist args{call};
  const DType dtype = result_type(call, {args.kSelf, args.kOther});
  call.require_supported(dtype);
  const Term difference =
      Term(call, args.kSelf).to(dtype).widened() - Term(call, args.kOther).to(dtype).widened();
  add_result(call, norm_of(difference, real_number(call, args.kP), {}, false), real_dtype(dtype));
}

void renorm(Parts& call) {
  // PyTorch's guard against a norm of 0.
  constexpr double kEpsilon = 1e-7;
  const schema::renorm args{call};
  call.require_supported(args.self.dtype());
  const double order = real_number(call, args.kP);
  const double limit = real_number(call, args.kMaxnorm);
  require(order > 0, "p must be positive, but is ", order);
  require(limit >= 0, "maxnorm must not be negative, but is ", limit);
  call.require_rank_at_least(args.kSelf, 2);
  Dims others = all_dims(args.self.rank());
  others.erase(wrap_dim(args.dim, args.self.rank()));
  const Term x = Term(call, kSelf).widened();
  const Term norm = norm_of(x, order, others, true);
  const Term shrink(call, call.call<"aten::div.Tensor">(limit, (norm + kEpsilon).tensor()));
  add_result(call, x * norm.gt(limit).select(shrink, 1), args.self.dtype());
}

void nansum(Parts& call) {
  const schema::nansum args{call};
  call.require_supported(args.self.dtype());
  const Term x(call, kSelf);
  const Term numbers = is_float(x->dtype()) ? x.isnan().select(0, x) : x;
  call.forward<"aten::sum.dim_IntList">(numbers.tensor(), args.dim, args.keepdim,
                                        call.arg(args.kDtype));
}

void nanmean(Parts& call) {
  const schema::nanmean args{call};
  const DType dtype = args.dtype.value_or(args.self.dtype());
  call.require_supported(args.self.dtype());
  call.require_supported(dtype);
  const Term x = Term(call, kSelf).to(dtype).widened();
  const Term is_number = x.eq(x);
  add_result(
      call,
      is_number.select(x, 0).sum(args.dim, args.keepdim) / is_number.sum(args.dim, args.keepdim),
      dtype);
}

void count_nonzero_along(Parts& call, IntList dims) {
  call.require_supported(call.tensor(kSelf).dtype());
  call.forward<"aten::sum.dim_IntList">(Term(call, kSelf).to(DType::Bool).tensor(), dims);
}

void count_nonzero(Parts& call) {
  const schema::count_nonzero args{call};
  count_nonzero_along(call, args.dim ? Dims{*args.dim} : Dims());
}

/// `Any` is the overload of `any` that has the same arguments.
template <OpName Any>
void all_by_any(Parts& call) {
  const schema::all_dims args{call};
  const Term is_zero = Term(call, kSelf).apply<"aten::logical_not">();
  const Term found = is_zero.apply<Any>(call.arg(args.kDim), args.keepdim);
  add_result(call, found.apply<"aten::logical_not">(),
             args.self.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool);
}

void aminmax(Parts& call) {
  const schema::aminmax args{call};
  const Dims dims = args.dim ? Dims{*args.dim} : Dims();
  call.result(call.call<"aten::amin">(args.self, IntList(dims), args.keepdim));
  call.result(call.call<"aten::amax">(args.self, IntList(dims), args.keepdim));
}

void trace(Parts& call) {
  call.require_supported(call.tensor(kSelf).dtype());
  call.require_rank(kSelf, 2);
  call.forward<"aten::sum.dim_IntList">(call.call<"aten::diagonal">(call.arg(kSelf)), IntList{0});
}

void sum_to_size(Parts& call) {
  const schema::sum_to_size args{call};
  require(broadcasts_to(args.size, args.self.sizes()), "size = ", args.size,
          " does not broadcast to self's shape ", args.self.sizes());
  if (args.size.empty()) return call.forward<"aten::sum">(args.self);
  const int64_t added = args.self.rank() - args.size.size();
  Dims dims;
  for (int64_t dim = 0; dim < args.self.rank(); ++dim) {
    if (dim < added || args.size[dim - added] != args.self.size(dim)) dims.push_back(dim);
  }
  if (dims.empty()) return call.result(call.handle(kSelf));
  call.result(Term(call, kSelf).sum(dims, true).apply<"aten::view">(args.size));
}

void define_deviations(OpTable& ops) {
  const auto define = [&](std::string_view schema, Body body) -> OpDef& {
    OpDef& op = ops.composite(schema, {"aten::var_mean.correction"}, body);
    op.dtypes = kFloats;
    return op;
  };
  define(
      "aten::std.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool "
      "keepdim=False) -> Tensor",
      deviation);
  define(
      "aten::std.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> Tensor",
      over_dims<"aten::std.correction">)
      .out("out");
  define("aten::std(Tensor self, bool unbiased=True) -> Tensor",
         over_all_dims<"aten::std.correction">)
      .unnamed_out();
  define(
      "aten::std_mean.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool "
      "keepdim=False) -> (Tensor, Tensor)",
      deviation);
  define(
      "aten::std_mean.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> "
      "(Tensor, Tensor)",
      over_dims<"aten::std_mean.correction">)
      .unnamed_out();
  define("aten::std_mean(Tensor self, bool unbiased=True) -> (Tensor, Tensor)",
         over_all_dims<"aten::std_mean.correction">)
      .unnamed_out();
  define("aten::var(Tensor self, bool unbiased=True) -> Tensor",
         over_all_dims<"aten::var.correction">)
      .unnamed_out();
  define(
      "aten::var_mean.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> "
      "(Tensor, Tensor)",
      over_dims<"aten::var_mean.correction">)
      .unnamed_out();
  define("aten::var_mean(Tensor self, bool unbiased=True) -> (Tensor, Tensor)",
         over_all_dims<"aten::var_mean.correction">)
      .unnamed_out();
}

void define_sums(OpTable& ops) {
  const auto define = [&](std::string_view schema, DTypeSet dtypes, Body body) -> OpDef& {
    OpDef& op = ops.composite(schema, {"aten::sum.dim_IntList"}, body);
    op.dtypes = dtypes;
    return op;
  };
  define("aten::logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", kFloats,
         logsumexp)
      .to_float();
  define(
      "aten::linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, "
      "*, ScalarType? dtype=None) -> Tensor",
      kFloats | kComplexes, vector_norm);
  define("aten::dist(Tensor self, Tensor other, Scalar p=2) -> Tensor", kFloats | kComplexes, dist);
  define("aten::renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor",
         kFloats | kComplexes, renorm)
      .in_place();
  define(
      "aten::nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) "
      "-> Tensor",
      kReals, nansum);
  define(
      "aten::nanmean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) "
      "-> Tensor",
      kFloats, nanmean);
  define("aten::count_nonzero(Tensor self, int? dim=None) -> Tensor", kAllTypes, count_nonzero);
  define(
      "aten::count_nonzero.dim_IntList(Tensor self, int[] dim) -> Tensor", kAllTypes,
      [](Parts& call) { count_nonzero_along(call, schema::count_nonzero_dim_IntList{call}.dim); });
  define("aten::trace(Tensor self) -> Tensor", kAllTypes - kBool, trace);
  define("aten::sum_to_size(Tensor self, SymInt[] size) -> Tensor", kAllTypes, sum_to_size)
      .aliases_inputs()
      .parts_only()
      .unnamed_out();
}

}  // namespace

void define_statistics(OpTable& ops) {
  define_deviations(ops);
  define_sums(ops);
  ops.composite("aten::all.dim(Tensor self, int dim, bool keepdim=False) -> Tensor",
                {"aten::any.dims"}, all_by_any<"aten::any.dim">)
      .out("out")
      .dtypes = kReals;
  ops.composite("aten::all.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor",
                {"aten::any.dims"}, all_by_any<"aten::any.dims">)
      .dtypes = kReals;
  ops.composite(
         "aten::aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor "
         "max)",
         {"aten::amin", "aten::amax"}, aminmax)
      .dtypes = kReals;
}

}  // namespace opmux
