// Builds messages from strings, numbers, dtypes and shapes, at little cost in compile time.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <opmux/dtype.hpp>
#include <opmux/scalar.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace opmux::sdk {

inline void append(std::string& text, std::string_view piece) { text += piece; }
inline void append(std::string& text, const char* piece) { text += piece; }
inline void append(std::string& text, DType dtype) { text += name_of(dtype); }

template <class T>
  requires std::is_arithmetic_v<T>
void append(std::string& text, T number) {
  if constexpr (std::is_same_v<T, bool>) {
    text += number ? "true" : "false";
  } else if constexpr (std::is_same_v<T, char>) {
    text += number;
  } else {
    std::array<char, 32> digits{};
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  }
}

inline void append(std::string& text, const Scalar& number) {
  if (number.is_bool()) return append(text, number.to<bool>());
  if (number.is_integral()) return append(text, number.to<std::int64_t>());
  const auto value = number.to<std::complex<double>>();
  const std::size_t start = text.size();
  append(text, value.real());
  if (number.is_complex()) {
    if (!std::signbit(value.imag())) text += '+';
    append(text, value.imag());
    text += 'j';
  } else if (text.find_first_not_of("-0123456789", start) == std::string::npos) {
    text += ".0";  // errors about promotion turn on whether a number is a float
  }
}

inline void append(std::string& text, IntList list) {
  text += '[';
  for (std::int64_t i = 0; i < list.size(); ++i) {
    if (i > 0) text += ", ";
    append(text, list[i]);
  }
  text += ']';
}

inline void append(std::string& text, DTypeSet dtypes) {
  std::string_view separator;
  for (const DType dtype : kDTypes) {
    if (!dtypes.contains(dtype)) continue;
    text.append(separator).append(name_of(dtype));
    separator = ", ";
  }
}

template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::string result;
  (append(result, pieces), ...);
  return result;
}

/// Throws the pieces as one message. Whoever called the op gets it after the op's name.
template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Pieces&... pieces) {
  throw std::invalid_argument(text(pieces...));
}

template <class... Pieces>
[[gnu::always_inline]] inline void require(bool condition, const Pieces&... pieces) {
  if (!condition) [[unlikely]] {
    fail(pieces...);
  }
}

}  // namespace opmux::sdk
