// Pooling of images with one channel, several windows at a time.
#if defined(OPMUX_SIMD_IMAGES_POOLING_ROWS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_IMAGES_POOLING_ROWS
#undef OPMUX_SIMD_IMAGES_POOLING_ROWS
#else
#define OPMUX_SIMD_IMAGES_POOLING_ROWS
#endif

#include "images/pooling-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::movement {

/// Each lane has a window of its own, next to the others in a row. A vector may reach into the
/// neighbouring rows, where its lanes are masked. A `Kernel` of 0 leaves that and `Stride` open.
template <class T, Pooling Kind, int64_t Kernel, int64_t Stride>
class RowOfWindows {
 public:
  static HWY_FLATTEN void pool(const PoolingJob& shared, int64_t first, int64_t count) {
    // A local copy, so that the compiler knows that the stores do not change it.
    const PoolingJob job = shared;
    const RowOfWindows windows(job);
    const int64_t area = job.rows.from * job.columns.from;
    const int64_t end = (first + count) * job.columns.to;
    const int64_t last = std::max<int64_t>(job.columns.to - kLanes, 0);
    int64_t plane = first / job.rows.to * area;
    int64_t at = first * job.columns.to;
    for (int64_t y = first % job.rows.to; at < end; y = 0, plane += area) {
      for (; y < job.rows.to && at < end; ++y, at += job.columns.to) {
        const Extent ys = job.rows.at(y);
        for (int64_t next = 0; next < job.columns.to; next += kLanes) {
          const int64_t x = std::min(next, last);
          if (HWY_LIKELY(windows.try_vector(job, plane, ys, x, at + x, end))) continue;
          pool_lanes(shared, plane, y, x, at + x);
        }
      }
    }
  }

 private:
  using P = Pixels<T>;
  using State = Pooled<T, Kind>;
  using D = P::D;
  using DI = P::DI;
  using V = P::V;
  using VI = State::VI;
  static constexpr int64_t kLanes = P::kLanes;

  HWY_INLINE explicit RowOfWindows(const PoolingJob& job) {
    const int64_t stride = stride_of(job);
    for (size_t lane = 0; lane < offsets_.size(); ++lane) {
      const size_t window = stride == 2 ? (lane / 2) + (lane % 2 * kLanes / 2) : lane;
      offsets_[lane] = static_cast<P::Index>(static_cast<int64_t>(window) * stride);
      lanes_[window] = static_cast<P::Index>(lane);
    }
  }

  static HWY_INLINE int64_t stride_of(const PoolingJob& job) {
    return Kernel != 0 ? Stride : job.columns.stride;
  }
  static HWY_INLINE VI all(int64_t value) { return hn::Set(DI(), static_cast<P::Index>(value)); }

  static HWY_NOINLINE void pool_lanes(const PoolingJob& job, int64_t plane, int64_t y, int64_t x,
                                      int64_t at) {
    for (int64_t i = 0; i < std::min(kLanes, job.columns.to); ++i) {
      pool_elements<T, Kind>(job, static_cast<const T*>(job.input) + plane, job.rows.at(y),
                             job.columns.at(x + i), at + i);
    }
  }

  /// Every second element takes only a blend, if the lanes are put in order once at the end.
  HWY_INLINE V load(const T* from, int64_t stride) const {
    if (stride == 1) return P::load(from);
    if (stride == 2) return hn::OddEven(P::load(from + kLanes - 1), P::load(from));
    return P::gather(from, offsets_.data());
  }

  static HWY_INLINE V counted_columns(const WindowAxis& axis, VI starts) {
    const int64_t margin = axis.counts_padding ? axis.padding : 0;
    const VI stops = hn::Min(hn::Add(starts, all(axis.kernel)), all(axis.from + margin));
    return hn::ConvertTo(D(), hn::Sub(stops, hn::Max(starts, all(-margin))));
  }

  static HWY_INLINE VI first_columns(VI starts, int64_t dilation) {
    // Not ZeroIfNegative: for integers on AVX2, Highway 1.4 applies that to each byte.
    if (dilation == 1) return hn::Max(starts, all(0));
    while (!hn::AllFalse(DI(), hn::IsNegative(starts))) {
      starts = hn::Add(starts, hn::IfThenElseZero(hn::IsNegative(starts), all(dilation)));
    }
    return starts;
  }

  /// Returns false where it would read outside the tensor, or may have met a NaN.
  HWY_INLINE bool try_vector(const PoolingJob& job, int64_t plane, const Extent& ys, int64_t x,
                             int64_t at, int64_t end) const {
    const int64_t stride = stride_of(job);
    const int64_t dilation = Kernel != 0 ? 1 : job.columns.dilation;
    const int64_t span = Kernel != 0 ? Kernel : job.columns.span();
    const int64_t width = job.columns.from;
    const int64_t left = (x * stride) - job.columns.padding;
    const int64_t right = left + ((kLanes - 1) * stride) + span;
    const bool on_edge = left < 0 || right > width;
    if (on_edge && (plane + (ys.begin * width) + left < 0 ||
                    plane + ((ys.end - 1) * width) + right > job.input_size)) {
      return false;
    }
    const VI starts = hn::Add(all(left), hn::LoadU(DI(), offsets_.data()));
    // The index is kept relative to each window's start, where it is the same in all lanes.
    VI first = all(ys.begin * width);
    if (on_edge) first = hn::Add(first, hn::Sub(first_columns(starts, dilation), starts));
    State state = State::starting_at(first);
    int64_t run = job.run;
    const auto take_rows = [&](auto masks) HWY_ATTR {
      for (int64_t y = ys.begin; y < ys.end; y += job.rows.dilation) {
        const T* const row = static_cast<const T*>(job.input) + (plane + (y * width) + left);
        const VI row_place = all(y * width);
        const auto take = [&](int64_t dx) HWY_ATTR {
          V elements = load(row + dx, stride);
          if (masks) {
            const auto inside =
                hn::And(hn::Gt(starts, all(-1 - dx)), hn::Lt(starts, all(width - dx)));
            elements = hn::IfThenElse(hn::RebindMask(D(), inside), elements, State::neutral());
          }
          state.take(elements, hn::Add(row_place, all(dx)));
        };
        if constexpr (Kernel != 0) {
          HWY_UNROLL(3)
          for (int64_t dx = 0; dx < Kernel; ++dx) take(dx);
        } else {
          for (int64_t dx = 0; dx < span; dx += dilation) {
            take(dx);
            if (!State::kAverages || --run > 0) continue;
            state.end_run();
            run = job.run;
          }
        }
      }
    };
    if constexpr (Kernel != 0) {
      on_edge ? take_rows(std::true_type()) : take_rows(std::false_type());
    } else {
      take_rows(on_edge);
    }
    if (state.may_hold_nan()) return false;

    V divisor = hn::Set(D(), static_cast<P::Wide>(job.divisor_of(ys, {0, 0, span})));
    if (State::kAverages && on_edge && job.divisor == 0) {
      const VI in_order = hn::Add(all(left), hn::Mul(hn::Iota(DI(), 0), all(stride)));
      divisor = hn::Mul(hn::Set(D(), static_cast<P::Wide>(ys.counted)),
                        counted_columns(job.columns, in_order));
    }
    state.index = hn::Add(state.index, starts);
    if (State::kAverages) state.end_run();
    if (stride == 2) {
      V& result = State::kAverages ? state.total : state.value;
      result = hn::TableLookupLanes(result, hn::SetTableIndices(D(), lanes_.data()));
      state.index = hn::TableLookupLanes(state.index, hn::SetTableIndices(DI(), lanes_.data()));
    }
    // What spills past a short row is overwritten by the next.
    state.store(job, at, end - at, divisor);
    return true;
  }

  std::array<typename P::Index, kLanes> offsets_;  ///< of each lane's window from the first one
  std::array<typename P::Index, kLanes> lanes_;    ///< of each window
};

}  // namespace opmux::simd::HWY_NAMESPACE::movement
HWY_AFTER_NAMESPACE();

#endif
