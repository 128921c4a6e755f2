// Attention.
#include <cmath>

#include "rules/check.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

enum Argument : std::uint8_t { Query, Key, Values, Mask, DropoutP, IsCausal, Scale, EnableGqa };

/// All but the last two dims. With enable_gqa, each head stands for a group of the query's.
Dims batch_of(const Check& call, int index) {
  const TensorView tensor = call.tensor(index);
  const int64_t lowest = call.flag(EnableGqa) ? 3 : 2;
  require(tensor.rank() >= lowest, call.name(index), " must have at least ", lowest,
          " dims, but has shape ", tensor.sizes());
  Dims batch = tensor.sizes().first(tensor.rank() - 2);
  if (call.flag(EnableGqa)) {
    const int64_t heads = call.tensor(Query).size(-3);
    require(batch.back() == heads || (batch.back() > 0 && heads % batch.back() == 0), "the ",
            batch.back(), " heads of ", call.name(index), " do not divide the ", heads,
            " of query");
    batch.back() = heads;
  }
  return batch;
}

void check_mask(const Check& call, IntList scores) {
  const TensorView mask = call.tensor(Mask);
  require(!call.flag(IsCausal), "give attn_mask or is_causal, not both");
  require(
      mask.dtype() == DType::Bool || mask.dtype() == DType::Float32 || mask.dtype() == call.dtype(),
      "attn_mask must be bool, float32 or the query's ", call.dtype(), ", but is ", mask.dtype());
  require(broadcasts_to(mask.sizes(), scores), "cannot broadcast attn_mask of shape ", mask.sizes(),
          " to the scores' shape ", scores);
}

/// Whether PyTorch fuses the call. Only then does its result follow the query's strides.
bool is_fused(const Check& call) {
  const TensorView query = call.tensor(Query);
  const TensorView key = call.tensor(Key);
  const TensorView value = call.tensor(Values);
  const TensorView mask = call.tensor(Mask);
  if (query.rank() < 3 || query.rank() > 4 || key.rank() != query.rank()) return false;
  const bool shares_heads =
      key.size(-3) == query.size(-3) || key.size(-3) == 1 || call.flag(EnableGqa);
  return shares_heads && key.sizes() == value.sizes() && key.numel() > 0 &&
         (query.rank() == 3 || key.size(0) == query.size(0)) && call.real(DropoutP) == 0 &&
         query.stride(-1) == 1 && key.stride(-1) == 1 && value.stride(-1) == 1 &&
         (!mask || mask.rank() != 3 || query.rank() == 3);
}

/// Kernels always get a scale, a dropout_p in [0, 1], and never both a mask and is_causal. Each
/// batch size of the inputs and the mask divides the output's: it is the same, 1, or with
/// enable_gqa a number of heads that neighbouring heads of the query share.
void check_attention(Check& call) {
  const DType dtype = call.route_as(call.same_dtype({Query, Key, Values}));
  const TensorView query = call.tensor(Query);
  const TensorView key = call.tensor(Key);
  const TensorView value = call.tensor(Values);
  const Dims query_batch = batch_of(call, Query);
  Dims scores = broadcast_shapes(query_batch, batch_of(call, Key));
  Dims sizes = broadcast_shapes(scores, batch_of(call, Values));
  require(query.size(-1) == key.size(-1), "query ", query.sizes(), " and key ", key.sizes(),
          " differ in their number of features");
  require(key.size(-2) == value.size(-2), "key ", key.sizes(), " and value ", value.sizes(),
          " differ in their number of rows");
  scores.append({query.size(-2), key.size(-2)});
  sizes.append({query.size(-2), value.size(-1)});
  if (call.has(Mask)) check_mask(call, scores);
  // PyTorch takes a negative probability, or NaN, for no dropout.
  if (!(call.real(DropoutP) > 0)) call.set(DropoutP, 0.0);
  require(call.real(DropoutP) <= 1, "dropout_p must be at most 1, but is ", call.real(DropoutP));
  // Without features every score is 0, whatever the scale.
  if (query.size(-1) == 0) call.set(Scale, 1.0);
  if (!call.has(Scale)) call.set(Scale, 1 / std::sqrt(static_cast<double>(query.size(-1))));
  call.output(dtype, sizes, is_fused(call) ? strides_like(query) : Dims());
}

}  // namespace

void define_attention(OpTable& ops) {
  ops.kernel(
         "aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, "
         "Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, "
         "bool enable_gqa=False) -> Tensor",
         kFloats, check_attention)
      .unnamed_out()
      .random();
}

}  // namespace opmux
