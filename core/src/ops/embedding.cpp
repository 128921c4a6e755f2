// Looking up rows of a table, bags of them, and the table's gradient.
#include "rules/promotion.hpp"
#include "rules/restride.hpp"

namespace opmux {
namespace {

/// padding_idx, scale_grad_by_freq and sparse concern only the gradient, and are ignored.
void embedding(Parts& call) {
  const schema::embedding args{call};
  call.require_rank(args.kWeight, 2);
  const Tensor indices = call.handle(args.kIndices);
  require_index_dtype(indices.raw(), "indices");
  if (indices.rank() == 1) return call.forward<"aten::index_select">(args.weight, 0, indices);
  Dims sizes = indices.sizes();
  sizes.push_back(args.weight.size(1));
  const Tensor result = call.empty(sizes, args.weight.dtype());
  const Tensor rows =
      view_with(result, {indices.numel(), args.weight.size(1)}, {args.weight.size(1), 1});
  call.call_into<"aten::index_select">(rows, args.weight, 0, flattened(call, indices));
  call.result(result);
}

constexpr Contract kEmbeddingBackwardContract{
    .given =
        "indices is cast to int64, and may have any shape. In row-major order, each index goes "
        "with one row of grad_output, whose last dim is D. The output is [num_weights, D], in "
        "grad_output's dtype, and rows that no index names are zeros. padding_idx is not wrapped, "
        "and indices equal to it are skipped.",
    .must_check = "Every index other than padding_idx must be in [0, num_weights)."};

void check_embedding_backward(Check& call) {
  const schema::embedding_dense_backward args{call};
  const TensorView grad = args.grad_output;
  require_index_dtype(args.indices, "indices");
  require(grad.rank() > 0 && grad.numel() == checked_mul(args.indices.numel(), grad.size(-1)),
          "grad_output of shape ", grad.sizes(), " must have one row for each of the ",
          args.indices.numel(), " indices");
  require(args.num_weights >= 0, "num_weights must not be negative, but is ", args.num_weights);
  call.cast(args.kIndices, DType::Int64);
  call.output(call.route_as(grad.dtype()), {args.num_weights, grad.size(-1)});
}

constexpr int64_t kSumMode = 0;
constexpr int64_t kMaxMode = 2;

/// PyTorch leaves the second output, offset2bag, empty where it takes its fast path.
bool omits_offset2bag(const schema::_embedding_bag& args) {
  const TensorView scales = args.per_sample_weights;
  return args.mode == kSumMode && args.weight.dtype() != DType::Float64 &&
         args.weight.stride(1) == 1 && args.padding_idx < 0 && (!scales || scales.stride(0) == 1);
}

constexpr Contract kEmbeddingBagContract{
    .given =
        "weight is a matrix. indices, which has 1 or 2 dims and is read in row-major order, and "
        "offsets, which has 1 dim, are cast to int64. mode is 0 (sum), 1 (mean) or 2 (max). "
        "per_sample_weights is None, or comes with mode 0 and has weight's dtype and one value for "
        "each index. padding_idx is not wrapped, and indices equal to it are left out of their "
        "bags. The first output holds the bags, in weight's dtype, with zeros for an empty one. "
        "The kernel writes the others as int64: the bag of each index, unless that output is "
        "empty; the number of rows in each bag, or 0 in mode 0; and in mode 2 the row of each "
        "maximum, or else those numbers again. The kernel is called even if all outputs are empty.",
    .must_check =
        "offsets must start at 0, must not decrease, and must not exceed the number of indices. "
        "Every index in a bag must be a row of weight, and not negative."};

void check_embedding_bag(Check& call) {
  const schema::_embedding_bag args{call};
  call.require_rank(args.kWeight, 2);
  call.require_rank(args.kOffsets, 1);
  const DType dtype = call.route_as(call.same_dtype({args.kWeight, args.kPerSampleWeights}));
  require(args.indices.rank() == 1 || args.indices.rank() == 2,
          "indices must have 1 or 2 dims, but has shape ", args.indices.sizes());
  const DType index_dtype = promote_types(args.indices.dtype(), args.offsets.dtype());
  require(index_dtype == DType::Int64 || index_dtype == DType::Int32,
          "indices and offsets must be int64 or int32, but are ", args.indices.dtype(), " and ",
          args.offsets.dtype());
  require(args.mode >= kSumMode && args.mode <= kMaxMode,
          "mode must be 0 (sum), 1 (mean) or 2 (max), but is ", args.mode);
  if (const TensorView scales = args.per_sample_weights) {
    require(args.mode == kSumMode, "per_sample_weights need mode 0 (sum), but it is ", args.mode);
    require(scales.sizes() == IntList{args.indices.numel()}, "per_sample_weights must have shape [",
            args.indices.numel(), "], but has ", scales.sizes());
  }
  const int64_t bags = args.offsets.numel() - (args.include_last_offset ? 1 : 0);
  require(bags >= 0, "include_last_offset needs at least one offset");
  call.cast(args.kIndices, DType::Int64);
  call.cast(args.kOffsets, DType::Int64);
  call.run_when_empty();

  const Dims sizes{bags, args.weight.size(1)};
  call.output(dtype, sizes);
  for (const Dims& shape : {Dims{omits_offset2bag(args) ? 0 : args.indices.numel()}, Dims{bags},
                            args.mode == kMaxMode ? sizes : Dims{bags}}) {
    call.output(index_dtype, shape).kernel_dtype = DType::Int64;
  }
}

void embedding_bag(Parts& call, schema::Optional<int64_t> padding) {
  const schema::embedding_bag args{call};
  const int64_t rows = args.weight.size(0);
  require(!padding || (*padding >= -rows && *padding < rows), "padding_idx must be in [", -rows,
          ", ", rows, ")");
  const int64_t wrapped = padding && *padding < 0 ? *padding + rows : padding.value_or(-1);
  call.forward<"aten::_embedding_bag">(args.weight, args.indices, args.offsets,
                                       args.scale_grad_by_freq, args.mode, args.sparse,
                                       args.per_sample_weights, args.include_last_offset, wrapped);
}

}  // namespace

void define_embedding(OpTable& ops) {
  ops.composite(
         "aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
         "bool scale_grad_by_freq=False, bool sparse=False) -> Tensor",
         {"aten::index_select"}, embedding)
      .dtypes = kEveryDType;
  ops.kernel(
         "aten::embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, "
         "SymInt padding_idx, bool scale_grad_by_freq) -> Tensor",
         kReals, check_embedding_backward)
      .contract(kEmbeddingBackwardContract);
  ops.kernel(
         "aten::_embedding_bag(Tensor weight, Tensor indices, Tensor offsets, "
         "bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "
         "Tensor? per_sample_weights=None, bool include_last_offset=False, int padding_idx=-1) -> "
         "(Tensor, Tensor, Tensor, Tensor)",
         kFloats, check_embedding_bag)
      .contract(kEmbeddingBagContract);
  ops.composite(
         "aten::embedding_bag(Tensor weight, Tensor indices, Tensor offsets, "
         "bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "
         "Tensor? per_sample_weights=None, bool include_last_offset=False) -> "
         "(Tensor, Tensor, Tensor, Tensor)",
         {"aten::_embedding_bag"}, [](Parts& call) { embedding_bag(call, {false, 0}); })
      .unnamed_out()
      .dtypes = kFloats;
  ops.composite(
         "aten::embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, "
         "bool scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, "
         "bool include_last_offset, int? padding_idx) -> (Tensor, Tensor, Tensor, Tensor)",
         {"aten::_embedding_bag"},
         [](Parts& call) {
           embedding_bag(call, schema::embedding_bag_padding_idx{call}.padding_idx);
         })
      .unnamed_out()
      .dtypes = kFloats;
}

}  // namespace opmux
