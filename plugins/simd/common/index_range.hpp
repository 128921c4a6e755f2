// A range of indices, which threads can share out.
#pragma once

#include "simd.hpp"

namespace opmux::simd {

/// The indices [begin, end).
struct IndexRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  /// One of `count` parts of nearly equal size.
  IndexRange part(int64_t index, int64_t count) const {
    return {begin + (size() * index / count), begin + (size() * (index + 1) / count)};
  }
};

}  // namespace opmux::simd
