// Matrix products of floats.
#include <memory>
#include <opmux/sdk/sub_view.hpp>

#include "bfloat16.hpp"
#include "fork_gate.hpp"
#include "limits.hpp"
#include "multiplier.hpp"

namespace opmux::onednn {
namespace {

/// out = alpha * a * b + beta * added, where a and b are two of the call's arguments.
struct Terms {
  int64_t a_position = schema::mm::kSelf;
  int64_t b_position = schema::mm::kMat2;
  float alpha = 1;
  float beta = 0;
  TensorView added{};

  bool is_product_alone() const { return alpha == 1 && beta == 0; }
  bool adds_a_row(TensorView out) const {
    return alpha == 1 && beta == 1 && added.numel() == out.size(1) && added.size(-1) == out.size(1);
  }
};

/// Turns the product in `out` into alpha * out + beta * added. A term whose factor is 0 is not
/// read.
void combine(const Call& call, TensorView out, const Terms& terms) {
  const auto combine_block = [](const void* state, void* const* blocks, int64_t count) {
    const Terms own = *static_cast<const Terms*>(state);
    auto* results = static_cast<float*>(blocks[0]);
    const auto* products = static_cast<const float*>(blocks[1]);
    const auto* added = static_cast<const float*>(blocks[2]);
    for (int64_t i = 0; i < count; ++i) {
      results[i] = (own.alpha == 0 ? 0 : own.alpha * products[i]) +
                   (own.beta == 0 ? 0 : own.beta * added[i]);
    }
  };
  const BlockOperand own{out, DType::Float32};
  for_each_block<3>(call, {own, own, {terms.beta == 0 ? out : terms.added, DType::Float32}},
                    {combine_block, &terms});
}

Status multiply_floats(Multiplier& multiplier, const Call& call, Terms terms) {
  const ForkGate no_fork;
  // oneDNN would leave the output of an empty product unwritten.
  if (call.tensor(terms.a_position).size(-1) == 0) terms.alpha = 0;
  const bool has_bias = terms.adds_a_row(call.output());
  const bool in_bfloat16 = may_stay_in_bfloat16(call, terms.a_position, terms.b_position,
                                                has_bias ? terms.added : TensorView());
  const DType dtype = in_bfloat16 ? DType::BFloat16 : DType::Float32;
  // The product stays in float32 if it has yet to be scaled or added to.
  const bool combines = !has_bias && !terms.is_product_alone();
  StagedTensor output(call, call.output(), combines ? DType::Float32 : dtype,
                      has_unit_stride_along(call.output(), -1));
  if (terms.alpha == 0) {
    output.allocate();
  } else {
    const TensorView a = call.tensor(terms.a_position);
    const TensorView b = call.tensor(terms.b_position);
    StagedTensor left(call, a, dtype, has_blas_layout(a));
    StagedTensor right(call, b, dtype, has_blas_layout(b));
    if (!multiplier.multiply(call, left, right, {terms.b_position},
                             has_bias ? terms.added : TensorView(), output))
      return call.unsupported(kNoProductKernel);
  }
  if (combines) combine(call, output.view(), terms);
  output.write_back();
  return Status::Ok;
}

/// A batch of deep products is computed one matrix at a time: see kTooDeepForBatches.
Status bmm(Multiplier& multiplier, const Call& call) {
  const schema::bmm args{call};
  if (args.self.size(0) == 1 || args.self.size(2) < kTooDeepForBatches)
    return multiply_floats(multiplier, call, {});
  const ForkGate no_fork;
  const bool in_bfloat16 = may_stay_in_bfloat16(call, args.kSelf, args.kMat2, TensorView());
  const DType dtype = in_bfloat16 ? DType::BFloat16 : DType::Float32;
  StagedTensor lefts(call, args.self, dtype, has_blas_layout(args.self));
  StagedTensor rights(call, args.mat2, dtype, has_blas_layout(args.mat2));
  StagedTensor outputs(call, call.output(), dtype, has_unit_stride_along(call.output(), -1));
  lefts.read();
  rights.read();
  outputs.allocate();
  const auto matrix_of = [](TensorView batch) {
    return SubView(batch, batch.sizes().drop(1), batch.strides().drop(1));
  };
  SubView a = matrix_of(lefts.view());
  SubView b = matrix_of(rights.view());
  SubView product = matrix_of(outputs.view());
  for (int64_t i = 0; i < args.self.size(0); ++i) {
    StagedTensor left(call, a.at(i * lefts.view().stride(0)), dtype, true);
    StagedTensor right(call, b.at(i * rights.view().stride(0)), dtype, true);
    StagedTensor output(call, product.at(i * outputs.view().stride(0)), dtype, true);
    if (!multiplier.multiply(call, left, right, {args.kMat2}, {}, output))
      return call.unsupported(kNoProductKernel);
  }
  outputs.write_back();
  return Status::Ok;
}

Status addmm(Multiplier& multiplier, const Call& call) {
  const schema::addmm args{call};
  return multiply_floats(multiplier, call,
                         {.a_position = args.kMat1,
                          .b_position = args.kMat2,
                          .alpha = args.alpha.to<float>(),
                          .beta = args.beta.to<float>(),
                          .added = args.self});
}

}  // namespace

void register_matrix(Registry& registry) {
  const auto multiplier = std::make_shared<Multiplier>();
  registry.add("aten::mm", kSingleOrHalf, kTakesStrides,
               [multiplier](const Call& call) { return multiply_floats(*multiplier, call, {}); });
  registry.add("aten::bmm", kSingleOrHalf, kTakesStrides,
               [multiplier](const Call& call) { return bmm(*multiplier, call); });
  registry.add("aten::addmm", kSingleOrHalf, kTakesStrides,
               [multiplier](const Call& call) { return addmm(*multiplier, call); });
}

}  // namespace opmux::onednn
