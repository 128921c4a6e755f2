// Matrix products.
#include "rules/matrix.hpp"

#include <algorithm>
#include <complex>

#include "ops/epilogue.hpp"
#include "ops/expression_epilogue.hpp"
#include "rules/promotion.hpp"
#include "rules/terms.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"

namespace opmux {
namespace {

constexpr Contract kMmContract{.given =
                                   "self [M, K], mat2 [K, N] and the output [M, N] have one dtype. "
                                   "If K is 0, the output is zeros."};

void check_mm(Check& call) {
  using Args = schema::mm;
  call.output(call.route_as(call.same_dtype({Args::kSelf, Args::kMat2})),
              product_shape(call, Args::kSelf, Args::kMat2));
}

/// Checks self, beta and alpha in `beta * self + alpha * product`, once the call has been routed.
template <class Args>
void check_added_terms(Check& call, const Args& args, IntList product_sizes) {
  require(broadcasts_to(args.self.sizes(), product_sizes), "cannot broadcast self of shape ",
          args.self.sizes(), " to the product's shape ", product_sizes);
  if (args.self.sizes() != product_sizes) call.broadcast(args.kSelf);
  call.round_scalar(args.kBeta, compute_dtype(call.dtype()));
  call.round_scalar(args.kAlpha, compute_dtype(call.dtype()));
}

constexpr Contract kAddmmContract{
    .given =
        "mat1 [M, K], mat2 [K, N], self and the output [M, N] have one dtype, and self broadcasts "
        "to the output. beta and alpha are rounded to the dtype that the kernel computes in, which "
        "is float32 for 16-bit floats. As in BLAS, a term whose factor is 0 is left out, so a NaN "
        "in it does not spread. The product is also left out if K is 0."};

void check_addmm(Check& call) {
  const schema::addmm args{call};
  const DType dtype = call.route_as(call.same_dtype({args.kSelf, args.kMat1, args.kMat2}));
  const Dims shape = product_shape(call, args.kMat1, args.kMat2);
  check_added_terms(call, args, shape);
  call.output(dtype, shape);
}

/// Checks the batches of matrices at the positions `left` and `right`, and adds their product as
/// the output.
void output_batched_product(Check& call, int left, int right) {
  call.require_rank(left, 3);
  call.require_rank(right, 3);
  const TensorView a = call.tensor(left);
  const TensorView b = call.tensor(right);
  require(a.size(0) == b.size(0) && a.size(2) == b.size(1), "cannot multiply ", a.sizes(), " by ",
          b.sizes(), ": the ", a.size(0) == b.size(0) ? "inner" : "batch", " sizes differ");
  call.output(call.route_as(call.same_dtype({left, right})), {a.size(0), a.size(1), b.size(2)});
}

constexpr Contract kBmmContract{.given =
                                    "self [B, M, K], mat2 [B, K, N] and the output [B, M, N] have "
                                    "one dtype. If K is 0, the output is zeros."};

void check_bmm(Check& call) {
  using Args = schema::bmm;
  output_batched_product(call, Args::kSelf, Args::kMat2);
}

constexpr Contract kBaddbmmContract{
    .given =
        "batch1 [B, M, K], batch2 [B, K, N], self and the output [B, M, N] have one dtype, and "
        "self broadcasts to the output. beta and alpha are rounded to the dtype that the kernel "
        "computes in, which is float32 for 16-bit floats. If beta is 0, self is left out, so a NaN "
        "in it does not spread."};

void check_baddbmm(Check& call) {
  const schema::baddbmm args{call};
  output_batched_product(call, args.kBatch1, args.kBatch2);
  call.same_dtype({args.kSelf, args.kBatch1});
  check_added_terms(call, args, call.outputs()[0].sizes);
}

/// 16-bit floats are widened first, so that the result is rounded once. With beta = 0, self is not
/// read.
void baddbmm(Parts& call) {
  const schema::baddbmm args{call};
  const DType dtype = args.self.dtype();
  const auto wide = [&](int index) -> Tensor { return Term(call, index).widened(); };
  const auto factor = [&](int index) {
    return is_integral(dtype) ? Scalar(call.scalar(index).to<int64_t>()) : call.scalar(index);
  };
  const Tensor result = call.call<"aten::bmm">(wide(args.kBatch1), wide(args.kBatch2));
  if (factor(args.kAlpha).to<std::complex<double>>() != 1.0)
    call.call_into<"aten::mul.Scalar">(result, result, factor(args.kAlpha));
  if (factor(args.kBeta).to<std::complex<double>>() != 0.0)
    call.call_into<"aten::add.Tensor">(result, result, wide(args.kSelf), factor(args.kBeta));
  if (result.dtype() != dtype) return call.forward<"aten::_to_copy">(result, dtype);
  call.result(result);
}

Dims joined(Dims front, IntList back) {
  front.append(back);
  return front;
}

/// All but the last two dims.
IntList batch_of(TensorView tensor) {
  return tensor.sizes().first(std::max<int64_t>(tensor.rank() - 2, 0));
}

/// A vector is one row on the left and one column on the right, and that dim is left out.
Dims matmul_shape(TensorView a, TensorView b) {
  require(a.rank() > 0 && b.rank() > 0, "cannot multiply ", a.sizes(), " by ", b.sizes(),
          ": both need at least one dim");
  require(a.size(-1) == b.size(b.rank() == 1 ? 0 : -2), "cannot multiply ", a.sizes(), " by ",
          b.sizes(), ": the inner sizes differ");
  Dims shape = broadcast_shapes(batch_of(a), batch_of(b));
  if (a.rank() > 1) shape.push_back(a.size(-2));
  if (b.rank() > 1) shape.push_back(b.size(-1));
  return shape;
}

constexpr Contract kMatmulContract{
    .given =
        "self, other and the output have one dtype. Each operand has at least one dim, and may be "
        "a vector. Their inner sizes agree. Their batch dims broadcast, and core does not expand "
        "them."};

void check_matmul(Check& call) {
  const schema::matmul args{call};
  call.output(call.route_as(call.same_dtype({args.kSelf, args.kOther})),
              matmul_shape(args.self, args.other));
}

/// A view if the strides allow one, else a copy.
Tensor reshaped(const Parts& call, const Tensor& tensor, IntList sizes) {
  return tensor.sizes() == sizes ? tensor : call.call<"aten::reshape">(tensor, sizes);
}

/// `tensor` broadcast to `batch` and `matrix`, with the batch as one dim.
Tensor as_batch_of_matrices(const Parts& call, const Tensor& tensor, IntList batch,
                            IntList matrix) {
  const Dims sizes = joined(batch, matrix);
  return reshaped(call, call.call<"aten::expand">(tensor, IntList(sizes)),
                  joined({checked_numel(batch)}, matrix));
}

void matmul(Parts& call) {
  const schema::matmul args{call};
  const TensorView a = args.self;
  const TensorView b = args.other;
  if (a.rank() == 2 && b.rank() == 2) return call.forward<"aten::mm">(a, b);
  const int64_t depth = a.size(-1);
  const int64_t columns = b.rank() == 1 ? 1 : b.size(-1);
  const Tensor result = call.empty(matmul_shape(a, b), a.dtype());
  if (b.rank() <= 2) {
    // One tall matrix is better work for a kernel than many small ones.
    const int64_t rows = checked_numel(a.sizes().first(a.rank() - 1));
    call.call_into<"aten::mm">(reshaped(call, result, {rows, columns}),
                               reshaped(call, call.handle(args.kSelf), {rows, depth}),
                               reshaped(call, call.handle(args.kOther), {depth, columns}));
  } else {
    const int64_t rows = a.rank() == 1 ? 1 : a.size(-2);
    const Dims batch = broadcast_shapes(batch_of(a), batch_of(b));
    call.call_into<"aten::bmm">(
        reshaped(call, result, {checked_numel(batch), rows, columns}),
        as_batch_of_matrices(call, call.handle(args.kSelf), batch, {rows, depth}),
        as_batch_of_matrices(call, call.handle(args.kOther), batch, {depth, columns}));
  }
  call.result(result);
}

Dims linear_shape(TensorView input, TensorView weight) {
  require(input.rank() > 0, "the input must have at least one dim");
  require(weight.rank() == 1 || weight.rank() == 2,
          "the weight must have 1 or 2 dims, but has shape ", weight.sizes());
  require(input.size(-1) == weight.size(-1), "a weight of shape ", weight.sizes(), " takes ",
          weight.size(-1), " features, but the input has shape ", input.sizes());
  return joined(input.sizes().first(input.rank() - 1), weight.sizes().first(weight.rank() - 1));
}

/// Whether the bias holds one row or one column, in however many dims.
bool is_vector(TensorView bias) {
  return bias.rank() == 1 || std::ranges::count(bias.sizes(), 1) == bias.rank() - 1;
}

constexpr Contract kLinearContract{
    .given =
        "input is [..., K], and weight is [N, K] or [K]; both have the output's dtype. bias is "
        "None, or is cast to that dtype and broadcasts to the output, so it need not be [N]."};

void check_linear(Check& call) {
  const schema::linear args{call};
  const DType dtype = call.route_as(call.same_dtype({args.kInput, args.kWeight}));
  const Dims shape = linear_shape(args.input, args.weight);
  if (args.bias) {
    require(args.input.rank() != 2 || args.weight.rank() == 2,
            "a matrix with a bias needs a weight of 2 dims, but that has shape ",
            args.weight.sizes());
    require(broadcasts_to(args.bias.sizes(), shape), "cannot broadcast the bias of shape ",
            args.bias.sizes(), " to the result's shape ", shape);
    // In the other cases PyTorch adds the bias with a separate op, which casts it.
    if (args.input.rank() == 2 || is_vector(args.bias) || !can_cast(args.bias.dtype(), dtype)) {
      call.same_dtype({args.kInput, args.kBias});
    }
    call.cast(args.kBias, dtype);
    if (shape != args.bias.sizes()) call.broadcast(args.kBias);
  }
  call.output(dtype, shape);
}

/// The bias as addmm takes it, for a result of `shape` that is computed as `matrix`.
Tensor bias_for(const Parts& call, IntList shape, IntList matrix) {
  const schema::linear args{call};
  if (args.bias.rank() <= 1 && args.weight.rank() == 2) return call.handle(args.kBias);
  return reshaped(call, call.call<"aten::expand">(args.bias, shape), matrix);
}

/// Whether the out shares memory with the weight. linear allows that, but addmm would refuse it as
/// a partial overlap with the transposed weight.
bool overwrites_weight(const Parts& call) {
  const schema::linear args{call};
  return std::ranges::any_of(call.destination().outs, [&](const Tensor& out) {
    return out.defined() && overlap_of(out.raw(), args.weight) != Overlap::None;
  });
}

void linear(Parts& call) {
  const schema::linear args{call};
  const int64_t depth = args.input.size(-1);
  const Dims shape = linear_shape(args.input, args.weight);
  const Dims matrix{checked_numel(args.input.sizes().first(args.input.rank() - 1)),
                    args.weight.rank() == 1 ? 1 : args.weight.size(0)};
  const Tensor a = reshaped(call, call.handle(args.kInput), {matrix[0], depth});
  const Tensor b =
      call.call<"aten::t">(reshaped(call, call.handle(args.kWeight), {matrix[1], depth}));
  if (args.input.rank() == 2 && args.weight.rank() == 2 && !overwrites_weight(call)) {
    return args.bias ? call.forward<"aten::addmm">(args.bias, a, b)
                     : call.forward<"aten::mm">(a, b);
  }
  const Tensor result = call.empty(shape, args.input.dtype());
  const Tensor out = reshaped(call, result, matrix);
  if (args.bias && args.bias.dtype() == args.input.dtype()) {
    call.call_into<"aten::addmm">(out, bias_for(call, shape, matrix), a, b);
  } else {
    call.call_into<"aten::mm">(out, a, b);
    if (args.bias) call.call_all<"aten::add_.Tensor">(result, args.bias);
  }
  call.result(result);
}

constexpr Contract kFusedLinearContract{
    .given =
        "input, weight and bias are as for aten::linear. The output is activation(linear + "
        "residual). residual is None, or has the output's dtype and shape. activation is 'none', "
        "'relu', 'relu6', 'gelu', 'gelu_tanh' or 'silu'."};

void check_fused_linear(Check& call) {
  check_linear(call);
  check_epilogue(call, schema::opmux_fused_linear{call});
}

void fused_linear(Parts& call) {
  const schema::opmux_fused_linear args{call};
  run_with_epilogue<"aten::linear">(call, args.residual, args.activation, args.input, args.weight,
                                    args.bias);
}

constexpr Contract kLinearElementwiseContract{
    .given =
        "input, weight and bias are as for aten::linear, whose result is x0 of the expression. "
        "others are x1, x2 and so on; they have the output's dtype, and broadcast to it. The "
        "expression is valid and has no cast, and opmux/sdk/expression.hpp reads it. In 16 bits, "
        "x0 and each step may be rounded to the dtype or kept in float32."};

void check_linear_elementwise(Check& call) {
  check_linear(call);
  check_expression_epilogue(call, schema::opmux_linear_elementwise{call});
}

void linear_elementwise(Parts& call) {
  const schema::opmux_linear_elementwise args{call};
  finish_with_expression(call, call.call<"aten::linear">(args.input, args.weight, args.bias),
                         args.others, args.expression);
}

}  // namespace

void define_matrix(OpTable& ops) {
  ops.kernel("aten::mm(Tensor self, Tensor mat2) -> Tensor", kAllTypes - kBool, check_mm)
      .contract(kMmContract);
  ops.kernel(
         "aten::addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> "
         "Tensor",
         kAllTypes - kBool, check_addmm)
      .contract(kAddmmContract);
  ops.kernel("aten::bmm(Tensor self, Tensor mat2) -> Tensor", kAllTypes - kBool, check_bmm)
      .contract(kBmmContract);
  ops.composite(
         "aten::baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, "
         "Scalar alpha=1) -> Tensor",
         {"aten::bmm"}, baddbmm)
      .checked_by(check_baddbmm, kAllTypes - kBool)
      .contract(kBaddbmmContract);
  ops.composite("aten::matmul(Tensor self, Tensor other) -> Tensor", {"aten::mm", "aten::bmm"},
                matmul)
      .checked_by(check_matmul, kAllTypes - kBool)
      .contract(kMatmulContract);
  ops.composite("aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
                {"aten::addmm", "aten::mm"}, linear)
      .checked_by(check_linear, kAllTypes - kBool)
      .contract(kLinearContract);
  ops.composite(
         "opmux::fused_linear(Tensor input, Tensor weight, Tensor? bias=None, "
         R"(Tensor? residual=None, str activation="none") -> Tensor)",
         with_epilogue_parts("aten::linear"), fused_linear)
      .checked_by(check_fused_linear, kFloats)
      .contract(kFusedLinearContract);
  ops.composite(
         "opmux::linear_elementwise(Tensor input, Tensor weight, Tensor? bias, Tensor[] others, "
         "str expression) -> Tensor",
         {"aten::linear", "opmux::elementwise"}, linear_elementwise)
      .checked_by(check_linear_elementwise, kFloats)
      .contract(kLinearElementwiseContract);
}

}  // namespace opmux
