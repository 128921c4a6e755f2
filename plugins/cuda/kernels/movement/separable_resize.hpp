// Antialiased resizing, and bilinear resizing of bytes. Both filter along the rows and then along
// the columns, with a triangle of weights for each pixel of the result.
#pragma once

#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "resampling.hpp"

namespace opmux::cuda::loops {

/// The input's pixels [begin, end) that one pixel of the output is a weighted mean of.
struct TriangleFilter {
  int64_t begin;
  int64_t end;
  double peak;  ///< a coordinate, with each pixel's centre at its index
  double slope = 1;
  double height = 1;
  double largest_weight = 0;

  OPMUX_DEVICE double weight(int64_t pixel) const {
    return height * std::fmax(1 - (slope * std::fabs(static_cast<double>(pixel) - peak)), 0.0);
  }
};

/// Makes the filter for each pixel of the output along one dim.
struct MakeFilters {
  TriangleFilter* filters;
  ResizedAxis axis;
  bool antialiases;
  bool has_float_coordinates;  ///< PyTorch's are float32 for a float32 image

  OPMUX_DEVICE double rounded(double x) const {
    return has_float_coordinates ? static_cast<double>(static_cast<float>(x)) : x;
  }

  /// When shrinking, the triangle widens so that every pixel of the input counts.
  OPMUX_DEVICE TriangleFilter antialiasing(int64_t index) const {
    const double scale = rounded(axis.scale.as<double>());
    const double radius = std::fmax(scale, 1.0);
    const double centre = rounded(scale * (static_cast<double>(index) + 0.5));
    const auto boundary = [&](double coordinate) {
      const double nearest = std::fmax(rounded(coordinate) + 0.5, 0.0);
      return static_cast<int64_t>(std::fmin(nearest, static_cast<double>(axis.from)));
    };
    return {boundary(centre - radius), boundary(centre + radius), centre - 0.5, 1 / radius};
  }

  OPMUX_DEVICE TriangleFilter linear(int64_t index) const {
    const auto [before, after, fraction] = axis.linear_taps<double>(index);
    return {before, after + 1, static_cast<double>(before) + (before == after ? 0 : fraction)};
  }

  OPMUX_DEVICE void operator()(const OffsetsAt<1>& at) const {
    TriangleFilter filter =
        antialiases && axis.to != axis.from ? antialiasing(at[0]) : linear(at[0]);
    double total = 0;
    double largest = 0;
#pragma unroll 1
    for (int64_t pixel = filter.begin; pixel < filter.end; ++pixel) {
      total += filter.weight(pixel);
      largest = std::fmax(largest, filter.weight(pixel));
    }
    filter.height = total > 0 ? 1 / total : 0;
    filter.largest_weight = largest * filter.height;
    filters[at[0]] = filter;
  }
};

/// As in PyTorch, bytes are filtered in fixed point, with as many binary places, up to 22, as let
/// every weight along the dim fit in an int16. One thread finds the number that then stands for 1.
struct ChooseFixedPoint {
  double* one;
  const TriangleFilter* filters;
  int64_t count;

  OPMUX_DEVICE void operator()(const OffsetsAt<1>& /*at*/) const {
    double largest = 0;
    for (int64_t i = 0; i < count; ++i) largest = std::fmax(largest, filters[i].largest_weight);
    double unit = 0x1p22;
    while (largest * unit >= INT16_MAX + 0.5) unit /= 2;
    *one = unit;
  }
};

/// `at` holds the byte offsets of the result and of the input's line, and then the result's index
/// along that line.
struct ApplyFilters {
  std::byte* to;
  std::byte* from;
  int64_t stride;
  const TriangleFilter* filters;
  const double* one;  ///< only for bytes
  DType dtype;

  OPMUX_DEVICE void operator()(const OffsetsAt<3>& at) const {
    const TriangleFilter filter = filters[at[2]];
    const bool is_bytes = dtype == DType::UInt8;
    double sum = 0;
#pragma unroll 1
    for (int64_t pixel = filter.begin; pixel < filter.end; ++pixel) {
      std::byte* const source = from + at[1] + (pixel * stride);
      const double weight = filter.weight(pixel);
      sum += is_bytes ? std::round(weight * *one) * item_at<std::uint8_t>(source)
                      : weight * load_as_double(source, dtype);
    }
    store_cast(to + at[0], dtype, is_bytes ? std::fmin(std::round(sum / *one), 255.0) : sum);
  }
};

/// `to` and `from` differ in size only along `dim`.
inline void resize_along(const Call& call, const Queue& queue, TensorView to, TensorView from,
                         int64_t dim, const ResizedAxis& axis, bool antialiases) {
  auto* const filters = call.scratch<TriangleFilter>(axis.to);
  for_each_index(queue, axis.to,
                 MakeFilters{filters, axis, antialiases, call.dtype() == DType::Float32});
  double* one = nullptr;
  if (call.dtype() == DType::UInt8) {
    one = call.scratch<double>(1);
    for_each_index(queue, 1, ChooseFixedPoint{one, filters, axis.to});
  }
  StridedIterator iter;
  for (int64_t other = 0; other < to.rank(); ++other) {
    if (other != dim)
      iter.add_dim(to.size(other), {byte_stride(to, other), byte_stride(from, other)});
  }
  iter.add_dim(axis.to, {byte_stride(to, dim), 0, 1});
  for_each_position<3>(queue, iter,
                       ApplyFilters{to.data<std::byte>(), from.data<std::byte>(),
                                    byte_stride(from, dim), filters, one, call.dtype()});
}

inline void resize_separably(const Call& call, const Queue& queue, TensorView input,
                             const ResizedAxis& rows, const ResizedAxis& columns,
                             bool antialiases) {
  const ScratchTensor halfway(call, {input.size(0), input.size(1), rows.from, columns.to},
                              call.dtype());
  resize_along(call, queue, halfway.view(), input, 3, columns, antialiases);
  resize_along(call, queue, call.output(), halfway.view(), 2, rows, antialiases);
}

inline void upsample_antialiased(const Call& call, const Queue& queue) {
  const schema::_upsample_bilinear2d_aa args{call};
  const auto axis = [&](int64_t dim, schema::Optional<double> scale) {
    return ResizedAxis(args.self, call.output(), dim, scale ? *scale : 0, args.align_corners);
  };
  resize_separably(call, queue, args.self, axis(2, args.scales_h), axis(3, args.scales_w), true);
}

inline void upsample_bilinear_bytes(const Call& call, const Queue& queue) {
  const schema::upsample_bilinear2d_vec args{call};
  const auto axis = [&](int64_t dim) {
    return ResizedAxis(args.input, call.output(), dim, args.scale_factors, args.align_corners);
  };
  resize_separably(call, queue, args.input, axis(2), axis(3), false);
}

inline void register_separable_resize(Kernels& kernels) {
  kernels.add("aten::_upsample_bilinear2d_aa", (kFloats - kHalves) | DType::UInt8, kTakesStrides,
              upsample_antialiased);
  kernels.add("aten::upsample_bilinear2d.vec", DType::UInt8, kTakesStrides,
              upsample_bilinear_bytes);
}

}  // namespace opmux::cuda::loops
