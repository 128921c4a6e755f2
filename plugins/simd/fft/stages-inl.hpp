// The forward transform of a block, in place: mixed radices, by decimation in time.
#if defined(OPMUX_SIMD_FFT_STAGES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_FFT_STAGES
#undef OPMUX_SIMD_FFT_STAGES
#else
#define OPMUX_SIMD_FFT_STAGES
#endif

#include <array>
#include <numbers>

#include "fft/points-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::fft {

/// Joins transforms of `span` points, `radix` at a time.
template <class T>
struct Stage {
  void (*run)(const Stage& stage, T* block, int64_t points);
  int64_t radix;
  int64_t span;
  /// radix - 1 for each butterfly but the first, which needs none.
  std::vector<std::complex<T>> twiddles;
  /// For an odd radix, the root of j * k, for both from 1 to radix / 2.
  std::vector<std::complex<T>> roots;
};

template <class D>
HWY_INLINE std::array<Point<D>, 4> transform4(Point<D> x0, Point<D> x1, Point<D> x2, Point<D> x3) {
  return {(x0 + x2) + (x1 + x3), minus_i(x0 - x2, x1 - x3), (x0 + x2) - (x1 + x3),
          plus_i(x0 - x2, x1 - x3)};
}

/// The inputs j and radix - j share a cosine, and so do the outputs, which quarters the products.
/// A `Radix` of 0 stands for any prime.
template <int64_t Radix, class T, class Input>
HWY_INLINE void odd_butterfly(const Input& input, T* at, int64_t step, int64_t radix,
                              const std::complex<T>* root) {
  const Tag<T> d;
  const auto half = static_cast<size_t>(radix / 2);
  std::array<Point<Tag<T>>, (Radix == 0 ? kLargestRadix : Radix) / 2> sums;
  decltype(sums) differences;
  const auto first = input(0);
  auto total = first;
  HWY_UNROLL(3)
  for (size_t j = 0; j < half; ++j) {
    const auto low = input(static_cast<int64_t>(j) + 1);
    const auto high = input(radix - 1 - static_cast<int64_t>(j));
    sums[j] = low + high;
    differences[j] = low - high;
    total = total + sums[j];
  }
  store_point(total, at);
  HWY_UNROLL(3)
  for (int64_t k = 1; k <= radix / 2; ++k, root += half) {
    auto cosines = add_scaled(first, sums[0], hn::Set(d, root[0].real()));
    auto sines = scaled(differences[0], hn::Set(d, root[0].imag()));
    HWY_UNROLL(2)
    for (size_t j = 1; j < half; ++j) {
      cosines = add_scaled(cosines, sums[j], hn::Set(d, root[j].real()));
      sines = add_scaled(sines, differences[j], hn::Set(d, root[j].imag()));
    }
    store_point(plus_i(cosines, sines), at + (k * step));
    store_point(minus_i(cosines, sines), at + ((radix - k) * step));
  }
}

/// Transforms the points that `input` gives, and stores them `step` apart.
template <int64_t Radix, class T, class Input>
HWY_INLINE void butterfly(const Input& input, T* at, int64_t step, int64_t radix,
                          const std::complex<T>* roots) {
  const auto store_pair = [&](int64_t k, auto low, auto high) HWY_ATTR {
    store_point(low, at + (k * step));
    store_point(high, at + ((k + (Radix / 2)) * step));
  };
  if constexpr (Radix == 2) {
    const auto x0 = input(0);
    const auto x1 = input(1);
    store_pair(0, x0 + x1, x0 - x1);
  } else if constexpr (Radix == 4) {
    const auto y = transform4(input(0), input(1), input(2), input(3));
    store_pair(0, y[0], y[2]);
    store_pair(1, y[1], y[3]);
  } else if constexpr (Radix == 8) {
    const auto even = transform4(input(0), input(2), input(4), input(6));
    const auto odd = transform4(input(1), input(3), input(5), input(7));
    const auto half_root = hn::Set(Tag<T>(), std::numbers::sqrt2_v<T> / 2);
    const auto odd1 = scaled(minus_i(odd[1], odd[1]), half_root);
    const auto odd3 = scaled(plus_i(odd[3], odd[3]), half_root);
    store_pair(0, even[0] + odd[0], even[0] - odd[0]);
    store_pair(1, even[1] + odd1, even[1] - odd1);
    store_pair(2, minus_i(even[2], odd[2]), plus_i(even[2], odd[2]));
    store_pair(3, even[3] - odd3, even[3] + odd3);
  } else {
    odd_butterfly<Radix>(input, at, step, radix, roots);
  }
}

template <int64_t Radix, class T>
HWY_FLATTEN void run_stage(const Stage<T>& stage, T* block, int64_t points) {
  const int64_t radix = Radix == 0 ? stage.radix : Radix;
  const int64_t step = stage.span * kPoint<T>;
  const std::complex<T>* const roots = stage.roots.data();
  const std::complex<T>* const twiddles = stage.twiddles.data();
  for (T* group = block; group < block + (points * kPoint<T>); group += radix * step) {
    T* at = group;
    const auto plain = [&](int64_t j) HWY_ATTR { return load_point(at + (j * step)); };
    butterfly<Radix>(plain, at, step, radix, roots);
    const std::complex<T>* twiddle = twiddles;
    const auto twiddled = [&](int64_t j) HWY_ATTR {
      return j == 0 ? plain(0) : plain(j) * broadcast(twiddle[j - 1]);
    };
    for (at += kPoint<T>; at < group + step; at += kPoint<T>, twiddle += radix - 1)
      butterfly<Radix>(twiddled, at, step, radix, roots);
  }
}

template <class T>
class BlockTransform {
 public:
  /// `points` is smooth.
  HWY_NOINLINE explicit BlockTransform(int64_t points) : points_(points) {
    int64_t span = 1;
    for (const int64_t radix : radices_of(points)) {
      Stage<T>& stage = stages_.emplace_back(function_for(radix), radix, span);
      for (int64_t k = 1; k < span; ++k) {
        for (int64_t j = 1; j < radix; ++j)
          stage.twiddles.emplace_back(unit_root(j * k, radix * span));
      }
      for (int64_t k = 1; radix % 2 == 1 && k <= radix / 2; ++k) {
        for (int64_t j = 1; j <= radix / 2; ++j) stage.roots.emplace_back(unit_root(j * k, radix));
      }
      span *= radix;
    }
  }

  /// Where in the block the signal's point `index` must be put: at its digits, reversed. An index
  /// past the end stays where it is.
  int64_t input_position(int64_t index) const {
    if (index >= points_) return index;
    int64_t position = 0;
    for (size_t stage = stages_.size(); stage-- > 0; index /= stages_[stage].radix)
      position += index % stages_[stage].radix * stages_[stage].span;
    return position;
  }

  /// The spectrum is in its natural order.
  void operator()(T* block) const { run(block, points_, stages_.size()); }

 private:
  /// So many points fill half of the first-level cache.
  static constexpr int64_t kCachedPoints = 256;

  static auto function_for(int64_t radix) {
    switch (radix) {
      case 2:
        return &run_stage<2, T>;
      case 3:
        return &run_stage<3, T>;
      case 4:
        return &run_stage<4, T>;
      case 5:
        return &run_stage<5, T>;
      case 7:
        return &run_stage<7, T>;
      case 8:
        return &run_stage<8, T>;
      default:
        return &run_stage<0, T>;
    }
  }

  /// A long transform finishes each of its parts while that is in the cache.
  HWY_NOINLINE void run(T* block, int64_t points, size_t stages) const {
    size_t next = 0;
    if (points > kCachedPoints) {
      next = stages - 1;
      const int64_t span = stages_[next].span;
      for (int64_t start = 0; start < points; start += span)
        run(block + (start * kPoint<T>), span, next);
    }
    for (; next < stages; ++next) stages_[next].run(stages_[next], block, points);
  }

  int64_t points_;
  std::vector<Stage<T>> stages_;
};

}  // namespace opmux::simd::HWY_NAMESPACE::fft
HWY_AFTER_NAMESPACE();

#endif
