// The windows of pooling: where they lie, and the average or the maximum of one.
#if defined(OPMUX_SIMD_IMAGES_POOLING) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_IMAGES_POOLING
#undef OPMUX_SIMD_IMAGES_POOLING
#else
#define OPMUX_SIMD_IMAGES_POOLING
#endif

#include <cmath>
#include <limits>

#include "images/images-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::movement {

enum class Pooling : std::uint8_t { Average, Max, MaxWithIndex };

/// The part of a window that is inside the image, along one dim.
struct Extent {
  int64_t begin;
  int64_t end;
  int64_t counted;  ///< how many an average counts, which may include padding
};

/// The windows along one dim.
struct WindowAxis {
  int64_t from;  ///< the input's size
  int64_t to;    ///< the output's
  int64_t kernel;
  int64_t stride;  ///< 0 for adaptive windows that are not evenly spaced
  int64_t padding = 0;
  int64_t dilation = 1;
  bool counts_padding = false;

  int64_t span() const { return ((kernel - 1) * dilation) + 1; }
  int64_t most_elements() const { return std::min(kernel, from); }
  bool is_one_window() const { return to == 1 && kernel - padding >= from; }

  HWY_INLINE Extent at(int64_t index) const {
    if (stride == 0) {
      const int64_t begin = index * from / to;
      const int64_t end = ((((index + 1) * from) - 1) / to) + 1;
      return {begin, end, end - begin};
    }
    const int64_t start = (index * stride) - padding;
    const int64_t stop = std::min(start + span(), from + padding);
    int64_t begin = std::max<int64_t>(start, 0);
    if (dilation > 1 && start < 0) begin = (dilation + (start % dilation)) % dilation;
    const int64_t end = std::min(stop, from);
    return {begin, end, counts_padding ? stop - start : end - begin};
  }
};

/// The windows of a pooling op whose `args` have a kernel size, a stride and a padding. `dim` is 0
/// for the rows and 1 for the columns.
template <class Args>
WindowAxis sliding_axis(const Call& call, const Args& args, int64_t dim) {
  return {call.tensor(schema::kSelf).size(dim - 2), call.output().size(dim - 2),
          args.kernel_size[dim], args.stride[dim], args.padding[dim]};
}

/// One call, on dense images.
struct PoolingJob {
  WindowAxis rows;
  WindowAxis columns;
  int64_t divisor = 0;  ///< 0 for the count of each window
  int64_t channels = 1;
  int64_t input_size = 0;
  const void* input = nullptr;
  void* values = nullptr;
  int64_t* indices = nullptr;
  /// A sum is made of runs of this many terms, so that its error grows as the root of their count.
  int64_t run = 0;
  /// Whether every index into a padded plane fits in a lane of 32 bits.
  bool fits_lanes = false;

  int64_t divisor_of(const Extent& ys, const Extent& xs) const {
    return divisor != 0 ? divisor : ys.counted * xs.counted;
  }
};

/// A window's result so far, in each lane.
template <class T, Pooling Kind>
struct Pooled {
  using P = Pixels<T>;
  using D = P::D;
  using V = P::V;
  using VI = hn::Vec<typename P::DI>;
  static constexpr bool kAverages = Kind == Pooling::Average;

  V value;
  /// The earlier runs of a sum. For a maximum, a sum that only serves to notice a NaN.
  V total;
  VI index;

  /// The identity: 0 for a sum, and -inf for a maximum.
  static HWY_INLINE V neutral() { return kAverages ? hn::Zero(D()) : hn::Neg(hn::Inf(D())); }
  static HWY_INLINE Pooled starting_at(VI first) { return {neutral(), hn::Zero(D()), first}; }

  HWY_INLINE void take(V x, VI place) {
    if constexpr (kAverages) {
      value = hn::Add(value, x);
    } else if constexpr (Kind == Pooling::Max) {
      value = hn::Max(value, x);
    } else {
      const auto larger = hn::Gt(x, value);
      value = hn::IfThenElse(larger, x, value);
      index = hn::IfThenElse(hn::RebindMask(typename P::DI(), larger), place, index);
    }
    if constexpr (!kAverages) total = hn::Add(total, x);
  }

  HWY_INLINE void end_run() {
    total = hn::Add(total, value);
    value = hn::Zero(D());
  }
  HWY_INLINE V sum() const { return hn::Add(total, value); }

  /// If this is true, the maxima may be wrong, and the caller must compute them one by one.
  HWY_INLINE bool may_hold_nan() const {
    return !kAverages && !hn::AllFalse(D(), hn::IsNaN(total));
  }

  /// Writes a whole vector if `capacity` allows, even where only some of its lanes are results.
  HWY_INLINE void store(const PoolingJob& job, int64_t at, int64_t capacity, V divisor) const {
    P::store(kAverages ? hn::Div(sum(), divisor) : value, static_cast<T*>(job.values) + at,
             capacity);
    if constexpr (Kind == Pooling::MaxWithIndex) {
      const NarrowTag<int64_t> d;
      std::array<int64_t, P::kLanes> lanes;
      int64_t* const to = capacity >= P::kLanes ? job.indices + at : lanes.data();
      if constexpr (sizeof(typename P::Index) == sizeof(int64_t)) {
        hn::StoreU(index, d, to);
      } else {
        hn::StoreU(hn::PromoteLowerTo(d, index), d, to);
        hn::StoreU(hn::PromoteUpperTo(d, index), d, to + hn::Lanes(d));
      }
      if (capacity < P::kLanes) P::store_first(job.indices + at, to, capacity * 8);
    }
  }
};

/// One result, element by element. `plane` is the first pixel's element of the result's channel.
/// The index is that of the first maximum, or of the last NaN.
template <class T, Pooling Kind>
HWY_NOINLINE void pool_elements(const PoolingJob& job, const T* plane, const Extent& ys,
                                const Extent& xs, int64_t at) {
  using Wide = Pixels<T>::Wide;
  const int64_t width = job.columns.from;
  Wide value = Kind == Pooling::Average ? 0 : -std::numeric_limits<Wide>::infinity();
  Wide total = 0;
  int64_t index = (ys.begin * width) + xs.begin;
  int64_t left = job.run;
  for (int64_t y = ys.begin; y < ys.end; y += job.rows.dilation) {
    for (int64_t x = xs.begin; x < xs.end; x += job.columns.dilation) {
      const int64_t place = (y * width) + x;
      const auto element = static_cast<Wide>(plane[place * job.channels]);
      if constexpr (Kind == Pooling::Average) {
        value += element;
        if (--left > 0) continue;
        total += std::exchange(value, Wide{0});
        left = job.run;
      } else if (HWY_UNLIKELY(std::isnan(element))) {
        value = element;
        index = place;
      } else {
        // Arithmetic, since a branch here would often be guessed wrong.
        index += (place - index) * (element > value ? 1 : 0);
        value = element > value ? element : value;
      }
    }
  }
  if (Kind == Pooling::Average) value = (total + value) / static_cast<Wide>(job.divisor_of(ys, xs));
  static_cast<T*>(job.values)[at] = static_cast<T>(value);
  if (Kind == Pooling::MaxWithIndex) job.indices[at] = index;
}

/// One result of an image with one channel, by vectors along the window's rows if they are long.
template <class T, Pooling Kind>
HWY_INLINE void pool_window(const PoolingJob& job, const T* plane, const Extent& ys,
                            const Extent& xs, int64_t at) {
  using P = Pixels<T>;
  using State = Pooled<T, Kind>;
  using Index = P::Index;
  const typename P::D d;
  const typename P::DI di;
  const int64_t width = job.columns.from;
  // Whole rows are one run in memory.
  const bool whole_rows = xs.end - xs.begin == width && job.rows.dilation == 1;
  const int64_t length = whole_rows ? (ys.end - ys.begin) * width : xs.end - xs.begin;
  if (length < P::kLanes || job.columns.dilation > 1 || ys.begin >= ys.end || !job.fits_lanes) {
    return pool_elements<T, Kind>(job, plane, ys, xs, at);
  }
  const auto places = [&](int64_t first)
                          HWY_ATTR { return hn::Iota(di, static_cast<Index>(first)); };
  State state = State::starting_at(hn::Set(di, static_cast<Index>((ys.begin * width) + xs.begin)));
  const auto seen = hn::FirstN(d, static_cast<size_t>(-length & (P::kLanes - 1)));
  int64_t left = job.run;
  const auto take = [&](P::V x, int64_t place) HWY_ATTR {
    state.take(x, places(place));
    if (!State::kAverages || --left > 0) return;
    state.end_run();
    left = job.run;
  };
  for (int64_t y = ys.begin; y < (whole_rows ? ys.begin + 1 : ys.end); y += job.rows.dilation) {
    const int64_t first = (y * width) + xs.begin;
    const int64_t last = first + length - P::kLanes;
    for (int64_t place = first; place < last; place += P::kLanes)
      take(P::load(plane + place), place);
    take(hn::IfThenElse(seen, State::neutral(), P::load(plane + last)), last);
  }
  if (state.may_hold_nan()) return pool_elements<T, Kind>(job, plane, ys, xs, at);
  T& result = static_cast<T*>(job.values)[at];
  if constexpr (Kind == Pooling::Average) {
    const auto divisor = static_cast<P::Wide>(job.divisor_of(ys, xs));
    result = static_cast<T>(hn::ReduceSum(d, state.sum()) / divisor);
  } else if constexpr (Kind == Pooling::Max) {
    result = static_cast<T>(hn::ReduceMax(d, state.value));
  } else {
    const auto holds = hn::RebindMask(di, hn::Eq(state.value, hn::MaxOfLanes(d, state.value)));
    const auto never = hn::Set(di, std::numeric_limits<Index>::max());
    job.indices[at] = hn::ReduceMin(di, hn::IfThenElse(holds, state.index, never));
    result = plane[job.indices[at]];
  }
}

}  // namespace opmux::simd::HWY_NAMESPACE::movement
HWY_AFTER_NAMESPACE();

#endif
