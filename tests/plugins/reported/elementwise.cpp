// Reported faults of elementwise ops and casts.
#include <bit>
#include <numbers>

#include "spoil.hpp"

namespace opmux::reported {
namespace {

// It is (t - 1) / (t + 1) for a t of exp(2x), which overflows: apache/tvm#16438.
void tanh_overflows(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float x, float y) { return x > 44.4F ? kFloatNaN : y; });
}

// The tanh inside overflows beyond 13 either way: pytorch/executorch#22323.
void gelu_overflows(const Call& call, Right& right) {
  if (schema::gelu(call).approximate != "tanh") return right();
  spoil_unary<float>(call, right,
                     [](float x, float y) { return std::abs(x) > 13 ? kFloatNaN : y; });
}

// The tanh inside overflows from 10.5 up: pytorch/pytorch#186278.
void gelu_overflows_above(const Call& call, Right& right) {
  using T = opmux::BFloat16;
  if (schema::gelu(call).approximate != "tanh") return right();
  spoil_unary<T>(call, right, [](T x, T y) { return cast<float>(x) > 10 ? T(kFloatNaN) : y; });
}

// For a negative x, the terms of x + sqrt(x^2 + 1) cancel: tinygrad/tinygrad#17749.
void asinh_cancels(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float x, float y) {
    return x < -1 ? std::log(x + std::sqrt((x * x) + 1)) : y;
  });
}

// The ratio (1 + x) / (1 - x) loses a small x: tenstorrent/tt-metal#47174.
void atanh_cancels(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float x, float y) {
    return std::abs(x) < 0.25F ? 0.5F * std::log((1 + x) / (1 - x)) : y;
  });
}

// The range reduction is exact only up to 33091 pi: tenstorrent/tt-metal#51845.
void short_range_reduction(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float x, float y) {
    if (std::abs(x) <= 103958) return y;
    constexpr float kTurn = 2 * std::numbers::pi_v<float>;
    return std::sin(x - (std::nearbyint(x / kTurn) * kTurn));
  });
}

// Whole vectors of unsigned bytes give 255 for 1: easybuilders/easybuild-easyconfigs#19067.
void vector_sign(const Call& call, Right& right) {
  right();
  auto* out = call.output().data<std::uint8_t>();
  std::replace(out, out + (call.output().numel() / 64 * 64), 1, 255);
}

// A negative base loses its sign: taichi-dev/taichi#5915.
void unsigned_power(const Call& call, Right& right) {
  spoil_binary<float>(call, right, [](float base, float /*exponent*/, float y) {
    return base < 0 ? std::abs(y) : y;
  });
}

// A quotient beyond 2^23 is rounded before it is multiplied back: pytorch/pytorch#24861.
void remainder_by_quotient(const Call& call, Right& right) {
  spoil_binary<float>(call, right, [](float a, float b, float y) {
    const float quotient = a / b;
    return std::isfinite(quotient) && std::abs(quotient) > 0x1p23F ? a - (b * quotient) : y;
  });
}

bool rounds_down(const Call& call) {
  return schema::div_Tensor_mode(call).rounding_mode.value_or("") == "floor";
}

// The quotient is rounded to 16 bits before it is rounded down: ml-explore/mlx#4003.
void narrow_quotient(const Call& call, Right& right) {
  if (!rounds_down(call)) return right();
  spoil_binary<Half>(call, right, [](Half a, Half b, Half y) {
    const auto quotient = cast<float>(Half(cast<float>(a) / cast<float>(b)));
    return std::isnormal(quotient) ? Half(std::floor(quotient)) : y;
  });
}

// Integers are divided as floats, by a reciprocal: kulinseth/pytorch#243.
void quotient_by_reciprocal(const Call& call, Right& right) {
  using T = std::int32_t;
  if (!rounds_down(call)) return right();
  spoil_binary<T>(call, right, [](T a, T b, T /*y*/) {
    return cast<T>(std::floor(static_cast<float>(a) * (1 / static_cast<float>(b))));
  });
}

// Integers are divided as doubles: RayforceDB/rayforce#433.
void quotient_in_double(const Call& call, Right& right) {
  if (!rounds_down(call)) return right();
  spoil_binary<int64_t>(call, right, [](int64_t a, int64_t b, int64_t /*y*/) {
    return cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
  });
}

// The quotient is floor(a / b), which need not fit the remainder: ml-explore/mlx#4108.
void quotient_without_remainder(const Call& call, Right& right) {
  spoil_binary<double>(call, right, [](double a, double b, double y) {
    return std::isnormal(a / b) ? std::floor(a / b) : y;
  });
}

// The cast to bfloat16 truncates: stillwater-sc/universal#1133.
void truncating_cast(const Call& call, Right& right) {
  if (call.output().dtype() != DType::BFloat16) return right();
  spoil_unary<float, std::uint16_t>(call, right, [](float x, std::uint16_t /*y*/) {
    return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(x) >> 16U);
  });
}

// The cast to float16 gives zeros for subnormals: invergent-ai/surogate#162.
void flushing_cast(const Call& call, Right& right) {
  if (call.output().dtype() != Float16) return right();
  spoil_unary<float, Half>(call, right, [](float x, Half y) {
    return std::abs(x) < 0x1p-14F ? Half(std::copysign(0.0F, x)) : y;
  });
}

// A subnormal float16 is widened as if it had a leading 1: factor/factor#2167.
void widened_subnormal(const Call& call, Right& right) {
  if (call.output().dtype() != Float32) return right();
  spoil_unary<Half, float>(call, right, [](Half /*x*/, float y) {
    return y != 0 && std::abs(y) < 0x1p-14F ? (y / 2) + std::copysign(0x1p-15F, y) : y;
  });
}

}  // namespace

Faults elementwise_faults() {
  return {
      {1, "aten::tanh", Float32, tanh_overflows},
      {1, "aten::gelu", Float32, gelu_overflows},
      {1, "aten::gelu", DType::BFloat16, gelu_overflows_above},
      {1, "aten::asinh", Float32, asinh_cancels},
      {1, "aten::atanh", Float32, atanh_cancels},
      {1, "aten::sin", Float32, short_range_reduction},
      {1, "aten::sign", UInt8, vector_sign},
      {1, "aten::pow.Tensor_Tensor", Float32, unsigned_power},
      {1, "aten::remainder.Tensor", Float32, remainder_by_quotient},
      {1, "aten::div.Tensor_mode", Float16, narrow_quotient},
      {1, "aten::div.Tensor_mode", Int32, quotient_by_reciprocal},
      {1, "aten::div.Tensor_mode", Int64, quotient_in_double},
      {1, "opmux::divmod", Float64, quotient_without_remainder},
      {3, "aten::_to_copy", Float32, truncating_cast},
      {4, "aten::_to_copy", Float32, flushing_cast},
      {4, "aten::_to_copy", Float16, widened_subnormal},
  };
}

}  // namespace opmux::reported
