// What the plugin's kernels share. They compute floats in float32, except where bfloat16.hpp allows
// bfloat16: on most CPUs oneDNN has no 16-bit kernels, and it has no float64 ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <opmux/sdk.hpp>
#include <opmux/sdk/schema.hpp>

namespace opmux::onednn {

using namespace sdk;
using std::int64_t;

inline constexpr DTypeSet kSingleOrHalf = kHalves | DType::Float32;

/// A float32 tensor of 0 dims, whose element is `number`.
inline opmux_tensor scalar_tensor(float& number) {
  return {&number,
          nullptr,
          nullptr,
          1,
          0,
          OPMUX_FLOAT32,
          {OPMUX_DEVICE_CPU, 0},
          OPMUX_TENSOR_CONTIGUOUS};
}

/// A tensor as `dtype`: the tensor itself if its dtype and layout suit oneDNN, and otherwise a
/// contiguous copy in scratch memory.
class StagedTensor {
 public:
  StagedTensor(const Call& call, TensorView tensor, DType dtype, bool layout_suits)
      : call_(call),
        tensor_(tensor),
        is_copy_(!layout_suits || tensor.dtype() != dtype),
        raw_(*tensor.raw()) {
    if (!is_copy_) return;
    strides_ = Dims::filled(tensor.rank(), 1);
    for (int64_t dim = tensor.rank() - 1; dim > 0; --dim)
      strides_[dim - 1] = strides_[dim] * tensor.size(dim);
    raw_.data = nullptr;
    raw_.strides = strides_.data();
    raw_.dtype = static_cast<opmux_dtype>(dtype);
    raw_.flags = OPMUX_TENSOR_CONTIGUOUS;
  }
  StagedTensor(const StagedTensor&) = delete;
  StagedTensor& operator=(const StagedTensor&) = delete;
  ~StagedTensor() = default;

  bool is_copy() const { return is_copy_; }
  /// A copy has no memory before `allocate` or `read`.
  TensorView view() const { return &raw_; }

  /// Call it on an output, before it is computed.
  void* allocate() {
    if (is_copy_) raw_.data = call_.scratch<std::byte>(raw_.numel * item_size(view().dtype()));
    return raw_.data;
  }
  /// Call it on an input, before it is used.
  void* read() {
    allocate();
    if (is_copy_) copy(call_, view(), tensor_);
    return raw_.data;
  }
  /// Call it on an output, after it is computed.
  void write_back() const {
    if (is_copy_) copy(call_, tensor_, view());
  }

 private:
  const Call& call_;
  TensorView tensor_;
  bool is_copy_;
  opmux_tensor raw_;
  Dims strides_;
};

void register_matrix(Registry& registry);
void register_quantized_matrix(Registry& registry);
void register_convolution(Registry& registry);

}  // namespace opmux::onednn
