// Ops on the bits of integers, and on the truth of any numbers.
#include <climits>
#include <utility>

#include "portable.hpp"

namespace opmux::portable {
namespace {

constexpr DTypeSet kBits = kBool | kIntegers;

/// A count that is negative, or the type's width or more, leaves none of the bits.
template <class T>
bool shifts_all_out(T count) {
  return std::cmp_less(+count, 0) || std::cmp_greater_equal(+count, sizeof(T) * CHAR_BIT);
}

template <class T>
T shift_left(T x, T count) {
  return shifts_all_out(count) ? T{0} : static_cast<T>(x << count);
}

/// The sign bit fills what is vacated.
template <class T>
T shift_right(T x, T count) {
  if (shifts_all_out(count)) return static_cast<T>(std::cmp_less(+x, 0) ? -1 : 0);
  return static_cast<T>(x >> count);
}

template <class T>
T invert(T x) {
  if constexpr (std::is_same_v<T, bool>) {
    return !x;
  } else {
    return static_cast<T>(~x);
  }
}

}  // namespace

void register_bitwise(Registry& registry) {
  registry.elementwise<kBits>("aten::bitwise_and.Tensor",
                              []<class T>(T a, T b) { return static_cast<T>(a & b); });
  registry.elementwise<kBits>("aten::bitwise_or.Tensor",
                              []<class T>(T a, T b) { return static_cast<T>(a | b); });
  registry.elementwise<kBits>("aten::bitwise_xor.Tensor",
                              []<class T>(T a, T b) { return static_cast<T>(a ^ b); });
  registry.elementwise<kBits>("aten::bitwise_not", [](auto x) { return invert(x); });
  registry.elementwise<kIntegers>("aten::bitwise_left_shift.Tensor",
                                  [](auto x, auto count) { return shift_left(x, count); });
  registry.elementwise<kIntegers>("aten::bitwise_right_shift.Tensor",
                                  [](auto x, auto count) { return shift_right(x, count); });

  registry.elementwise<kReals>("aten::logical_and",
                               [](auto a, auto b) { return cast<bool>(a) && cast<bool>(b); });
  registry.elementwise<kReals>("aten::logical_or",
                               [](auto a, auto b) { return cast<bool>(a) || cast<bool>(b); });
  registry.elementwise<kReals>("aten::logical_xor",
                               [](auto a, auto b) { return cast<bool>(a) != cast<bool>(b); });
  registry.elementwise<kReals>("aten::logical_not", [](auto x) { return !cast<bool>(x); });
}

}  // namespace opmux::portable
