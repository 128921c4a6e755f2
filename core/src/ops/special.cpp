// Special functions: the gamma function's kin, the error function's, and a Bessel function.
#include <cmath>
#include <numbers>

#include "rules/elementwise.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

constexpr Contract kPolygammaContract{
    .given =
        "n is not negative. self is cast to the call's dtype. The output has that dtype and self's "
        "shape. For an n above 0, a pole gives the infinity that is the limit from its right."};

void check_polygamma(Check& call) {
  const schema::polygamma args{call};
  require(args.n >= 0, "n must not be negative, but is ", args.n);
  call.output_broadcast(promote(call, {args.kSelf}), {args.kSelf});
}

void mvlgamma(Parts& call) {
  const schema::mvlgamma args{call};
  require(args.p >= 1, "p must be at least 1, but is ", args.p);
  require(args.self.dtype() != DType::Bool, "self must not be bool");
  const DType dtype = promote_to_float(args.self.dtype());
  call.require_supported(dtype);
  const Term x = Term(call, args.kSelf).to(compute_dtype(dtype));
  const Term counts = arange(call, args.p, x->dtype());
  const Term terms = (x.unsqueeze(-1) - (counts / 2)).apply<"aten::lgamma">();
  const auto p = static_cast<double>(args.p);
  call.result((terms.sum({-1}) + (p * (p - 1) / 4 * std::log(std::numbers::pi))).to(dtype));
}

}  // namespace

void define_special(OpTable& ops) {
  for (const char* schema :
       {"aten::lgamma(Tensor self) -> Tensor", "aten::digamma(Tensor self) -> Tensor",
        "aten::erfc(Tensor self) -> Tensor", "aten::erfinv(Tensor self) -> Tensor",
        "aten::i0(Tensor self) -> Tensor"}) {
    ops.kernel(schema, kFloats, check_unary)
        .contract(kUnaryContract)
        .elementwise()
        .to_float()
        .in_place();
  }
  for (const char* schema : {"aten::hypot(Tensor self, Tensor other) -> Tensor",
                             "aten::igamma(Tensor self, Tensor other) -> Tensor",
                             "aten::igammac(Tensor self, Tensor other) -> Tensor"}) {
    ops.kernel(schema, kFloats, check_binary).contract(kBinaryContract).elementwise().in_place();
  }
  ops.kernel("aten::polygamma(int n, Tensor self) -> Tensor", kFloats, check_polygamma)
      .contract(kPolygammaContract)
      .elementwise()
      .to_float();
  ops.composite("aten::mvlgamma(Tensor self, int p) -> Tensor", {"aten::lgamma"}, mvlgamma)
      .to_float()
      .in_place()
      .dtypes = kFloats;
}

}  // namespace opmux
