// What the plugin's kernels share. They compute in float32, but for what bfloat16.hpp allows: on
// most CPUs oneDNN has no 16-bit kernels, and it has no float64 ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <opmux/sdk.hpp>

namespace opmux::onednn {

using namespace sdk;
using std::int64_t;

inline constexpr DTypeSet kSingleOrHalf = kHalves | DType::Float32;

/// A tensor as `dtype`: the tensor itself if that will do, else a contiguous stand-in in scratch.
class Staged {
 public:
  Staged(const Call& call, TensorView tensor, DType dtype, bool layout_will_do)
      : call_(call),
        tensor_(tensor),
        stands_in_(!layout_will_do || tensor.dtype() != dtype),
        raw_(*tensor.raw()) {
    if (!stands_in_) return;
    strides_ = Dims::filled(tensor.rank(), 1);
    for (int64_t dim = tensor.rank() - 1; dim > 0; --dim)
      strides_[dim - 1] = strides_[dim] * tensor.size(dim);
    raw_.data = nullptr;
    raw_.strides = strides_.data();
    raw_.dtype = static_cast<opmux_dtype>(dtype);
    raw_.flags = OPMUX_TENSOR_CONTIGUOUS;
  }
  Staged(const Staged&) = delete;
  Staged& operator=(const Staged&) = delete;
  ~Staged() = default;

  bool stands_in() const { return stands_in_; }
  /// A stand-in has no memory before `room` or `read`.
  TensorView view() const { return &raw_; }

  /// For an output, before it is computed.
  void* room() {
    if (stands_in_) raw_.data = call_.scratch<std::byte>(raw_.numel * item_size(view().dtype()));
    return raw_.data;
  }
  /// For an input, before it is used.
  void* read() {
    room();
    if (stands_in_) copy(call_, view(), tensor_);
    return raw_.data;
  }
  /// For an output, after it is computed.
  void write_back() const {
    if (stands_in_) copy(call_, tensor_, view());
  }

 private:
  const Call& call_;
  TensorView tensor_;
  bool stands_in_;
  opmux_tensor raw_;
  Dims strides_;
};

void register_matrix(Registry& registry);
void register_convolution(Registry& registry);

}  // namespace opmux::onednn
