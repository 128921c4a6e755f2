// The activation functions of neural networks.
#include <opmux/sdk/sub_view.hpp>

#include "rules/elementwise.hpp"
#include "rules/parts.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

constexpr Contract kGeluContract{
    .given = "approximate is 'none' or 'tanh'. The output has self's dtype and shape."};

void check_gelu(Check& call) {
  const schema::gelu args{call};
  require(args.approximate == "none" || args.approximate == "tanh",
          "approximate must be 'none' or 'tanh', not '", args.approximate, "'");
  check_unary(call);
}

constexpr Contract kHardtanhContract{
    .given =
        "min_val and max_val are rounded to self's dtype; unlike clamp's bounds, they never "
        "promote it. If min_val is above max_val, the result is max_val. The output has self's "
        "dtype and shape."};

void check_hardtanh(Check& call) {
  using Args = schema::hardtanh;
  check_unary(call);
  const DType dtype = call.dtype();
  for (const int bound : {Args::kMinVal, Args::kMaxVal}) {
    if (is_integral(dtype)) call.round_scalar(bound, DType::Int64);
    require(dtype != DType::UInt8 || call.integer(bound) >= 0, call.name(bound), " = ",
            call.scalar(bound), " is negative, but self is uint8");
    call.round_scalar(bound, dtype);
  }
}

void hardtanh(Parts& call) {
  using Args = schema::hardtanh;
  const bool integral = is_integral(result_type(call, {Args::kSelf}));
  const auto bound = [&](int index) {
    return integral ? Scalar(call.scalar(index).to<int64_t>()) : Scalar(call.real(index));
  };
  call.forward<"aten::clamp">(call.arg(Args::kSelf), bound(Args::kMinVal), bound(Args::kMaxVal));
}

constexpr Contract kPreluContract{
    .given =
        "weight has self's dtype and 0 or 1 dims. It holds one slope, or one for each index of "
        "self's dim 1. The output has self's dtype and shape."};

void check_prelu(Check& call) {
  const schema::prelu args{call};
  const DType dtype = call.route_as(call.same_dtype({args.kSelf, args.kWeight}));
  const int64_t channels = args.self.rank() > 1 ? args.self.size(1) : 1;
  require(args.weight.rank() <= 1 && (args.weight.numel() == 1 || args.weight.numel() == channels),
          "the weight must hold one slope, or one for each of the ", channels,
          " channels, but has shape ", args.weight.sizes());
  call.output_broadcast(dtype, {args.kSelf});
}

void prelu(Parts& call) {
  const schema::prelu args{call};
  Dims sizes = Dims::filled(args.self.rank(), 1);
  if (args.self.rank() > 1) sizes[1] = args.weight.numel();
  const Tensor slopes = call.call<"aten::reshape">(args.weight, IntList(sizes));
  call.forward<"aten::where.self">(call.call<"aten::gt.Scalar">(args.self, 0), args.self,
                                   call.call<"aten::mul.Tensor">(args.self, slopes));
}

constexpr Contract kGluContract{.given =
                                    "self has at least one dim, and an even size along dim. The "
                                    "output has self's dtype and shape, with that size halved."};

void check_glu(Check& call) {
  const schema::glu args{call};
  const DType dtype = call.route_as(args.self.dtype());
  require(args.self.rank() > 0, "cannot halve a 0-dim tensor");
  const int64_t dim = call.normalize_dim(args.kDim, args.self.rank());
  require(args.self.size(dim) % 2 == 0, "cannot halve dim ", dim, " of shape ", args.self.sizes(),
          ": its size is odd");
  Dims sizes = args.self.sizes();
  sizes[dim] /= 2;
  sdk::SubView half(args.self, sizes, args.self.strides());
  call.output(dtype, sizes, elementwise_strides(sizes, {half.at(0).raw()}));
}

}  // namespace

void define_activation(OpTable& ops) {
  ops.kernel("aten::relu(Tensor self) -> Tensor", kNumbers, check_unary)
      .contract(kUnaryContract)
      .elementwise()
      .in_place();
  ops.kernel(R"(aten::gelu(Tensor self, *, str approximate="none") -> Tensor)", kFloats, check_gelu)
      .contract(kGeluContract)
      .elementwise()
      .in_place();
  ops.kernel("aten::sigmoid(Tensor self) -> Tensor", kFloats, check_unary)
      .contract(kUnaryContract)
      .elementwise()
      .to_float()
      .in_place();
  ops.kernel("aten::silu(Tensor self) -> Tensor", kFloats, check_unary)
      .contract(kUnaryContract)
      .elementwise()
      .in_place();
  ops.kernel("aten::hardswish(Tensor self) -> Tensor", kFloats, check_unary)
      .contract(kUnaryContract)
      .elementwise()
      .in_place();
  ops.kernel("aten::leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor", kFloats,
             check_wide_scalars)
      .contract(kWideScalarsContract)
      .elementwise()
      .in_place();
  ops.kernel(
         "aten::elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
         kFloats, check_wide_scalars)
      .contract(kWideScalarsContract)
      .elementwise()
      .in_place();
  ops.composite("aten::hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor",
                {"aten::clamp"}, hardtanh)
      .checked_by(check_hardtanh, kNumbers)
      .contract(kHardtanhContract)
      .elementwise()
      .in_place();
  ops.composite("aten::relu6(Tensor self) -> Tensor", {"aten::hardtanh"},
                [](Parts& call) { call.forward<"aten::hardtanh">(call.arg(schema::kSelf), 0, 6); })
      .checked_by(check_unary, kNumbers)
      .contract(kUnaryContract)
      .elementwise()
      .unnamed_out()
      .in_place();
  ops.composite("aten::prelu(Tensor self, Tensor weight) -> Tensor",
                {"aten::mul.Tensor", "aten::where.self"}, prelu)
      .checked_by(check_prelu, kFloats)
      .contract(kPreluContract)
      .unnamed_out();
  ops.kernel("aten::glu(Tensor self, int dim=-1) -> Tensor", kFloats, check_glu)
      .contract(kGluContract);
}

}  // namespace opmux
