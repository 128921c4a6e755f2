// Average, adaptive and max pooling, and their gradients.
#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "images.hpp"
#include "wide.hpp"

namespace opmux::portable {
namespace {

constexpr DTypeSet kAveraged = kFloats | DType::Int64;
constexpr std::array<size_t, 3> kSpatialDims{Depth, Height, Width};

/// Some indices along one dim: from `begin`, up to and without `end`.
struct Span {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t counted = 0;  ///< how many an average over them counts, which may include padding
};

/// A box for each pixel, as a span for each index along each spatial dim.
struct Boxes {
  std::array<std::vector<Span>, 5> spans;

  const Span& along(size_t dim, const Pixel& at) const {
    return spans[dim][static_cast<size_t>(at[dim])];
  }

  /// The size of a box in the middle, as a measure of work.
  int64_t typical_size() const {
    int64_t size = 1;
    for (const size_t dim : kSpatialDims) {
      const Span& middle = spans[dim][spans[dim].size() / 2];
      size *= std::max<int64_t>(middle.end - middle.begin, 1);
    }
    return size;
  }

  /// The sum of `term(pixel)` over the box of `at`.
  template <class W, class Term>
  W sum(const Pixel& at, const Term& term) const {
    const Span& zs = along(Depth, at);
    const Span& ys = along(Height, at);
    const Span& xs = along(Width, at);
    Sum<W> total;
    for (int64_t z = zs.begin; z < zs.end; ++z) {
      for (int64_t y = ys.begin; y < ys.end; ++y) {
        for (int64_t x = xs.begin; x < xs.end; ++x)
          total.add(term({at[Batch], at[Channel], z, y, x}));
      }
    }
    return total.value();
  }
};

/// The part of the input that each pooled pixel is the average of.
struct Windows {
  Images input;
  Images pooled;
  Boxes boxes{};
  int64_t divisor_override = 0;

  template <class W>
  W divide(W total, const Pixel& at) const {
    // The lowest integer over -1 would trap.
    if (divisor_override == -1) return -total;
    if (divisor_override != 0) return total / static_cast<W>(divisor_override);
    return total / static_cast<W>(boxes.along(Depth, at).counted * boxes.along(Height, at).counted *
                                  boxes.along(Width, at).counted);
  }

  /// For each pixel of the input, the pooled pixels whose windows hold it.
  Boxes inverted() const {
    Boxes holders;
    for (const size_t dim : kSpatialDims) {
      const List<Span> windows = boxes.spans[dim];
      Span span;
      for (int64_t index = 0; index < input.sizes[dim]; ++index) {
        while (span.end < windows.size() && windows[span.end].begin <= index) ++span.end;
        while (span.begin < span.end && windows[span.begin].end <= index) ++span.begin;
        holders.spans[dim].push_back(span);
      }
    }
    return holders;
  }
};

/// `args` are those of average pooling, or of its backward.
template <class Args>
Windows sliding_windows(const Args& args, TensorView pooled) {
  const int64_t count = args.kernel_size.size();
  const bool count_include_pad = args.count_include_pad;
  Windows windows{Images(args.self, count), Images(pooled, count)};
  windows.divisor_override = args.divisor_override.value_or(0);
  for (const size_t dim : kSpatialDims) {
    const int64_t size = windows.input.sizes[dim];
    const int64_t kernel = value_along(args.kernel_size, dim, 1);
    const int64_t stride = value_along(args.stride, dim, 1);
    const int64_t padding = value_along(args.padding, dim, 0);
    for (int64_t index = 0; index < windows.pooled.sizes[dim]; ++index) {
      // What ceil_mode lets hang over the padding is never counted.
      const int64_t start = (index * stride) - padding;
      const int64_t stop = std::min(start + kernel, size + padding);
      const int64_t begin = std::max<int64_t>(start, 0);
      const int64_t end = std::min(stop, size);
      windows.boxes.spans[dim].push_back(
          {begin, end, count_include_pad ? stop - start : end - begin});
    }
  }
  return windows;
}

/// Equal shares of the input, each widened to whole pixels.
Windows adaptive_windows(TensorView input, TensorView pooled, int64_t count) {
  Windows windows{Images(input, count), Images(pooled, count)};
  for (const size_t dim : kSpatialDims) {
    const int64_t size = windows.input.sizes[dim];
    const int64_t shares = windows.pooled.sizes[dim];
    for (int64_t index = 0; index < shares; ++index) {
      const int64_t begin = index * size / shares;
      const int64_t end = ((((index + 1) * size) - 1) / shares) + 1;
      windows.boxes.spans[dim].push_back({begin, end, end - begin});
    }
  }
  return windows;
}

void average(const Call& call, TensorView self, const Windows& windows) {
  dispatch_wide<kAveraged>(call.dtype(), [&]<class W>() {
    const Reader<W> x(self);
    const Writer<W> out(call.output());
    const auto element = [&](const Pixel& from) { return x[windows.input.offset(from)]; };
    for_each_pixel(call, windows.pooled, windows.boxes.typical_size(), [&](const Pixel& at) {
      out.set(windows.pooled.offset(at), windows.divide(windows.boxes.sum<W>(at, element), at));
    });
  });
}

void average_backward(const Call& call, TensorView grad_output, const Windows& windows) {
  const Boxes holders = windows.inverted();
  const Images result(call.output(), 2);
  dispatch_wide<kAveraged>(call.dtype(), [&]<class W>() {
    const Reader<W> gradient(grad_output);
    const Writer<W> out(call.output());
    const auto share = [&](const Pixel& from) {
      return windows.divide(gradient[windows.pooled.offset(from)], from);
    };
    for_each_pixel(call, result, 4 * holders.typical_size(),
                   [&](const Pixel& at) { out.set(result.offset(at), holders.sum<W>(at, share)); });
  });
}

/// The window of max pooling along one dim.
struct DilatedWindow {
  int64_t size = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  /// The window of the output's `index`, from its first element that is past the padding.
  Span at(int64_t index) const {
    const int64_t start = (index * stride) - padding;
    const int64_t skipped = start < 0 ? (dilation - 1 - start) / dilation : 0;
    return {start + (skipped * dilation), std::min(start + ((kernel - 1) * dilation) + 1, size)};
  }
};

/// The maximum of no elements, which a dilated window has if it steps over the whole input.
template <class W>
W lowest_of(DType dtype) {
  if constexpr (std::is_integral_v<W>) {
    W lowest = 0;
    dispatch<kIntegers>(dtype, [&]<class T>() { lowest = std::numeric_limits<T>::lowest(); });
    return lowest;
  } else {
    return -std::numeric_limits<W>::infinity();
  }
}

/// The index is that of the first maximum in the plane's row-major order, or of the last NaN.
template <class W>
void pool_maxima(const Call& call) {
  const schema::max_pool2d_with_indices args{call};
  const int64_t count = args.kernel_size.size();
  const Images input(args.self, count);
  const Images values(call.output(0), count);
  const Images indices(call.output(1), count);
  std::array<DilatedWindow, 5> window;
  int64_t cost = 1;
  for (const size_t dim : kSpatialDims) {
    window[dim] = {input.sizes[dim], value_along(args.kernel_size, dim, 1),
                   value_along(args.stride, dim, 1), value_along(args.padding, dim, 0),
                   value_along(args.dilation, dim, 1)};
    cost *= std::min(window[dim].kernel, input.sizes[dim]);
  }
  const auto index_of = [&](int64_t z, int64_t y, int64_t x) {
    return (((z * input.sizes[Height]) + y) * input.sizes[Width]) + x;
  };
  const W lowest = lowest_of<W>(call.dtype());
  const Reader<W> self(args.self);
  const Writer<W> out(call.output(0));
  auto* out_indices = call.output(1).data<int64_t>();
  for_each_pixel(call, values, cost, [&](const Pixel& at) {
    const Span zs = window[Depth].at(at[Depth]);
    const Span ys = window[Height].at(at[Height]);
    const Span xs = window[Width].at(at[Width]);
    const int64_t plane = input.plane(at);
    W best = lowest;
    int64_t best_index = index_of(zs.begin, ys.begin, xs.begin);
    for (int64_t z = zs.begin; z < zs.end; z += window[Depth].dilation) {
      for (int64_t y = ys.begin; y < ys.end; y += window[Height].dilation) {
        for (int64_t x = xs.begin; x < xs.end; x += window[Width].dilation) {
          const W element = self[plane + input.within_plane(z, y, x)];
          if (element > best || is_nan(element)) {
            best = element;
            best_index = index_of(z, y, x);
          }
        }
      }
    }
    out.set(values.offset(at), best);
    out_indices[indices.offset(at)] = best_index;
  });
}

void max_pool(const Call& call) {
  dispatch_wide<kNumbers>(call.dtype(), [&]<class W>() { pool_maxima<W>(call); });
}

/// An index may point anywhere in its plane, so one thread takes a whole plane. An index of -1 is
/// skipped.
void max_pool_backward(const Call& call) {
  const schema::max_pool2d_with_indices_backward args{call};
  const Images pooled(args.grad_output, 2);
  const Images indices(args.indices, 2);
  const Images result(call.output(), 2);
  const int64_t width = result.sizes[Width];
  const int64_t area = result.sizes[Height] * width;
  const auto* targets = args.indices.data<const int64_t>();
  const Reader<double> gradient(args.grad_output);
  const Writer<double> out(call.output());
  Images planes = result;
  planes.sizes[Height] = planes.sizes[Width] = 1;
  for_each_pixel(call, planes, area, [&](Pixel at) {
    std::vector<Sum<double>> totals(static_cast<size_t>(area));
    for (at[Height] = 0; at[Height] < pooled.sizes[Height]; ++at[Height]) {
      for (at[Width] = 0; at[Width] < pooled.sizes[Width]; ++at[Width]) {
        const int64_t target = targets[indices.offset(at)];
        if (target == -1) continue;
        totals[static_cast<size_t>(checked_index(target, area))].add(gradient[pooled.offset(at)]);
      }
    }
    auto total = totals.begin();
    for (at[Height] = 0; at[Height] < result.sizes[Height]; ++at[Height]) {
      for (at[Width] = 0; at[Width] < width; ++at[Width], ++total) {
        out.set(result.offset(at), total->value());
      }
    }
  });
}

void avg_pool(const Call& call) {
  const schema::avg_pool2d args{call};
  average(call, args.self, sliding_windows(args, call.output()));
}

void avg_pool_backward(const Call& call) {
  const schema::avg_pool2d_backward args{call};
  average_backward(call, args.grad_output, sliding_windows(args, args.grad_output));
}

void adaptive_avg_pool(const Call& call) {
  const schema::_adaptive_avg_pool2d args{call};
  average(call, args.self, adaptive_windows(args.self, call.output(), args.output_size.size()));
}

void adaptive_avg_pool_backward(const Call& call) {
  const schema::_adaptive_avg_pool2d_backward args{call};
  average_backward(call, args.grad_output, adaptive_windows(args.self, args.grad_output, 2));
}

}  // namespace

void register_pooling(Registry& registry) {
  registry.add("aten::avg_pool2d", kAveraged, kTakesStrides, avg_pool);
  registry.add("aten::avg_pool3d", kAveraged - kHalves, kTakesStrides, avg_pool);
  registry.add("aten::avg_pool2d_backward", kAveraged, kTakesStrides, avg_pool_backward);
  registry.add("aten::_adaptive_avg_pool2d", kFloats, kTakesStrides, adaptive_avg_pool);
  registry.add("aten::_adaptive_avg_pool3d", kFloats, kTakesStrides, adaptive_avg_pool);
  registry.add("aten::_adaptive_avg_pool2d_backward", kFloats, kTakesStrides,
               adaptive_avg_pool_backward);
  registry.add("aten::max_pool2d_with_indices", kNumbers, kTakesStrides, max_pool);
  registry.add("aten::max_pool3d_with_indices", kNumbers, kTakesStrides, max_pool);
  registry.add("aten::max_pool2d_with_indices_backward", kFloats, kTakesStrides, max_pool_backward);
}

}  // namespace opmux::portable
