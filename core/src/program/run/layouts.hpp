// Questions about where a tensor's elements lie, and who else can reach them.
#pragma once

#include "program/graph.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {

/// A tensor without memory, with the dtype, sizes and strides of the export's example.
inline Tensor placeholder_for(const TensorType& type) {
  return placeholder(type.sizes, type.strides, type.dtype);
}

/// Dense strides for `sizes`, with the dims in the order that `like` has.
Dims strides_in_order(TensorView like, IntList sizes);

/// Whether the tensor has these strides. Dims of size 1 may have any.
bool has_strides(const Tensor& tensor, IntList strides);

inline const Storage& storage_of(const Tensor& tensor) {
  return *TensorImpl::of(tensor.raw()).storage;
}

inline int64_t offset_in_bytes(const Tensor& tensor) {
  return TensorImpl::of(tensor.raw()).offset_bytes;
}

inline bool have_one_storage(const Tensor& a, const Tensor& b) {
  return &storage_of(a) == &storage_of(b);
}

/// Whether nothing else refers to the tensor or to its memory, which may be written.
inline bool has_own_memory(const Tensor& tensor) {
  return TensorImpl::of(tensor.raw()).references == 1 && storage_of(tensor).references == 1 &&
         (tensor.raw()->flags & kReadOnly) == 0;
}

/// Whether the tensor has its own memory, and fills it.
bool is_spare(const Tensor& tensor);

}  // namespace opmux::program
