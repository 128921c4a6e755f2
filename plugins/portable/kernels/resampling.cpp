// Images on another grid of pixels: resizing, sampling at given points, and folding patches.
#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "images.hpp"
#include "wide.hpp"

namespace opmux::portable {
namespace {

double to_float32(double x) { return static_cast<double>(static_cast<float>(x)); }

/// For float32 images, PyTorch works out coordinates in float32. Far from the origin that moves
/// the result by much more than its own rounding, so ours are rounded alike.
struct Rounding {
  bool single;

  explicit Rounding(DType dtype) : single(dtype == DType::Float32) {}
  double operator()(double x) const { return single ? to_float32(x) : x; }
};

/// One dim of a resize.
struct Axis {
  int64_t from;
  int64_t to;
  std::optional<double> scale;
  bool align_corners;

  /// How many of the input's pixels lie between two of the output's.
  double step() const {
    const auto ratio = [](int64_t a, int64_t b) {
      return static_cast<double>(a) / static_cast<double>(b);
    };
    if (align_corners) return to > 1 ? ratio(from - 1, to - 1) : 0;
    // The limit is past any size, and keeps every coordinate finite.
    return scale ? std::min(1 / *scale, 0x1p63) : ratio(from, to);
  }

  /// The pixel of the input that holds `coordinate`, or the nearest one.
  int64_t pixel_at(double coordinate) const {
    const auto last = static_cast<double>(from - 1);
    return coordinate >= last ? from - 1 : static_cast<int64_t>(std::max(coordinate, 0.0));
  }
};

Axis axis_of(TensorView input, TensorView output, int64_t dim, std::optional<double> scale,
             bool align_corners) {
  return {input.size(dim), output.size(dim), scale, align_corners};
}

std::optional<double> scale_factor(FloatList factors, int64_t dim) {
  return factors.empty() ? std::nullopt : std::optional(factors[dim - 2]);
}

/// The coordinate is a float32 product in every dtype, and a size that stays or doubles overrides
/// the scale factor.
int64_t nearest_source(const Axis& axis, float step, int64_t index) {
  if (axis.to == axis.from) return index;
  if (axis.to - axis.from == axis.from) return index / 2;
  return axis.pixel_at(static_cast<double>(static_cast<float>(index) * step));
}

void upsample_nearest(const Call& call) {
  const schema::upsample_nearest2d_vec args{call};
  const Axis rows =
      axis_of(args.input, call.output(), 2, scale_factor(args.scale_factors, 2), false);
  const Axis columns =
      axis_of(args.input, call.output(), 3, scale_factor(args.scale_factors, 3), false);
  const auto row_step = static_cast<float>(rows.step());
  const auto column_step = static_cast<float>(columns.step());
  gather_pixels(call, args.input, 2, [&](size_t dim, int64_t index) {
    if (dim == Depth) return index;
    return dim == Height ? nearest_source(rows, row_step, index)
                         : nearest_source(columns, column_step, index);
  });
}

struct Tap {
  int64_t index;
  double weight;
};

/// For each index along one dim of the output, the input's pixels that it is a weighted sum of.
using Filter = std::vector<std::vector<Tap>>;

Filter linear_filter(const Axis& axis, Rounding round) {
  const double step = round(axis.step());
  Filter filter;
  for (int64_t index = 0; index < axis.to; ++index) {
    if (axis.from == axis.to) {
      filter.push_back({{index, 1}, {index, 0}});
      continue;
    }
    const auto place = static_cast<double>(index);
    const double coordinate =
        round(axis.align_corners ? step * place : (step * (place + 0.5)) - 0.5);
    // In every dtype, as in PyTorch: a coordinate just short of a pixel counts as on it.
    const int64_t left = axis.pixel_at(to_float32(coordinate));
    const double fraction = std::clamp(coordinate - static_cast<double>(left), 0.0, 1.0);
    filter.push_back({{left, 1 - fraction}, {std::min(left + 1, axis.from - 1), fraction}});
  }
  return filter;
}

/// A triangle, which is widened by the step when shrinking so that every pixel of the input counts.
Filter antialias_filter(const Axis& axis, Rounding round) {
  const double step = round(axis.step());
  const double radius = std::max(step, 1.0);
  const auto edge = [&](double coordinate) {
    return coordinate + 0.5 >= static_cast<double>(axis.from) ? axis.from
                                                              : axis.pixel_at(coordinate + 0.5);
  };
  Filter filter(static_cast<size_t>(axis.to));
  for (int64_t index = 0; index < axis.to; ++index) {
    std::vector<Tap>& taps = filter[static_cast<size_t>(index)];
    if (axis.from == axis.to) {
      taps.push_back({index, 1});
      continue;
    }
    const double center = round(step * (static_cast<double>(index) + 0.5));
    const int64_t end = edge(round(center + radius));
    double total = 0;
    for (int64_t source = edge(round(center - radius)); source < end; ++source) {
      const double distance = std::abs((static_cast<double>(source) - center + 0.5) * (1 / radius));
      total += taps.emplace_back(source, std::max(1 - distance, 0.0)).weight;
    }
    for (Tap& tap : taps) tap.weight = total == 0 ? 0 : tap.weight / total;
  }
  return filter;
}

/// Bytes are filtered in fixed point. The weights get as many binary places, up to 22, as let the
/// largest of them fit in an int16.
void round_to_fixed_point(Filter& filter) {
  double largest = 0;
  for (std::vector<Tap>& taps : filter) {
    if (taps.size() == 2 && taps[0].index == taps[1].index) taps = {{taps[0].index, 1}};
    for (const Tap& tap : taps) largest = std::max(largest, tap.weight);
  }
  double one = 0x1p22;
  while (std::round(largest * one) >= 0x1p15) one /= 2;
  for (std::vector<Tap>& taps : filter) {
    for (Tap& tap : taps) tap.weight = std::round(tap.weight * one) / one;
  }
}

/// Filters along the rows and then along the columns. Bytes are rounded after each of the two.
void resize(const Call& call, TensorView self, const Axis& rows, const Axis& columns,
            Filter (*make_filter)(const Axis&, Rounding)) {
  Filter vertical = make_filter(rows, Rounding(call.dtype()));
  Filter horizontal = make_filter(columns, Rounding(call.dtype()));
  const bool bytes = call.dtype() == DType::UInt8;
  if (bytes) {
    round_to_fixed_point(vertical);
    round_to_fixed_point(horizontal);
  }
  const auto finish = [&](double sum) {
    return bytes ? std::min(std::floor(sum + 0.5), 255.0) : sum;
  };
  const Images input(self, 2);
  const Images output(call.output(), 2);
  const Reader<double> x(self);
  const Writer<double> out(call.output());
  const int64_t cost = 2 * std::ssize(vertical[0]) * std::ssize(horizontal[0]);
  for_each_pixel(call, output, cost, [&](const Pixel& at) {
    const int64_t plane = input.plane(at);
    double total = 0;
    for (const Tap& row : vertical[static_cast<size_t>(at[Height])]) {
      double along_row = 0;
      for (const Tap& column : horizontal[static_cast<size_t>(at[Width])]) {
        along_row += column.weight * x[plane + input.within_plane(0, row.index, column.index)];
      }
      total += row.weight * finish(along_row);
    }
    out.set(output.offset(at), finish(total));
  });
}

void upsample_bilinear(const Call& call) {
  const schema::upsample_bilinear2d_vec args{call};
  const auto axis = [&](int64_t dim) {
    return axis_of(args.input, call.output(), dim, scale_factor(args.scale_factors, dim),
                   args.align_corners);
  };
  resize(call, args.input, axis(2), axis(3), linear_filter);
}

void upsample_antialiased(const Call& call) {
  const schema::_upsample_bilinear2d_aa args{call};
  const auto axis = [&](int64_t dim, schema::Optional<double> scale) {
    return axis_of(args.self, call.output(), dim, scale ? std::optional(*scale) : std::nullopt,
                   args.align_corners);
  };
  resize(call, args.self, axis(2, args.scales_h), axis(3, args.scales_w), antialias_filter);
}

enum class Interpolation : std::uint8_t { Bilinear, Nearest, Bicubic };
enum class Padding : std::uint8_t { Zeros, Border, Reflection };

/// Finds the pixels around a point of the grid, along one dim.
class Sampler {
 public:
  /// The index of a tap that reads as 0.
  static constexpr int64_t kOutside = -1;

  Sampler(const schema::grid_sampler_2d& args, DType dtype, int64_t dim)
      : size_(args.input.size(dim)),
        interpolation_(static_cast<Interpolation>(args.interpolation_mode)),
        padding_(static_cast<Padding>(args.padding_mode)),
        align_corners_(args.align_corners),
        round_(dtype) {}

  /// `point` is -1 at one end of the image and 1 at the other. The result lies in `room`.
  List<Tap> taps(double point, std::array<Tap, 4>& room) const {
    const double coordinate = round_((round_(point + 1) * (extent() / 2)) + origin());
    if (interpolation_ == Interpolation::Nearest) {
      room[0] = {pixel(std::nearbyint(padded(coordinate))), 1};
      return List<Tap>(room.data(), 1);
    }
    if (interpolation_ == Interpolation::Bilinear) {
      const double inside = padded(coordinate);
      const double left = std::floor(inside);
      room[0] = {pixel(left), 1 - (inside - left)};
      room[1] = {pixel(left + 1), inside - left};
      return List<Tap>(room.data(), 2);
    }
    const double left = std::floor(coordinate);
    const double fraction = round_(coordinate - left);
    for (size_t i = 0; i < room.size(); ++i) {
      const double shift = static_cast<double>(i) - 1;
      room[i] = {pixel(padded(round_(left + shift))), cubic(round_(std::abs(fraction - shift)))};
    }
    return room;
  }

 private:
  /// Keys' cubic convolution kernel, with a = -3/4, at a distance of up to 2.
  double cubic(double d) const {
    const auto horner = [&](double sum, double term) { return round_(round_(sum * d) + term); };
    if (d <= 1) return round_((round_(horner(1.25, -2.25) * d) * d) + 1);
    return horner(horner(horner(-0.75, 3.75), -6), 3);
  }

  /// The image reaches from the centre of its first pixel to that of its last, or from edge to
  /// edge.
  double origin() const { return align_corners_ ? 0 : -0.5; }
  double extent() const { return static_cast<double>(align_corners_ ? size_ - 1 : size_); }

  /// Brings a coordinate into the image, unless the padding is zeros. NaN becomes 0.
  double padded(double coordinate) const {
    if (padding_ == Padding::Zeros) return coordinate;
    if (padding_ == Padding::Reflection) {
      const double period = 2 * extent();
      const double distance = std::abs(round_(coordinate - origin()));
      const double phase =
          round_(std::fma(-std::trunc(round_(distance / period)), period, distance));
      coordinate = round_(std::min(phase, round_(period - phase)) + origin());
    }
    return coordinate > 0 ? std::min(coordinate, static_cast<double>(size_ - 1)) : 0;
  }

  /// Compares before it converts, so that NaN and huge coordinates are outside too.
  int64_t pixel(double whole) const {
    return whole >= 0 && whole < static_cast<double>(size_) ? static_cast<int64_t>(whole)
                                                            : kOutside;
  }

  int64_t size_;
  Interpolation interpolation_;
  Padding padding_;
  bool align_corners_;
  Rounding round_;
};

void grid_sample(const Call& call) {
  const schema::grid_sampler_2d args{call};
  const TensorView grid = args.grid;
  const Images input(args.input, 2);
  const Images output(call.output(), 2);
  const Sampler vertical(args, call.dtype(), 2);
  const Sampler horizontal(args, call.dtype(), 3);
  const Reader<double> x(args.input);
  const Reader<double> points(grid);
  const Writer<double> out(call.output());
  // Cubic weights have both signs. Where their terms cancel, a float32 result agrees with PyTorch's
  // only if the weights and the sums are rounded alike.
  const bool cubic = static_cast<Interpolation>(args.interpolation_mode) == Interpolation::Bicubic;
  const Rounding round(cubic ? call.dtype() : DType::Float64);
  Images one_channel = output;
  one_channel.sizes[Channel] = 1;
  for_each_pixel(call, one_channel, kLibmCost * output.sizes[Channel], [&](Pixel at) {
    const int64_t point =
        (at[Batch] * grid.stride(0)) + (at[Height] * grid.stride(1)) + (at[Width] * grid.stride(2));
    std::array<std::array<Tap, 4>, 2> room{};
    const List<Tap> columns = horizontal.taps(points[point], room[0]);
    const List<Tap> rows = vertical.taps(points[point + grid.stride(3)], room[1]);
    for (; at[Channel] < output.sizes[Channel]; ++at[Channel]) {
      const int64_t plane = input.plane(at);
      double total = 0;
      for (const Tap& row : rows) {
        double along_row = 0;
        for (const Tap& column : columns) {
          const bool outside = row.index == Sampler::kOutside || column.index == Sampler::kOutside;
          const double pixel =
              outside ? 0 : x[plane + input.within_plane(0, row.index, column.index)];
          along_row = round(along_row + (column.weight * pixel));
        }
        total = round(total + (row.weight * along_row));
      }
      out.set(output.offset(at), total);
    }
  });
}

/// How the patches of col2im lie along one dim of the image.
struct Patches {
  struct Cover {
    int64_t patch;
    int64_t element;  ///< within the patch
  };

  int64_t kernel;
  int64_t count;
  std::vector<std::vector<Cover>> covers;  ///< for each index of the image

  Patches(const schema::col2im& args, int64_t dim) : kernel(args.kernel_size[dim]) {
    const int64_t size = args.output_size[dim];
    const int64_t dilation = args.dilation[dim];
    const int64_t padding = args.padding[dim];
    const int64_t stride = args.stride[dim];
    count = ((size + (2 * padding) - ((kernel - 1) * dilation) - 1) / stride) + 1;
    covers.resize(static_cast<size_t>(size));
    for (int64_t patch = 0; patch < count; ++patch) {
      for (int64_t element = 0; element < kernel; ++element) {
        const int64_t index = (patch * stride) - padding + (element * dilation);
        if (index >= 0 && index < size)
          covers[static_cast<size_t>(index)].push_back({patch, element});
      }
    }
  }
};

void col2im(const Call& call) {
  const schema::col2im args{call};
  const Images input(args.self, 1);
  const Images output(call.output(), 2);
  const Patches vertical(args, 0);
  const Patches horizontal(args, 1);
  const Reader<double> x(args.self);
  const Writer<double> out(call.output());
  const int64_t overlap = args.self.numel() / call.output().numel();
  for_each_pixel(call, output, 4 + overlap, [&](const Pixel& at) {
    Sum<double> total;
    for (const Patches::Cover& row : vertical.covers[static_cast<size_t>(at[Height])]) {
      for (const Patches::Cover& column : horizontal.covers[static_cast<size_t>(at[Width])]) {
        const int64_t element =
            (((at[Channel] * vertical.kernel) + row.element) * horizontal.kernel) + column.element;
        const int64_t patch = (row.patch * horizontal.count) + column.patch;
        total.add(x[input.offset({at[Batch], element, 0, 0, patch})]);
      }
    }
    out.set(output.offset(at), total.value());
  });
}

}  // namespace

void register_resampling(Registry& registry) {
  constexpr DTypeSet kResized = kFloats | DType::UInt8;
  registry.add("aten::upsample_nearest2d.vec", kResized, kTakesStrides, upsample_nearest);
  registry.add("aten::upsample_bilinear2d.vec", kResized, kTakesStrides, upsample_bilinear);
  registry.add("aten::_upsample_bilinear2d_aa", kResized - kHalves, kTakesStrides,
               upsample_antialiased);
  registry.add("aten::grid_sampler_2d", kFloats, kTakesStrides, grid_sample);
  registry.add("aten::col2im", kFloats | kBool, kTakesStrides, col2im);
}

}  // namespace opmux::portable
