// Resizing in 1 to 3 dims, one dim at a time. Each output pixel is a weighted sum of a few of the
// input's, its taps.
#include <algorithm>
#include <optional>
#include <vector>

#include "rules/images.hpp"
#include "rules/tensor_ops.hpp"

namespace opmux {
namespace {

enum class Filter : std::uint8_t {
  Nearest,
  NearestExact,
  Linear,
  Cubic,
  LinearAntialiased,
  CubicAntialiased,
};

constexpr bool is_nearest(Filter filter) { return filter <= Filter::NearestExact; }
constexpr bool is_antialiased(Filter filter) { return filter >= Filter::LinearAntialiased; }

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
    return scale ? std::min(1 / *scale, 0x1p63) : ratio(from, to);
  }
};

/// Both are [output pixel, tap].
struct Taps {
  Tensor indices;
  Tensor weights;
};

/// Works out the taps along one axis. Coordinates are float64, but rounded wherever PyTorch has
/// float32: far from the origin, that rounding moves the result by much more than its own.
class TapFinder {
 public:
  /// `precision` is the dtype of PyTorch's coordinates.
  TapFinder(const Parts& call, const Axis& axis, DType precision)
      : call_(call),
        t_(call),
        axis_(axis),
        precision_(precision),
        step_(precision == DType::Float32 ? static_cast<double>(static_cast<float>(axis.step()))
                                          : axis.step()),
        places_(t_.unsqueeze(t_.arange(axis.to, DType::Float64), 1)) {}

  Tensor nearest() const { return indices_of(pixel_at(t_.mul(places_, step_))); }

  Tensor nearest_exact() const {
    return indices_of(pixel_at(t_.add(t_.maximum(coordinates(), 0), 0.5)));
  }

  Taps linear() const {
    const Tensor offsets = t_.arange(2, DType::Float64);
    if (axis_.from == axis_.to) {
      const Dims sizes{axis_.to, 2};
      return {t_.expand(indices_of(places_), sizes), t_.expand(t_.sub(1, offsets), sizes)};
    }
    const auto [left, fraction] = split(t_.maximum(coordinates(), 0));
    return {indices_of(t_.add(left, offsets)), t_.cat({t_.sub(1, fraction), fraction}, 1)};
  }

  Taps cubic() const {
    const auto [left, fraction] = split(coordinates());
    const Tensor offsets = t_.sub(t_.arange(4, DType::Float64), 1);
    return {indices_of(t_.add(left, offsets)),
            keys_kernel(t_.cast(t_.abs(t_.sub(fraction, offsets)), precision_), -0.75)};
  }

  /// When shrinking, the filter is widened by the step, so that every pixel of the input counts.
  Taps antialiased(bool is_cubic) const {
    const double stretch = std::max(step_, 1.0);
    const double radius = is_cubic ? 2 * stretch : stretch;
    const Tensor center = rounded(t_.mul(t_.add(places_, 0.5), step_));
    const auto edge = [&](double distance) {
      return t_.clamp(t_.floor(t_.add(rounded(t_.add(center, distance)), 0.5)), 0, axis_.from);
    };
    const double count = std::min((2 * std::ceil(radius)) + 1, static_cast<double>(axis_.from));
    const Tensor sources =
        t_.add(edge(-radius), t_.arange(static_cast<int64_t>(count), DType::Float64));
    const Tensor end = edge(radius);
    const Tensor distance = t_.abs(t_.div(t_.add(t_.sub(sources, center), 0.5), stretch));
    const Tensor shape =
        is_cubic ? keys_kernel(t_.minimum(distance, 2), -0.5) : t_.maximum(t_.sub(1, distance), 0);
    const Tensor weights = t_.where(t_.lt(sources, end), shape, 0);
    const Tensor total = t_.sum(weights, 1, true);
    return {indices_of(t_.minimum(sources, t_.sub(end, 1))),
            t_.where(t_.eq(total, 0), 0, t_.div(weights, total))};
  }

 private:
  Tensor rounded(const Tensor& x) const { return t_.cast(t_.cast(x, precision_), DType::Float64); }

  Tensor coordinates() const {
    if (axis_.align_corners) return rounded(t_.mul(places_, step_));
    return rounded(t_.sub(t_.mul(t_.add(places_, 0.5), step_), 0.5));
  }

  /// It rounds to float32 in every dtype, so a coordinate just short of a pixel counts as on it.
  Tensor pixel_at(const Tensor& coordinate) const {
    const Tensor whole = t_.cast(t_.floor(t_.cast(coordinate, DType::Float32)), DType::Float64);
    return t_.minimum(whole, axis_.from - 1);
  }

  std::pair<Tensor, Tensor> split(const Tensor& coordinate) const {
    const Tensor left = pixel_at(coordinate);
    return {left, t_.clamp(t_.sub(coordinate, left), 0, 1)};
  }

  Tensor indices_of(const Tensor& pixels) const {
    return t_.cast(call_.call<"aten::clamp">(pixels, 0, axis_.from - 1), DType::Int64);
  }

  /// Keys' cubic convolution kernel, at distances of up to 2.
  Tensor keys_kernel(const Tensor& d, double a) const {
    const Tensor inner = t_.add(t_.mul(t_.mul(t_.sub(t_.mul(d, a + 2), a + 3), d), d), 1);
    const Tensor outer =
        t_.sub(t_.mul(t_.add(t_.mul(t_.sub(t_.mul(d, a), 5 * a), d), 8 * a), d), 4 * a);
    return t_.where(t_.le(d, 1), inner, outer);
  }

  const Parts& call_;
  TensorOps t_;
  Axis axis_;
  DType precision_;
  double step_;
  Tensor places_;
};

Tensor filtered(const Parts& call, const Tensor& x, int64_t dim, const Taps& taps) {
  const TensorOps t{call};
  const Tensor weights = t.cast(taps.weights, x.dtype());
  Tensor total;
  for (int64_t tap = 0; tap < taps.indices.sizes()[1]; ++tap) {
    const Tensor term = call.call<"aten::index_select">(x, dim, t.select(taps.indices, 1, tap));
    call.call_all<"aten::mul_.Tensor">(term, t.along(t.select(weights, 1, tap), dim, x.rank()));
    total = tap == 0 ? term : call.call<"aten::add_.Tensor">(total, term);
  }
  return total;
}

/// Bytes are filtered in fixed point. Taps on one pixel are merged, and the weights then get as
/// many binary places, up to 22, as let the largest of them fit in an int16.
Tensor filtered_bytes(const Parts& call, const Tensor& x, int64_t dim, const Taps& taps) {
  const TensorOps t{call};
  const Tensor zeros = t.full({taps.indices.sizes()[0], x.sizes()[dim]}, 0, DType::Float64);
  const Tensor matrix = call.call<"aten::scatter_add">(zeros, 1, taps.indices, taps.weights);
  const Tensor room = call.call<"aten::log2">(t.div(32767.5, call.call<"aten::max">(matrix)));
  const Tensor places = t.minimum(t.sub(call.call<"aten::ceil">(room), 1), 22);
  const Tensor one = call.call<"aten::round">(call.call<"aten::pow.Tensor_Tensor">(2, places));
  const Tensor fixed = t.floor(t.add(t.mul(matrix, one), 0.5));
  const Tensor sums = call.call<"aten::linear">(t.transpose(x, dim, -1), fixed);
  return t.transpose(t.clamp(t.floor(t.add(t.div(sums, one), 0.5)), 0, 255), dim, -1);
}

Tensor resized_along(const Parts& call, const Tensor& x, int64_t dim, const Axis& axis,
                     Filter filter) {
  const TensorOps t{call};
  const DType dtype = call.tensor(schema::kSelf).dtype();
  if (is_nearest(filter)) {
    const TapFinder finder(call, axis, dtype == DType::Float64 ? dtype : DType::Float32);
    return call.call<"aten::index_select">(
        x, dim, t.flatten(filter == Filter::Nearest ? finder.nearest() : finder.nearest_exact()));
  }
  const bool has_bytes = dtype == DType::UInt8;
  if (axis.from == axis.to && (has_bytes || is_antialiased(filter))) return x;
  const Tensor wide = has_bytes ? t.cast(x, DType::Float64) : t.widened(x);
  const TapFinder finder(call, axis, wide.dtype());
  const auto taps = [&] {
    if (is_antialiased(filter)) return finder.antialiased(filter == Filter::CubicAntialiased);
    return filter == Filter::Linear ? finder.linear() : finder.cubic();
  };
  return has_bytes ? filtered_bytes(call, wide, dim, taps()) : filtered(call, wide, dim, taps());
}

/// The `vec` forms give the sizes or the scales, and the others give the sizes and perhaps scales.
std::vector<Axis> axes_of(const Parts& call, int64_t count, Filter filter, bool is_vec) {
  using Args = schema::upsample_linear1d;
  const int scales_index = is_nearest(filter) ? schema::upsample_nearest1d::kScales : Args::kScales;
  call.require_rank(Args::kSelf, count + 2);
  const TensorView self = nonempty_images(call, Args::kSelf, count);
  call.require_supported(self.dtype());
  Dims sizes = call.ints(Args::kOutputSize);
  const FloatList factors = is_vec ? call.reals(scales_index) : FloatList();
  if (is_vec) {
    require(call.has(Args::kOutputSize) != call.has(scales_index),
            "give exactly one of output_size and scale_factors");
    require(call.has(Args::kOutputSize) || factors.size() == count, "scale_factors must have ",
            count, " values, but has ", factors.size());
  }
  for (int64_t i = 0; i < factors.size(); ++i) {
    const double size = static_cast<double>(self.size(i + 2)) * factors[i];
    require(size >= 1 && size < 0x1p63, "a scale factor of ", factors[i], " turns dim ", i + 2,
            " of shape ", self.sizes(), " into ", size, " pixels");
    sizes.push_back(static_cast<int64_t>(size));
  }
  require(sizes.size() == count && std::ranges::min(sizes) >= 1, "output_size must be ", count,
          " values of at least 1, but is ", sizes);
  checked_numel(with_image_size(self, sizes));
  const bool align_corners = !is_nearest(filter) && call.flag(Args::kAlignCorners);
  std::vector<Axis> axes;
  for (int i = 0; i < count; ++i) {
    Axis& axis = axes.emplace_back(self.size(i + 2), sizes[i], std::nullopt, align_corners);
    if (!factors.empty()) axis.scale = factors[i];
    if (!is_vec && call.has(scales_index + i) && call.real(scales_index + i) > 0)
      axis.scale = call.real(scales_index + i);
  }
  return axes;
}

void resize_by_taps(Parts& call, const std::vector<Axis>& axes, Filter filter) {
  const TensorOps t{call};
  const Tensor self = call.handle(schema::kSelf);
  Tensor x = self;
  for (int64_t dim = self.rank(); dim-- > 2;)
    x = resized_along(call, x, dim, axes[static_cast<size_t>(dim - 2)], filter);
  const Dims strides = dense_strides(x.sizes(), suggested_format(self.raw()));
  call.result(x.raw() == self.raw() ? t.copy(x, self.dtype(), strides)
                                    : t.laid_out(x, self.dtype(), strides));
}

template <Filter Kind, int64_t Count, bool IsVec>
void resize(Parts& call) {
  resize_by_taps(call, axes_of(call, Count, Kind, IsVec), Kind);
}

/// The kernels for images take either sizes or scales, so they get the calls that one of those
/// describes.
template <Filter Kind>
void resize_image(Parts& call) {
  std::vector<Axis> axes = axes_of(call, 2, Kind, false);
  const auto run_kernel = [&](const auto& sizes, const auto& scales) {
    if constexpr (Kind == Filter::Nearest) {
      call.forward<"aten::upsample_nearest2d.vec">(call.arg(schema::kSelf), sizes, scales);
    } else {
      call.forward<"aten::upsample_bilinear2d.vec">(call.arg(schema::kSelf), sizes,
                                                    axes[0].align_corners, scales);
    }
  };
  const auto follows_scale = [](const Axis& axis) {
    return std::floor(static_cast<double>(axis.from) * axis.scale.value_or(0)) ==
           static_cast<double>(axis.to);
  };
  if (!axes[0].scale && !axes[1].scale)
    return run_kernel(IntList{axes[0].to, axes[1].to}, std::nullopt);
  if (std::ranges::all_of(axes, follows_scale))
    return run_kernel(std::nullopt,
                      FloatList{axes[0].scale.value_or(0), axes[1].scale.value_or(0)});
  for (Axis& axis : axes) {
    if (Kind == Filter::Nearest && (axis.to == axis.from || axis.to - axis.from == axis.from))
      axis.scale.reset();
  }
  resize_by_taps(call, axes, Kind);
}

void resize_bilinear_antialiased(Parts& call) {
  const std::vector<Axis> axes = axes_of(call, 2, Filter::LinearAntialiased, true);
  call.forward<"aten::_upsample_bilinear2d_aa">(
      call.arg(schema::kSelf), IntList{axes[0].to, axes[1].to}, axes[0].align_corners,
      axes[0].scale, axes[1].scale);
}

std::string plain_schema(std::string_view name, Filter filter, int64_t count) {
  const std::array scales{"float? scales=None", "float? scales_h=None, float? scales_w=None",
                          "float? scales_d=None, float? scales_h=None, float? scales_w=None"};
  return text(name, "(Tensor self, SymInt[", count, "] output_size, ",
              is_nearest(filter) ? "" : "bool align_corners, ",
              scales.at(static_cast<size_t>(count - 1)), ") -> Tensor");
}

std::string vec_schema(std::string_view name, Filter filter) {
  return text(name, ".vec(Tensor input, SymInt[]? output_size, ",
              is_nearest(filter) ? "" : "bool align_corners, ",
              "float[]? scale_factors) -> Tensor");
}

template <Filter Kind, int64_t Count>
void define_forms(OpTable& ops, std::string_view name, DTypeSet dtypes) {
  ops.composite(plain_schema(name, Kind, Count), {"aten::index_select"}, resize<Kind, Count, false>)
      .dtypes = dtypes;
  ops.composite(vec_schema(name, Kind), {"aten::index_select"}, resize<Kind, Count, true>)
      .unnamed_out()
      .dtypes = dtypes;
}

}  // namespace

void define_interpolation(OpTable& ops) {
  using enum Filter;
  constexpr DTypeSet kWithBytes = kFloats | DType::UInt8;
  define_forms<Nearest, 1>(ops, "aten::upsample_nearest1d", kWithBytes);
  define_forms<Nearest, 3>(ops, "aten::upsample_nearest3d", kWithBytes);
  define_forms<NearestExact, 1>(ops, "aten::_upsample_nearest_exact1d", kWithBytes);
  define_forms<NearestExact, 2>(ops, "aten::_upsample_nearest_exact2d", kWithBytes);
  define_forms<NearestExact, 3>(ops, "aten::_upsample_nearest_exact3d", kWithBytes);
  define_forms<Linear, 1>(ops, "aten::upsample_linear1d", kFloats);
  define_forms<Linear, 3>(ops, "aten::upsample_trilinear3d", kFloats);
  define_forms<Cubic, 2>(ops, "aten::upsample_bicubic2d", kWithBytes);
  define_forms<CubicAntialiased, 2>(ops, "aten::_upsample_bicubic2d_aa", kWithBytes - kHalves);

  ops.composite(plain_schema("aten::upsample_nearest2d", Nearest, 2),
                {"aten::upsample_nearest2d.vec"}, resize_image<Nearest>)
      .dtypes = kWithBytes;
  ops.composite(plain_schema("aten::upsample_bilinear2d", Linear, 2),
                {"aten::upsample_bilinear2d.vec"}, resize_image<Linear>)
      .dtypes = kWithBytes;
  ops.composite(vec_schema("aten::_upsample_bilinear2d_aa", LinearAntialiased),
                {"aten::_upsample_bilinear2d_aa"}, resize_bilinear_antialiased)
      .unnamed_out()
      .dtypes = kWithBytes - kHalves;
}

}  // namespace opmux
