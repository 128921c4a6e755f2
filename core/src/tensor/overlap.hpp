// Whether tensors share memory.
#pragma once

#include <cstdint>

#include "base/common.hpp"

namespace opmux {

enum class Overlap : std::uint8_t {
  None,
  Same,     ///< the same elements in the same places
  Partial,  ///< some bytes are shared, in another way
  Unknown,  ///< too costly to decide
};

struct ByteRange {
  std::uintptr_t begin;
  std::uintptr_t end;

  bool intersects(const ByteRange& other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
};

/// From the lowest byte of the tensor to just past its highest.
inline ByteRange byte_range(TensorView tensor) {
  const int64_t item = item_size(tensor.dtype());
  const auto start = reinterpret_cast<std::uintptr_t>(tensor.data());
  if (tensor.is_contiguous())
    return {start, start + static_cast<std::uintptr_t>(tensor.numel() * item)};
  ByteRange range{start, start + static_cast<std::uintptr_t>(item)};
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    const int64_t step = (tensor.size(dim) - 1) * tensor.stride(dim) * item;
    (step < 0 ? range.begin : range.end) += static_cast<std::uintptr_t>(step);
  }
  return range;
}

/// Interleaved tensors, such as two columns of a matrix, do not overlap.
Overlap overlap_of(TensorView a, TensorView b);

/// True if it is certain that two of the tensor's elements are at one address.
bool overlaps_itself(TensorView tensor);

}  // namespace opmux
