// Softmax and its logarithm along one dim.
#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "common/workspace.hpp"
#include "reductions/long_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "common/widening-inl.hpp"
#include "math/exponentials-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

// A NaN that Max drops still reaches the sum of the weights, and from there every result.

constexpr int64_t kCost = 6;

/// Weights are this many times too large, so that none is subnormal before it is divided.
template <class T>
constexpr double kWeightOfZero = sizeof(T) == 4 ? 0x1p32 : 1;

/// kWeightOfZero * exp(x) for x <= 0. In float32 it is within 2 + |x| / 32 ULP, and as fast for the
/// -inf of a masked score.
template <class D, class V>
HWY_INLINE V weight_of(D d, V x) {
  if constexpr (sizeof(hn::TFromD<D>) == 8) {
    return exp(d, x);
  } else {
    // Adding this leaves the biased exponent in the lowest bits.
    const V shifter = hn::Set(d, 0x1.8p23F + 127 + 32);
    const V shifted = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), shifter);
    const V n = hn::Sub(shifted, shifter);
#if HWY_NATIVE_FMA
    const V r = hn::NegMulAdd(n, hn::Set(d, std::numbers::ln2_v<float>), x);
#else
    // The head of log(2) is short enough for its product with n to be exact.
    constexpr float kHead = 0x1.6p-1F;
    const V r = hn::NegMulAdd(n, hn::Set(d, static_cast<float>(std::numbers::ln2 - kHead)),
                              hn::NegMulAdd(n, hn::Set(d, kHead), x));
#endif
    V fit = hn::MulAdd(r, hn::Set(d, 0.00829028338F), hn::Set(d, 0.0418980978F));
    fit = hn::MulAdd(fit, r, hn::Set(d, 0.166676372F));
    fit = hn::MulAdd(fit, r, hn::Set(d, 0.499991477F));
    fit = hn::MulAdd(fit, r, hn::Set(d, 0.999999702F));
    fit = hn::MulAdd(fit, r, hn::Set(d, 1.0F));
    const V power =
        hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted)));
    return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -105.0F)), hn::Mul(fit, power));
  }
}

template <class T>
HWY_INLINE T largest_in(const T* x, int64_t size) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto lowest = hn::Neg(hn::Inf(d));
  auto largest = lowest;
  for (; size >= 4 * lanes; size -= 4 * lanes, x += 4 * lanes) {
    const auto a = hn::Max(hn::LoadU(d, x), hn::LoadU(d, x + lanes));
    const auto b = hn::Max(hn::LoadU(d, x + (2 * lanes)), hn::LoadU(d, x + (3 * lanes)));
    largest = hn::Max(largest, hn::Max(a, b));
  }
  for_each_span(
      d, size, [&](auto span) HWY_ATTR { largest = hn::Max(largest, span.load_or(lowest, d, x)); });
  return hn::ReduceMax(d, largest);
}

/// Sums a row's weights, and unless `Log` writes them to `y`. This is bound by arithmetic, so it
/// also fetches what the other passes need: `y`, and the input `ahead` elements on.
template <bool Log, class T>
HWY_INLINE double weigh_row(const T* x, T* y, int64_t size, T largest, int64_t ahead) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto top = hn::Set(d, largest);
  const auto weigh = [&](auto span) HWY_ATTR {
    const auto weight = weight_of(d, hn::Sub(span.load_or(hn::Neg(hn::Inf(d)), d, x), top));
    if constexpr (!Log) span.store(weight, d, y);
    return weight;
  };
  double total = 0;
  while (size > 0) {
    // A running sum in T would drop the many small weights of a long row.
    int64_t left = std::min(size, 128 * lanes);
    size -= left;
    auto sum = hn::Zero(d);
    for (; left >= 4 * lanes; left -= 4 * lanes, x += 4 * lanes, y += 4 * lanes) {
      HWY_UNROLL(4)
      for (int64_t line = 0; line < 4 * lanes; line += 64 / sizeof(T)) {
        hwy::Prefetch(x + ahead + line);
        if constexpr (Log) hwy::Prefetch(y + line);
      }
      const auto at = [&](int64_t i)
                          HWY_ATTR { return weigh(Span<true>{i * lanes, hn::Lanes(d)}); };
      sum = hn::Add(sum, hn::Add(hn::Add(at(0), at(1)), hn::Add(at(2), at(3))));
    }
    for_each_span(d, left, [&](auto span) HWY_ATTR { sum = hn::Add(sum, weigh(span)); });
    total += hn::ReduceSum(d, sum);
  }
  return total;
}

/// What `finish_row` needs of the sum of a row's weights.
template <bool Log, class T>
HWY_INLINE T norm_of(double total) {
  return static_cast<T>(Log ? total / kWeightOfZero<T> : 1 / total);
}

/// With `Log`, `norm` is the logarithm of `norm_of`'s result.
template <bool Log, class T>
HWY_INLINE void finish_row(const T* x, T* y, int64_t size, T largest, T norm) {
  write_run(y, size, [=](auto d, int64_t at) HWY_ATTR {
    return Log ? hn::Sub(hn::Sub(hn::LoadU(d, x + at), hn::Set(d, largest)), hn::Set(d, norm))
               : hn::Mul(hn::LoadU(d, y + at), hn::Set(d, norm));
  });
}

/// Each pass goes over several short rows, whose chains of dependent instructions then overlap.
template <bool Log, class T>
HWY_FLATTEN void softmax_of_rows(const RowTile& tile) {
  constexpr int64_t kBatch = 32;
  const int64_t size = tile.size;
  const int64_t batch = std::clamp<int64_t>(1024 / size, 1, kBatch);
  std::array<T, kBatch> largest_storage;
  std::array<T, kBatch> norm_storage;
  T* const largest = largest_storage.data();
  T* const norms = norm_storage.data();
  for (int64_t first = 0; first < tile.count; first += batch) {
    const int64_t count = std::min(batch, tile.count - first);
    const T* x = static_cast<const T*>(tile.x) + (first * size);
    T* y = static_cast<T*>(tile.y) + (first * size);
    const int64_t ahead = first + (2 * batch) <= tile.count && size <= 32768 ? batch * size : 0;
    for (int64_t i = 0; i < count; ++i) largest[i] = largest_in(x + (i * size), size);
    for (int64_t i = 0; i < count; ++i) {
      const double total = weigh_row<Log>(x + (i * size), y + (i * size), size, largest[i], ahead);
      norms[i] = norm_of<Log, T>(total);
    }
    for (int64_t i = 0; Log && i < count; ++i) norms[i] = std::log(norms[i]);
    for (int64_t i = 0; i < count; ++i, x += size, y += size)
      finish_row<Log>(x, y, size, largest[i], norms[i]);
  }
}

/// The same three passes, each on all threads.
template <bool Log, class T>
void softmax_of_long_rows(const Call& call, const RowLayout& layout) {
  const LongRows rows(call, layout);
  const int64_t per_row = rows.pieces_per_row();
  Workspace workspace(call);
  auto* const of_pieces = workspace.take<double>(rows.pieces());
  T* const largest = workspace.take<T>(layout.outer);
  T* const norms = workspace.take<T>(layout.outer);
  rows.first_pass([&](const RowTile& piece) HWY_ATTR {
    of_pieces[piece.first] = largest_in(static_cast<const T*>(piece.x), piece.size);
  });
  for (int64_t row = 0; row < layout.outer; ++row) {
    const double* const first = of_pieces + (row * per_row);
    largest[row] = static_cast<T>(*std::max_element(first, first + per_row));
  }
  rows.middle_pass([&](const RowTile& piece) HWY_ATTR {
    of_pieces[piece.first] =
        weigh_row<Log>(static_cast<const T*>(piece.x), static_cast<T*>(piece.y), piece.size,
                       largest[rows.row_of(piece.first)], 0);
  });
  for (int64_t row = 0; row < layout.outer; ++row) {
    const double* const first = of_pieces + (row * per_row);
    const T norm = norm_of<Log, T>(std::accumulate(first, first + per_row, 0.0));
    norms[row] = Log ? std::log(norm) : norm;
  }
  rows.last_pass([&](const RowTile& piece) HWY_ATTR {
    const int64_t row = rows.row_of(piece.first);
    finish_row<Log>(static_cast<const T*>(piece.x), static_cast<T*>(piece.y), piece.size,
                    largest[row], norms[row]);
  });
}

template <bool Log, class T>
HWY_FLATTEN void softmax_of_columns(const RowTile& tile) {
  // Weights are summed in T over this many rows, and then in double.
  constexpr int64_t kRowsPerFlush = 16;
  const hn::ScalableTag<T> d;
  const hn::ScalableTag<double> wide;
  const hn::Rebind<T, decltype(wide)> narrow;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t width = tile.count;
  const int64_t size = tile.size;
  const int64_t pitch = tile.pitch;
  const int64_t padded = ceil_div(width, lanes) * lanes;
  const T* const x = static_cast<const T*>(tile.x);
  T* const y = static_cast<T*>(tile.y);
  HWY_ALIGN std::array<T, 2 * kMaxStridedRows> storage;
  HWY_ALIGN std::array<double, kMaxStridedRows> totals;
  T* const largest = storage.data();
  T* const sums = storage.data() + kMaxStridedRows;
  const auto for_rows = [&](int64_t begin, int64_t end, const auto& body) HWY_ATTR {
    for (int64_t row = begin * pitch; row < end * pitch; row += pitch) {
      for_each_span(d, width, [&](auto span) HWY_ATTR {
        body(span, row, hn::Load(d, largest + span.start), hn::Load(d, sums + span.start));
      });
    }
  };
  std::fill_n(largest, padded, -std::numeric_limits<T>::infinity());
  std::fill_n(sums, padded, T{0});
  std::fill_n(totals.begin(), padded, 0.0);
  for_rows(0, size, [&](auto span, int64_t row, auto top, auto /*sum*/) HWY_ATTR {
    hn::Store(hn::Max(top, span.load(d, x + row)), d, largest + span.start);
  });
  for (int64_t begin = 0; begin < size; begin += kRowsPerFlush) {
    const int64_t end = std::min(begin + kRowsPerFlush, size);
    for_rows(begin, end, [&](auto span, int64_t row, auto top, auto sum) HWY_ATTR {
      const auto weight = weight_of(d, hn::Sub(span.load(d, x + row), top));
      if constexpr (!Log) span.store(weight, d, y + row);
      hn::Store(hn::Add(sum, weight), d, sums + span.start);
    });
    for (size_t i = 0; std::cmp_less(i, padded); i += hn::Lanes(wide)) {
      auto total = hn::Load(wide, &totals[i]);
      if constexpr (sizeof(T) == 4) {
        total = hn::Add(total, hn::PromoteTo(wide, hn::Load(narrow, sums + i)));
        hn::Store(end == size ? hn::DemoteTo(narrow, total) : hn::Zero(narrow), narrow, sums + i);
      } else {
        total = hn::Add(total, hn::Load(narrow, sums + i));
        hn::Store(end == size ? total : hn::Zero(narrow), narrow, sums + i);
      }
      hn::Store(total, wide, &totals[i]);
    }
  }
  for (int64_t i = 0; i < padded; i += lanes) {
    const auto total = hn::Load(d, sums + i);
    if constexpr (Log) {
      const auto plain = hn::Mul(total, hn::Set(d, static_cast<T>(1 / kWeightOfZero<T>)));
      hn::Store(hn::IfThenElse(hn::IsNaN(plain), plain, hn::Log(d, plain)), d, sums + i);
    } else {
      hn::Store(hn::Div(hn::Set(d, T{1}), total), d, sums + i);
    }
  }
  for_rows(0, size, [&](auto span, int64_t row, auto top, auto norm) HWY_ATTR {
    span.store(Log ? hn::Sub(hn::Sub(span.load(d, x + row), top), norm)
                   : hn::Mul(span.load(d, y + row), norm),
               d, y + row);
  });
}

template <bool Log>
void softmax(const Call& call) {
  const schema::_softmax args{call};
  const DType computed = compute_dtype(call.dtype());
  const RowLayout layout = row_layout_along(call, args.dim, computed, kCost, convert);
  const bool single = computed == DType::Float32;
  if (layout.inner == 1 && LongRows::pay_off(call, layout)) {
    return single ? softmax_of_long_rows<Log, float>(call, layout)
                  : softmax_of_long_rows<Log, double>(call, layout);
  }
  if (layout.inner == 1) {
    return for_contiguous_rows(
        call, layout, single ? &softmax_of_rows<Log, float> : &softmax_of_rows<Log, double>);
  }
  for_strided_rows(call, layout,
                   single ? &softmax_of_columns<Log, float> : &softmax_of_columns<Log, double>);
}

void register_softmax(Registry& registry) {
  registry.add("aten::_softmax", kFloats, kTakesAliasing, softmax<false>);
  registry.add("aten::_log_softmax", kFloats, kTakesAliasing, softmax<true>);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(softmax)
#endif
