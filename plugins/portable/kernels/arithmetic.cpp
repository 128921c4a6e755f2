// Sums, products, quotients, remainders, powers and signs.
#include <functional>
#include <tuple>

#include "portable.hpp"

namespace opmux::portable {
namespace {

template <class T>
T multiply(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a && b;
  } else if constexpr (kIsComplex<T>) {
    // The schoolbook formula, as in PyTorch: the language's operator turns some NaNs into
    // infinities. In double, complex64's products are exact, and so may cancel without harm.
    const std::complex<double> x = a;
    const std::complex<double> y = b;
    return T(std::complex((x.real() * y.real()) - (x.imag() * y.imag()),
                          (x.real() * y.imag()) + (x.imag() * y.real())));
  } else {
    return static_cast<T>(a * b);
  }
}

template <class T>
T negate(T x) {
  return static_cast<T>(-x);
}

/// a + factor * b. Floats round once, so a product that would overflow by itself does no harm.
template <class T>
T add_scaled(T a, T b, T factor) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fma(factor, b, a);
  } else {
    return static_cast<T>(a + multiply(factor, b));
  }
}

/// Whether add or sub may skip the product with alpha, as most calls can. Complex numbers are
/// multiplied even by 1, because that spreads a NaN to both parts.
bool is_unscaled(const Call& call) {
  return kNumbers.contains(call.dtype()) && schema::add_Tensor{call}.alpha == 1;
}

void add(const Call& call) {
  if (is_unscaled(call)) {
    return elementwise<kNumbers>(call, []<class T>(T a, T b) { return static_cast<T>(a + b); });
  }
  elementwise<kAllTypes>(call, [](auto a, auto b, auto alpha) { return add_scaled(a, b, alpha); });
}

void sub(const Call& call) {
  if (is_unscaled(call)) {
    return elementwise<kNumbers>(call, []<class T>(T a, T b) { return static_cast<T>(a - b); });
  }
  elementwise<kAllTypes - kBool>(
      call, [](auto a, auto b, auto alpha) { return add_scaled(a, b, negate(alpha)); });
}

template <std::floating_point T>
T divide(T a, T b) {
  return a / b;
}

/// Smith's method, which never squares the divisor's parts, since that could overflow.
template <class T>
std::complex<T> divide(std::complex<T> a, std::complex<T> b) {
  if (b == T(0)) return a / T(0);
  if (std::abs(b.real()) < std::abs(b.imag())) {
    a = {a.imag(), -a.real()};
    b = {b.imag(), -b.real()};
  }
  const T slope = b.imag() / b.real();
  const std::complex<T> rotated(a.real() + (a.imag() * slope), a.imag() - (a.real() * slope));
  return rotated / (b.real() + (b.imag() * slope));
}

void div_true(const Call& call) {
  elementwise<kFloats | kComplexes>(call, [](auto a, auto b) { return divide(a, b); });
}

/// The quotient rounds towards zero, and the remainder has the dividend's sign.
template <std::integral T>
std::tuple<T, T> truncated_divmod(T a, T b) {
  check_divisor(b);
  // The lowest integer divided by -1 would trap, where it should wrap.
  if (std::cmp_equal(+b, -1)) return {negate(a), 0};
  return {static_cast<T>(a / b), static_cast<T>(a % b)};
}

template <std::floating_point T>
std::tuple<T, T> truncated_divmod(T a, T b) {
  return {std::trunc(a / b), std::fmod(a, b)};
}

/// The quotient rounds towards minus infinity, and the remainder has the divisor's sign.
template <std::integral T>
std::tuple<T, T> divmod(T a, T b) {
  const auto [quotient, rest] = truncated_divmod(a, b);
  const bool rounded_up = rest != 0 && std::cmp_less(+rest, 0) != std::cmp_less(+b, 0);
  if (!rounded_up) return {quotient, rest};
  return {static_cast<T>(quotient - 1), static_cast<T>(rest + b)};
}

template <std::floating_point T>
std::tuple<T, T> divmod(T a, T b) {
  const T truncated_rest = std::fmod(a, b);
  if (b == 0) return {a / b, truncated_rest};
  const bool rounded_up = truncated_rest != 0 && (truncated_rest < 0) != (b < 0);
  // Not floor(a / b), which is one too many where a / b rounds up to a whole number.
  const T nearly_whole = ((a - truncated_rest) / b) - (rounded_up ? 1 : 0);
  T quotient = std::floor(nearly_whole);
  if (nearly_whole - quotient > T(0.5)) quotient += 1;
  if (nearly_whole == 0) quotient = std::copysign(T(0), a / b);
  return {quotient, rounded_up ? truncated_rest + b : truncated_rest};
}

void div_rounding(const Call& call) {
  const schema::div_Tensor_mode args{call};
  if (!args.rounding_mode) return div_true(call);
  if (*args.rounding_mode == "floor") {
    return elementwise<kNumbers>(
        call, [](auto a, auto b) { return std::get<0>(divmod(a, b)); }, kLibmCost);
  }
  elementwise<kNumbers>(
      call, [](auto a, auto b) { return std::get<0>(truncated_divmod(a, b)); }, kLibmCost);
}

/// Wraps around. A negative power is a fraction that truncates to 0, unless the base is 1 or -1.
template <std::integral T>
T power(T base, T exponent) {
  if (std::cmp_less(+exponent, 0)) {
    if (base != 1 && std::cmp_not_equal(+base, -1)) return 0;
    return exponent % 2 == 0 ? T{1} : base;
  }
  T result = 1;
  for (; exponent != 0; exponent /= 2, base = multiply(base, base)) {
    if (exponent % 2 != 0) result = multiply(result, base);
  }
  return result;
}

template <std::floating_point T>
T power(T base, T exponent) {
  return std::pow(base, exponent);
}

template <class T>
auto magnitude(T x) {
  if constexpr (std::is_integral_v<T>) {
    return std::cmp_less(+x, 0) ? negate(x) : x;
  } else {
    return std::abs(x);
  }
}

/// It starts from the nearer end, so that the weights 0 and 1 are exact.
template <class T>
T interpolated(T start, T end, T weight) {
  const bool is_near_start = std::abs(weight) < T{0.5};
  return std::fma(is_near_start ? weight : weight - 1, end - start, is_near_start ? start : end);
}

void conj_physical(const Call& call) {
  if (!is_complex(call.dtype())) return copy(call, call.output(), call.tensor(schema::kSelf));
  elementwise<kComplexes>(call, [](auto x) { return std::conj(x); });
}

}  // namespace

void register_arithmetic(Registry& registry) {
  registry.add("aten::add.Tensor", kAllTypes, kTakesAnything, add);
  registry.add("aten::sub.Tensor", kAllTypes - kBool, kTakesAnything, sub);
  registry.elementwise<kAllTypes - kBool>(
      "aten::rsub.Tensor",
      [](auto self, auto other, auto alpha) { return add_scaled(other, self, negate(alpha)); });

  registry.elementwise<kAllTypes>("aten::mul.Tensor",
                                  [](auto a, auto b) { return multiply(a, b); });
  registry.elementwise<kNumbers>(
      "aten::pow.Tensor_Tensor", [](auto a, auto b) { return power(a, b); }, kLibmCost);

  // As in PyTorch, these add their product unrounded, so it may be larger than the dtype holds.
  registry.elementwise<kFloats>("aten::addcmul", [](auto self, auto a, auto b, auto value) {
    return std::fma(value * a, b, self);
  });
  const auto lerp = [](auto start, auto end, auto weight) {
    return interpolated(start, end, weight);
  };
  registry.elementwise<kFloats>("aten::lerp.Scalar", lerp);
  registry.elementwise<kFloats>("aten::lerp.Tensor", lerp);

  registry.add("aten::div.Tensor", kFloats | kComplexes, kTakesAnything, div_true);
  registry.add("aten::div.Tensor_mode", kAllTypes - kBool, kTakesAnything, div_rounding);
  registry.elementwise<kNumbers>(
      "aten::fmod.Tensor", [](auto a, auto b) { return std::get<1>(truncated_divmod(a, b)); },
      kLibmCost);
  registry.elementwise<kNumbers>(
      "aten::remainder.Tensor", [](auto a, auto b) { return std::get<1>(divmod(a, b)); },
      kLibmCost);
  registry.elementwise<kNumbers>(
      "opmux::divmod", [](auto a, auto b) { return divmod(a, b); }, kLibmCost);

  registry.elementwise<kAllTypes - kBool>("aten::abs", [](auto x) { return magnitude(x); });
  registry.elementwise<kAllTypes - kBool>("aten::neg", [](auto x) { return negate(x); });
  // The sign of NaN is 0.
  registry.elementwise<kReals>("aten::sign", []<class T>(T x) {
    return static_cast<T>(int{std::greater{}(x, T{})} - int{std::less{}(x, T{})});
  });
  registry.add("aten::_conj_physical", kAllTypes, kTakesStrides, conj_physical);
}

}  // namespace opmux::portable
