// The calls that oneDNN cannot compute, or would get wrong. `Args` has the arguments of a
// convolution, by their names.
#pragma once

#include <algorithm>

#include "onednn.hpp"

namespace opmux::onednn {

/// From a depth of 20,000, oneDNN may split a product's sums among its threads, and then mixes up
/// the matrices of a batch. This keeps well below that.
inline constexpr int64_t kTooDeepForBatches = 8192;

template <class Args>
const char* why_geometry_is_unsupported(const Args& args) {
  for (const IntList list : {args.stride, args.padding, args.dilation}) {
    // oneDNN holds these in 32 bits, and multiplies them.
    constexpr int64_t kLargest = 1 << 14;
    if (std::ranges::max(list) > kLargest) return "a stride, padding or dilation is too large";
  }
  return nullptr;
}

/// oneDNN 3.13 gives wrong int8 sums for some convolutions of these two kinds.
template <class Args>
const char* why_int8_is_unreliable(const Args& args) {
  const bool is_depthwise = args.groups > 1 && args.weight.size(0) == args.groups;
  if (args.weight.size(1) == 1 && !is_depthwise)
    return "oneDNN's int8 sums can be wrong for filters that read a single channel";
  for (int64_t dim = 0; dim < args.padding.size(); ++dim) {
    const int64_t padding = args.padding[dim];
    const int64_t dilation = args.dilation[dim];
    if (padding > 0 && (((padding - 1) / dilation) + 1 >= args.weight.size(dim + 2) ||
                        dilation > args.input.size(dim + 2)))
      return "oneDNN's int8 sums can be wrong where a window holds only padding";
  }
  return nullptr;
}

}  // namespace opmux::onednn
