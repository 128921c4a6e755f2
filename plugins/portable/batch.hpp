// Tensors whose last two dims are matrices, and whose other dims are a batch.
#pragma once

#include <vector>

#include "wide.hpp"

namespace opmux::portable {

inline IntList batch_of(TensorView tensor) { return tensor.sizes().first(tensor.rank() - 2); }

/// Where `tensor` has the matrix for one position in a batch of shape `batch`. Each of its own
/// batch sizes divides the batch's, and neighbours share a matrix: a size of 1 broadcasts.
inline int64_t matrix_offset(TensorView tensor, IntList batch, int64_t position) {
  int64_t offset = 0;
  for (int64_t own = tensor.rank() - 2, dim = batch.size(); own > 0; position /= batch[dim]) {
    --own;
    --dim;
    offset += position % batch[dim] / (batch[dim] / tensor.size(own)) * tensor.stride(own);
  }
  return offset;
}

/// One thread's copy of `count` rows of a tensor, as W and without gaps.
template <class W>
class MatrixRows {
 public:
  /// `row_dim` leads from one row to the next, and `element_dim` along a row.
  MatrixRows(const Call& call, TensorView tensor, int64_t row_dim = -2, int64_t element_dim = -1)
      : call_(call),
        tensor_(tensor),
        length_(tensor.size(element_dim)),
        row_stride_(tensor.stride(row_dim)),
        element_stride_(tensor.stride(element_dim)) {}

  /// Copies the rows that start at `offset`, unless the last call copied the same ones.
  void load(int64_t offset, int64_t count) {
    if (length_ == 0 || (offset == offset_ && count * length_ == std::ssize(elements_))) return;
    offset_ = offset;
    elements_.resize(static_cast<size_t>(count * length_));
    for (int64_t row = 0; row < count; ++row) {
      call_.convert(elements_.data() + (row * length_), kDTypeOf<W>, 1,
                    tensor_.address(offset + (row * row_stride_)), tensor_.dtype(), element_stride_,
                    length_);
    }
  }

  const W* operator[](int64_t row) const { return elements_.data() + (row * length_); }

 private:
  const Call& call_;
  TensorView tensor_;
  int64_t length_;
  int64_t row_stride_;
  int64_t element_stride_;
  int64_t offset_ = 0;
  std::vector<W> elements_;
};

}  // namespace opmux::portable
