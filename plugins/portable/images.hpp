// Batches of images in 1 to 3 dims, all seen as volumes so that one loop serves them.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "portable.hpp"

namespace opmux::portable {

enum ImageDim : std::uint8_t { Batch, Channel, Depth, Height, Width };

/// An element's index along each ImageDim.
using Pixel = std::array<int64_t, 5>;

/// A tensor's shape and strides along each ImageDim. The dims that it lacks have size 1.
struct Images {
  Pixel sizes{1, 1, 1, 1, 1};
  Pixel strides{};

  /// The last `count` dims of `tensor` are spatial.
  Images(TensorView tensor, int64_t count) {
    int64_t own = tensor.rank();
    for (const ImageDim dim : {Width, Height, Depth, Channel, Batch}) {
      const bool lacks_it = own == 0 || (dim >= Depth && Width - dim >= count);
      if (lacks_it) continue;
      --own;
      sizes[dim] = tensor.size(own);
      strides[dim] = tensor.stride(own);
    }
  }

  /// The offset in memory of the first element of the pixel's image and channel.
  int64_t plane(const Pixel& at) const {
    return (at[Batch] * strides[Batch]) + (at[Channel] * strides[Channel]);
  }
  int64_t within_plane(int64_t z, int64_t y, int64_t x) const {
    return (z * strides[Depth]) + (y * strides[Height]) + (x * strides[Width]);
  }
  int64_t offset(const Pixel& at) const {
    return plane(at) + within_plane(at[Depth], at[Height], at[Width]);
  }
};

/// The value for `dim` in a list that has one for each of the last dims.
inline int64_t value_along(IntList values, size_t dim, int64_t fallback) {
  const int64_t place = values.size() + static_cast<int64_t>(dim) - 5;
  return place < 0 ? fallback : values[place];
}

/// Calls `body(pixel)` for each element, in the order of memory and on the call's threads. `cost`
/// is that of one element, in simple operations.
template <class Body>
void for_each_pixel(const Call& call, const Images& images, int64_t cost, const Body& body) {
  std::array<size_t, 5> order{Width, Height, Depth, Channel, Batch};
  if (images.sizes[Channel] > 1 && images.strides[Channel] < images.strides[Width]) {
    order = {Channel, Width, Height, Depth, Batch};
  }
  call.parallel_for(product(images.sizes), grain_for(cost), [&](int64_t begin, int64_t end) {
    Pixel at{};
    int64_t rest = begin;
    for (const size_t dim : order) {
      at[dim] = rest % images.sizes[dim];
      rest /= images.sizes[dim];
    }
    for (int64_t position = begin; position < end; ++position) {
      body(std::as_const(at));
      for (const size_t dim : order) {
        if (++at[dim] < images.sizes[dim]) break;
        at[dim] = 0;
      }
    }
  });
}

/// Fills the output with pixels of `self`, bit for bit. Along each of the `count` spatial dims,
/// index `i` comes from `source(dim, i)`.
template <class Source>
void gather_pixels(const Call& call, TensorView self, int64_t count, const Source& source) {
  const Images input(self, count);
  const Images output(call.output(), count);
  const auto* from = self.data<const std::byte>();
  auto* to = call.output().data<std::byte>();
  const int64_t item = item_size(call.dtype());
  for_each_pixel(call, output, 4, [&](const Pixel& at) {
    const int64_t offset =
        input.plane(at) + input.within_plane(source(Depth, at[Depth]), source(Height, at[Height]),
                                             source(Width, at[Width]));
    std::memcpy(to + (output.offset(at) * item), from + (offset * item), static_cast<size_t>(item));
  });
}

}  // namespace opmux::portable
