// Softmax along one dim.
#include <algorithm>
#include <array>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlock = 1024;
constexpr int64_t kStripWidth = 128;

// In both, a NaN that Max drops still reaches the sum, and from there every result. `out` may be
// `x`.

template <class T>
HWY_FLATTEN void softmax_of_row(const T* x, T* out, int64_t size) {
  const hn::ScalableTag<T> d;
  const auto lowest = hn::Neg(hn::Inf(d));
  auto largest = lowest;
  for_each_span(
      d, size, [&](auto span) HWY_ATTR { largest = hn::Max(largest, span.load_or(lowest, d, x)); });
  largest = hn::MaxOfLanes(d, largest);
  double total = 0;
  for (int64_t done = 0; done < size; done += kBlock) {
    auto block_total = hn::Zero(d);
    for_each_span(d, std::min(kBlock, size - done), [&](auto span) HWY_ATTR {
      const auto weight = exp(d, hn::Sub(span.load_or(lowest, d, x + done), largest));
      span.store(weight, d, out + done);
      block_total = hn::Add(block_total, weight);
    });
    total += hn::ReduceSum(d, block_total);
  }
  const auto scale = hn::Set(d, static_cast<T>(1 / total));
  for_each_span(d, size,
                [&](auto span) HWY_ATTR { span.store(hn::Mul(span.load(d, out), scale), d, out); });
}

/// Down the `width` columns of `size` rows that are `pitch` elements apart.
template <class T>
HWY_FLATTEN void softmax_of_columns(const T* x, T* out, int64_t size, int64_t width,
                                    int64_t pitch) {
  const hn::ScalableTag<T> d;
  std::array<T, kStripWidth> largest;
  std::array<T, kStripWidth> total{};
  std::array<T, kStripWidth> lost{};
  largest.fill(-std::numeric_limits<T>::infinity());
  const auto for_each_row = [&](const auto& body) HWY_ATTR {
    for (int64_t row = 0; row < size * pitch; row += pitch) {
      for_each_span(d, width, [&](auto span) HWY_ATTR { body(span, row); });
    }
  };
  for_each_row([&](auto span, int64_t row) HWY_ATTR {
    span.store(hn::Max(span.load(d, largest.data()), span.load(d, x + row)), d, largest.data());
  });
  for_each_row([&](auto span, int64_t row) HWY_ATTR {
    const auto weight = exp(d, hn::Sub(span.load(d, x + row), span.load(d, largest.data())));
    span.store(weight, d, out + row);
    // Kahan's sum, since a column's terms are added one by one.
    const auto before = span.load(d, total.data());
    const auto term = hn::Sub(weight, span.load(d, lost.data()));
    const auto after = hn::Add(before, term);
    span.store(hn::Sub(hn::Sub(after, before), term), d, lost.data());
    span.store(after, d, total.data());
  });
  for_each_row([&](auto span, int64_t row) HWY_ATTR {
    span.store(hn::Div(span.load(d, out + row), span.load(d, total.data())), d, out + row);
  });
}

template <class T>
void softmax_as(const Call& call) {
  const TensorView self = call.tensor(0);
  const TensorView out = call.output();
  const int64_t size = self.size(call.integer(1));
  const int64_t inner = self.rank() == 0 ? 1 : product(self.sizes().drop(call.integer(1) + 1));
  const int64_t strips = (inner + kStripWidth - 1) / kStripWidth;
  const int64_t widest = std::min(inner, kStripWidth);
  const auto run = [&](const T* x, T* y, int64_t width, int64_t pitch) HWY_ATTR {
    inner == 1 ? softmax_of_row(x, y, size) : softmax_of_columns(x, y, size, width, pitch);
  };
  const auto run_strips = [&](int64_t begin, int64_t end) HWY_ATTR {
    T* wide = self.dtype() == kDTypeOf<T> ? nullptr : call.scratch<T>(size * widest);
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t column = (strip % strips) * kStripWidth;
      const int64_t start = ((strip / strips) * size * inner) + column;
      const int64_t width = std::min(kStripWidth, inner - column);
      if (wide == nullptr) {
        run(self.data<T>() + start, out.data<T>() + start, width, inner);
        continue;
      }
      // A strip that is as wide as the tensor is one run in memory.
      const int64_t runs = width == inner ? 1 : size;
      const int64_t length = size * width / runs;
      for (int64_t i = 0; i < runs; ++i) {
        convert(call, wide + (i * length), kDTypeOf<T>, 1, self.address(start + (i * inner)),
                self.dtype(), 1, length);
      }
      run(wide, wide, width, width);
      for (int64_t i = 0; i < runs; ++i) {
        convert(call, out.address(start + (i * inner)), out.dtype(), 1, wide + (i * length),
                kDTypeOf<T>, 1, length);
      }
    }
  };
  call.parallel_for(self.numel() / (size * inner) * strips,
                    vector_grain(size * widest * kFunctionCost), run_strips);
}

void softmax(const Call& call) {
  (call.dtype() == DType::Float64 ? softmax_as<double> : softmax_as<float>)(call);
}

void register_softmax(Registry& registry) {
  registry.add("aten::_softmax", kFloats, kTakesAliasing, softmax);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(softmax)
#endif
