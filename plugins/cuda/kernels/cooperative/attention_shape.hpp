// Where attention's matrices lie, in batches that broadcast or share heads.
#pragma once

#include <array>

#include "launch.hpp"

namespace opmux::cuda::thread_groups {

/// Batch dims of size 1 do not count towards this limit.
inline constexpr int kMaxBatchDims = 8;

/// The output's batch dims, from the innermost.
struct BatchShape {
  std::array<int64_t, kMaxBatchDims> sizes;
  int rank;
};

/// A tensor whose last two dims are a matrix.
struct Matrices {
  int64_t row_stride;
  int64_t column_stride;
  std::array<int64_t, kMaxBatchDims> strides;
  std::array<int64_t, kMaxBatchDims> repeats;  ///< how many neighbours share one matrix

  OPMUX_DEVICE int64_t offset(const BatchShape& batch, int64_t position) const {
    int64_t total = 0;
#pragma unroll 1
    for (int dim = 0; dim < batch.rank; position /= batch.sizes[dim++])
      total += position % batch.sizes[dim] / repeats[dim] * strides[dim];
    return total;
  }
};

/// A dim that `tensor` lacks, or that has size 1, is broadcast. `tensor` may be None.
inline Matrices matrices_of(TensorView tensor, TensorView output) {
  const auto size = [&](int64_t dim) {
    return tensor && -dim <= tensor.rank() ? tensor.size(dim) : 1;
  };
  const auto stride = [&](int64_t dim) { return size(dim) == 1 ? 0 : tensor.stride(dim); };
  Matrices matrices{stride(-2), stride(-1), {}, {}};
  for (int64_t dim = -3, index = 0; -dim <= output.rank(); --dim) {
    if (output.size(dim) == 1) continue;
    matrices.strides[index] = stride(dim);
    matrices.repeats[index++] = output.size(dim) / size(dim);
  }
  return matrices;
}

struct AttentionShape {
  BatchShape batch;
  Matrices query;
  Matrices key;
  Matrices value;
  Matrices mask;
  Matrices output;
  int64_t queries;
  int64_t keys;
  int64_t features;
  int64_t value_features;
  bool is_causal;
};

}  // namespace opmux::cuda::thread_groups
