// Sums, products and quotients of two operands.
#include <tuple>

#include "portable.hpp"

namespace opmux::portable {
namespace {

/// The quotient rounds towards minus infinity, and the remainder has the divisor's sign.
template <std::integral T>
std::tuple<T, T> divmod(T a, T b) {
  check_divisor(b);
  // The lowest integer divided by -1 would trap, where it should wrap.
  if (std::cmp_equal(+b, -1)) return {static_cast<T>(-a), 0};
  const bool rounded_up = a % b != 0 && std::cmp_less(+a, 0) != std::cmp_less(+b, 0);
  return {static_cast<T>((a / b) - (rounded_up ? 1 : 0)),
          static_cast<T>((a % b) + (rounded_up ? b : 0))};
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

template <class T>
auto multiply(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a && b;
  } else if constexpr (kIsComplex<T>) {
    // The schoolbook formula, as in PyTorch: the language's operator turns some NaNs into
    // infinities.
    return T((a.real() * b.real()) - (a.imag() * b.imag()),
             (a.real() * b.imag()) + (a.imag() * b.real()));
  } else {
    return a * b;
  }
}

}  // namespace

void register_arithmetic(Registry& registry) {
  registry.elementwise<kAllTypes>("aten::add.Tensor", [](auto self, auto other, auto alpha) {
    return self + multiply(alpha, other);
  });
  registry.elementwise<kAllTypes - kBool>(
      "aten::rsub.Tensor",
      [](auto self, auto other, auto alpha) { return other - multiply(alpha, self); });
  registry.elementwise<kAllTypes>("aten::mul.Tensor",
                                  [](auto a, auto b) { return multiply(a, b); });
  registry.elementwise<kNumbers>(
      "opmux::divmod", [](auto a, auto b) { return divmod(a, b); }, kLibmCost);
}

}  // namespace opmux::portable
