// What both of attention's kernels read and write.
#pragma once

#include "attention_shape.hpp"
#include "thread_groups/vec4.hpp"

namespace opmux::cuda::thread_groups {

/// Gives what is added to a score, for a mask of any dtype or for none.
template <class W>
class AttentionMask {
 public:
  explicit AttentionMask(TensorView mask) {
    if (!mask) return;
    if (mask.dtype() == DType::Bool) {
      bools_ = mask.data<const std::uint8_t>();
    } else if (mask.dtype() == DType::Float64) {
      doubles_ = mask.data<const double>();
    } else {
      floats_ = Accessor<float>(mask);
    }
  }

  OPMUX_DEVICE W at(int64_t offset) const {
    if (bools_ != nullptr) return bools_[offset] != 0 ? 0 : kLowerBound<W>;
    if constexpr (std::is_same_v<W, double>) {
      if (doubles_ != nullptr) return doubles_[offset];
    }
    return floats_.exists() ? floats_.at(offset) : 0;
  }

 private:
  const std::uint8_t* bools_ = nullptr;
  Accessor<float> floats_;
  const double* doubles_ = nullptr;
};

template <class W>
struct AttentionOperands {
  Accessor<W> query;
  Accessor<W> key;
  Accessor<W> value;
  Accessor<W> output;
  AttentionMask<W> mask;
  AttentionShape shape;
  W scale;
  /// For opmux::softmax_attention, in which a row without weights is NaN.
  bool is_bare_softmax;
};

}  // namespace opmux::cuda::thread_groups
