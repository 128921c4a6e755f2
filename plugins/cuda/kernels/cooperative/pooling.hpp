// Average, adaptive and max pooling, with a thread for each result.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "reducers.hpp"
#include "reduction.hpp"

namespace opmux::cuda::thread_groups {

enum Dim : std::uint8_t { Batch, Channel, Depth, Height, Width };

/// A number for each Dim. All pooling is done in 3-D, and 2-D pooling has a depth of 1.
using PerDim = std::array<int64_t, 5>;

/// Spreads `values` over the five Dims, with `fallback` for the rest. `values` has either one entry
/// for each of the `count` spatial dims, or one for each dim of a tensor.
inline PerDim per_dim(IntList values, int64_t count, int64_t fallback) {
  PerDim all{fallback, fallback, fallback, fallback, fallback};
  int64_t own = values.size();
  for (const Dim dim : {Width, Height, Depth, Channel, Batch}) {
    if (own > 0 && (dim < Depth || Width - dim < count)) all[dim] = values[--own];
  }
  return all;
}

OPMUX_DEVICE int64_t offset_of(const PerDim& at, const PerDim& strides) {
  int64_t offset = 0;
#pragma unroll
  for (int dim = Batch; dim <= Width; ++dim) offset += at[dim] * strides[dim];
  return offset;
}

OPMUX_DEVICE int64_t at_most(int64_t value, int64_t limit) { return value < limit ? value : limit; }

/// A window's indices along one dim, which are [begin, end).
struct Span {
  int64_t begin;
  int64_t end;
  int64_t counted;  ///< the length that an average divides by, which may include padding
};

struct Pooling {
  PerDim sizes;
  PerDim strides;
  PerDim pooled_sizes;
  PerDim pooled_strides;
  PerDim kernel_size;
  PerDim window_stride;
  PerDim padding;
  int64_t results;
  bool channels_last;

  /// The coordinates of a result. Results are numbered in memory order, so that stores coalesce.
  OPMUX_DEVICE PerDim pixel(int64_t number) const {
    const auto next = [&](Dim dim) {
      const int64_t size = pooled_sizes[dim];
      if (size == 1) return int64_t{0};
      const int64_t index = number % size;
      number /= size;
      return index;
    };
    PerDim at;
    if (channels_last) at[Channel] = next(Channel);
    at[Width] = next(Width);
    at[Height] = next(Height);
    at[Depth] = next(Depth);
    if (!channels_last) at[Channel] = next(Channel);
    at[Batch] = number;
    return at;
  }

  OPMUX_DEVICE int64_t row_offset(const PerDim& at, int64_t z, int64_t y) const {
    return offset_of({at[Batch], at[Channel], z, y, 0}, strides);
  }
};

/// Adaptive pooling leaves the lists empty.
struct Window {
  IntList kernel_size;
  IntList stride;
  IntList padding;
};

/// The last `count` dims of the tensors are spatial.
inline Pooling pooling_of(TensorView input, TensorView output, int64_t count,
                          const Window& window) {
  const PerDim strides = per_dim(output.strides(), count, 0);
  return {per_dim(input.sizes(), count, 1),      per_dim(input.strides(), count, 0),
          per_dim(output.sizes(), count, 1),     strides,
          per_dim(window.kernel_size, count, 1), per_dim(window.stride, count, 1),
          per_dim(window.padding, count, 0),     output.numel(),
          strides[Channel] < strides[Width]};
}

template <class W>
struct AveragePool {
  Accessor<W> input;
  Accessor<W> output;
  Pooling pooling;
  bool adaptive;
  bool counts_padding;
  int64_t divisor;  ///< or 0 for the window's size

  OPMUX_DEVICE Span span(const PerDim& at, Dim dim) const {
    const int64_t size = pooling.sizes[dim];
    if (adaptive) {
      const int64_t begin = at[dim] * size / pooling.pooled_sizes[dim];
      const int64_t end = ((((at[dim] + 1) * size) - 1) / pooling.pooled_sizes[dim]) + 1;
      return {begin, end, end - begin};
    }
    // What ceil_mode lets hang over the padding is never counted.
    const int64_t start = (at[dim] * pooling.window_stride[dim]) - pooling.padding[dim];
    const int64_t stop = at_most(start + pooling.kernel_size[dim], size + pooling.padding[dim]);
    const int64_t begin = start < 0 ? 0 : start;
    const int64_t end = at_most(stop, size);
    return {begin, end, counts_padding ? stop - start : end - begin};
  }

  OPMUX_DEVICE void operator()(Thread thread) const {
    for (int64_t number = thread.index; number < pooling.results; number += thread.count) {
      const PerDim at = pooling.pixel(number);
      const Span zs = span(at, Depth);
      const Span ys = span(at, Height);
      const Span xs = span(at, Width);
      Wrapping<W> total = 0;
      for (int64_t z = zs.begin; z < zs.end; ++z) {
        for (int64_t y = ys.begin; y < ys.end; ++y)
          total += sum_of_row(pooling.row_offset(at, z, y), xs);
      }
      const int64_t counted = divisor != 0 ? divisor : zs.counted * ys.counted * xs.counted;
      // The lowest integer over -1 would overflow.
      const W mean = counted == -1 ? static_cast<W>(0 - total)
                                   : static_cast<W>(total) / static_cast<W>(counted);
      output.set(offset_of(at, pooling.pooled_strides), mean);
    }
  }

  OPMUX_DEVICE Wrapping<W> sum_of_row(int64_t row, const Span& xs) const {
    Wrapping<W> total = 0;
    input.visit([&](const auto* data) {
#pragma unroll 2
      for (int64_t x = xs.begin; x < xs.end; ++x)
        total += to_compute_type<W>(data[row + (x * pooling.strides[Width])]);
    });
    return total;
  }
};

/// The index is that of the first maximum in the plane's row-major order, or of the last NaN.
template <class W>
struct MaxPool {
  Accessor<W> input;
  Accessor<W> output;
  int64_t* indices;  ///< null if they are not wanted
  PerDim index_strides;
  Pooling pooling;
  PerDim dilation;
  W lowest;  ///< the maximum of a dilated window that steps over the whole input

  struct Best {
    W value;
    int64_t index;
  };

  OPMUX_DEVICE Span span(const PerDim& at, Dim dim) const {
    const int64_t gap = dilation[dim];
    const int64_t start = (at[dim] * pooling.window_stride[dim]) - pooling.padding[dim];
    const int64_t skipped = start < 0 ? (gap - 1 - start) / gap : 0;
    return {start + (skipped * gap),
            at_most(start + ((pooling.kernel_size[dim] - 1) * gap) + 1, pooling.sizes[dim]), 0};
  }

  OPMUX_DEVICE int64_t row_index(int64_t z, int64_t y) const {
    return ((z * pooling.sizes[Height]) + y) * pooling.sizes[Width];
  }

  OPMUX_DEVICE void operator()(Thread thread) const {
    for (int64_t number = thread.index; number < pooling.results; number += thread.count) {
      const PerDim at = pooling.pixel(number);
      const Span zs = span(at, Depth);
      const Span ys = span(at, Height);
      const Span xs = span(at, Width);
      Best best{lowest, row_index(zs.begin, ys.begin) + xs.begin};
      for (int64_t z = zs.begin; z < zs.end; z += dilation[Depth]) {
        for (int64_t y = ys.begin; y < ys.end; y += dilation[Height])
          search_row(best, pooling.row_offset(at, z, y), row_index(z, y), xs);
      }
      output.set(offset_of(at, pooling.pooled_strides), best.value);
      if (indices != nullptr) indices[offset_of(at, index_strides)] = best.index;
    }
  }

  OPMUX_DEVICE void search_row(Best& best, int64_t row, int64_t index, const Span& xs) const {
    input.visit([&](const auto* data) {
#pragma unroll 1
      for (int64_t x = xs.begin; x < xs.end; x += dilation[Width]) {
        const W element = to_compute_type<W>(data[row + (x * pooling.strides[Width])]);
        if (element > best.value || is_nan(element)) best = {element, index + x};
      }
    });
  }
};

inline void average(const Call& call, const Queue& queue, TensorView self, const Pooling& pooling,
                    bool adaptive, bool counts_padding, int64_t divisor) {
  dispatch_compute_type<kNumbers>(call.dtype(), [&]<class W>() {
    launch(queue, grid_for(queue, pooling.results),
           AveragePool<W>{Accessor<W>(self), Accessor<W>(call.output()), pooling, adaptive,
                          counts_padding, divisor});
  });
}

inline void avg_pool(const Call& call, const Queue& queue) {
  const schema::avg_pool2d args{call};
  const Pooling pooling = pooling_of(args.self, call.output(), args.kernel_size.size(),
                                     {args.kernel_size, args.stride, args.padding});
  average(call, queue, args.self, pooling, /*adaptive=*/false, args.count_include_pad,
          args.divisor_override.value_or(0));
}

inline void adaptive_avg_pool(const Call& call, const Queue& queue) {
  const schema::_adaptive_avg_pool2d args{call};
  const TensorView self = args.self;
  const int64_t count = args.output_size.size();
  if (product(args.output_size) != 1) {
    return average(call, queue, self, pooling_of(self, call.output(), count, {}), /*adaptive=*/true,
                   /*counts_padding=*/false, /*divisor=*/0);
  }
  // Global pooling is a mean over each plane, and the reduction lets many threads share a plane.
  Dims dims;
  for (int64_t dim = self.rank() - count; dim < self.rank(); ++dim) dims.push_back(dim);
  write_sums(call, queue, self, dims, call.output(), SumAs::Mean);
}

template <class W>
W lowest_of(DType dtype) {
  W lowest = kLowerBound<W>;
  if constexpr (std::is_integral_v<W>)
    dispatch<kIntegers>(dtype, [&]<class T>() { lowest = std::numeric_limits<T>::lowest(); });
  return lowest;
}

inline void max_pool(const Call& call, const Queue& queue) {
  const schema::max_pool2d args{call};
  const int64_t count = args.kernel_size.size();
  const Pooling pooling =
      pooling_of(args.self, call.output(), count, {args.kernel_size, args.stride, args.padding});
  const TensorView last = call.outputs().back();
  int64_t* const indices = call.outputs().size() > 1 ? last.data<int64_t>() : nullptr;
  dispatch_compute_type<kNumbers>(call.dtype(), [&]<class W>() {
    launch(queue, grid_for(queue, pooling.results),
           MaxPool<W>{Accessor<W>(args.self), Accessor<W>(call.output()), indices,
                      per_dim(last.strides(), count, 0), pooling, per_dim(args.dilation, count, 1),
                      lowest_of<W>(call.dtype())});
  });
}

inline void register_pooling(Kernels& kernels) {
  constexpr DTypeSet kAveraged = kFloats | DType::Int64;
  kernels.add("aten::avg_pool2d", kAveraged, kTakesStrides, avg_pool);
  kernels.add("aten::avg_pool3d", kAveraged - kHalves, kTakesStrides, avg_pool);
  kernels.add("aten::_adaptive_avg_pool2d", kFloats, kTakesStrides, adaptive_avg_pool);
  kernels.add("aten::_adaptive_avg_pool3d", kFloats, kTakesStrides, adaptive_avg_pool);
  kernels.add("aten::max_pool2d", kNumbers, kTakesStrides, max_pool);
  kernels.add("aten::max_pool2d_with_indices", kNumbers, kTakesStrides, max_pool);
  kernels.add("aten::max_pool3d_with_indices", kNumbers, kTakesStrides, max_pool);
}

}  // namespace opmux::cuda::thread_groups
