// Average, adaptive and max pooling of images, with the channels first or last.
#include <numeric>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pooling.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "images/pooling_channels-inl.hpp"
#include "images/pooling_rows-inl.hpp"
#include "reductions/sum-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

using namespace movement;

/// Fills `count` rows of the output from `first` on, counted through all planes.
using RowPooler = void (*)(const PoolingJob& job, int64_t first, int64_t count);

/// The extents along one dim. The first few are kept, since adaptive ones cost two divisions.
class KnownExtents {
 public:
  explicit KnownExtents(const WindowAxis& axis) : axis_(axis) {
    for (int64_t i = 0; i < std::min(kKept, axis.to); ++i)
      kept_[static_cast<size_t>(i)] = axis.at(i);
  }
  HWY_INLINE Extent at(int64_t index) const {
    return index < kKept ? kept_[static_cast<size_t>(index)] : axis_.at(index);
  }

 private:
  static constexpr int64_t kKept = 64;
  WindowAxis axis_;
  std::array<Extent, kKept> kept_;
};

/// Calls `body(the input's plane, the windows' rows, the place of the first result)`.
template <class T, class Body>
HWY_INLINE void for_each_pooled_row(const PoolingJob& job, int64_t first, int64_t count,
                                    const Body& body) {
  const int64_t area = job.rows.from * job.columns.from;
  const T* plane = static_cast<const T*>(job.input) + (first / job.rows.to * area);
  const int64_t end = first + count;
  for (int64_t y = first % job.rows.to; first < end; y = 0, plane += area) {
    for (; y < job.rows.to && first < end; ++y, ++first) {
      body(plane, job.rows.at(y), first * job.columns.to);
    }
  }
}

template <class T, Pooling Kind>
HWY_FLATTEN void pool_window_by_window(const PoolingJob& job, int64_t first, int64_t count) {
  const KnownExtents columns(job.columns);
  for_each_pooled_row<T>(job, first, count, [&](const T* plane, Extent ys, int64_t at) HWY_ATTR {
    for (int64_t x = 0; x < job.columns.to; ++x) {
      pool_window<T, Kind>(job, plane, ys, columns.at(x), at + x);
    }
  });
}

constexpr int64_t kMostSummedColumns = 1024;

/// For small windows in rows of at least one vector: whole rows are added up first.
template <class T>
HWY_FLATTEN void average_column_sums(const PoolingJob& job, int64_t first, int64_t count) {
  using P = Pixels<T>;
  using Wide = P::Wide;
  const int64_t width = job.columns.from;
  const KnownExtents columns(job.columns);
  std::array<Wide, kMostSummedColumns> sums;
  for_each_pooled_row<T>(job, first, count, [&](const T* plane, Extent ys, int64_t at) HWY_ATTR {
    for_each_chunk(width, P::kLanes, [&](int64_t x) HWY_ATTR {
      auto sum = hn::Zero(typename P::D());
      for (int64_t y = ys.begin; y < ys.end; ++y)
        sum = hn::Add(sum, P::load(plane + (y * width) + x));
      Pixels<Wide>::store(sum, sums.data() + x);
    });
    for (int64_t x = 0; x < job.columns.to; ++x) {
      const Extent xs = columns.at(x);
      const Wide total = std::accumulate(sums.data() + xs.begin, sums.data() + xs.end, Wide{0});
      static_cast<T*>(job.values)[at + x] =
          static_cast<T>(total / static_cast<Wide>(job.divisor_of(ys, xs)));
    }
  });
}

/// For one window that is the whole plane, of at least one vector.
template <class T>
HWY_FLATTEN void average_planes(const PoolingJob& job, int64_t first, int64_t count) {
  using P = Pixels<T>;
  constexpr int64_t kLanes = P::kLanes;
  const typename P::D d;
  const int64_t area = job.rows.from * job.columns.from;
  const int64_t run = 4 * kLanes * job.run;
  const auto divisor = static_cast<P::Wide>(job.divisor_of(job.rows.at(0), job.columns.at(0)));
  const auto seen = hn::FirstN(d, static_cast<size_t>(-area & (kLanes - 1)));
  const T* plane = static_cast<const T*>(job.input) + (first * area);
  T* const out = static_cast<T*>(job.values) + first;
  for (int64_t i = 0; i < count; ++i, plane += area) {
    const auto pair_at = [&](int64_t at) HWY_ATTR {
      return hn::Add(P::load(plane + at), P::load(plane + at + kLanes));
    };
    auto total = hn::IfThenZeroElse(seen, P::load(plane + area - kLanes));
    int64_t at = 0;
    while (at + (4 * kLanes) < area) {
      auto sum = hn::Zero(d);
      for (const int64_t end = std::min(at + run, area - (4 * kLanes)); at < end;
           at += 4 * kLanes) {
        sum = hn::Add(sum, hn::Add(pair_at(at), pair_at(at + (2 * kLanes))));
      }
      total = hn::Add(total, sum);
    }
    for (; at + kLanes < area; at += kLanes) total = hn::Add(total, P::load(plane + at));
    // A sum starts from 0, so it is never -0.
    out[i] = static_cast<T>((0 + hn::ReduceSum(d, total)) / divisor);
  }
}

template <class T, Pooling Kind>
RowPooler choose_row_pooler(const PoolingJob& job) {
  constexpr int64_t kLanes = Pixels<T>::kLanes;
  const WindowAxis& axis = job.columns;
  if (Kind == Pooling::Average && axis.is_one_window() && job.rows.is_one_window() &&
      axis.from * job.rows.from >= kLanes) {
    return average_planes<T>;
  }
  if (Kind == Pooling::Average && axis.stride != 1 && axis.stride != 2 && axis.from >= kLanes &&
      axis.from <= kMostSummedColumns && axis.kernel < 8 && job.rows.kernel <= 16) {
    return average_column_sums<T>;
  }
  if (axis.stride == 0 || !job.fits_lanes) return pool_window_by_window<T, Kind>;
  // Rough cycles for one row of one window, each way.
  const int64_t side_by_side =
      axis.kernel * (axis.stride <= 2 ? 2 : 10) / std::min(axis.to, kLanes);
  const bool is_long = axis.most_elements() >= kLanes && axis.dilation == 1;
  const int64_t one_by_one = 4 + (2 * axis.most_elements() / (is_long ? kLanes : 1));
  if (axis.to == 1 || one_by_one < side_by_side) return pool_window_by_window<T, Kind>;
  // The commonest windows are unrolled, where that is worth the build time.
  if constexpr (std::is_same_v<T, float> && HWY_TARGET != HWY_SSE2) {
    if (axis.dilation == 1 && axis.kernel * job.rows.kernel <= job.run) {
      if (axis.kernel == 2 && axis.stride == 2) return RowOfWindows<T, Kind, 2, 2>::pool;
      if (axis.kernel == 3 && axis.stride == 2) return RowOfWindows<T, Kind, 3, 2>::pool;
      if (axis.kernel == 3 && axis.stride == 1) return RowOfWindows<T, Kind, 3, 1>::pool;
    }
  }
  return RowOfWindows<T, Kind, 0, 0>::pool;
}

/// Whether one window covers an image whose few channels come last. Pixel by pixel, its sums would
/// fill few lanes, wait for each other, and keep to one thread.
bool is_narrow_mean(const PoolingJob& job, const ImageLayout& layout) {
  return job.rows.is_one_window() && job.columns.is_one_window() && layout.channels > 1 &&
         layout.channels < kChannelGroup;
}

template <Pooling Kind>
void pool(const Call& call, PoolingJob job) {
  const TensorView self = call.tensor(schema::kSelf);
  const ImageLayout layout(self);
  if (Kind == Pooling::Average && is_narrow_mean(job, layout)) {
    const auto divisor = static_cast<double>(job.divisor_of(job.rows.at(0), job.columns.at(0)));
    return reduce_dims(call, sum_for(call), {self.rank() - 2, self.rank() - 1}, call.output(), {},
                       divisor);
  }
  const DenseOperands operands(call, layout.order);
  job.channels = layout.channels;
  job.input_size = self.numel();
  job.input = operands.input();
  job.values = operands.output(0);
  job.indices = typed<int64_t>(operands.output(1));
  const int64_t window_size = job.rows.most_elements() * job.columns.most_elements();
  job.run = std::max<int64_t>(static_cast<int64_t>(std::sqrt(static_cast<double>(window_size))), 9);
  job.fits_lanes =
      job.rows.from * job.columns.from < 1 << 30 &&
      std::max({job.columns.span(), job.columns.stride, job.columns.dilation}) < 1 << 26 &&
      job.rows.dilation <= job.rows.from;
  RowPooler pool_rows = nullptr;
  void (*pool_pixels)(const PoolingJob&, int64_t, int64_t, int64_t, int64_t) = nullptr;
  dispatch<kVectorFloats>(call.dtype(), [&]<class T>() HWY_ATTR {
    pool_rows = choose_row_pooler<T, Kind>(job);
    pool_pixels = pool_channels<T, Kind>;
  });
  const int64_t rows = layout.planes * job.rows.to;
  if (job.channels == 1) {
    call.parallel_for(rows, grain_for(job.columns.to * (window_size + 2)),
                      [&](int64_t begin, int64_t end) { pool_rows(job, begin, end - begin); });
  } else {
    // The last group takes what is left over, so that none is shorter than a vector.
    const int64_t groups = std::max<int64_t>(job.channels / kChannelGroup, 1);
    TiledLoops<2> none;
    for_each_tile<2>(call, none, {rows * job.columns.to, {1, 0}}, {groups, {0, 1}},
                     2 * kChannelGroup * (window_size + 2), 1,
                     [&](const std::array<int64_t, 2>& at, int64_t pixels, int64_t count) {
                       const int64_t end = at[1] + count;
                       pool_pixels(job, at[0], pixels, at[1] * kChannelGroup,
                                   end == groups ? job.channels : end * kChannelGroup);
                     });
  }
  operands.write_back();
}

WindowAxis adaptive_axis(const Call& call, int64_t dim) {
  const int64_t from = call.tensor(schema::kSelf).size(dim - 2);
  const int64_t to = call.output().size(dim - 2);
  if (from % to == 0) return {from, to, from / to, from / to};
  return {from, to, (from / to) + 2, 0};
}

void avg_pool(const Call& call) {
  const schema::avg_pool2d args{call};
  PoolingJob job{sliding_axis(call, args, 0), sliding_axis(call, args, 1),
                 args.divisor_override.value_or(0)};
  job.rows.counts_padding = job.columns.counts_padding = args.count_include_pad;
  pool<Pooling::Average>(call, job);
}

void adaptive_avg_pool(const Call& call) {
  pool<Pooling::Average>(call, {adaptive_axis(call, 0), adaptive_axis(call, 1)});
}

template <Pooling Kind>
void max_pool(const Call& call) {
  const schema::max_pool2d args{call};
  PoolingJob job{sliding_axis(call, args, 0), sliding_axis(call, args, 1)};
  job.rows.dilation = args.dilation[0];
  job.columns.dilation = args.dilation[1];
  pool<Kind>(call, job);
}

void register_pooling(Registry& registry) {
  registry.add("aten::avg_pool2d", kVectorFloats, kTakesStrides, avg_pool);
  registry.add("aten::_adaptive_avg_pool2d", kVectorFloats, kTakesStrides, adaptive_avg_pool);
  registry.add("aten::max_pool2d", kVectorFloats, kTakesStrides, max_pool<Pooling::Max>);
  registry.add("aten::max_pool2d_with_indices", kVectorFloats, kTakesStrides,
               max_pool<Pooling::MaxWithIndex>);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(pooling)
#endif
