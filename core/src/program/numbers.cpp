#include "program/numbers.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "base/common.hpp"

namespace opmux::program {
namespace {

using Operands = List<Scalar>;

bool are_integers(Operands x) { return std::ranges::all_of(x, &Scalar::is_integral); }
int64_t whole(const Scalar& x) { return x.to<int64_t>(); }
double real(const Scalar& x) { return x.to<double>(); }

Scalar add(Operands x) {
  if (!are_integers(x)) return real(x[0]) + real(x[1]);
  return checked_add(whole(x[0]), whole(x[1]));
}

Scalar multiply(Operands x) {
  if (!are_integers(x)) return real(x[0]) * real(x[1]);
  return checked_mul(whole(x[0]), whole(x[1]));
}

Scalar negate(Operands x) { return multiply({x[0], -1}); }
Scalar subtract(Operands x) { return add({x[0], negate({x[1]})}); }

Scalar divide(Operands x) {
  require(real(x[1]) != 0, "division by zero");
  return real(x[0]) / real(x[1]);
}

/// It has the divisor's sign.
Scalar modulo(Operands x) {
  require(real(x[1]) != 0, "division by zero");
  const auto adjusted = [](auto rest, auto divisor) {
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
  };
  if (!are_integers(x)) return adjusted(std::fmod(real(x[0]), real(x[1])), real(x[1]));
  return whole(x[1]) == -1 ? 0 : adjusted(whole(x[0]) % whole(x[1]), whole(x[1]));
}

Scalar floor_divide(Operands x) {
  const Scalar multiple = subtract({x[0], modulo(x)});
  if (!are_integers(x)) return std::round(real(multiple) / real(x[1]));
  return whole(x[1]) == -1 ? negate({multiple}) : Scalar(whole(multiple) / whole(x[1]));
}

Scalar power(Operands x) {
  if (!are_integers(x) || whole(x[1]) < 0) return std::pow(real(x[0]), real(x[1]));
  int64_t result = 1;
  int64_t square = whole(x[0]);
  for (int64_t rest = whole(x[1]); rest > 0; rest /= 2) {
    if (rest % 2 == 1) result = checked_mul(result, square);
    if (rest > 1) square = checked_mul(square, square);
  }
  return result;
}

Scalar to_integer(const Scalar& x, double rounded) {
  if (x.is_integral()) return whole(x);
  require(std::abs(rounded) < 0x1p63, x, " has no 64-bit integer");
  return static_cast<int64_t>(rounded);
}

Scalar truncate(Operands x) { return to_integer(x[0], std::trunc(real(x[0]))); }

template <class Compare>
Scalar compare(Operands x) {
  return are_integers(x) ? Compare()(whole(x[0]), whole(x[1])) : Compare()(real(x[0]), real(x[1]));
}

/// As PyTorch's sym_max and sym_min, it gives a float if either is one.
template <class Compare>
Scalar pick(Operands x) {
  const Scalar& chosen = compare<Compare>(x).template to<bool>() ? x[0] : x[1];
  return are_integers(x) ? chosen : Scalar(real(chosen));
}

template <class Combine>
Scalar bitwise(Operands x) {
  require(are_integers(x), "bitwise operators take integers, not ", x[0], " and ", x[1]);
  const int64_t bits = Combine()(whole(x[0]), whole(x[1]));
  return x[0].is_bool() && x[1].is_bool() ? Scalar(bits != 0) : Scalar(bits);
}

Scalar shift_factor(Operands x) {
  require(are_integers(x) && whole(x[1]) >= 0, "cannot shift ", x[0], " by ", x[1]);
  return power({2, x[1]});
}

constexpr auto kFunctions = std::to_array<NumberFunction>({
    {"add", 2, add},
    {"sub", 2, subtract},
    {"mul", 2, multiply},
    {"truediv", 2, divide},
    {"floordiv", 2, floor_divide},
    {"mod", 2, modulo},
    {"pow", 2, power},
    {"neg", 1, negate},
    {"pos", 1, [](Operands x) { return x[0]; }},
    {"abs", 1, [](Operands x) { return real(x[0]) < 0 ? negate(x) : x[0]; }},
    {"eq", 2, compare<std::equal_to<>>},
    {"ne", 2, compare<std::not_equal_to<>>},
    {"lt", 2, compare<std::less<>>},
    {"le", 2, compare<std::less_equal<>>},
    {"gt", 2, compare<std::greater<>>},
    {"ge", 2, compare<std::greater_equal<>>},
    {"and_", 2, bitwise<std::bit_and<>>},
    {"or_", 2, bitwise<std::bit_or<>>},
    {"lshift", 2, [](Operands x) { return multiply({x[0], shift_factor(x)}); }},
    {"rshift", 2, [](Operands x) { return floor_divide({x[0], shift_factor(x)}); }},
    {"trunc", 1, truncate},
    {"floor", 1, [](Operands x) { return to_integer(x[0], std::floor(real(x[0]))); }},
    {"ceil", 1, [](Operands x) { return to_integer(x[0], std::ceil(real(x[0]))); }},
    {"sym_int", 1, truncate},
    {"sym_float", 1, [](Operands x) { return Scalar(real(x[0])); }},
    {"sym_not", 1, [](Operands x) { return Scalar(!x[0].to<bool>()); }},
    {"sym_ite", 3, [](Operands x) { return x[0].to<bool>() ? x[1] : x[2]; }},
    {"sym_max", 2, pick<std::greater<>>},
    {"sym_min", 2, pick<std::less<>>},
    {"sym_sqrt", 1, [](Operands x) { return Scalar(std::sqrt(real(x[0]))); }},
});

}  // namespace

const NumberFunction* find_number_function(std::string_view name) {
  // PyTorch saves sym_sqrt under a private name.
  if (name.starts_with('_')) name.remove_prefix(1);
  const auto* found = std::ranges::find(kFunctions, name, &NumberFunction::name);
  return found == kFunctions.end() ? nullptr : found;
}

}  // namespace opmux::program
