// The plan for long signals, for few, and for lengths with a large prime factor: whole vectors work
// on one signal at a time.
#if defined(OPMUX_SIMD_FFT_SIGNAL_PLAN) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_FFT_SIGNAL_PLAN
#undef OPMUX_SIMD_FFT_SIGNAL_PLAN
#else
#define OPMUX_SIMD_FFT_SIGNAL_PLAN
#endif

#include <hwy/aligned_allocator.h>

#include "common/workspace.hpp"
#include "fft/four_step-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::fft {

/// Calls `body(tag, k)` for whole vectors, and then single lanes, that cover [first, first +
/// count).
template <class T, class Body>
void for_each_frequency(SignalThreads threads, int64_t first, int64_t count, const Body& body) {
  threads.split(count, [&](int64_t, int64_t begin, int64_t end) HWY_ATTR HWY_FLATTEN {
    const Body local = body;
    int64_t k = first + begin;
    for (; k + kLanes<T> <= first + end; k += kLanes<T>) local(Tag<T>(), k);
    for (; k < first + end; ++k) local(hn::CappedTag<T, 1>(), k);
  });
}

template <class D>
HWY_INLINE Point<D> reversed(Point<D> point) {
  return {hn::Reverse(D(), point.re), hn::Reverse(D(), point.im)};
}

/// Where the vector starts whose last lane is the complex number at `index`.
template <class D, class T>
HWY_INLINE T* ending_at(D d, T* numbers, int64_t index) {
  return numbers + (2 * (index + 1 - static_cast<int64_t>(hn::Lanes(d))));
}

/// One signal, whose elements have `parts` numbers each.
template <class T>
struct Elements {
  T* first;
  int64_t stride;
  int64_t parts;
};

/// Adds an imaginary part of zero, or drops one, where only one side is complex.
template <class T>
HWY_NOINLINE void copy_signal(Elements<T> to, Elements<T> from, int64_t count) {
  const Tag<T> d;
  int64_t k = 0;
  if (to.stride == 1 && from.stride == 1) {
    if (to.parts == from.parts) {
      std::copy_n(from.first, count * to.parts, to.first);
      return;
    }
    for (; k + kLanes<T> <= count; k += kLanes<T>) {
      if (to.parts == 2) {
        hn::StoreInterleaved2(hn::LoadU(d, from.first + k), hn::Zero(d), d, to.first + (2 * k));
      } else {
        hn::StoreU(load_complex(d, from.first + (2 * k)).re, d, to.first + k);
      }
    }
  }
  for (; k < count; ++k) {
    const T* const source = from.first + (k * from.stride * from.parts);
    T* const target = to.first + (k * to.stride * to.parts);
    target[0] = source[0];
    if (to.parts == 2) target[1] = from.parts == 2 ? source[1] : 0;
  }
}

template <class T>
class SignalPlan final : public Plan {
 public:
  SignalPlan(const Call& call, Transform transform)
      : transform_(transform),
        four_step_(is_smooth(transform.points())
                       ? transform.points()
                       : convolution_length((2 * transform.points()) - 1)),
        unpacking_(transform) {
    if (four_step_.points() != transform.points()) make_chirp(call);
  }

  int64_t bytes() const override {
    return four_step_.bytes() + bytes_of(unpacking_.twiddles(), chirp_, filter_);
  }

  void run(const Call& call, const Batch& batch) const override {
    const int64_t signals = batch.runs.count() * batch.run_size;
    // Threads share a signal only where whole signals would leave some of them idle.
    const bool is_balanced =
        signals % call.threads() == 0 || signals >= int64_t{4} * call.threads();
    const SignalThreads threads{call, is_balanced ? 1 : threads_for_one(call)};
    const int64_t grain = threads.count > 1 ? signals : grain_for(4 * four_step_.points());
    const int64_t from_parts = transform_.reads_reals() ? 1 : 2;
    const int64_t to_parts = transform_.writes_reals() ? 1 : 2;
    // A real signal of odd length is widened to a complex one.
    const bool widens = transform_.is_real() && !transform_.is_packed();
    const bool copies = widens || batch.from.stride != 1 || batch.to.stride != 1;
    const T scale = static_cast<T>(batch.scale);
    call.parallel_for(signals, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
      Workspace workspace(call);
      T* const scratch =
          workspace.take<T>(std::ssize(filter_) + four_step_.scratch_size(threads.count));
      T* const copy = workspace.take<T>(copies ? 2 * (transform_.length + 1) : 0);
      for (int64_t signal = begin; signal < end; ++signal) {
        const auto [from_run, to_run] = batch.runs.offsets_at(signal / batch.run_size);
        const int64_t index = signal % batch.run_size;
        T* const from = batch.from.start<T>(from_run, index, from_parts);
        T* const to = batch.to.start<T>(to_run, index, to_parts);
        if (!copies) {
          transform(threads, from, to, scale, scratch);
          continue;
        }
        copy_signal<T>({copy, 1, widens ? 2 : from_parts}, {from, batch.from.stride, from_parts},
                       transform_.input_size());
        transform(threads, copy, copy, scale, scratch);
        copy_signal<T>({to, batch.to.stride, to_parts}, {copy, 1, widens ? 2 : to_parts},
                       transform_.output_size());
      }
    });
  }

 private:
  /// Fewer points than this do not pay for a thread.
  static constexpr int64_t kPointsPerThread = 8192;

  int64_t threads_for_one(const Call& call) const {
    return std::clamp<int64_t>(four_step_.points() / kPointsPerThread, 1, call.threads());
  }

  /// Bluestein's algorithm: as 2 j k is j^2 + k^2 - (k - j)^2, a transform of any length is a
  /// convolution with a chirp, which may be padded to a smooth length.
  void make_chirp(const Call& call) {
    const int64_t points = transform_.points();
    const int64_t padded = four_step_.points();
    chirp_.resize(static_cast<size_t>(2 * points));
    filter_.resize(static_cast<size_t>(2 * padded));
    auto* const chirp = reinterpret_cast<std::complex<T>*>(chirp_.data());
    auto* const filter = reinterpret_cast<std::complex<T>*>(filter_.data());
    int64_t square = 0;
    for (int64_t k = 0; k < points; ++k) {
      const std::complex<T> root(unit_root(square, 2 * points));
      chirp[k] = transform_.is_inverse() ? std::conj(root) : root;
      filter[k] = filter[k == 0 ? 0 : padded - k] = std::conj(chirp[k]);
      square = (square + (2 * k) + 1) % (2 * points);
    }
    // The host's scratch would stay in a model's arena, although only the first run makes a plan.
    const SignalThreads threads{call, threads_for_one(call)};
    const auto scratch =
        hwy::AllocateAligned<T>(static_cast<size_t>(four_step_.scratch_size(threads.count)));
    if (!scratch) throw std::bad_alloc();
    four_step_.run(threads, filter_.data(), filter_.data(), false, T{1} / static_cast<T>(padded),
                   scratch.get());
  }

  /// `from` may be `to`, and is otherwise only read.
  void transform(SignalThreads threads, T* from, T* to, T scale, T* scratch) const {
    if (transform_.writes_reals()) {
      transform_.is_packed() ? unpack(threads, from, to) : mirror(threads, to);
      from = to;
    }
    if (chirp_.empty()) {
      four_step_.run(threads, from, to, transform_.is_inverse(), scale, scratch);
    } else {
      convolve(threads, from, to, scale, scratch);
    }
    if (!transform_.reads_reals()) return;
    if (transform_.is_packed()) unpack(threads, to, to);
    // A convolution leaves a rounding error here.
    to[1] = 0;
    if (transform_.kind == Kind::RealToWhole) mirror(threads, to);
  }

  void convolve(SignalThreads threads, const T* from, T* to, T scale, T* scratch) const {
    T* const padded = scratch;
    scratch += filter_.size();
    multiply(threads, from, chirp_, padded);
    std::fill(padded + chirp_.size(), padded + filter_.size(), T{0});
    four_step_.run(threads, padded, padded, false, 1, scratch);
    multiply(threads, padded, filter_, padded);
    four_step_.run(threads, padded, padded, true, scale, scratch);
    multiply(threads, padded, chirp_, to);
  }

  HWY_NOINLINE static void multiply(SignalThreads threads, const T* from,
                                    const std::vector<T>& table, T* to) {
    for_each_frequency<T>(
        threads, 0, std::ssize(table) / 2, [=, factors = table.data()](auto d, int64_t k) HWY_ATTR {
          store_complex(load_complex(d, from + (2 * k)) * load_complex(d, factors + (2 * k)),
                        to + (2 * k));
        });
  }

  HWY_NOINLINE void unpack(SignalThreads threads, const T* from, T* to) const {
    const int64_t points = transform_.points();
    const T first = from[0];
    const T second = from[transform_.is_inverse() ? 2 * points : 1];
    to[0] = first + second;
    to[transform_.is_inverse() ? 1 : 2 * points] = first - second;
    if (!transform_.is_inverse()) to[(2 * points) + 1] = 0;
    const auto* const twiddles = reinterpret_cast<const T*>(unpacking_.twiddles().data());
    for_each_frequency<T>(threads, 1, points / 2, [=, this](auto d, int64_t k) HWY_ATTR {
      auto low = load_complex(d, from + (2 * k));
      auto high = reversed(load_complex(d, ending_at(d, from, points - k)));
      unpacking_.apply(low, high, load_complex(d, twiddles + (2 * k)));
      store_complex(reversed(high), ending_at(d, to, points - k));
      store_complex(low, to + (2 * k));
    });
  }

  HWY_NOINLINE void mirror(SignalThreads threads, T* spectrum) const {
    const int64_t length = transform_.length;
    spectrum[1] = 0;
    for_each_frequency<T>(threads, 1, (length - 1) / 2, [=](auto d, int64_t k) HWY_ATTR {
      store_complex(reversed(conjugate(load_complex(d, spectrum + (2 * k)))),
                    ending_at(d, spectrum, length - k));
    });
  }

  Transform transform_;
  FourStep<T> four_step_;
  Unpacking<T> unpacking_;
  /// These two hold complex numbers, and are empty for a smooth length.
  std::vector<T> chirp_;
  std::vector<T> filter_;  ///< the spectrum of the chirp's conjugate, over the padded length
};

}  // namespace opmux::simd::HWY_NAMESPACE::fft
HWY_AFTER_NAMESPACE();

#endif
