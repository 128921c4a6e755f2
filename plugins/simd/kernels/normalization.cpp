// Variances, and layer, RMS, group and batch norm.
#include <algorithm>
#include <array>
#include <cmath>

#include "common/workspace.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/normalization.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "reductions/channel_affine-inl.hpp"
#include "reductions/moments-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kCost = 3;

void var_mean(const Call& call) {
  const schema::var_mean_correction args{call};
  const auto length = static_cast<double>(row_length(args.self, args.dim));
  reduce_dims(call, call.dtype() == DType::Float64 ? kMoments<double> : kMoments<float>, args.dim,
              call.output(1), call.output(0), 1, length - args.correction->to<double>());
}

/// The elements of a parameter that is contiguous or has one dim. Null for None.
template <class T>
const T* parameter_as(const Call& call, Workspace& workspace, TensorView tensor) {
  if (!tensor) return nullptr;
  if (tensor.is_contiguous() && tensor.dtype() == kDTypeOf<T>) return tensor.data<T>();
  T* copy = workspace.take<T>(tensor.numel());
  convert(call, copy, kDTypeOf<T>, 1, tensor.data(), tensor.dtype(),
          tensor.is_contiguous() ? 1 : tensor.stride(0), tensor.numel());
  return copy;
}

/// Writes means and reciprocal standard deviations, if the op returns them.
template <class T>
void write_statistics(const Call& call, int64_t first, int64_t count, const T* means,
                      const T* rstds) {
  for (int64_t i = 1; i < call.outputs().size(); ++i) {
    const TensorView out = call.output(i);
    const T* values = i == 1 ? means : rstds;
    if (out.dtype() == kDTypeOf<T>) {
      std::copy_n(values, count, out.data<T>() + first);
    } else {
      convert(call, out.address(first), out.dtype(), 1, values, kDTypeOf<T>, 1, count);
    }
  }
}

template <class T>
T rstd_of(double squares, int64_t length, double eps) {
  return static_cast<T>(1 / std::sqrt((squares / static_cast<double>(length)) + eps));
}

/// Calls `apply(x, y, row, mean, rest, rstd, next)` for each row of a tile, while it is still in
/// the cache. `rest` is what rounding the mean to T lost, and `next` a row that is worth fetching.
template <class T, class Apply>
HWY_FLATTEN void normalize_rows(const Call& call, const RowTile& tile, double eps,
                                const Apply& apply) {
  constexpr int64_t kBatch = 64;
  constexpr int64_t kPiece = kPieceBytes / sizeof(T);
  const int64_t size = tile.size;
  const int64_t batch = std::clamp<int64_t>(1024 / size, 1, kBatch);
  std::array<double, kBatch> wide_means;
  std::array<double, kBatch> squares;
  std::array<T, kBatch> means;
  std::array<T, kBatch> rstds;
  const Partials moments{wide_means.data(), squares.data()};
  for (int64_t first = 0; first < tile.count; first += batch) {
    const int64_t count = std::min(batch, tile.count - first);
    const T* x = static_cast<const T*>(tile.x) + (first * size);
    T* y = static_cast<T*>(tile.y) + (first * size);
    // Each of the two passes fetches what the other will need.
    moments_with_prefetch<T>({x, size}, count, std::min(size, kPiece), moments, y);
    // A row that is longer than a piece is alone in its batch.
    for (int64_t done = kPiece; done < size; done += kPiece) {
      const int64_t length = std::min(kPiece, size - done);
      Moments piece{};
      moments_of_rows<T>({x + done, size}, 1, length, {&piece.mean, &piece.squares});
      merge_moments(moments, {&piece.mean, &piece.squares}, 1,
                    static_cast<double>(length) / static_cast<double>(done + length),
                    static_cast<double>(done));
    }
    for (size_t i = 0; std::cmp_less(i, count); ++i) {
      means[i] = static_cast<T>(wide_means[i]);
      rstds[i] = rstd_of<T>(squares[i], size, eps);
    }
    const int64_t ahead = first + (2 * batch) <= tile.count && size <= kPiece ? batch * size : 0;
    for (int64_t i = 0; i < count; ++i, x += size, y += size) {
      const auto at = static_cast<size_t>(i);
      const auto rest =
          std::isfinite(means[at]) ? static_cast<T>(wide_means[at] - means[at]) : T{0};
      apply(x, y, tile.first + first + i, means[at], rest, rstds[at], x + ahead);
    }
    write_statistics(call, tile.first + first, count, means.data(), rstds.data());
  }
}

template <class T>
void layer_norm_as(const Call& call, const schema::native_layer_norm& args, int64_t size) {
  const TensorView input = args.input;
  const double eps = args.eps;
  Workspace workspace(call);
  const T* const weights = parameter_as<T>(call, workspace, args.weight);
  const T* const biases = parameter_as<T>(call, workspace, args.bias);
  const auto apply = [=](const T* x, T* y, int64_t /*row*/, T mean, T rest, T rstd,
                         const T* next) HWY_ATTR {
    const hn::ScalableTag<T> d;
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    const T* const weight = weights;
    const T* const bias = biases;
    int64_t done = 0;
    const auto functor = [&](auto tag, int64_t i) HWY_ATTR {
      const auto centred = hn::Sub(hn::LoadU(tag, x + done + i), hn::Set(tag, mean));
      const auto factor =
          weight == nullptr ? hn::Set(tag, T{1}) : hn::LoadU(tag, weight + done + i);
      const auto shift = bias == nullptr ? hn::Zero(tag) : hn::LoadU(tag, bias + done + i);
      const auto scaled = hn::MulSub(centred, hn::Set(tag, rstd), hn::Set(tag, rest * rstd));
      return hn::MulAdd(scaled, factor, shift);
    };
    // The usual case has a loop of its own, free of tests.
    if (weight != nullptr && bias != nullptr) {
      for (const int64_t last = size - (5 * lanes); done <= last; done += 4 * lanes) {
        prefetch_vectors<4>(next + done);
        HWY_UNROLL(4)
        for (int64_t i = 0; i < 4; ++i)
          hn::StoreU(functor(d, i * lanes), d, y + done + (i * lanes));
      }
    }
    write_run(y + done, size - done, functor);
  };
  for_contiguous_rows(call, {input, input.numel() / size, size, 1, kDTypeOf<T>, kCost, convert},
                      [&](const RowTile& tile)
                          HWY_ATTR { normalize_rows<T>(call, tile, eps, apply); });
}

/// It also serves aten::layer_norm, whose arguments start the same.
Status layer_norm(const Call& call) {
  const schema::native_layer_norm args{call};
  const int64_t size = product(args.normalized_shape);
  if (size == 0) return call.unsupported("the rows are empty");
  (call.dtype() == DType::Float64 ? layer_norm_as<double> : layer_norm_as<float>)(call, args, size);
  return Status::Ok;
}

template <class T>
HWY_INLINE double sum_of_squares(const T* x, int64_t size) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  constexpr int64_t kPiece = 128 * kLanes;
  double total = 0;
  for (const T* const end = x + size; x < end;) {
    const int64_t length = std::min(kPiece, end - x);
    std::array sums{hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    int64_t done = 0;
    for (; done + (4 * kLanes) <= length; done += 4 * kLanes) {
      HWY_UNROLL(4)
      for (size_t i = 0; i < sums.size(); ++i) {
        const auto value = hn::LoadU(d, x + done + (i * kLanes));
        sums[i] = hn::MulAdd(value, value, sums[i]);
      }
    }
    for_each_span(d, length - done, [&](auto span) HWY_ATTR {
      const auto value = span.load(d, x + done);
      sums[0] = hn::MulAdd(value, value, sums[0]);
    });
    total += hn::ReduceSum(d, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
    x += length;
  }
  return total;
}

template <class T>
void rms_norm_as(const Call& call, TensorView input, int64_t size, TensorView weight, double eps) {
  Workspace workspace(call);
  const T* const weights = parameter_as<T>(call, workspace, weight);
  const auto normalize = [=](const RowTile& tile) HWY_ATTR {
    const auto* x = static_cast<const T*>(tile.x);
    auto* y = static_cast<T*>(tile.y);
    for (int64_t row = 0; row < tile.count; ++row, x += size, y += size) {
      const T scale = rstd_of<T>(sum_of_squares(x, size), size, eps);
      write_run(y, size, [=](auto d, int64_t i) HWY_ATTR {
        const auto scaled = hn::Mul(hn::LoadU(d, x + i), hn::Set(d, scale));
        return weights == nullptr ? scaled : hn::Mul(scaled, hn::LoadU(d, weights + i));
      });
    }
  };
  for_contiguous_rows(call, {input, input.numel() / size, size, 1, kDTypeOf<T>, kCost, convert},
                      normalize);
}

auto rms_norm_for(DType dtype) {
  return dtype == DType::Float64 ? rms_norm_as<double> : rms_norm_as<float>;
}

void rms_norm_of_last_dim(const Call& call) {
  const schema::opmux_rms_norm args{call};
  rms_norm_for(call.dtype())(call, args.input, args.input.size(-1), args.weight, args.eps);
}

void rms_norm_of_shape(const Call& call) {
  const schema::rms_norm args{call};
  rms_norm_for(call.dtype())(call, args.input, product(args.normalized_shape), args.weight,
                             *args.eps);
}

// Ops with parameters for each channel.

template <class T>
const T* channel_parameter(const Call& call, Workspace& workspace, TensorView tensor,
                           int64_t channels, T neutral) {
  if (tensor) return parameter_as<T>(call, workspace, tensor);
  T* filled = workspace.take<T>(channels);
  std::fill_n(filled, channels, neutral);
  return filled;
}

template <class T>
void batch_norm_as(const Call& call, const ChannelLayout& images) {
  const schema::_native_batch_norm_legit_no_training args{call};
  const hn::ScalableTag<T> d;
  const int64_t channels = images.channels;
  Workspace workspace(call);
  const T* weights = channel_parameter<T>(call, workspace, args.weight, channels, 1);
  const T* biases = channel_parameter<T>(call, workspace, args.bias, channels, 0);
  const T* means = parameter_as<T>(call, workspace, args.running_mean);
  const T* variances = parameter_as<T>(call, workspace, args.running_var);
  const auto eps = hn::Set(d, static_cast<T>(args.eps));
  T* scales = workspace.take<T>(channels);
  for_each_span(d, channels, [&](auto span) HWY_ATTR {
    const auto deviation = hn::Sqrt(hn::Add(span.load(d, variances), eps));
    hn::Store(hn::Div(span.load(d, weights), deviation), d, scales + span.start);
  });
  apply_affine<T>(call, images, {means, scales, biases, channels});
}

Status batch_norm(const Call& call) {
  const TensorView input = schema::_native_batch_norm_legit_no_training{call}.input;
  ChannelLayout images{input, input.size(0), input.size(1), product(input.sizes().drop(2))};
  if (!arrange_channels(call, images)) return call.unsupported("an output is not dense");
  (call.dtype() == DType::Float64 ? batch_norm_as<double> : batch_norm_as<float>)(call, images);
  return Status::Ok;
}

template <class T>
struct Groups {
  int64_t count;
  int64_t channels;  ///< in each
  const T* weights;
  const T* biases;
  double eps;
};

/// In two sweeps over the input, which threads share however few the groups are.
template <class T>
void group_norm_by_channel(const Call& call, const ChannelLayout& images, const Groups<T>& groups,
                           Workspace& workspace) {
  const int64_t planes = images.batch * images.channels;
  auto* const plane_means = workspace.take<double>(planes);
  auto* const plane_squares = workspace.take<double>(planes);
  Reduction job{images.input.data(), images.input.dtype(), {plane_means}, {plane_squares}, {}, {}};
  job.kept_dims.add_dim(images.batch,
                        {images.channels * images.pixels, images.channels, images.channels});
  job.kept_dims.add_dim(images.channels, {images.channels_last ? 1 : images.pixels, 1, 1});
  job.reduced_dims.add_dim(images.pixels, {images.channels_last ? images.channels : 1});
  reduce_rows(call, kMoments<T>, job);

  T* const means = workspace.take<T>(3 * planes);
  T* const scales = means + planes;
  T* const biases = scales + planes;
  for (int64_t group = 0; group < images.batch * groups.count; ++group) {
    const int64_t first = group * groups.channels;
    double mean = 0;
    for (int64_t i = 0; i < groups.channels; ++i) mean += plane_means[first + i];
    mean /= static_cast<double>(groups.channels);
    double squares = 0;
    for (int64_t i = 0; i < groups.channels; ++i) {
      const double gap = plane_means[first + i] - mean;
      squares += plane_squares[first + i] + (gap * gap * static_cast<double>(images.pixels));
    }
    const T rstd = rstd_of<T>(squares, groups.channels * images.pixels, groups.eps);
    const int64_t channel = first % images.channels;
    for (int64_t i = 0; i < groups.channels; ++i) {
      means[first + i] = static_cast<T>(mean);
      scales[first + i] = rstd * groups.weights[channel + i];
      biases[first + i] = groups.biases[channel + i];
    }
    write_statistics(call, group, 1, means + first, &rstd);
  }
  apply_affine<T>(call, images, {means, scales, biases, planes});
}

template <class T>
void group_norm_as(const Call& call, const ChannelLayout& images, int64_t count, TensorView weight,
                   TensorView bias, double eps) {
  Workspace workspace(call);
  const Groups<T> groups{count, images.channels / count,
                         channel_parameter<T>(call, workspace, weight, images.channels, 1),
                         channel_parameter<T>(call, workspace, bias, images.channels, 0), eps};
  const int64_t rows = images.batch * count;
  const int64_t pixels = images.pixels;
  // With large planes, two sweeps also cost less than a converted copy of each group.
  const bool prefers_sweeps = rows < 4 || call.dtype() != kDTypeOf<T>;
  if (images.channels_last || (prefers_sweeps && pixels >= 256))
    return group_norm_by_channel(call, images, groups, workspace);
  const auto apply = [&](const T* x, T* y, int64_t row, T mean, T rest, T rstd,
                         const T* /*next*/) HWY_ATTR {
    const int64_t first = row % count * groups.channels;
    for (int64_t i = first; i < first + groups.channels; ++i, x += pixels, y += pixels) {
      const T scale = rstd * groups.weights[i];
      apply_to_plane(x, y, pixels, mean, scale, groups.biases[i] - (rest * scale));
    }
  };
  for_contiguous_rows(
      call, {images.input, rows, groups.channels * pixels, 1, kDTypeOf<T>, kCost, convert},
      [&](const RowTile& tile) HWY_ATTR { normalize_rows<T>(call, tile, eps, apply); });
}

Status group_norm(const Call& call, ChannelLayout images, int64_t count, TensorView weight,
                  TensorView bias, double eps) {
  if (!arrange_channels(call, images)) return call.unsupported("an output is not dense");
  (call.dtype() == DType::Float64 ? group_norm_as<double>
                                  : group_norm_as<float>)(call, images, count, weight, bias, eps);
  return Status::Ok;
}

Status native_group_norm(const Call& call) {
  const schema::native_group_norm args{call};
  return group_norm(call, {args.input, args.N, args.C, args.HxW}, args.group, args.weight,
                    args.bias, args.eps);
}

Status whole_group_norm(const Call& call) {
  const schema::group_norm args{call};
  const TensorView input = args.input;
  return group_norm(call, {input, input.size(0), input.size(1), product(input.sizes().drop(2))},
                    args.num_groups, args.weight, args.bias, args.eps);
}

void register_normalization(Registry& registry) {
  constexpr std::uint32_t kTakesLayouts = kTakesStrides | kTakesMixedDTypes;
  registry.add("aten::var_mean.correction", kFloats, kTakesStrides, var_mean);
  registry.add("aten::native_layer_norm", kFloats, kTakesMixedDTypes, layer_norm);
  registry.add("aten::native_group_norm", kFloats, kTakesLayouts, native_group_norm);
  registry.add("aten::_native_batch_norm_legit_no_training", kFloats, kTakesLayouts, batch_norm);
  registry.add("opmux::rms_norm", kFloats, rms_norm_of_last_dim);
  // These are composites, and their decompositions would copy the result to an `out` tensor.
  registry.add("aten::layer_norm", kFloats, kTakesMixedDTypes, layer_norm);
  registry.add("aten::rms_norm", kFloats, rms_norm_of_shape);
  registry.add("aten::group_norm", kFloats, kTakesLayouts, whole_group_norm);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(normalization)
#endif
