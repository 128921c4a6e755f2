// Tells how a tensor lies in memory.
#pragma once

#include "simd.hpp"

namespace opmux::simd {

/// Whether a batch of images [N, C, ...] has no gaps, and has each pixel's channels together.
inline bool is_channels_last(TensorView images) {
  int64_t extent = images.size(1);
  for (int64_t dim = images.rank() - 1; dim >= 0; --dim) {
    const int64_t expected = dim == 1 ? 1 : extent;
    if (images.size(dim) > 1 && images.stride(dim) != expected) return false;
    if (dim != 1) extent *= images.size(dim);
  }
  return true;
}

}  // namespace opmux::simd
