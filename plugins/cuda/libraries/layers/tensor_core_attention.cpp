// Attention in 16 bits, laid out for cuDNN. Our own kernel gets the calls that are not taken here.
#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "libraries/passes.hpp"
#include "staged_tensor.hpp"

namespace opmux::cuda {
namespace {

enum Dim : std::uint8_t { kBatch, kHead, kRow, kFeature, kDims };

// cuDNN compiles a kernel for each new shape, which a small call would never earn back. A few
// queries are decoding, whose keys may grow with each call, and which our own kernel splits.
#ifdef OPMUX_SIMULATED
constexpr int64_t kFewestRows = 2;
constexpr int64_t kFewestScores = 0;
#else
constexpr int64_t kFewestRows = 16;
constexpr int64_t kFewestScores = 64 << 10;
#endif
constexpr int64_t kMostFeatures = 256;
constexpr int64_t kMostGridBlocks = 65535;  ///< along the batch, and along the heads
constexpr int64_t kVectorItems = kVectorBytes / 2;

/// With dims of size 1 in front. Those get the stride that a contiguous tensor would have.
CudnnTensor in_four_dims(TensorView tensor) {
  CudnnTensor result{tensor.data(), Dims::filled(kDims, 1), Dims::filled(kDims, 1)};
  for (int64_t dim = kDims, extent = 1; dim-- > 0;) {
    const int64_t own = dim - kDims;
    if (-own <= tensor.rank()) result.sizes[dim] = tensor.size(own);
    result.strides[dim] = result.sizes[dim] > 1 ? tensor.stride(own) : extent;
    extent = std::max(extent, result.sizes[dim] * result.strides[dim]);
  }
  return result;
}

/// cuDNN does not check the alignment, and gives wrong results without it.
bool has_aligned_rows(const CudnnTensor& tensor) {
  for (const Dim dim : {kBatch, kHead, kRow}) {
    if (tensor.strides[dim] == 0 || tensor.strides[dim] % kVectorItems != 0) return false;
    if (tensor.sizes[dim] * tensor.strides[dim] > INT32_MAX) return false;
  }
  const int64_t features = tensor.sizes[kFeature];
  return tensor.strides[kFeature] == 1 && features % kVectorItems == 0 &&
         features <= kMostFeatures && alignment_of(tensor.data, kVectorBytes) == kVectorBytes;
}

bool suits_cudnn(const CudnnAttention& problem) {
  const Dims& out = problem.output.sizes;
  const int64_t keys = problem.key.sizes[kRow];
  for (const CudnnTensor* tensor :
       {&problem.query, &problem.key, &problem.value, &problem.output}) {
    if (!has_aligned_rows(*tensor) || tensor->sizes[kBatch] != out[kBatch]) return false;
  }
  return problem.query.sizes[kHead] == out[kHead] &&
         problem.key.sizes[kHead] == problem.value.sizes[kHead] &&
         std::max(out[kBatch], out[kHead]) <= kMostGridBlocks &&
         std::min(out[kRow], keys) >= kFewestRows &&
         out[kBatch] * out[kHead] * out[kRow] * keys >= kFewestScores &&
         std::isnormal(problem.scale) && problem.scale > 0;
}

template <class Args>
bool attend(const Call& call, const Queue& queue) {
  constexpr bool kIsBareSoftmax = std::is_same_v<Args, schema::opmux_softmax_attention>;
  const Args args{call};
  const DType dtype = call.dtype();
  const TensorView mask = args.attn_mask;
  bool is_causal = false;
  if constexpr (!kIsBareSoftmax) {
    if (args.dropout_p > 0) return false;
    is_causal = args.is_causal;
  }
  if (!kHalves.contains(dtype) || call.output().rank() > kDims || args.key.numel() == 0 ||
      (mask && mask.dtype() != dtype && mask.dtype() != DType::Bool)) {
    return false;
  }
  CudnnAttention problem{dtype,
                         in_four_dims(args.query),
                         in_four_dims(args.key),
                         in_four_dims(args.value),
                         in_four_dims(call.output()),
                         {},
                         static_cast<float>(*args.scale),
                         is_causal};
  if (!suits_cudnn(problem)) return false;

  // cuDNN broadcasts a bias along the batch and the heads, but wants every query and key.
  std::optional<SubView> spread;
  std::optional<StagedTensor> bias;
  if (mask) {
    CudnnTensor given = in_four_dims(mask);
    for (const Dim dim : {kBatch, kHead}) {
      if (given.strides[dim] == 0) given.sizes[dim] = 1;
    }
    for (const Dim dim : {kRow, kFeature}) {
      if (given.sizes[dim] == 1) given.strides[dim] = 0;
    }
    const Dims sizes{given.sizes[kBatch], given.sizes[kHead], problem.query.sizes[kRow],
                     problem.key.sizes[kRow]};
    // Its rows must be aligned as the other operands' are, whatever the number of keys.
    Dims padded = sizes;
    padded[kFeature] = (sizes[kFeature] + kVectorItems - 1) / kVectorItems * kVectorItems;
    const Dims strides = packed_strides(padded);
    if (sizes[kBatch] * strides[kBatch] > INT32_MAX) return false;
    bias.emplace(call, queue, spread.emplace(mask, sizes, given.strides).at(0), strides, dtype);
    problem.bias = {bias->view().data(), sizes, strides};
    if (alignment_of(problem.bias.data, kVectorBytes) != kVectorBytes) return false;
  }
  const Refusal refusal = run_on_cudnn(call, queue, problem, [&] {
    if (!bias || !spread) return;
    if (mask.dtype() == DType::Bool) return mask_to_bias(queue, bias->view(), spread->at(0));
    bias->read();
  });
  if (refusal) {
    call.log(OPMUX_LOG_INFO, text("attention runs without tensor cores: ", *refusal));
    return false;
  }
  repair_attention(queue, problem, kIsBareSoftmax);
  return true;
}

}  // namespace

void register_tensor_core_attention(Kernels& kernels) {
  kernels.offer_first("aten::scaled_dot_product_attention",
                      attend<schema::scaled_dot_product_attention>);
  kernels.offer_first("opmux::softmax_attention", attend<schema::opmux_softmax_attention>);
}

}  // namespace opmux::cuda
