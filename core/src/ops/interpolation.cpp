// Resizing in 1 to 3 dims, one dim at a time. Each output pixel is a weighted sum of a few of the
// input's, its taps.
#include <algorithm>
#include <optional>
#include <vector>

#include "rules/images.hpp"
#include "rules/terms.hpp"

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
  Term indices;
  Term weights;
};

/// Works out the taps along one axis. Coordinates are float64, but rounded wherever PyTorch has
/// float32: far from the origin, that rounding moves the result by much more than its own.
class TapFinder {
 public:
  /// `precision` is the dtype of PyTorch's coordinates.
  TapFinder(const Parts& call, const Axis& axis, DType precision)
      : call_(call),
        axis_(axis),
        precision_(precision),
        step_(precision == DType::Float32 ? static_cast<double>(static_cast<float>(axis.step()))
                                          : axis.step()),
        places_(arange(call_, axis.to, DType::Float64).unsqueeze(1)) {}

  Term nearest() const { return indices_of(pixel_at(places_ * step_)); }

  Term nearest_exact() const { return indices_of(pixel_at(coordinates().maximum(0) + 0.5)); }

  Taps linear() const {
    const Term offsets = arange(call_, 2, DType::Float64);
    if (axis_.from == axis_.to) {
      const Dims sizes{axis_.to, 2};
      return {indices_of(places_).expand(sizes), (1 - offsets).expand(sizes)};
    }
    const auto [left, fraction] = split(coordinates().maximum(0));
    return {indices_of(left + offsets), cat(1 - fraction, fraction, 1)};
  }

  Taps cubic() const {
    const auto [left, fraction] = split(coordinates());
    const Term offsets = arange(call_, 4, DType::Float64) - 1;
    return {indices_of(left + offsets),
            keys_kernel((fraction - offsets).abs().to(precision_), -0.75)};
  }

  /// When shrinking, the filter is widened by the step, so that every pixel of the input counts.
  Taps antialiased(bool is_cubic) const {
    const double stretch = std::max(step_, 1.0);
    const double radius = is_cubic ? 2 * stretch : stretch;
    const Term center = rounded((places_ + 0.5) * step_);
    const auto edge = [&](double distance) {
      return (rounded(center + distance) + 0.5).floor().clamp(0, axis_.from);
    };
    const double count = std::min((2 * std::ceil(radius)) + 1, static_cast<double>(axis_.from));
    const Term sources = edge(-radius) + arange(call_, static_cast<int64_t>(count), DType::Float64);
    const Term end = edge(radius);
    const Term distance = (((sources - center) + 0.5) / stretch).abs();
    const Term shape =
        is_cubic ? keys_kernel(distance.minimum(2), -0.5) : (1 - distance).maximum(0);
    const Term weights = sources.lt(end).select(shape, 0);
    const Term total = weights.sum({1}, true);
    return {indices_of(sources.minimum(end - 1)), total.eq(0).select(0, weights / total)};
  }

 private:
  Term rounded(const Term& x) const { return x.to(precision_).to(DType::Float64); }

  Term coordinates() const {
    if (axis_.align_corners) return rounded(places_ * step_);
    return rounded(((places_ + 0.5) * step_) - 0.5);
  }

  /// It rounds to float32 in every dtype, so a coordinate just short of a pixel counts as on it.
  Term pixel_at(const Term& coordinate) const {
    const Term whole = coordinate.to(DType::Float32).floor().to(DType::Float64);
    return whole.minimum(axis_.from - 1);
  }

  std::pair<Term, Term> split(const Term& coordinate) const {
    const Term left = pixel_at(coordinate);
    return {left, (coordinate - left).clamp(0, 1)};
  }

  Term indices_of(const Term& pixels) const {
    return pixels.apply<"aten::clamp">(0, axis_.from - 1).to(DType::Int64);
  }

  /// Keys' cubic convolution kernel, at distances of up to 2.
  static Term keys_kernel(const Term& d, double a) {
    const Term inner = ((((d * (a + 2)) - (a + 3)) * d) * d) + 1;
    const Term outer = (((((d * a) - (5 * a)) * d) + (8 * a)) * d) - (4 * a);
    return d.le(1).select(inner, outer);
  }

  const Parts& call_;
  Axis axis_;
  DType precision_;
  double step_;
  Term places_;
};

Term filtered(const Parts& call, const Term& x, int64_t dim, const Taps& taps) {
  const Term weights = taps.weights.to(x->dtype());
  Tensor total;
  for (int64_t tap = 0; tap < taps.indices->sizes()[1]; ++tap) {
    const Term term = x.apply<"aten::index_select">(dim, taps.indices.slice_at(1, tap));
    call.call_all<"aten::mul_.Tensor">(term, weights.slice_at(1, tap).along(dim, x->rank()));
    total = tap == 0 ? term.tensor() : call.call<"aten::add_.Tensor">(total, term);
  }
  return {call, total};
}

/// Bytes are filtered in fixed point. Taps on one pixel are merged, and the weights then get as
/// many binary places, up to 22, as let the largest of them fit in an int16.
Term filtered_bytes(const Parts& call, const Term& x, int64_t dim, const Taps& taps) {
  const Term zeros = full(call, {taps.indices->sizes()[0], x->sizes()[dim]}, 0, DType::Float64);
  const Term matrix = zeros.apply<"aten::scatter_add">(1, taps.indices, taps.weights);
  const Term room = (32767.5 / matrix.apply<"aten::max">()).apply<"aten::log2">();
  const Term places = (room.apply<"aten::ceil">() - 1).minimum(22);
  const Term one = places.apply_reversed<"aten::pow.Tensor_Tensor">(2).apply<"aten::round">();
  const Term fixed = ((matrix * one) + 0.5).floor();
  const Term sums = x.transpose(dim, -1).apply<"aten::linear">(fixed);
  return ((sums / one) + 0.5).floor().clamp(0, 255).transpose(dim, -1);
}

Term resized_along(const Parts& call, const Term& x, int64_t dim, const Axis& axis, Filter filter) {
  const DType dtype = call.tensor(schema::kSelf).dtype();
  if (is_nearest(filter)) {
    const TapFinder finder(call, axis, dtype == DType::Float64 ? dtype : DType::Float32);
    return x.apply<"aten::index_select">(
        dim, (filter == Filter::Nearest ? finder.nearest() : finder.nearest_exact()).flatten());
  }
  const bool has_bytes = dtype == DType::UInt8;
  if (axis.from == axis.to && (has_bytes || is_antialiased(filter))) return x;
  const Term wide = has_bytes ? x.to(DType::Float64) : x.widened();
  const TapFinder finder(call, axis, wide->dtype());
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
  require(!is_vec || call.has(Args::kOutputSize) != call.has(scales_index),
          "give exactly one of output_size and scale_factors");
  const bool has_factors = is_vec && call.has(scales_index);
  const FloatList factors = has_factors ? call.reals(scales_index) : FloatList();
  const Dims sizes = has_factors ? scaled_sizes(self, factors)
                                 : Dims(checked_ints(call, Args::kOutputSize, count, 1));
  checked_numel(with_image_size(self, sizes));
  const bool align_corners = !is_nearest(filter) && call.flag(Args::kAlignCorners);
  std::vector<Axis> axes;
  for (int i = 0; i < count; ++i) {
    Axis& axis = axes.emplace_back(self.size(i + 2), sizes[i], std::nullopt, align_corners);
    if (has_factors) axis.scale = factors[i];
    if (!is_vec && call.has(scales_index + i) && call.real(scales_index + i) > 0)
      axis.scale = call.real(scales_index + i);
  }
  return axes;
}

void resize_by_taps(Parts& call, const std::vector<Axis>& axes, Filter filter) {
  const Term self(call, schema::kSelf);
  Term x = self;
  for (int64_t dim = self->rank(); dim-- > 2;)
    x = resized_along(call, x, dim, axes[static_cast<size_t>(dim - 2)], filter);
  const Dims strides = dense_strides(x->sizes(), suggested_format(self->raw()));
  call.result(x->raw() == self->raw() ? x.copy(self->dtype(), strides)
                                      : x.laid_out(self->dtype(), strides));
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
