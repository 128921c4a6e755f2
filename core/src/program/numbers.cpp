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
int64_t as_int(const Scalar& x) { return x.to<int64_t>(); }
double as_double(const Scalar& x) { return x.to<double>(); }

Scalar add(Operands x) {
  if (!are_integers(x)) return as_double(x[0]) + as_double(x[1]);
  return checked_add(as_int(x[0]), as_int(x[1]));
}

Scalar multiply(Operands x) {
  if (!are_integers(x)) return as_double(x[0]) * as_double(x[1]);
  return checked_mul(as_int(x[0]), as_int(x[1]));
}

Scalar negate(Operands x) { return multiply({x[0], -1}); }
Scalar subtract(Operands x) { return add({x[0], negate({x[1]})}); }

Scalar divide(Operands x) {
  require(as_double(x[1]) != 0, "division by zero");
  return as_double(x[0]) / as_double(x[1]);
}

/// The remainder has the divisor's sign.
Scalar modulo(Operands x) {
  require(as_double(x[1]) != 0, "division by zero");
  const auto adjusted = [](auto rest, auto divisor) {
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
  };
  if (!are_integers(x))
    return adjusted(std::fmod(as_double(x[0]), as_double(x[1])), as_double(x[1]));
  return as_int(x[1]) == -1 ? 0 : adjusted(as_int(x[0]) % as_int(x[1]), as_int(x[1]));
}

Scalar floor_divide(Operands x) {
  const Scalar multiple = subtract({x[0], modulo(x)});
  if (!are_integers(x)) return std::round(as_double(multiple) / as_double(x[1]));
  return as_int(x[1]) == -1 ? negate({multiple}) : Scalar(as_int(multiple) / as_int(x[1]));
}

Scalar power(Operands x) {
  if (!are_integers(x) || as_int(x[1]) < 0) return std::pow(as_double(x[0]), as_double(x[1]));
  int64_t result = 1;
  int64_t square = as_int(x[0]);
  for (int64_t rest = as_int(x[1]); rest > 0; rest /= 2) {
    if (rest % 2 == 1) result = checked_mul(result, square);
    if (rest > 1) square = checked_mul(square, square);
  }
  return result;
}

Scalar to_integer(const Scalar& x, double rounded) {
  if (x.is_integral()) return as_int(x);
  require(std::abs(rounded) < 0x1p63, x, " has no 64-bit integer");
  return static_cast<int64_t>(rounded);
}

Scalar truncate(Operands x) { return to_integer(x[0], std::trunc(as_double(x[0]))); }

template <class Compare>
Scalar compare(Operands x) {
  return are_integers(x) ? Compare()(as_int(x[0]), as_int(x[1]))
                         : Compare()(as_double(x[0]), as_double(x[1]));
}

/// Like PyTorch's sym_max and sym_min, it gives a float if either operand is one.
template <class Compare>
Scalar max_or_min(Operands x) {
  const Scalar& chosen = compare<Compare>(x).template to<bool>() ? x[0] : x[1];
  return are_integers(x) ? chosen : Scalar(as_double(chosen));
}

template <class Combine>
Scalar bitwise(Operands x) {
  require(are_integers(x), "bitwise operators take integers, not ", x[0], " and ", x[1]);
  const int64_t bits = Combine()(as_int(x[0]), as_int(x[1]));
  return x[0].is_bool() && x[1].is_bool() ? Scalar(bits != 0) : Scalar(bits);
}

Scalar shift_factor(Operands x) {
  require(are_integers(x) && as_int(x[1]) >= 0, "cannot shift ", x[0], " by ", x[1]);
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
    {"abs", 1, [](Operands x) { return as_double(x[0]) < 0 ? negate(x) : x[0]; }},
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
    {"floor", 1, [](Operands x) { return to_integer(x[0], std::floor(as_double(x[0]))); }},
    {"ceil", 1, [](Operands x) { return to_integer(x[0], std::ceil(as_double(x[0]))); }},
    {"sym_int", 1, truncate},
    {"sym_float", 1, [](Operands x) { return Scalar(as_double(x[0])); }},
    {"sym_not", 1, [](Operands x) { return Scalar(!x[0].to<bool>()); }},
    {"sym_ite", 3, [](Operands x) { return x[0].to<bool>() ? x[1] : x[2]; }},
    {"sym_max", 2, max_or_min<std::greater<>>},
    {"sym_min", 2, max_or_min<std::less<>>},
    {"sym_sqrt", 1, [](Operands x) { return Scalar(std::sqrt(as_double(x[0]))); }},
});

}  // namespace

const NumberFunction* find_number_function(std::string_view name) {
  // PyTorch saves sym_sqrt under a private name.
  if (name.starts_with('_')) name.remove_prefix(1);
  const auto* found = std::ranges::find(kFunctions, name, &NumberFunction::name);
  return found == kFunctions.end() ? nullptr : found;
}

}  // namespace opmux::program
