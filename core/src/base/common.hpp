// The SDK's vocabulary, which core speaks too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <opmux/error.hpp>
#include <opmux/sdk/dims.hpp>
#include <opmux/sdk/tensor_view.hpp>
#include <opmux/sdk/text.hpp>

namespace opmux {

using sdk::Dims;
using sdk::fail;
using sdk::kMaxRank;
using sdk::product;
using sdk::require;
using sdk::TensorView;
using sdk::TensorViews;
using sdk::text;
using std::int64_t;
using std::size_t;

template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void raise(ErrorKind kind, const Pieces&... pieces) {
  throw Error(kind, text(pieces...));
}

/// Rethrows the exception being handled as an Error, with `context` in front of its message.
[[noreturn]] void rethrow_as_error(std::string_view context);

/// For the public functions, which throw nothing but Error.
template <class Body>
auto with_errors_named(std::string_view context, const Body& body) {
  try {
    return body();
  } catch (...) {
    rethrow_as_error(context);
  }
}

/// Arithmetic on sizes that came from the caller. They throw on overflow.
inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "sizes overflow: ", a, " + ", b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  require(!__builtin_mul_overflow(a, b, &result), "sizes overflow: ", a, " * ", b);
  return result;
}

}  // namespace opmux
