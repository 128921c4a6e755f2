// Means and sums of squared deviations, for variances and norms.
#if defined(OPMUX_SIMD_REDUCTIONS_MOMENTS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_REDUCTIONS_MOMENTS
#undef OPMUX_SIMD_REDUCTIONS_MOMENTS
#else
#define OPMUX_SIMD_REDUCTIONS_MOMENTS
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/loops-inl.hpp"
#include "reductions/reducer.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

template <size_t Count, class T>
HWY_INLINE void prefetch_vectors(const T* from) {
  constexpr size_t kElements = Count * hn::MaxLanes(hn::ScalableTag<T>());
  HWY_UNROLL(4)
  for (size_t i = 0; i < kElements; i += 64 / sizeof(T)) hwy::Prefetch(from + i);
}

// Deviations are taken from a guess at the mean, and then corrected. That needs one pass, and
// loses nothing while the guess is within the spread of the data.

struct Moments {
  double mean;
  double squares;
};

/// For a row whose squares overflow T, or that holds an infinity or a NaN.
template <class T>
HWY_NOINLINE Moments moments_in_double(const T* x, int64_t length) {
  Moments result{0, 0};
  for (int64_t i = 0; i < length; ++i) result.mean += x[i];
  result.mean /= static_cast<double>(length);
  for (int64_t i = 0; i < length; ++i)
    result.squares += (x[i] - result.mean) * (x[i] - result.mean);
  return result;
}

/// The sums of the deviations from `guess` and of their squares. It prefetches as many elements
/// from `next`.
template <class T>
HWY_INLINE std::array<T, 2> sum_deviations(const T* x, int64_t length, T guess, const T* next) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto centre = hn::Set(d, guess);
  auto sum = hn::Zero(d);
  auto squares = sum;
  auto more_squares = sum;
  for (; length >= 4 * lanes; length -= 4 * lanes, x += 4 * lanes, next += 4 * lanes) {
    prefetch_vectors<4>(next);
    const auto a = hn::Sub(hn::LoadU(d, x), centre);
    const auto b = hn::Sub(hn::LoadU(d, x + lanes), centre);
    const auto c = hn::Sub(hn::LoadU(d, x + (2 * lanes)), centre);
    const auto e = hn::Sub(hn::LoadU(d, x + (3 * lanes)), centre);
    sum = hn::Add(sum, hn::Add(hn::Add(a, b), hn::Add(c, e)));
    squares = hn::Add(squares, hn::MulAdd(a, a, hn::Mul(b, b)));
    more_squares = hn::Add(more_squares, hn::MulAdd(c, c, hn::Mul(e, e)));
  }
  for_each_span(d, length, [&](auto span) HWY_ATTR {
    const auto a = hn::Sub(span.load_or(centre, d, x), centre);
    sum = hn::Add(sum, a);
    squares = hn::MulAdd(a, a, squares);
  });
  return {hn::ReduceSum(d, sum), hn::ReduceSum(d, hn::Add(squares, more_squares))};
}

/// The moments of each row. It also prefetches the rows at `next`, which have the same pitch.
template <class T>
HWY_NOINLINE void moments_with_prefetch(DenseRows x, int64_t count, int64_t length, Partials out,
                                        const T* next) {
  const hn::ScalableTag<T> d;
  const size_t sample = std::min(hn::Lanes(d), static_cast<size_t>(length));
  const T per_sample = 1 / static_cast<T>(sample);
  const double per_element = 1 / static_cast<double>(length);
  for (int64_t i = 0; i < count; ++i) {
    const T* row = x.row<T>(i);
    T guess = hn::ReduceSum(d, hn::LoadN(d, row, sample)) * per_sample;
    Moments moments{};
    for (int attempt = 0; attempt < 2; ++attempt) {
      const auto [sum, squares] = sum_deviations(row, length, guess, next + (i * x.pitch));
      if (HWY_UNLIKELY(!std::isfinite(squares))) {
        moments = moments_in_double(row, length);
        break;
      }
      const double miss = sum * per_element;
      moments = {guess + miss, std::max(squares - (sum * miss), 0.0)};
      if (HWY_LIKELY(2 * moments.squares >= squares)) break;
      guess = static_cast<T>(moments.mean);
    }
    static_cast<double*>(out.first)[i] = moments.mean;
    static_cast<double*>(out.second)[i] = moments.squares;
  }
}

template <class T>
void moments_of_rows(DenseRows x, int64_t count, int64_t length, Partials out) {
  moments_with_prefetch(x, count, length, out, x.row<T>(0));
}

/// A tile of doubles has at most four times this many rows, so that the mean of the first ones is
/// close enough. Floats are summed in double, which is precise enough for any guess.
inline constexpr int64_t kRowsPerGuess = 32;

template <class T>
void moments_of_columns(const InputTile& tile, Partials out) {
  const hn::ScalableTag<double> d;
  const hn::Rebind<T, decltype(d)> stored;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t width = tile.width;
  auto* const sums = static_cast<double*>(out.first);
  auto* const squares = static_cast<double*>(out.second);
  HWY_ALIGN std::array<double, kTileBytes / sizeof(T)> guess_storage;
  double* const guesses = guess_storage.data();
  const auto load = [&](auto span, const T* row) HWY_ATTR {
    if constexpr (sizeof(T) == 4) {
      return hn::PromoteTo(d, span.load(stored, row));
    } else {
      return span.load(stored, row);
    }
  };
  const T* const top = tile.read(0, 1).row<T>(0);
  for_each_span(d, width,
                [&](auto span) HWY_ATTR { hn::Store(load(span, top), d, guesses + span.start); });
  // Each pass leaves the means of its rows as the next one's guesses.
  int64_t height = sizeof(T) == 4 ? tile.height : std::min(tile.height, kRowsPerGuess);
  for (int pass = sizeof(T) == 4 ? 1 : 0; pass < 2; ++pass, height = tile.height) {
    for (int64_t i = 0; i < width; i += lanes) {
      hn::StoreU(hn::Zero(d), d, sums + i);
      hn::StoreU(hn::Zero(d), d, squares + i);
    }
    for (int64_t row = 0; row < height; row += kRowsPerRead) {
      const int64_t count = std::min(kRowsPerRead, height - row);
      const DenseRows x = tile.read(row, count);
      for_each_span(d, width, [&](auto span) HWY_ATTR {
        const auto guess = hn::Load(d, guesses + span.start);
        auto sum = hn::LoadU(d, sums + span.start);
        auto square = hn::LoadU(d, squares + span.start);
        const auto include = [&](int64_t i) HWY_ATTR {
          const auto deviation = hn::Sub(load(span, x.row<T>(i)), guess);
          sum = hn::Add(sum, deviation);
          square = hn::MulAdd(deviation, deviation, square);
        };
        include(0);
        if (count > 1) include(1);
        if (count > 2) include(2);
        if (count > 3) include(3);
        hn::StoreU(sum, d, sums + span.start);
        hn::StoreU(square, d, squares + span.start);
      });
    }
    const auto per_row = hn::Set(d, 1 / static_cast<double>(height));
    for (int64_t i = 0; i < width; i += lanes) {
      const auto sum = hn::LoadU(d, sums + i);
      const auto miss = hn::Mul(sum, per_row);
      const auto mean = hn::Add(hn::Load(d, guesses + i), miss);
      const auto rest = hn::NegMulAdd(sum, miss, hn::LoadU(d, squares + i));
      hn::Store(mean, d, guesses + i);
      hn::StoreU(mean, d, sums + i);
      hn::StoreU(hn::IfThenZeroElse(hn::Lt(rest, hn::Zero(d)), rest), d, squares + i);
    }
  }
}

inline void merge_moments(Partials into, Partials other, int64_t count, double share,
                          double length) {
  const hn::ScalableTag<double> d;
  auto* const means = static_cast<double*>(into.first);
  auto* const squares = static_cast<double*>(into.second);
  for_each_span(d, count, [&](auto span) HWY_ATTR {
    const auto mean = span.load(d, means);
    const auto gap = hn::Sub(span.load(d, static_cast<const double*>(other.first)), mean);
    const auto shift = hn::Mul(gap, hn::Set(d, share));
    const auto within =
        hn::Add(span.load(d, squares), span.load(d, static_cast<const double*>(other.second)));
    span.store(hn::Add(mean, shift), d, means);
    span.store(hn::MulAdd(hn::Mul(shift, hn::Set(d, length)), gap, within), d, squares);
  });
}

template <class T>
inline constexpr Reducer kMoments{kDTypeOf<T>,
                                  DType::Float64,
                                  Reducer::Second::Squares,
                                  sizeof(T) == 4 ? 4096 : 4 * kRowsPerGuess,
                                  moments_of_rows<T>,
                                  moments_of_columns<T>,
                                  merge_moments,
                                  convert};

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
