// A kernel's own view of a part of a tensor.
#pragma once

#include <opmux/abi.h>

#include <cstdint>
#include <opmux/sdk/dims.hpp>
#include <opmux/sdk/tensor_view.hpp>

namespace opmux::sdk {

/// Nothing checks that it stays inside the tensor.
class SubView {
 public:
  SubView(TensorView base, IntList sizes, IntList strides)
      : base_(base), sizes_(sizes), strides_(strides), raw_(*base.raw()) {
    raw_.sizes = sizes_.data();
    raw_.strides = strides_.data();
    raw_.rank = static_cast<std::int32_t>(sizes.size());
    raw_.numel = 1;
    bool contiguous = true;
    for (std::int64_t dim = sizes.size(); dim-- > 0; raw_.numel *= sizes[dim]) {
      contiguous = contiguous && (sizes[dim] == 1 || strides[dim] == raw_.numel);
    }
    raw_.flags = contiguous || raw_.numel == 0 ? std::uint64_t{OPMUX_TENSOR_CONTIGUOUS} : 0;
  }
  SubView(const SubView&) = delete;
  SubView& operator=(const SubView&) = delete;
  ~SubView() = default;

  /// Moves the view to start `offset` elements into the base. The result follows later moves.
  TensorView at(std::int64_t offset) {
    if (raw_.numel > 0) raw_.data = base_.address(offset);
    return &raw_;
  }

 private:
  TensorView base_;
  Dims sizes_;
  Dims strides_;
  opmux_tensor raw_;
};

}  // namespace opmux::sdk
