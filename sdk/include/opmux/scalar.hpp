// The small types that stand in an op's arguments: numbers and borrowed lists.
#pragma once

#include <opmux/abi.h>

#include <algorithm>
#include <complex>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <opmux/dtype.hpp>

namespace opmux {

/// A number that is a bool, an int64, a double or a complex double.
class Scalar {
 public:
  constexpr Scalar(bool value) : value_{OPMUX_VALUE_BOOL, {.integer = value ? 1 : 0}} {}
  template <std::integral T>
  constexpr Scalar(T value)
      : value_{OPMUX_VALUE_INT, {.integer = static_cast<std::int64_t>(value)}} {}
  template <std::floating_point T>
  constexpr Scalar(T value) : value_{OPMUX_VALUE_FLOAT, {.real = static_cast<double>(value)}} {}
  template <class T>
  constexpr Scalar(std::complex<T> value)
      : value_{OPMUX_VALUE_COMPLEX, {.parts = {value.real(), value.imag()}}} {}
  constexpr Scalar(Half value) : Scalar(static_cast<float>(value)) {}
  constexpr Scalar(BFloat16 value) : Scalar(static_cast<float>(value)) {}
  template <unsigned FractionBits, bool HasInfinity>
  constexpr Scalar(Float8<FractionBits, HasInfinity> value) : Scalar(static_cast<float>(value)) {}
  /// Without this, any pointer would be taken for a bool.
  Scalar(const void*) = delete;
  /// `value` must hold a number.
  constexpr explicit Scalar(const opmux_value& value) : value_(value) {}

  constexpr bool is_bool() const { return value_.kind == OPMUX_VALUE_BOOL; }
  /// True for a bool too.
  constexpr bool is_integral() const { return is_bool() || value_.kind == OPMUX_VALUE_INT; }
  constexpr bool is_float() const { return value_.kind == OPMUX_VALUE_FLOAT; }
  constexpr bool is_complex() const { return value_.kind == OPMUX_VALUE_COMPLEX; }

  /// Bool, Int64, Float64 or Complex128.
  constexpr DType dtype() const {
    if (is_integral()) return is_bool() ? DType::Bool : DType::Int64;
    return is_float() ? DType::Float64 : DType::Complex128;
  }

  template <class T>
  constexpr T to() const {
    if (is_integral()) return cast<T>(value_.as.integer);
    if (is_float()) return cast<T>(value_.as.real);
    return cast<T>(std::complex<double>(value_.as.parts[0], value_.as.parts[1]));
  }

  /// Compares values, whatever their kinds: 1 equals 1.0.
  constexpr bool operator==(const Scalar& other) const {
    if (is_integral() && other.is_integral()) return value_.as.integer == other.value_.as.integer;
    return to<std::complex<double>>() == other.to<std::complex<double>>();
  }

  constexpr const opmux_value& raw() const { return value_; }

 private:
  opmux_value value_;
};

/// A borrowed, read-only list with signed indices. One made from braces lives for one statement.
template <class T>
class List {
 public:
  using value_type = T;
  using const_iterator = const T*;

  constexpr List() = default;
  template <std::integral Size>
  constexpr explicit List(const T* items, Size size)
      : items_(items), size_(static_cast<std::int64_t>(size)) {}
  constexpr List(std::initializer_list<T> items) : List(items.begin(), items.size()) {}
  template <class Container>
    requires requires(const Container& items) {
      { std::data(items) } -> std::same_as<const T*>;
    }
  constexpr List(const Container& items) : List(std::data(items), std::size(items)) {}

  constexpr const T* data() const { return items_; }
  constexpr std::int64_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr const T* begin() const { return items_; }
  constexpr const T* end() const { return items_ + size_; }
  constexpr const T& operator[](std::int64_t index) const { return items_[index]; }
  constexpr const T& back() const { return items_[size_ - 1]; }

  constexpr List first(std::int64_t count) const { return List(items_, count); }
  constexpr List last(std::int64_t count) const { return List(end() - count, count); }
  /// All but the first `count`.
  constexpr List drop(std::int64_t count) const { return last(size_ - count); }

  constexpr bool contains(const T& item) const { return std::find(begin(), end(), item) != end(); }

  friend constexpr bool operator==(List a, List b) {
    // A plain loop: these lists are too short to pay for a call to memcmp.
    if (a.size_ != b.size_) return false;
    for (std::int64_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  const T* items_ = nullptr;
  std::int64_t size_ = 0;
};

using IntList = List<std::int64_t>;
using FloatList = List<double>;

}  // namespace opmux
