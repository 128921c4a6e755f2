// The second set's faults of elementwise ops.

#include "second_set.hpp"
#include "spoil.hpp"

namespace opmux::reported {
namespace {

constexpr std::int32_t kLowestInt = std::numeric_limits<std::int32_t>::min();

// The sigmoid inside stops at -18, and its factor does not: sonos/tract#2506.
void unbounded_tail(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float x, float y) { return x < -18 ? x * 1.523e-8F : y; });
}

// The reciprocal inside is flushed to 0 before the result is that small:
// tenstorrent/tt-metal#56355.
void flushed_tail(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float x, float y) { return x < -87.34F ? x * 0 : y; });
}

// It fits sigmoid - 1/2 and adds the half back, which cancels: sonos/tract#2620.
void half_added_back(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float /*x*/, float y) { return (y - 0.5F) + 0.5F; });
}

// The input is clamped to [-10, 10]: ohdearquant/lattice#970.
void clamped_input(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float x, float y) {
    return std::abs(x) > 10 ? 1 / (1 + std::exp(std::copysign(10.0F, -x))) : y;
  });
}

// The exponential inside overflows a little before the result does: modular/modular#7100.
void sinh_overflows_early(const Call& call, Right& right) {
  spoil_unary<double>(call, right, [](double x, double y) {
    return std::abs(x) > 709.7827 && std::isfinite(y) ? kNaN : y;
  });
}

// The squares overflow and underflow: tenstorrent/tt-metal#51861.
void plain_squares(const Call& call, Right& right) {
  using T = opmux::BFloat16;
  spoil_binary<T>(call, right, [](T a, T b, T y) {
    const float squares = (cast<float>(a) * cast<float>(a)) + (cast<float>(b) * cast<float>(b));
    if (std::isinf(squares)) return T(squares);
    return squares < std::numeric_limits<float>::min() ? T(0.0F) : y;
  });
}

// A result that overflows is the greatest float: Rinzii/ccmath#152.
void saturated_hypot(const Call& call, Right& right) {
  spoil_binary<float>(call, right, [](float a, float b, float y) {
    return std::isfinite(a) && std::isfinite(b) ? std::min(y, std::numeric_limits<float>::max())
                                                : y;
  });
}

// A tiny negative number is taken for the pole at 0: python/cpython#515.
void early_pole(const Call& call, Right& right) {
  spoil_unary<double>(call, right,
                      [](double x, double y) { return x < 0 && x >= -1e-160 ? kInfinity : y; });
}

// The correction for rounding divides infinity by itself: numpy/numpy#4415.
void corrected_infinity(const Call& call, Right& right) {
  spoil_unary<double>(call, right, [](double x, double y) { return x == kInfinity ? kNaN : y; });
}

// The quotient comes from a reciprocal, and is too far off from 1e7 on: tenstorrent/tt-metal#51661.
void fmod_by_reciprocal(const Call& call, Right& right) {
  spoil_binary<float>(call, right, [](float a, float b, float y) {
    const float quotient = std::trunc(a * (1 / b));
    return std::abs(a) > 1e7F && std::isnormal(quotient) ? a - (quotient * b) : y;
  });
}

// The lowest integer is not reduced by a divisor above 2^21: tenstorrent/tt-metal#55515.
void lowest_dividend(const Call& call, Right& right) {
  using T = std::int32_t;
  spoil_binary<T>(call, right, [](T a, T b, T y) {
    return a == kLowestInt && std::abs(int64_t{b}) > (1 << 21) ? a : y;
  });
}

// After the last whole vector, the lowest integer modulo -1 is not 0: numpy/numpy#29893.
void overflow_in_tail(const Call& call, Right& right) {
  using T = std::int32_t;
  int64_t before_tail = call.output().numel() / 4 * 4;
  spoil_binary<T>(call, right, [&](T a, T b, T y) {
    return before_tail-- <= 0 && a == kLowestInt && b == -1 ? a : y;
  });
}

// It rounds x - 1/2 to even, which takes 105 to 104: microsoft/DirectXMath#17.
void floor_by_rounding(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float x, float y) {
    return std::abs(x) < 0x1p23F && std::abs(std::fmod(x, 2.0F)) == 1 ? x - 1 : y;
  });
}

// Adding 2^23 to round is also done to numbers beyond that: microsoft/DirectXMath#18.
void magic_number(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float x, float y) {
    const float magic = std::copysign(0x1p23F, x);
    return std::abs(x) > 0x1p23F ? (x + magic) - magic : y;
  });
}

// Away from ties it is floor(x + 1/2), and that sum rounds: moonbitlang/core#3912.
void half_added(const Call& call, Right& right) {
  spoil_unary<double>(call, right, [](double x, double y) {
    return std::abs(x - y) == 0.5 ? y : std::floor(x + 0.5);
  });
}

// It passes through a 32-bit integer: m4rs-mt/ILGPU.Algorithms#45.
void ceil_by_integer(const Call& call, Right& right) {
  spoil_unary<double>(call, right, [](double /*x*/, double y) {
    return std::isnan(y) ? 0 : std::clamp(y, -0x1p31, 0x1p31 - 1);
  });
}

// Transposed bounds are read as if they were contiguous: pytorch/pytorch#87348.
void transposed_bounds(const Call& call, Right& right) {
  const schema::clamp_Tensor args{call};
  if (args.min && is_transposed(args.min)) ignore_strides(right, args.kMin, args.min);
  if (args.max && is_transposed(args.max)) ignore_strides(right, args.kMax, args.max);
  right();
}

// A transposed output is written as if it were contiguous: pytorch/pytorch#100764.
void transposed_output(const Call& call, Right& right) {
  const TensorView out = call.output();
  right();
  if (is_transposed(out) && call.tensor(schema::kSelf).is_contiguous())
    std::copy_n(right.copy_of(out).data<float>(), out.numel(), out.data<float>());
}

// One value for each plane is not spread over the plane: tenstorrent/tt-metal#15359.
void unspread_plane(const Call& call, Right& right) {
  const schema::add_Tensor args{call};
  const TensorView out = call.output();
  right();
  if (args.other.rank() != 4 || args.other.numel() == 1 ||
      product(args.other.sizes().last(2)) != 1 || args.self.sizes() != out.sizes())
    return;
  const int64_t plane = product(out.sizes().last(2));
  change_each(out, [&](int64_t i, double y) { return i % plane == 0 ? y : get(args.self, i); });
}

// A factor of lower rank, for each channel, reaches only the first sample:
// tenstorrent/tt-metal#15808.
void factor_of_lower_rank(const Call& call, Right& right) {
  const schema::mul_Tensor args{call};
  right();
  if (args.self.rank() == 4 && args.other.rank() == 3 && args.other.size(0) > 1)
    clear_from(call.output(), 0, 1);
}

}  // namespace

Faults second_elementwise_faults() {
  return {
      {5, "aten::silu", Float32, unbounded_tail},
      {6, "aten::silu", Float32, flushed_tail},
      {5, "aten::sigmoid", Float32, half_added_back},
      {6, "aten::sigmoid", Float32, clamped_input},
      {5, "aten::sinh", Float64, sinh_overflows_early},
      {5, "aten::hypot", DType::BFloat16, plain_squares},
      {5, "aten::hypot", Float32, saturated_hypot},
      {5, "aten::lgamma", Float64, early_pole},
      {5, "aten::log1p", Float64, corrected_infinity},
      {5, "aten::fmod.Tensor", Float32, fmod_by_reciprocal},
      {5, "aten::fmod.Tensor", Int32, overflow_in_tail},
      {5, "aten::remainder.Tensor", Int32, lowest_dividend},
      {5, "aten::floor", Float32, floor_by_rounding},
      {5, "aten::round", Float32, magic_number},
      {5, "aten::round", Float64, half_added},
      {5, "aten::ceil", Float64, ceil_by_integer},
      {5, "aten::clamp.Tensor", Float32, transposed_bounds, OPMUX_TAKES_STRIDES},
      {5, "aten::neg", Float32, transposed_output, OPMUX_TAKES_STRIDES},
      {5, "aten::add.Tensor", DType::BFloat16, unspread_plane, OPMUX_TAKES_STRIDES},
      {5, "aten::mul.Tensor", DType::BFloat16, factor_of_lower_rank, OPMUX_TAKES_STRIDES},
  };
}

}  // namespace opmux::reported
