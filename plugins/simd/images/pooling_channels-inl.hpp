// Pooling of images whose channels come last, several channels at a time.
#if defined(OPMUX_SIMD_IMAGES_POOLING_CHANNELS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_IMAGES_POOLING_CHANNELS
#undef OPMUX_SIMD_IMAGES_POOLING_CHANNELS
#else
#define OPMUX_SIMD_IMAGES_POOLING_CHANNELS
#endif

#include "images/pooling-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::movement {

/// `Count` vectors of one pixel's channels, from the one at `plane` and `at` on.
template <class T, Pooling Kind, size_t Count>
HWY_INLINE bool try_channels(const PoolingJob& job, const T* plane, const Extent& ys,
                             const Extent& xs, int64_t at, int64_t capacity) {
  using P = Pixels<T>;
  using State = Pooled<T, Kind>;
  const int64_t width = job.columns.from;
  const auto place_of = [&](int64_t y, int64_t x) HWY_ATTR {
    return hn::Set(typename P::DI(), static_cast<P::Index>((y * width) + x));
  };
  std::array<State, Count> states;
  HWY_UNROLL(4)
  for (size_t i = 0; i < Count; ++i) states[i] = State::starting_at(place_of(ys.begin, xs.begin));
  int64_t run = job.run;
  for (int64_t y = ys.begin; y < ys.end; y += job.rows.dilation) {
    for (int64_t x = xs.begin; x < xs.end; x += job.columns.dilation) {
      const T* const pixel = plane + (((y * width) + x) * job.channels);
      HWY_UNROLL(4)
      for (size_t i = 0; i < Count; ++i) {
        states[i].take(P::load(pixel + (i * P::kLanes)), place_of(y, x));
      }
      if (!State::kAverages || --run > 0) continue;
      HWY_UNROLL(4)
      for (size_t i = 0; i < Count; ++i) states[i].end_run();
      run = job.run;
    }
  }
  const auto divisor = hn::Set(typename P::D(), static_cast<P::Wide>(job.divisor_of(ys, xs)));
  State all = states[0];
  HWY_UNROLL(4)
  for (size_t i = 0; i < Count; ++i) {
    states[i].store(job, at + (static_cast<int64_t>(i) * P::kLanes), capacity, divisor);
    if (i > 0) all.total = hn::Add(all.total, states[i].total);
  }
  return !all.may_hold_nan();
}

/// Channels are shared out among threads in groups of this many.
constexpr int64_t kChannelGroup = 32;

/// The channels [begin, end) of `count` pixels of the output, counted through all planes.
template <class T, Pooling Kind>
HWY_FLATTEN void pool_channels(const PoolingJob& shared, int64_t first, int64_t count,
                               int64_t begin, int64_t end) {
  constexpr int64_t kLanes = Pixels<T>::kLanes;
  const PoolingJob job = shared;
  const T* const input = static_cast<const T*>(job.input);
  const int64_t plane_size = job.rows.from * job.columns.from * job.channels;
  const int64_t stop = (first + count) * job.channels;
  const auto pool_pixel = [&](int64_t plane, Extent ys, Extent xs, int64_t at) HWY_ATTR {
    for (int64_t next = begin; next < end;) {
      const int64_t channel = std::max(std::min(next, end - kLanes), begin);
      const T* const from = input + plane + channel;
      const int64_t last =
          plane + ((((ys.end - 1) * job.columns.from) + xs.end - 1) * job.channels);
      const bool takes_four = end - next >= 4 * kLanes;
      next += takes_four ? 4 * kLanes : kLanes;
      // With fewer channels than lanes, a vector reaches into the next pixels.
      const bool done =
          job.fits_lanes &&
          (takes_four ? try_channels<T, Kind, 4>(job, from, ys, xs, at + channel, kLanes)
                      : last + kLanes <= job.input_size &&
                            try_channels<T, Kind, 1>(job, from, ys, xs, at + channel,
                                                     stop - at - channel));
      for (int64_t c = channel; !done && c < std::min(next, end); ++c) {
        pool_elements<T, Kind>(shared, input + plane + c, Extent(ys), Extent(xs), at + c);
      }
    }
  };
  const int64_t row = first / job.columns.to;
  int64_t plane = row / job.rows.to * plane_size;
  int64_t at = first * job.channels;
  for (int64_t y = row % job.rows.to, x = first % job.columns.to; at < stop;
       y = 0, plane += plane_size) {
    for (; y < job.rows.to && at < stop; ++y, x = 0) {
      const Extent ys = job.rows.at(y);
      for (; x < job.columns.to && at < stop; ++x, at += job.channels) {
        pool_pixel(plane, ys, job.columns.at(x), at);
      }
    }
  }
}

}  // namespace opmux::simd::HWY_NAMESPACE::movement
HWY_AFTER_NAMESPACE();

#endif
