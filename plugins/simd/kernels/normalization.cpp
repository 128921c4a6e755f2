// Variances, and layer, RMS, group and batch norm.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "common/workspace.hpp"
#include "reductions/long_rows.hpp"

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

/// A row that is ready to be normalised, or a piece of one.
template <class T>
struct RowPart {
  const T* x;
  T* y;
  int64_t row;
  int64_t start;  ///< in the row
  int64_t size;
  double mean;
  T rstd;
  const T* next;  ///< as many elements that are worth fetching

  T rounded_mean() const { return static_cast<T>(mean); }
  /// What rounding the mean lost.
  T rest() const {
    return std::isfinite(rounded_mean()) ? static_cast<T>(mean - rounded_mean()) : T{0};
  }
};

/// Merges the moments of the next `length` elements of a row into those of the `done` before them.
void append_moments(Partials into, int64_t done, Moments next, int64_t length) {
  merge_moments(into, {&next.mean, &next.squares}, 1,
                static_cast<double>(length) / static_cast<double>(done + length),
                static_cast<double>(done));
}

template <class T>
Moments moments_of_piece(const T* x, int64_t length) {
  Moments piece{};
  moments_of_rows<T>({x, length}, 1, length, {&piece.mean, &piece.squares});
  return piece;
}

/// Calls `apply` with each row of a tile, while it is still in the cache.
template <class T, class Apply>
HWY_FLATTEN void normalize_tile(const Call& call, const RowTile& tile, double eps,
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
      append_moments(moments, done, moments_of_piece(x + done, length), length);
    }
    for (size_t i = 0; std::cmp_less(i, count); ++i) {
      means[i] = static_cast<T>(wide_means[i]);
      rstds[i] = rstd_of<T>(squares[i], size, eps);
    }
    const int64_t ahead = first + (2 * batch) <= tile.count && size <= kPiece ? batch * size : 0;
    for (int64_t i = 0; i < count; ++i, x += size, y += size) {
      const auto at = static_cast<size_t>(i);
      apply(
          RowPart<T>{x, y, tile.first + first + i, 0, size, wide_means[at], rstds[at], x + ahead});
    }
    write_statistics(call, tile.first + first, count, means.data(), rstds.data());
  }
}

/// Gives the same results, with every thread at work on each row.
template <class T, class Apply>
void normalize_long_rows(const Call& call, const RowLayout& layout, double eps,
                         const Apply& apply) {
  const LongRows rows(call, layout);
  Workspace workspace(call);
  auto* const of_pieces = workspace.take<Moments>(rows.pieces());
  auto* const means = workspace.take<double>(layout.outer);
  T* const rstds = workspace.take<T>(layout.outer);
  rows.first_pass([&](const RowTile& piece) HWY_ATTR {
    of_pieces[piece.first] = moments_of_piece(static_cast<const T*>(piece.x), piece.size);
  });
  for (int64_t row = 0; row < layout.outer; ++row) {
    const int64_t first = row * rows.pieces_per_row();
    Moments all = of_pieces[first];
    for (int64_t i = first + 1; i < first + rows.pieces_per_row(); ++i)
      append_moments({&all.mean, &all.squares}, rows.start_of(i), of_pieces[i], rows.size_of(i));
    means[row] = all.mean;
    rstds[row] = rstd_of<T>(all.squares, layout.size, eps);
    const auto mean = static_cast<T>(all.mean);
    write_statistics(call, row, 1, &mean, rstds + row);
  }
  rows.last_pass([&](const RowTile& piece) HWY_ATTR {
    const int64_t row = rows.row_of(piece.first);
    const auto* const x = static_cast<const T*>(piece.x);
    apply(RowPart<T>{x, static_cast<T*>(piece.y), row, rows.start_of(piece.first), piece.size,
                     means[row], rstds[row], x});
  });
}

template <class T, class Apply>
void normalize_rows(const Call& call, TensorView input, int64_t rows, int64_t size, double eps,
                    const Apply& apply) {
  const RowLayout layout{input, rows, size, 1, kDTypeOf<T>, kCost, convert};
  if (LongRows::pay_off(call, layout)) return normalize_long_rows<T>(call, layout, eps, apply);
  for_contiguous_rows(call, layout, [&](const RowTile& tile) HWY_ATTR {
    normalize_tile<T>(call, tile, eps, apply);
  });
}

template <class T>
void layer_norm_as(const Call& call, const schema::native_layer_norm& args, int64_t size) {
  Workspace workspace(call);
  const T* const weights = parameter_as<T>(call, workspace, args.weight);
  const T* const biases = parameter_as<T>(call, workspace, args.bias);
  const auto apply = [=](const RowPart<T> part) HWY_ATTR {
    const hn::ScalableTag<T> d;
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    const T* const weight = weights == nullptr ? nullptr : weights + part.start;
    const T* const bias = biases == nullptr ? nullptr : biases + part.start;
    const T mean = part.rounded_mean();
    const T rest = part.rest() * part.rstd;
    int64_t done = 0;
    const auto functor = [&](auto tag, int64_t i) HWY_ATTR {
      const auto centred = hn::Sub(hn::LoadU(tag, part.x + done + i), hn::Set(tag, mean));
      const auto factor =
          weight == nullptr ? hn::Set(tag, T{1}) : hn::LoadU(tag, weight + done + i);
      const auto shift = bias == nullptr ? hn::Zero(tag) : hn::LoadU(tag, bias + done + i);
      const auto scaled = hn::MulSub(centred, hn::Set(tag, part.rstd), hn::Set(tag, rest));
      return hn::MulAdd(scaled, factor, shift);
    };
    // The usual case has a loop of its own, free of tests.
    if (weight != nullptr && bias != nullptr) {
      for (const int64_t last = part.size - (5 * lanes); done <= last; done += 4 * lanes) {
        prefetch_vectors<4>(part.next + done);
        HWY_UNROLL(4)
        for (int64_t i = 0; i < 4; ++i)
          hn::StoreU(functor(d, i * lanes), d, part.y + done + (i * lanes));
      }
    }
    write_run(part.y + done, part.size - done, functor);
  };
  normalize_rows<T>(call, args.input, args.input.numel() / size, size, args.eps, apply);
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
HWY_INLINE void scale_run(const T* x, T* y, int64_t size, T scale, const T* weights) {
  write_run(y, size, [=](auto d, int64_t i) HWY_ATTR {
    const auto scaled = hn::Mul(hn::LoadU(d, x + i), hn::Set(d, scale));
    return weights == nullptr ? scaled : hn::Mul(scaled, hn::LoadU(d, weights + i));
  });
}

template <class T>
void rms_norm_of_long_rows(const Call& call, const RowLayout& layout, const T* weights, double eps,
                           Workspace& workspace) {
  const LongRows rows(call, layout);
  auto* const squares = workspace.take<double>(rows.pieces());
  T* const scales = workspace.take<T>(layout.outer);
  rows.first_pass([&](const RowTile& piece) HWY_ATTR {
    squares[piece.first] = sum_of_squares(static_cast<const T*>(piece.x), piece.size);
  });
  for (int64_t row = 0; row < layout.outer; ++row) {
    const double* const first = squares + (row * rows.pieces_per_row());
    const double total = std::accumulate(first, first + rows.pieces_per_row(), 0.0);
    scales[row] = rstd_of<T>(total, layout.size, eps);
  }
  rows.last_pass([&](const RowTile& piece) HWY_ATTR {
    scale_run(static_cast<const T*>(piece.x), static_cast<T*>(piece.y), piece.size,
              scales[rows.row_of(piece.first)],
              weights == nullptr ? nullptr : weights + rows.start_of(piece.first));
  });
}

template <class T>
void rms_norm_as(const Call& call, TensorView input, int64_t size, TensorView weight, double eps) {
  Workspace workspace(call);
  const T* const weights = parameter_as<T>(call, workspace, weight);
  const RowLayout layout{input, input.numel() / size, size, 1, kDTypeOf<T>, kCost, convert};
  if (LongRows::pay_off(call, layout))
    return rms_norm_of_long_rows(call, layout, weights, eps, workspace);
  for_contiguous_rows(call, layout, [=](const RowTile& tile) HWY_ATTR {
    const auto* x = static_cast<const T*>(tile.x);
    auto* y = static_cast<T*>(tile.y);
    for (int64_t row = 0; row < tile.count; ++row, x += size, y += size)
      scale_run(x, y, size, rstd_of<T>(sum_of_squares(x, size), size, eps), weights);
  });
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
  const int64_t pixels = images.pixels;
  // With large planes, two sweeps cost less than a converted copy of each group.
  if (images.channels_last || (call.dtype() != kDTypeOf<T> && pixels >= 256))
    return group_norm_by_channel(call, images, groups, workspace);
  const auto apply = [&](const RowPart<T> part) HWY_ATTR {
    const T mean = part.rounded_mean();
    const T rest = part.rest();
    int64_t channel = (part.row % count * groups.channels) + (part.start / pixels);
    for (int64_t done = 0, left = pixels - (part.start % pixels); done < part.size;
         done += left, left = pixels, ++channel) {
      const T scale = part.rstd * groups.weights[channel];
      apply_to_plane(part.x + done, part.y + done, std::min(left, part.size - done), mean, scale,
                     groups.biases[channel] - (rest * scale));
    }
  };
  normalize_rows<T>(call, images.input, images.batch * count, groups.channels * pixels, eps, apply);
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
