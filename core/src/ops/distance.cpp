// Distances and similarities between the rows of matrices.
#include <algorithm>
#include <cmath>

#include "rules/promotion.hpp"
#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// With compute_mode 0, PyTorch uses matrix products if an input has more rows than this.
constexpr int64_t kFewRows = 25;

void check_p(double p) { require(p >= 0, "p must not be negative, but is ", p); }

constexpr Contract kCdistContract{
    .given =
        "x1 [..., P, M], x2 [..., R, M] and the output [..., P, R] have one dtype. The batch dims "
        "broadcast, and core does not expand them. p is not negative, and may be 0 or infinite. "
        "compute_mode is 1 if p is 2 and the kernel may expand the square into matrix products, "
        "which loses digits between close rows; otherwise it is 2."};

void check_cdist(Check& call) {
  const schema::_cdist_forward args{call};
  const DType dtype = call.route_as(call.same_dtype({args.kX1, args.kX2}));
  const TensorView a = args.x1;
  const TensorView b = args.x2;
  require(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-1),
          "x1 and x2 must be matrices with the same number of columns, but have shapes ", a.sizes(),
          " and ", b.sizes());
  check_p(args.p);
  const int64_t mode = args.compute_mode.value_or(0);
  require(mode >= 0 && mode <= 2, "compute_mode must be 0, 1 or 2, but is ", mode);
  const bool by_products =
      args.p == 2 && (mode == 1 || (mode == 0 && std::max(a.size(-2), b.size(-2)) > kFewRows));
  if (kHalves.contains(dtype) && !by_products && a.numel() > 0 && b.numel() > 0) {
    raise(ErrorKind::UnsupportedDType, "takes ", dtype,
          " only for p = 2, with compute_mode 1 or more than ", kFewRows, " rows");
  }
  call.set(args.kComputeMode, by_products ? 1 : 2);
  Dims sizes = broadcast_shapes(a.sizes().first(a.rank() - 2), b.sizes().first(b.rank() - 2));
  sizes.append({a.size(-2), b.size(-2)});
  call.output(dtype, sizes);
}

constexpr Contract kPdistContract{
    .given =
        "self is a matrix. p is not negative, and may be 0 or infinite. The output has self's "
        "dtype, and one element for each pair of rows i < j, in row-major order."};

void check_pdist(Check& call) {
  const schema::_pdist_forward args{call};
  const DType dtype = call.route_as(args.self.dtype());
  call.require_rank(args.kSelf, 2);
  check_p(args.p);
  const int64_t rows = args.self.size(0);
  call.output(dtype, {checked_mul(rows, rows - 1) / 2});
}

void cosine_similarity(Parts& call) {
  const schema::cosine_similarity args{call};
  const DType dtype = result_type(call, {args.kX1, args.kX2});
  call.require_supported(dtype);
  require(args.eps >= 0, "eps must not be negative, but is ", args.eps);
  const Dims sizes = broadcast_shapes(args.x1.sizes(), args.x2.sizes());
  const auto direction = [&](int index) {
    const Term x = Term(call, index).to(dtype).widened().expand(sizes);
    // The floor is rounded to the dtype, so in float16 a tiny one is 0.
    const Term floor = full(call, {}, args.eps, dtype).widened();
    return x / euclidean_norm(x, {args.dim}).maximum(floor);
  };
  call.result((direction(args.kX1) * direction(args.kX2)).sum({args.dim}).laid_out(dtype));
}

Term norm_of_rows(const Term& x, double p) {
  if (p == 2) return euclidean_norm(x, {-1});
  if (p == 0) return x.ne(0).to(x->dtype()).sum({-1}, true);
  if (std::isinf(p)) return p > 0 ? x.abs().amax({-1}, true) : x.abs().amin({-1}, true);
  const Term powers = x.abs().apply<"aten::pow.Tensor_Scalar">(p);
  return powers.sum({-1}, true).apply<"aten::pow.Tensor_Scalar">(1 / p);
}

void pairwise_distance(Parts& call) {
  const schema::pairwise_distance args{call};
  const Term difference = (Term(call, args.kX1) - args.x2) + args.eps;
  call.require_supported(difference->dtype());
  const Term norm = norm_of_rows(difference.widened(), args.p);
  call.result((args.keepdim ? norm : norm.squeeze(-1)).laid_out(difference->dtype()));
}

}  // namespace

void define_distance(OpTable& ops) {
  ops.kernel("aten::_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor",
             kFloats, check_cdist)
      .contract(kCdistContract);
  ops.kernel("aten::_pdist_forward(Tensor self, float p=2.) -> Tensor", kFloats - kHalves,
             check_pdist)
      .contract(kPdistContract);
  ops.composite(
         "aten::cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor",
         {"aten::sum.dim_IntList"}, cosine_similarity)
      .unnamed_out()
      .dtypes = kFloats;
  ops.composite(
         "aten::pairwise_distance(Tensor x1, Tensor x2, float p=2., float eps=1e-06, "
         "bool keepdim=False) -> Tensor",
         {"aten::sum.dim_IntList"}, pairwise_distance)
      .unnamed_out()
      .dtypes = kNumbers;
  ops.composite("aten::cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None) -> Tensor",
                {"aten::_cdist_forward"}, same_as<"aten::_cdist_forward", 4>)
      .unnamed_out()
      .dtypes = kFloats;
  ops.composite("aten::pdist(Tensor self, float p=2.) -> Tensor", {"aten::_pdist_forward"},
                same_as<"aten::_pdist_forward", 2>)
      .unnamed_out()
      .dtypes = kFloats - kHalves;
}

}  // namespace opmux
