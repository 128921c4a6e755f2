// Attention.
#include <cmath>

#include "rules/check.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// Returns all but the last two dims of the tensor at `index`. With enable_gqa, its number of heads
/// is replaced by the query's.
Dims batch_of(const Check& call, int index) {
  const schema::scaled_dot_product_attention args{call};
  const TensorView tensor = call.tensor(index);
  const int64_t lowest = args.enable_gqa ? 3 : 2;
  require(tensor.rank() >= lowest, call.name(index), " must have at least ", lowest,
          " dims, but has shape ", tensor.sizes());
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

void check_mask(const Check& call, IntList scores) {
  const schema::scaled_dot_product_attention args{call};
  const TensorView mask = args.attn_mask;
  require(!args.is_causal, "give attn_mask or is_causal, not both");
  require(
      mask.dtype() == DType::Bool || mask.dtype() == DType::Float32 || mask.dtype() == call.dtype(),
      "attn_mask must be bool, float32 or the query's ", call.dtype(), ", but is ", mask.dtype());
  require(broadcasts_to(mask.sizes(), scores), "cannot broadcast attn_mask of shape ", mask.sizes(),
          " to the scores' shape ", scores);
}

/// Whether PyTorch fuses the call. Only then does its result follow the query's strides.
bool is_fused(const Check& call) {
  const schema::scaled_dot_product_attention args{call};
  const TensorView mask = args.attn_mask;
  if (args.query.rank() < 3 || args.query.rank() > 4 || args.key.rank() != args.query.rank())
    return false;
  const bool shares_heads =
      args.key.size(-3) == args.query.size(-3) || args.key.size(-3) == 1 || args.enable_gqa;
  return shares_heads && args.key.sizes() == args.value.sizes() && args.key.numel() > 0 &&
         (args.query.rank() == 3 || args.key.size(0) == args.query.size(0)) &&
         args.dropout_p == 0 && args.query.stride(-1) == 1 && args.key.stride(-1) == 1 &&
         args.value.stride(-1) == 1 && (!mask || mask.rank() != 3 || args.query.rank() == 3);
}

constexpr Contract kAttentionContract{
    .given =
        "query [..., L, E], key [..., S, E], value [..., S, V] and the output [..., L, V] have one "
        "dtype. Core does not expand them or attn_mask: each of their batch sizes is missing, 1 or "
        "the output's, or with enable_gqa a number of heads that divides the query's, whose "
        "neighbouring heads then share one. attn_mask is None, or is bool, float32 or of the "
        "query's dtype and broadcasts to [..., L, S]; it never comes with is_causal. scale is "
        "never None, and dropout_p is in [0, 1]. A row whose keys are all masked gives zeros. "
        "Dropout draws from the call's seed and offset."};

void check_attention(Check& call) {
  const schema::scaled_dot_product_attention args{call};
  const DType dtype = call.route_as(call.same_dtype({args.kQuery, args.kKey, args.kValue}));
  const Dims query_batch = batch_of(call, args.kQuery);
  Dims scores = broadcast_shapes(query_batch, batch_of(call, args.kKey));
  Dims sizes = broadcast_shapes(scores, batch_of(call, args.kValue));
  require(args.query.size(-1) == args.key.size(-1), "query ", args.query.sizes(), " and key ",
          args.key.sizes(), " differ in their number of features");
  require(args.key.size(-2) == args.value.size(-2), "key ", args.key.sizes(), " and value ",
          args.value.sizes(), " differ in their number of rows");
  scores.append({args.query.size(-2), args.key.size(-2)});
  sizes.append({args.query.size(-2), args.value.size(-1)});
  if (args.attn_mask) check_mask(call, scores);
  // PyTorch takes a negative probability, or NaN, for no dropout.
  if (!(call.real(args.kDropoutP) > 0)) call.set(args.kDropoutP, 0.0);
  require(call.real(args.kDropoutP) <= 1, "dropout_p must be at most 1, but is ",
          call.real(args.kDropoutP));
  // Without features every score is 0, whatever the scale.
  if (args.query.size(-1) == 0) call.set(args.kScale, 1.0);
  if (!call.has(args.kScale))
    call.set(args.kScale, 1 / std::sqrt(static_cast<double>(args.query.size(-1))));
  call.output(dtype, sizes, is_fused(call) ? strides_like(args.query) : Dims());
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
}

}  // namespace opmux
