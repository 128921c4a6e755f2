// Python's arithmetic, which graphs and guards use on sizes and on other numbers that vary.
#pragma once

#include <cstdint>
#include <opmux/scalar.hpp>
#include <string_view>

namespace opmux::program {

/// Python's integers have no bound, and a guard may go past 64 bits on the way to its answer.
__extension__ using WideInt = __int128;

/// A Python bool, int or float.
class Number {
 public:
  constexpr Number() = default;
  constexpr Number(bool value) : integer_(value ? 1 : 0), kind_(Kind::Bool) {}
  constexpr Number(WideInt value) : integer_(value) {}
  constexpr Number(std::int64_t value) : integer_(value) {}
  constexpr Number(int value) : integer_(value) {}
  constexpr Number(double value) : real_(value), kind_(Kind::Float) {}
  /// Throws if it is complex.
  explicit Number(const Scalar& value);

  bool is_bool() const { return kind_ == Kind::Bool; }
  /// True for a bool too.
  bool is_integral() const { return kind_ != Kind::Float; }
  bool is_true() const { return is_integral() ? integer_ != 0 : real_ != 0; }
  bool is_int64() const { return is_integral() && integer_ >= INT64_MIN && integer_ <= INT64_MAX; }

  /// Only for a number that is integral.
  WideInt integer() const { return integer_; }
  double real() const { return is_integral() ? static_cast<double>(integer_) : real_; }
  /// Throws if an integer needs more than 64 bits.
  Scalar scalar() const;

 private:
  enum class Kind : std::uint8_t { Bool, Int, Float };

  WideInt integer_ = 0;
  double real_ = 0;
  Kind kind_ = Kind::Int;
};

struct NumberFunction {
  static constexpr std::int64_t kAnyCount = -1;

  std::string_view name;
  std::int64_t operands;
  /// Throws where Python would, and where an integer leaves 128 bits.
  Number (*compute)(List<Number>);

  /// For a node of a graph, which has at most three operands and a result of 64 bits.
  Scalar apply(List<Scalar> given) const;
};

/// Finds a function by the last part of its Python name, such as "floordiv" or "sym_max". Returns
/// null if there is none.
const NumberFunction* find_number_function(std::string_view name);

}  // namespace opmux::program
