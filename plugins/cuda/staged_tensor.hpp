// Gives a kernel or a library a tensor in the layout that it needs, copying only if it must.
#pragma once

#include <algorithm>
#include <optional>

#include "driver.hpp"

namespace opmux::cuda {

/// Strides without gaps, for the dims in `order` from the outermost to the innermost.
inline Dims strides_in_order(IntList sizes, IntList order) {
  Dims strides = Dims::filled(sizes.size(), 1);
  for (int64_t index = order.size() - 1; index > 0; --index)
    strides[order[index - 1]] = strides[order[index]] * sizes[order[index]];
  return strides;
}

/// Row-major, or else with dim 1 innermost.
inline Dims packed_strides(IntList sizes, bool channels_last = false) {
  Dims order;
  for (int64_t dim = 0; dim < sizes.size(); ++dim) {
    if (dim != 1 || !channels_last) order.push_back(dim);
  }
  if (channels_last) order.push_back(1);
  return strides_in_order(sizes, order);
}

inline bool is_laid_out_as(TensorView tensor, IntList strides) {
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.size(dim) > 1 && tensor.stride(dim) != strides[dim]) return tensor.numel() == 0;
  }
  return true;
}

inline bool is_only_channels_last(TensorView tensor) {
  return tensor.rank() >= 2 && !tensor.is_contiguous() &&
         is_laid_out_as(tensor, packed_strides(tensor.sizes(), true));
}

/// A tensor itself, or a stand-in for it in scratch memory.
class StagedTensor {
 public:
  StagedTensor(const Call& call, const Queue& queue, TensorView tensor, IntList strides,
               DType dtype)
      : queue_(queue), tensor_(tensor), view_(tensor) {
    if (tensor.dtype() != dtype || !is_laid_out_as(tensor, strides)) stand_in(call, strides, dtype);
  }

  /// Contiguous, unless it is `usable` as it is. `tensor` may be None.
  StagedTensor(const Call& call, const Queue& queue, TensorView tensor, bool usable = false)
      : queue_(queue), tensor_(tensor), view_(tensor) {
    if (tensor && !usable && !tensor.is_contiguous())
      stand_in(call, packed_strides(tensor.sizes()), tensor.dtype());
  }

  TensorView view() const { return view_; }

  /// The view, with the tensor's elements in it.
  TensorView read() const {
    if (stand_in_ && view_.numel() > 0) copy_tensor(queue_, view_, tensor_);
    return view_;
  }

  void write_back() const {
    if (stand_in_ && view_.numel() > 0) copy_tensor(queue_, tensor_, view_);
  }

 private:
  void stand_in(const Call& call, IntList strides, DType dtype) {
    memory_ = *tensor_.raw();
    memory_.dtype = static_cast<opmux_dtype>(dtype);
    if (tensor_.numel() > 0) {
      // The strides may pad the rows.
      int64_t extent = 1;
      for (int64_t dim = 0; dim < tensor_.rank(); ++dim)
        extent = std::max(extent, tensor_.size(dim) * strides[dim]);
      memory_.data = call.scratch<std::byte>(extent * item_size(dtype));
    }
    view_ = stand_in_.emplace(&memory_, tensor_.sizes(), strides).at(0);
  }

  const Queue& queue_;
  TensorView tensor_;
  TensorView view_;
  opmux_tensor memory_{};
  std::optional<SubView> stand_in_;
};

}  // namespace opmux::cuda
