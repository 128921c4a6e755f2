// Looking up rows of a table, bags of them, and the table's gradient.
#include "rules/promotion.hpp"
#include "rules/restride.hpp"

namespace opmux {
namespace {

/// The other arguments concern only the gradient.
void embedding(Parts& call) {
  call.require_rank(0, 2);
  const TensorView weight = call.tensor(0);
  const Tensor indices = call.handle(1);
  require_index_dtype(indices.raw(), "indices");
  if (indices.rank() == 1) return call.forward<"aten::index_select">(weight, 0, indices);
  Dims sizes = indices.sizes();
  sizes.push_back(weight.size(1));
  const Tensor result = call.empty(sizes, weight.dtype());
  const Tensor rows = view_with(result, {indices.numel(), weight.size(1)}, {weight.size(1), 1});
  call.call_into<"aten::index_select">(rows, weight, 0, flattened(call, indices));
  call.result(result);
}

/// Kernels get int64 indices. In row-major order, each goes with one row of grad_output.
void check_embedding_backward(Check& call) {
  const TensorView grad = call.tensor(0);
  const TensorView indices = call.tensor(1);
  require_index_dtype(indices, "indices");
  require(grad.rank() > 0 && grad.numel() == checked_mul(indices.numel(), grad.size(-1)),
          "grad_output of shape ", grad.sizes(), " must have one row for each of the ",
          indices.numel(), " indices");
  require(call.integer(2) >= 0, "num_weights must not be negative, but is ", call.integer(2));
  call.cast(1, DType::Int64);
  call.output(call.route_as(grad.dtype()), {call.integer(2), grad.size(-1)});
}

enum BagArgument : std::uint8_t {
  Weight,
  Indices,
  Offsets,
  ScaleGradByFreq,
  Mode,
  Sparse,
  PerSampleWeights,
  IncludeLastOffset,
  PaddingIdx
};

constexpr int64_t kSumMode = 0;
constexpr int64_t kMaxMode = 2;

/// PyTorch leaves the second output empty where it takes its fast path.
bool omits_bag_numbers(const Check& call) {
  const TensorView weight = call.tensor(Weight);
  const TensorView scales = call.tensor(PerSampleWeights);
  return call.integer(Mode) == kSumMode && weight.dtype() != DType::Float64 &&
         weight.stride(1) == 1 && call.integer(PaddingIdx) < 0 &&
         (!scales || scales.stride(0) == 1);
}

/// Kernels read and write every index as int64. The outputs are the bags; each index's bag (or
/// empty); each bag's count of rows (0 for a sum); and the row of each maximum (or those counts).
void check_embedding_bag(Check& call) {
  call.require_rank(Weight, 2);
  call.require_rank(Offsets, 1);
  const DType dtype = call.route_as(call.same_dtype({Weight, PerSampleWeights}));
  const TensorView indices = call.tensor(Indices);
  const TensorView offsets = call.tensor(Offsets);
  require(indices.rank() == 1 || indices.rank() == 2,
          "indices must have 1 or 2 dims, but has shape ", indices.sizes());
  const DType index_dtype = promote_types(indices.dtype(), offsets.dtype());
  require(index_dtype == DType::Int64 || index_dtype == DType::Int32,
          "indices and offsets must be int64 or int32, but are ", indices.dtype(), " and ",
          offsets.dtype());
  const int64_t mode = call.integer(Mode);
  require(mode >= kSumMode && mode <= kMaxMode,
          "mode must be 0 (sum), 1 (mean) or 2 (max), but is ", mode);
  if (const TensorView scales = call.tensor(PerSampleWeights)) {
    require(mode == kSumMode, "per_sample_weights need mode 0 (sum), but it is ", mode);
    require(scales.sizes() == IntList{indices.numel()}, "per_sample_weights must have shape [",
            indices.numel(), "], but has ", scales.sizes());
  }
  const int64_t bags = offsets.numel() - (call.flag(IncludeLastOffset) ? 1 : 0);
  require(bags >= 0, "include_last_offset needs at least one offset");
  call.cast(Indices, DType::Int64);
  call.cast(Offsets, DType::Int64);
  call.run_when_empty();

  const Dims sizes{bags, call.tensor(Weight).size(1)};
  call.output(dtype, sizes);
  for (const Dims& shape : {Dims{omits_bag_numbers(call) ? 0 : indices.numel()}, Dims{bags},
                            mode == kMaxMode ? sizes : Dims{bags}}) {
    call.output(index_dtype, shape).kernel_dtype = DType::Int64;
  }
}

}  // namespace

void define_embedding(OpTable& ops) {
  ops.composite(
      "aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
      "bool scale_grad_by_freq=False, bool sparse=False) -> Tensor",
      {"aten::index_select"}, embedding);
  ops.kernel(
      "aten::embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, "
      "SymInt padding_idx, bool scale_grad_by_freq) -> Tensor",
      kReals, check_embedding_backward);
  ops.kernel(
      "aten::_embedding_bag(Tensor weight, Tensor indices, Tensor offsets, "
      "bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "
      "Tensor? per_sample_weights=None, bool include_last_offset=False, int padding_idx=-1) -> "
      "(Tensor, Tensor, Tensor, Tensor)",
      kFloats, check_embedding_bag);
}

}  // namespace opmux
