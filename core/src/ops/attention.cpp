// Attention.
#include <cmath>

#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

using Attention = schema::scaled_dot_product_attention;
using SoftmaxAttention = schema::opmux_softmax_attention;

/// Returns all but the last two dims of the tensor at `index`. With enable_gqa, its number of heads
/// is replaced by the query's.
template <class Args>
Dims batch_of(const OpArguments& call, const Args& args, int index) {
  const TensorView tensor = call.tensor(index);
  call.require_rank_at_least(index, args.enable_gqa ? 3 : 2);
  Dims batch = tensor.sizes().first(tensor.rank() - 2);
  if (args.enable_gqa) {
    const int64_t heads = args.query.size(-3);
    require(batch.back() == heads || (batch.back() > 0 && heads % batch.back() == 0), "the ",
            batch.back(), " heads of ", call.name(index), " do not divide the ", heads,
            " of query");
    batch.back() = heads;
  }
  return batch;
}

/// Checks the shapes of the query, the key, the value and the mask, and returns the result's.
template <class Args>
Dims result_shape(const OpArguments& call, const Args& args) {
  const Dims query_batch = batch_of(call, args, args.kQuery);
  Dims scores = broadcast_shapes(query_batch, batch_of(call, args, args.kKey));
  Dims sizes = broadcast_shapes(scores, batch_of(call, args, args.kValue));
  require(args.query.size(-1) == args.key.size(-1), "query ", args.query.sizes(), " and key ",
          args.key.sizes(), " differ in their number of features");
  require(args.key.size(-2) == args.value.size(-2), "key ", args.key.sizes(), " and value ",
          args.value.sizes(), " differ in their number of rows");
  scores.append({args.query.size(-2), args.key.size(-2)});
  sizes.append({args.query.size(-2), args.value.size(-1)});
  if (args.attn_mask) {
    require(broadcasts_to(args.attn_mask.sizes(), scores), "cannot broadcast attn_mask of shape ",
            args.attn_mask.sizes(), " to the scores' shape ", scores);
  }
  return sizes;
}

/// The result follows the query's strides if PyTorch fuses such a call, and is else contiguous.
template <class Args>
Dims result_strides(const Args& args) {
  const TensorView mask = args.attn_mask;
  if (args.query.rank() < 3 || args.query.rank() > 4 || args.key.rank() != args.query.rank())
    return {};
  const bool shares_heads =
      args.key.size(-3) == args.query.size(-3) || args.key.size(-3) == 1 || args.enable_gqa;
  const bool is_fused =
      shares_heads && args.key.sizes() == args.value.sizes() && args.key.numel() > 0 &&
      (args.query.rank() == 3 || args.key.size(0) == args.query.size(0)) &&
      args.query.stride(-1) == 1 && args.key.stride(-1) == 1 && args.value.stride(-1) == 1 &&
      (!mask || mask.rank() != 3 || args.query.rank() == 3);
  return is_fused ? strides_like(args.query) : Dims();
}

template <class Args>
double scale_of(const Args& args) {
  // Without features every score is 0, whatever the scale.
  if (args.query.size(-1) == 0) return 1;
  return args.scale ? *args.scale : 1 / std::sqrt(static_cast<double>(args.query.size(-1)));
}

constexpr Contract kAttentionContract{
    .given =
        "query [..., L, E], key [..., S, E], value [..., S, V] and the output [..., L, V] have one "
        "dtype. Core does not expand them or attn_mask: each of their batch sizes is missing, 1 or "
        "the output's, or with enable_gqa a number of heads that divides the query's, whose "
        "neighbouring heads then share one. attn_mask is None, or is bool, float32 or of the "
        "query's dtype and broadcasts to [..., L, S]; it never comes with is_causal. scale is "
        "never None, and dropout_p is in [0, 1]. A row whose keys are all masked gives zeros. A "
        "kernel need not read a key or a value whose weight the mask or is_causal makes 0, so a "
        "NaN or an infinity in one may or may not reach the queries that it is hidden from. "
        "Dropout draws from the call's seed and offset."};

void check_attention(Check& call) {
  const Attention args{call};
  const DType dtype = call.route_as(call.same_dtype({args.kQuery, args.kKey, args.kValue}));
  const Dims sizes = result_shape(call, args);
  if (const TensorView mask = args.attn_mask) {
    require(!args.is_causal, "give attn_mask or is_causal, not both");
    require(mask.dtype() == DType::Bool || mask.dtype() == DType::Float32 || mask.dtype() == dtype,
            "attn_mask must be bool, float32 or the query's ", dtype, ", but is ", mask.dtype());
  }
  // PyTorch takes a negative probability, or NaN, for no dropout.
  const double dropout_p = args.dropout_p > 0 ? args.dropout_p : 0;
  require(dropout_p <= 1, "dropout_p must be at most 1, but is ", dropout_p);
  call.set(args.kDropoutP, dropout_p);
  call.set(args.kScale, scale_of(args));
  call.output(dtype, sizes, dropout_p == 0 ? result_strides(args) : Dims());
}

constexpr Contract kSoftmaxAttentionContract{
    .given =
        "The arguments are as for aten::scaled_dot_product_attention, but attn_mask is never bool. "
        "The output is softmax(query @ key.mT * scale + attn_mask) @ value, with that formula's "
        "NaN: a row whose scores are all -inf is NaN, and a NaN or an infinity in a masked key or "
        "value spreads, so every one must be read. If S is 0, the output is zeros."};

void check_softmax_attention(Check& call) {
  const SoftmaxAttention args{call};
  const DType dtype = call.route_as(call.same_dtype({args.kQuery, args.kKey, args.kValue}));
  const Dims sizes = result_shape(call, args);
  if (const TensorView mask = args.attn_mask) {
    require(mask.dtype() == DType::Float32 || mask.dtype() == dtype,
            "attn_mask is added to the scores, so it must be float32 or the query's ", dtype,
            ", but is ", mask.dtype());
  }
  call.set(args.kScale, scale_of(args));
  call.output(dtype, sizes, result_strides(args));
}

/// Repeats each head of a key or a value, so that it has `heads` of them.
Tensor with_repeated_heads(const Parts& call, const Tensor& tensor, int64_t heads) {
  const int64_t dim = tensor.rank() - 3;
  if (tensor.sizes()[dim] == heads) return tensor;
  Dims expanded = tensor.sizes();
  expanded.insert(dim + 1, heads / tensor.sizes()[dim]);
  Dims merged = tensor.sizes();
  merged[dim] = heads;
  const Tensor groups = call.call<"aten::unsqueeze">(tensor, dim + 1);
  return call.call<"aten::reshape">(call.call<"aten::expand">(groups, IntList(expanded)),
                                    IntList(merged));
}

/// 16-bit floats are widened first, so that the result is rounded once.
void softmax_attention(Parts& call) {
  const SoftmaxAttention args{call};
  const DType dtype = args.query.dtype();
  const auto wide = [&](int index) -> Tensor { return Term(call, index).widened(); };
  const auto for_each_head = [&](int index) {
    return args.enable_gqa ? with_repeated_heads(call, wide(index), args.query.size(-3))
                           : wide(index);
  };
  const Tensor scores = call.call<"aten::matmul">(
      wide(args.kQuery), call.call<"aten::transpose.int">(for_each_head(args.kKey), -1, -2));
  call.call_into<"aten::mul.Scalar">(scores, scores, scale_of(args));
  if (args.attn_mask) call.call_into<"aten::add.Tensor">(scores, scores, args.attn_mask);
  const Tensor mixed = call.call<"aten::matmul">(call.call<"aten::_softmax">(scores, -1, false),
                                                 for_each_head(args.kValue));
  const Tensor result = call.empty(mixed.sizes(), dtype, result_strides(args));
  call.call_into<"aten::_to_copy">(result, mixed, dtype);
  call.result(result);
}

}  // namespace

void define_attention(OpTable& ops) {
  ops.kernel(
         "aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, "
         "Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, "
         "bool enable_gqa=False) -> Tensor",
         kFloats, check_attention)
      .contract(kAttentionContract)
      .unnamed_out()
      .random();
  ops.composite(
         "opmux::softmax_attention(Tensor query, Tensor key, Tensor value, "
         "Tensor? attn_mask=None, *, float? scale=None, bool enable_gqa=False) -> Tensor",
         {"aten::matmul", "aten::_softmax", "aten::mul.Tensor", "aten::add.Tensor"},
         softmax_attention)
      .checked_by(check_softmax_attention, kFloats)
      .contract(kSoftmaxAttentionContract);
}

}  // namespace opmux
