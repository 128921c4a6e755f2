// Integrals and derivatives of sampled functions.
#include <algorithm>
#include <array>

#include "rules/promotion.hpp"
#include "rules/reduction.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

/// Each element along `dim` but the first, and each but the last.
std::array<Term, 2> neighbours(const Term& x, int64_t dim) {
  return {x.apply<"aten::slice.Tensor">(dim, 1), x.apply<"aten::slice.Tensor">(dim, 0, -1)};
}

/// The distances between the points `x`, shaped to broadcast against y along `dim`.
Term widths_between(const Term& x, TensorView y, int64_t dim) {
  require(x->rank() != 1 || x->numel() == y.size(dim), "x has ", x->numel(), " points, but y has ",
          y.size(dim), " along dim ", dim);
  Dims sizes = Dims::filled(std::max<int64_t>(y.rank() - x->rank(), 0), 1);
  if (x->rank() == 1) {
    sizes.insert(dim, x->numel());
  } else {
    sizes.append(x->sizes());
  }
  const auto [later, earlier] = neighbours(x.apply<"aten::view">(IntList(sizes)), dim);
  return later - earlier;
}

/// Serves the overloads that take the points x, and those that take their spacing dx.
template <bool Cumulative>
void trapezoid(Parts& call) {
  const schema::trapezoid_x args{call};
  const int64_t dim = wrap_dim(args.dim, args.y.rank());
  require(args.y.rank() > 0, "y must have at least one dim, but is 0-dim");
  Dims sizes = args.y.sizes();
  sizes.erase(dim);
  if (!Cumulative && args.y.size(dim) == 0)
    return call.forward<"aten::zeros">(IntList(sizes), args.y.dtype());
  require(args.y.dtype() != DType::Bool && (!args.x || args.x.dtype() != DType::Bool),
          "cannot integrate bools; cast them first");
  require(args.x || !(call.scalar(args.kX).is_bool() || call.scalar(args.kX).is_complex()),
          "dx must be a real number");
  const DType dtype =
      promote_to_float(args.x ? promote_types(args.y.dtype(), args.x.dtype()) : args.y.dtype());
  call.require_supported(dtype);
  const Term y = Term(call, args.kY).widened();
  if (!Cumulative && !args.x) {
    // With even spacing, every point but the two ends counts in full.
    const Term ends = y.slice_at(dim, 0) + y.slice_at(dim, -1);
    return call.result(((y.sum({dim}) - (ends * 0.5)) * call.real(args.kX)).to(dtype));
  }
  const auto [later, earlier] = neighbours(y, dim);
  const Term heights = later + earlier;
  const Term areas =
      args.x ? heights * widths_between(Term(call, args.kX).widened(), args.y, dim) : heights;
  const Term total = Cumulative ? areas.apply<"aten::cumsum">(dim) : areas.sum({dim});
  call.result((total * (args.x ? 0.5 : call.real(args.kX) / 2)).to(dtype).tensor());
}

/// The derivative at one end, per unit of spacing. `inward` is 1 at the start, and -1 at the end.
Term slope_at_edge(const Term& f, int64_t dim, int64_t order, int64_t inward) {
  const int64_t edge = inward > 0 ? 0 : f->sizes()[dim] - 1;
  const auto at = [&](int64_t steps) { return f.narrow(dim, edge + (inward * steps), 1); };
  if (order == 1) return inward > 0 ? at(1) - at(0) : at(0) - at(1);
  return ((at(1) * 2.0) - (at(0) * 1.5) - (at(2) * 0.5)) * inward;
}

void gradient(Parts& call) {
  const schema::gradient_scalarint args{call};
  call.require_supported(args.self.dtype());
  require(args.edge_order == 1 || args.edge_order == 2, "edge_order must be 1 or 2, but is ",
          args.edge_order);
  const Term f = Term(call, args.kSelf).widened();
  const Scalar spacing = args.spacing.value_or(1);
  const DType dtype = promote_to_float(result_type(call, {args.kSelf, args.kSpacing}));
  for (const int64_t dim : args.dim ? Dims{wrap_dim(*args.dim, f->rank())} : all_dims(f->rank())) {
    const int64_t length = args.self.size(dim);
    require(length > args.edge_order, "dim ", dim,
            " must have more than edge_order = ", args.edge_order, " elements, but has ", length);
    const Term inside = (f.narrow(dim, 2, length - 2) - f.narrow(dim, 0, length - 2)) / 2;
    const Tensors pieces{slope_at_edge(f, dim, args.edge_order, 1).tensor(), inside.tensor(),
                         slope_at_edge(f, dim, args.edge_order, -1).tensor()};
    const Term slopes(call, call.call<"aten::cat">(TensorList(pieces), dim));
    call.result((slopes / spacing).to(dtype));
  }
}

}  // namespace

void define_calculus(OpTable& ops) {
  const auto define = [&](std::string_view schema, const char* main_part, DTypeSet dtypes,
                          Body body) -> OpDef& {
    OpDef& op = ops.composite(schema, {main_part}, body);
    op.dtypes = dtypes;
    return op;
  };
  constexpr DTypeSet kNoBool = kAllTypes - kBool;
  for (const char* schema : {"aten::trapezoid.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor",
                             "aten::trapezoid.dx(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor",
                             "aten::trapz.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor",
                             "aten::trapz.dx(Tensor y, *, float dx=1., int dim=-1) -> Tensor"})
    define(schema, "aten::sum.dim_IntList", kNoBool, trapezoid<false>).unnamed_out();
  for (const char* schema :
       {"aten::cumulative_trapezoid.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor",
        "aten::cumulative_trapezoid.dx(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor"})
    define(schema, "aten::cumsum", kNumbers, trapezoid<true>).unnamed_out();
  define(
      "aten::gradient.scalarint(Tensor self, *, Scalar? spacing=None, int? dim=None, int "
      "edge_order=1) -> Tensor[]",
      "aten::sub.Tensor", kNoBool - DType::UInt8, gradient)
      .unnamed_out();
}

}  // namespace opmux
