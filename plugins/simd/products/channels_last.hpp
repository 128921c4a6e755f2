// Images whose pixels follow one another in memory, each with its channels together.
#pragma once

#include "common/layouts.hpp"
#include "products/product.hpp"

namespace opmux::simd::inline products {

/// A tensor of images in that layout. If it has another, this is a copy in scratch.
class ChannelsLast {
 public:
  ChannelsLast(const Call& call, TensorView images)
      : call_(call),
        images_(images),
        raw_(*images.raw()),
        strides_(Dims::filled(images.rank(), 1)),
        is_copy_(!is_channels_last(images)) {
    if (!is_copy_) return;
    int64_t extent = images.size(1);
    for (int64_t dim = images.rank() - 1; dim >= 2; extent *= images.size(dim--))
      strides_[dim] = extent;
    strides_[0] = extent;
    raw_.data = call.scratch<std::byte>(images.numel() * item_size(images.dtype()));
    raw_.strides = strides_.data();
    raw_.flags = 0;
  }
  ChannelsLast(const ChannelsLast&) = delete;
  ChannelsLast& operator=(const ChannelsLast&) = delete;
  ~ChannelsLast() = default;

  TensorView view() const { return &raw_; }
  /// With a row for each pixel of each image.
  Matrix matrix() const { return {raw_.data, images_.dtype(), images_.size(1), 1}; }

  /// Call this on an input before it is used.
  void read() const {
    if (is_copy_) copy(call_, view(), images_);
  }
  /// Call this on an output after it is computed.
  void write_back() const {
    if (is_copy_) copy(call_, images_, view());
  }

 private:
  const Call& call_;
  TensorView images_;
  opmux_tensor raw_;
  Dims strides_;
  bool is_copy_;
};

}  // namespace opmux::simd::inline products
