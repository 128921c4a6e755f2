#include "tensor/layout.hpp"

#include <algorithm>
#include <cstdlib>
#include <opmux/sdk/strided_walk.hpp>

#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

int64_t rank_of(MemoryFormat channels_last) {
  return channels_last == MemoryFormat::ChannelsLast ? 4 : 5;
}

bool is_channels_last(MemoryFormat format) {
  return format == MemoryFormat::ChannelsLast || format == MemoryFormat::ChannelsLast3d;
}

/// The dims, from the one that moves fastest in memory to the slowest.
Dims dim_order(int64_t rank, MemoryFormat format) {
  Dims order;
  for (int64_t dim = rank; dim-- > 0;) order.push_back(dim);
  if (is_channels_last(format)) std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return order;
}

Dims strides_in_order(IntList sizes, IntList order) {
  checked_numel(sizes);
  Dims strides = Dims::filled(sizes.size(), 0);
  int64_t stride = 1;
  for (const int64_t dim : order) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(sizes[dim], 1);
  }
  return strides;
}

bool is_dense_in_order(TensorView tensor, IntList order) {
  int64_t expected = 1;
  for (const int64_t dim : order) {
    if (tensor.size(dim) != 1 && tensor.stride(dim) != expected) return false;
    expected *= tensor.size(dim);
  }
  return true;
}

/// Positive if dim `a` should move more slowly than dim `b`, negative if faster, and 0 if no
/// operand has an opinion.
int compare_dims(IntList sizes, TensorViews operands, int64_t a, int64_t b) {
  for (const TensorView operand : operands) {
    const auto stride_along = [&](int64_t dim) -> int64_t {
      const int64_t own = dim - (sizes.size() - operand.rank());
      return own < 0 || operand.size(own) != sizes[dim] ? 0 : std::abs(operand.stride(own));
    };
    const int64_t stride_a = stride_along(a);
    const int64_t stride_b = stride_along(b);
    if (stride_a == 0 || stride_b == 0) continue;
    if (stride_a != stride_b) return stride_a < stride_b ? -1 : 1;
    if (sizes[a] > sizes[b]) return 1;
  }
  return 0;
}

/// An insertion sort that steps over the pairs on which there is no opinion. The comparison is not
/// a total order, so no other sort would give PyTorch's strides.
Dims strides_following(IntList sizes, TensorViews operands) {
  Dims order = dim_order(sizes.size(), MemoryFormat::Contiguous);
  for (int64_t next = 1; next < order.size(); ++next) {
    int64_t moving = next;
    for (int64_t other = next; other-- > 0;) {
      const int verdict = compare_dims(sizes, operands, order[other], order[moving]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[other], order[std::exchange(moving, other)]);
    }
  }
  return strides_in_order(sizes, order);
}

bool has_negative_stride(TensorView tensor) {
  return std::ranges::any_of(tensor.strides(), [](int64_t stride) { return stride < 0; });
}

}  // namespace

Dims broadcast_shapes(IntList a, IntList b) {
  Dims result = a.size() >= b.size() ? a : b;
  const IntList shorter = a.size() >= b.size() ? b : a;
  for (int64_t dim = 0; dim < shorter.size(); ++dim) {
    int64_t& size = result[result.size() - shorter.size() + dim];
    require(size == shorter[dim] || size == 1 || shorter[dim] == 1, "cannot broadcast ", a,
            " with ", b, ": the sizes ", size, " and ", shorter[dim], " differ");
    if (size == 1) size = shorter[dim];
  }
  return result;
}

bool broadcasts_to(IntList sizes, IntList target) {
  return sizes.size() <= target.size() &&
         std::ranges::equal(sizes, target.last(sizes.size()), [](int64_t size, int64_t wanted) {
           return size == wanted || size == 1;
         });
}

Dims dense_strides(IntList sizes, MemoryFormat format) {
  require(!is_channels_last(format) || sizes.size() == rank_of(format),
          "this channels-last format needs ", rank_of(format), " dims, but the shape is ", sizes);
  return strides_in_order(sizes, dim_order(sizes.size(), format));
}

bool is_contiguous_in(TensorView tensor, MemoryFormat format) {
  if (!is_channels_last(format)) return tensor.is_contiguous();
  return tensor.rank() == rank_of(format) &&
         is_dense_in_order(tensor, dim_order(tensor.rank(), format));
}

bool is_dense(TensorView tensor) {
  if (tensor.is_contiguous()) return true;
  Dims order = dim_order(tensor.rank(), MemoryFormat::Contiguous);
  std::ranges::sort(order, {}, [&](int64_t dim) { return tensor.stride(dim); });
  return is_dense_in_order(tensor, order);
}

MemoryFormat suggested_format(TensorView tensor) {
  if (tensor.rank() != 4 && tensor.rank() != 5) return MemoryFormat::Contiguous;
  const auto format =
      tensor.rank() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  if (tensor.stride(1) == 0 || tensor.numel() == 0) return MemoryFormat::Contiguous;
  int64_t extent = 0;
  for (const int64_t dim : dim_order(tensor.rank(), format)) {
    // Images of one element fit both formats, and then count as contiguous.
    const bool ambiguous = dim == 0 && extent == tensor.stride(1);
    if (tensor.stride(dim) < extent || ambiguous) return MemoryFormat::Contiguous;
    extent = tensor.stride(dim) * tensor.size(dim);
  }
  return format;
}

Dims strides_like(TensorView tensor, MemoryFormat format) {
  if (format != MemoryFormat::Preserve) return dense_strides(tensor.sizes(), format);
  if (is_dense(tensor) && !has_negative_stride(tensor)) return tensor.strides();
  return strides_following(tensor.sizes(), {tensor.raw()});
}

Dims elementwise_strides(IntList sizes, TensorViews operands) {
  const auto all = [&](auto holds) { return std::all_of(operands.begin(), operands.end(), holds); };
  if (all([&](TensorView operand) { return operand.sizes() == sizes; })) {
    for (const auto format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast}) {
      if (all([&](TensorView operand) { return is_contiguous_in(operand, format); })) {
        return dense_strides(sizes, format);
      }
    }
    const TensorView first = operands[0];
    if (is_dense(first) &&
        all([&](TensorView other) { return other.strides() == first.strides(); })) {
      return strides_like(first);
    }
  }
  return strides_following(sizes, operands);
}

}  // namespace opmux
