// ATen's matrix products of 8-bit integers and of 8-bit floats.
#include "rules/matrix.hpp"
#include "rules/quantization.hpp"

namespace opmux {
namespace {

constexpr Contract kIntMmContract{
    .given =
        "self [M, K] is int8 or uint8, and mat2 [K, N] is int8. The output [M, N] is int32. Every "
        "sum is exact, and never saturates; one that does not fit wraps around. If K is 0, the "
        "output is zeros."};

void check_int_mm(Check& call) {
  const schema::_int_mm args{call};
  call.route_as(args.self.dtype());
  require_dtype("mat2", args.mat2.dtype(), DType::Int8);
  call.output(DType::Int32, product_shape(call, args.kSelf, args.kMat2));
}

constexpr Contract kScaledMmContract{
    .given =
        "self [M, K] and mat2 [K, N] are 8-bit floats, perhaps of different kinds. scale_a and "
        "scale_b are float32, with one element each, or of shapes [M, 1] and [1, N]. bias is None, "
        "or is cast to float32 and has N elements. The output is (self * scale_a) @ (mat2 * "
        "scale_b) + bias, computed in float32 and cast to out_dtype, or to self's for None. As in "
        "PyTorch on the CPU, scale_result and use_fast_accum are to be ignored."};

void check_scaled_mm(Check& call) {
  const schema::_scaled_mm args{call};
  const DType dtype = call.route_as(args.self.dtype());
  require_dtype("mat2", args.mat2.dtype(), kFloat8s);
  const Dims shape = product_shape(call, args.kSelf, args.kMat2);
  require_dtype("the scales", call.same_dtype({args.kScaleA, args.kScaleB}), DType::Float32);
  const bool is_per_tensor = args.scale_a.numel() == 1 && args.scale_b.numel() == 1;
  require(is_per_tensor || (args.scale_a.sizes() == IntList{shape[0], 1} &&
                            args.scale_b.sizes() == IntList{1, shape[1]}),
          "the scales must have one element each, or the shapes [", shape[0], ", 1] and [1, ",
          shape[1], "], but have ", args.scale_a.sizes(), " and ", args.scale_b.sizes());
  if (args.bias) {
    require(args.bias.numel() == shape[1], "the bias must have ", shape[1],
            " elements, but has shape ", args.bias.sizes());
    call.cast(args.kBias, DType::Float32);
  }
  require_dtype("out_dtype", args.out_dtype.value_or(dtype), kFloats | kFloat8s);
  call.output(args.out_dtype.value_or(dtype), shape);
}

Term scaled_mm(const Operands& operands) {
  const Parts& call = operands.call();
  const schema::_scaled_mm args{call};
  const auto scaled = [&](int matrix, int scale) {
    Term factor(call, scale);
    if (factor->numel() == 1) factor = factor.reshape({1});
    return Term(call, matrix).to(DType::Float32) * factor;
  };
  Term product =
      scaled(args.kSelf, args.kScaleA).apply<"aten::mm">(scaled(args.kMat2, args.kScaleB));
  if (!args.bias) return product;
  return product + Term(call, args.kBias).to(DType::Float32).apply<"aten::flatten.using_ints">();
}

}  // namespace

void define_quantized_products(OpTable& ops) {
  ops.kernel("aten::_int_mm(Tensor self, Tensor mat2) -> Tensor", kBytes, check_int_mm)
      .contract(kIntMmContract);
  ops.composite(
         "aten::_scaled_mm(Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, "
         "Tensor? bias=None, Tensor? scale_result=None, ScalarType? out_dtype=None, "
         "bool use_fast_accum=False) -> Tensor",
         {"aten::mm"}, computed_by<scaled_mm>)
      .checked_by(check_scaled_mm, kFloat8s)
      .contract(kScaledMmContract)
      .float_parts();
}

}  // namespace opmux
