#include "program/numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <compare>
#include <functional>
#include <utility>
#include <vector>

#include "base/common.hpp"

namespace opmux::program {
namespace {

using Operands = List<Number>;
__extension__ using WideUnsigned = unsigned __int128;

constexpr int kWideBits = 127;
constexpr double kPastWide = 0x1p127;

bool are_integers(Operands x) { return std::ranges::all_of(x, &Number::is_integral); }
void require_fits(bool overflows) { require(!overflows, "sizes overflow"); }

WideInt wide_product(WideInt a, WideInt b) {
  WideInt result = 0;
  require_fits(__builtin_mul_overflow(a, b, &result));
  return result;
}

Number add(Operands x) {
  if (!are_integers(x)) return x[0].real() + x[1].real();
  WideInt result = 0;
  require_fits(__builtin_add_overflow(x[0].integer(), x[1].integer(), &result));
  return result;
}

Number multiply(Operands x) {
  if (!are_integers(x)) return x[0].real() * x[1].real();
  return wide_product(x[0].integer(), x[1].integer());
}

Number negate(Operands x) { return multiply({x[0], -1}); }
Number identity(Operands x) { return multiply({x[0], 1}); }
Number subtract(Operands x) { return add({x[0], negate({x[1]})}); }
Number absolute(Operands x) { return std::signbit(x[0].real()) ? negate(x) : identity(x); }

/// Python rounds the quotient of two integers once, however large they are.
double rounded_quotient(WideInt dividend, WideInt divisor) {
  const auto magnitude = [](WideInt x) {
    return x < 0 ? -static_cast<WideUnsigned>(x) : static_cast<WideUnsigned>(x);
  };
  const WideUnsigned below = magnitude(divisor);
  WideUnsigned quotient = magnitude(dividend) / below;
  WideUnsigned rest = magnitude(dividend) % below;
  int exponent = 0;
  // Long division, until the lowest bit lies well below a double's and can stand for the rest.
  for (; rest != 0 && quotient < (WideUnsigned{1} << 56U); --exponent) {
    quotient *= 2;
    rest *= 2;
    if (rest < below) continue;
    rest -= below;
    ++quotient;
  }
  const double size = std::ldexp(static_cast<double>(quotient | (rest != 0 ? 1U : 0U)), exponent);
  return (dividend < 0) != (divisor < 0) ? -size : size;
}

Number divide(Operands x) {
  require(x[1].is_true(), "division by zero");
  const bool are_exact = std::max(std::abs(x[0].real()), std::abs(x[1].real())) < 0x1p53;
  if (are_exact || !are_integers(x)) return x[0].real() / x[1].real();
  return rounded_quotient(x[0].integer(), x[1].integer());
}

/// The quotient is rounded down, so the remainder has the divisor's sign.
std::pair<Number, Number> quotient_and_rest(Operands x) {
  require(x[1].is_true(), "division by zero");
  if (are_integers(x)) {
    const WideInt divisor = x[1].integer();
    if (divisor == -1) return {negate({x[0]}), 0};
    const WideInt quotient = x[0].integer() / divisor;
    const WideInt rest = x[0].integer() - (quotient * divisor);
    if (rest != 0 && (rest < 0) != (divisor < 0)) return {quotient - 1, rest + divisor};
    return {quotient, rest};
  }
  const double divisor = x[1].real();
  const double rest = std::fmod(x[0].real(), divisor);
  const bool steps_down = rest != 0 && (rest < 0) != (divisor < 0);
  // This is a whole number but for the division's rounding.
  const double near = ((x[0].real() - rest) / divisor) - (steps_down ? 1 : 0);
  const double whole = std::floor(near) + (near - std::floor(near) > 0.5 ? 1 : 0);
  return {near == 0 ? std::copysign(0.0, x[0].real() / divisor) : whole,
          steps_down ? rest + divisor : std::copysign(rest, divisor)};
}

Number floor_divide(Operands x) { return quotient_and_rest(x).first; }
Number modulo(Operands x) { return quotient_and_rest(x).second; }

Number power(Operands x) {
  if (!are_integers(x) || x[1].integer() < 0) {
    const double result = std::pow(x[0].real(), x[1].real());
    require(std::isfinite(result) || !std::isfinite(x[0].real()) || !std::isfinite(x[1].real()),
            x[0].real(), " to the power of ", x[1].real(), " is no finite, real number");
    return result;
  }
  WideInt result = 1;
  WideInt square = x[0].integer();
  for (WideInt rest = x[1].integer(); rest > 0; rest /= 2) {
    if (rest % 2 == 1) result = wide_product(result, square);
    if (rest > 1) square = wide_product(square, square);
  }
  return result;
}

Number to_integer(const Number& x, double rounded) {
  if (x.is_integral()) return x.integer();
  require(std::abs(rounded) < kPastWide, x.real(), " cannot be made an integer");
  return static_cast<WideInt>(rounded);
}

Number truncate(Operands x) { return to_integer(x[0], std::trunc(x[0].real())); }

/// Rounds half to even, to a multiple of ten to the power of `zeros`.
Number round_to_tens(const Number& x, WideInt zeros) {
  const Number unit = power({10, zeros});
  const Number size = absolute({x});
  const Number whole = truncate({size});
  const auto [units, rest] = quotient_and_rest({whole, unit});
  const WideInt half = unit.integer() / 2;
  const bool breaks_tie = whole.real() != size.real() || units.integer() % 2 != 0;
  const bool is_up = rest.integer() > half || (rest.integer() == half && breaks_tie);
  const Number result = multiply({add({units, is_up}), unit});
  if (!x.is_integral()) return std::copysign(result.real(), x.real());
  return x.integer() < 0 ? negate({result}) : result;
}

/// Python's `round(x, digits)`, which rounds a float's exact decimal value.
Number round_to_digits(Operands x) {
  constexpr int kMostDigits = 330;  // before or after the point
  require(x[1].is_integral(), "cannot round to ", x[1].real(), " digits");
  const WideInt digits = x[1].integer();
  if (!std::isfinite(x[0].real())) return x[0];
  if (digits < 0) return round_to_tens(x[0], negate({x[1]}).integer());
  if (x[0].is_integral() || digits > kMostDigits) return identity({x[0]});
  std::array<char, size_t{2} * kMostDigits> decimal{};
  double result = x[0].real();
  const char* end = std::to_chars(decimal.data(), decimal.data() + decimal.size(), result,
                                  std::chars_format::fixed, static_cast<int>(digits))
                        .ptr;
  std::from_chars(decimal.data(), end, result);
  return result;
}

/// An integer is compared with a float exactly, not after rounding.
std::partial_ordering order_of(Operands x) {
  if (are_integers(x)) return x[0].integer() <=> x[1].integer();
  const double a = x[0].real();
  if (a != x[1].real() || x[0].is_integral() == x[1].is_integral()) return a <=> x[1].real();
  if (a == kPastWide)
    return x[0].is_integral() ? std::partial_ordering::less : std::partial_ordering::greater;
  const auto exact = [&](const Number& n) {
    return n.is_integral() ? n.integer() : static_cast<WideInt>(a);
  };
  return exact(x[0]) <=> exact(x[1]);
}

Number larger(Operands x) { return std::is_lt(order_of(x)) ? x[1] : x[0]; }
Number smaller(Operands x) { return std::is_gt(order_of(x)) ? x[1] : x[0]; }

/// PyTorch's sym_max and sym_min give a float if either operand is one.
Number promoted(const Number& chosen, Operands x) {
  return are_integers(x) ? chosen : Number(chosen.real());
}

template <class Combine>
Number bitwise(Operands x) {
  require(are_integers(x), "bitwise operators take integers, not floats");
  const WideInt bits = Combine()(x[0].integer(), x[1].integer());
  return x[0].is_bool() && x[1].is_bool() ? Number(bits != 0) : Number(bits);
}

Number invert(Operands x) { return bitwise<std::bit_xor<>>({x[0], -1}); }

/// Longer shifts give the same result, or overflow alike.
int shift_of(Operands x) {
  require(are_integers(x) && x[1].integer() >= 0, "cannot shift ", x[0].real(), " by ",
          x[1].real());
  return static_cast<int>(std::min<WideInt>(x[1].integer(), kWideBits));
}

Number shift_left(Operands x) {
  const int shift = shift_of(x);
  return x[0].is_true() ? multiply({x[0], power({2, shift})}) : Number(0);
}

Number shift_right(Operands x) { return x[0].integer() >> shift_of(x); }

/// Python's `math` raises where C gives a new NaN or infinity.
template <double (*Function)(double)>
Number math(Operands x) {
  const double operand = x[0].real();
  const double result = Function(operand);
  require(
      std::isfinite(result) || std::isnan(operand) || (std::isinf(result) && std::isinf(operand)),
      operand, " is outside the function's domain");
  return result;
}

/// The operands are a tensor's sizes, and then its strides.
Number is_dense(Operands x) {
  require(x.size() % 2 == 0 && are_integers(x), "expected sizes and strides");
  const int64_t rank = x.size() / 2;
  if (rank == 1 && x[0].integer() < 2) return 1;
  std::vector<std::pair<WideInt, WideInt>> dims;
  for (int64_t dim = 0; dim < rank; ++dim) {
    if (x[dim].integer() != 1) dims.emplace_back(x[rank + dim].integer(), x[dim].integer());
  }
  std::ranges::stable_sort(dims, {}, &std::pair<WideInt, WideInt>::first);
  WideInt expected = 1;
  for (const auto& [stride, size] : dims) {
    if (stride != expected) return 0;
    expected = wide_product(expected, size);
  }
  return 1;
}

constexpr auto kFunctions = std::to_array<NumberFunction>({
    {"add", 2, add},
    {"sub", 2, subtract},
    {"mul", 2, multiply},
    {"truediv", 2, divide},
    {"floordiv", 2, floor_divide},
    {"ceildiv", 2, [](Operands x) { return negate({floor_divide({negate({x[0]}), x[1]})}); }},
    {"mod", 2, modulo},
    {"modular_indexing", 3, [](Operands x) { return modulo({floor_divide(x.first(2)), x[2]}); }},
    {"pow", 2, power},
    {"neg", 1, negate},
    {"pos", 1, identity},
    {"abs", 1, absolute},
    {"eq", 2, [](Operands x) { return Number(std::is_eq(order_of(x))); }},
    {"ne", 2, [](Operands x) { return Number(std::is_neq(order_of(x))); }},
    {"lt", 2, [](Operands x) { return Number(std::is_lt(order_of(x))); }},
    {"le", 2, [](Operands x) { return Number(std::is_lteq(order_of(x))); }},
    {"gt", 2, [](Operands x) { return Number(std::is_gt(order_of(x))); }},
    {"ge", 2, [](Operands x) { return Number(std::is_gteq(order_of(x))); }},
    {"and_", 2, bitwise<std::bit_and<>>},
    {"or_", 2, bitwise<std::bit_or<>>},
    {"xor", 2, bitwise<std::bit_xor<>>},
    {"invert", 1, invert},
    {"lshift", 2, shift_left},
    {"rshift", 2, shift_right},
    {"trunc", 1, truncate},
    {"trunc_to_float", 1, [](Operands x) { return Number(std::trunc(x[0].real())); }},
    {"floor", 1, [](Operands x) { return to_integer(x[0], std::floor(x[0].real())); }},
    {"ceil", 1, [](Operands x) { return to_integer(x[0], std::ceil(x[0].real())); }},
    {"round", 1, [](Operands x) { return to_integer(x[0], std::nearbyint(x[0].real())); }},
    {"round_to_digits", 2, round_to_digits},
    {"is_integer", 1, [](Operands x) { return Number(std::fmod(x[0].real(), 1.0) == 0); }},
    {"isnan", 1, [](Operands x) { return Number(std::isnan(x[0].real())); }},
    {"isinf", 1, [](Operands x) { return Number(std::isinf(x[0].real())); }},
    {"isfinite", 1, [](Operands x) { return Number(std::isfinite(x[0].real())); }},
    {"bool", 1, [](Operands x) { return Number(x[0].is_true()); }},
    {"max", 2, larger},
    {"min", 2, smaller},
    {"sym_int", 1, truncate},
    {"sym_float", 1, [](Operands x) { return Number(x[0].real()); }},
    {"sym_not", 1, [](Operands x) { return Number(!x[0].is_true()); }},
    {"sym_ite", 3, [](Operands x) { return x[0].is_true() ? x[1] : x[2]; }},
    {"sym_max", 2, [](Operands x) { return promoted(larger(x), x); }},
    {"sym_min", 2, [](Operands x) { return promoted(smaller(x), x); }},
    {"sqrt", 1, math<::sqrt>},
    {"exp", 1, math<::exp>},
    {"log", 1, math<::log>},
    {"log2", 1, math<::log2>},
    {"log10", 1, math<::log10>},
    {"sin", 1, math<::sin>},
    {"cos", 1, math<::cos>},
    {"tan", 1, math<::tan>},
    {"sinh", 1, math<::sinh>},
    {"cosh", 1, math<::cosh>},
    {"tanh", 1, math<::tanh>},
    {"asin", 1, math<::asin>},
    {"acos", 1, math<::acos>},
    {"atan", 1, math<::atan>},
    {"asinh", 1, math<::asinh>},
    {"is_dense", NumberFunction::kAnyCount, is_dense},
});

}  // namespace

Number::Number(const Scalar& value) {
  require(!value.is_complex(), "expected a real number, but got ", value);
  if (value.is_float()) {
    *this = value.to<double>();
  } else {
    *this = value.is_bool() ? Number(value.to<bool>()) : Number(value.to<int64_t>());
  }
}

Scalar Number::scalar() const {
  if (!is_integral()) return real_;
  require(is_int64(), "sizes overflow: ", real(), " has no 64-bit integer");
  return is_bool() ? Scalar(is_true()) : Scalar(static_cast<int64_t>(integer_));
}

Scalar NumberFunction::apply(List<Scalar> given) const {
  std::array<Number, 3> numbers;
  for (int64_t i = 0; i < given.size(); ++i) numbers.at(static_cast<size_t>(i)) = Number(given[i]);
  return compute(Operands(numbers.data(), given.size())).scalar();
}

const NumberFunction* find_number_function(std::string_view name) {
  // PyTorch's own forms of the functions in `math` are named like _sym_sqrt.
  if (name.starts_with('_')) name.remove_prefix(1);
  const auto* found = std::ranges::find(kFunctions, name, &NumberFunction::name);
  if (found == kFunctions.end() && name.starts_with("sym_"))
    found = std::ranges::find(kFunctions, name.substr(4), &NumberFunction::name);
  return found == kFunctions.end() ? nullptr : found;
}

}  // namespace opmux::program
