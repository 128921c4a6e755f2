// Other views of a call's tensors, for the rules and bodies of ops that move elements.
#pragma once

#include <opmux/sdk/strided_walk.hpp>
#include <opmux/sdk/sub_view.hpp>

#include "rules/parts.hpp"
#include "tensor/lifetime.hpp"

namespace opmux {

/// For a rule: a view of `tensor` that lasts as long as the call. Nothing checks its bounds.
inline const opmux_tensor* restrided(Check& call, TensorView tensor, IntList sizes,
                                     IntList strides) {
  checked_numel(sizes);
  sdk::SubView shaped(tensor, sizes, strides);
  auto* view = new (call.arena().make<opmux_tensor>()) opmux_tensor(*shaped.at(0).raw());
  view->sizes = call.arena().keep(sizes).data();
  view->strides = call.arena().keep(strides).data();
  view->flags |= (tensor.raw()->flags & (kIrregular | kHasNewerDType)) | kIsTemporary;
  return view;
}

/// The same, for `tensor` broadcast to `sizes`.
inline const opmux_tensor* expanded(Check& call, TensorView tensor, IntList sizes) {
  if (tensor.sizes() == sizes) return tensor.raw();
  Dims strides = Dims::filled(sizes.size() - tensor.rank(), 0);
  strides.append(tensor.strides());
  for (int64_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] != 1) strides[dim] = sdk::broadcast_stride(tensor, dim, sizes.size());
  }
  return restrided(call, tensor, sizes, strides);
}

/// Kernels get the tensor at `index` broadcast to `sizes`.
inline void expand_argument(Check& call, int index, IntList sizes) {
  call.values()[index].as.tensor = expanded(call, call.tensor(index), sizes);
}

/// For a body: a view that starts `offset` elements after `tensor` does.
inline Tensor view_with(const Tensor& tensor, IntList sizes, IntList strides, int64_t offset = 0) {
  const bool empty = checked_numel(sizes) == 0;
  return tensor.as_strided(sizes, strides, tensor.storage_offset() + (empty ? 0 : offset));
}

/// As `torch.narrow`, but the caller must have checked the bounds.
inline Tensor narrowed(const Tensor& tensor, int64_t dim, int64_t start, int64_t length) {
  Dims sizes = tensor.sizes();
  sizes[dim] = length;
  const bool empty = length == 0 || tensor.numel() == 0;
  return view_with(tensor, sizes, tensor.strides(), empty ? 0 : start * tensor.strides()[dim]);
}

/// Casts `from` into `to`, which has its shape.
inline void copy_into(const Parts& call, const Tensor& to, const Tensor& from) {
  call.call_into<"aten::_to_copy">(to, from, to.dtype());
}

/// Returns the elements as one dim, in row-major order: a view if `tensor` is contiguous, and
/// otherwise a copy.
inline Tensor flattened(const Parts& call, const Tensor& tensor) {
  if (tensor.is_contiguous()) return view_with(tensor, {tensor.numel()}, {1});
  const Tensor copy = call.empty(tensor.sizes(), tensor.dtype());
  copy_into(call, copy, tensor);
  return flattened(call, copy);
}

inline void require_index_dtype(TensorView index, std::string_view name) {
  require(index.dtype() == DType::Int64 || index.dtype() == DType::Int32, name,
          " must be int64 or int32, but is ", index.dtype());
}

}  // namespace opmux
