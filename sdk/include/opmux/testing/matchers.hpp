// Matchers for EXPECT_THAT: on tensors, on lists of them, and on calls that must fail.
#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <complex>
#include <opmux/sdk/text.hpp>
#include <opmux/value.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

namespace opmux {

/// How GoogleTest shows a tensor.
inline void PrintTo(const Tensor& tensor, std::ostream* stream) { *stream << to_string(tensor); }

}  // namespace opmux

namespace opmux::testing {

/// An element may be off by `absolute + relative * |expected|`.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// A few units in the last place. Integers are exact.
inline Tolerance default_tolerance(DType dtype) {
  if (is_integral(dtype)) return {};
  if (kHalves.contains(dtype)) return {dtype == DType::Float16 ? 0x1p-9 : 0x1p-6, 0x1p-20};
  return real_dtype(dtype) == DType::Float32 ? Tolerance{0x1p-20, 0x1p-20}
                                             : Tolerance{0x1p-49, 0x1p-49};
}

namespace detail {

class TensorMatcher {
 public:
  using is_gtest_matcher = void;

  TensorMatcher(Tensor expected, std::optional<Tolerance> tolerance)
      : expected_(std::move(expected)), tolerance_(tolerance) {}

  bool MatchAndExplain(const Tensor& actual, std::ostream* explanation) const {
    const std::string difference = first_difference(actual);
    if (explanation != nullptr) *explanation << difference;
    return difference.empty();
  }
  void DescribeTo(std::ostream* stream) const {
    *stream << (tolerance_ ? "is close to " : "equals ") << to_string(expected_);
  }
  void DescribeNegationTo(std::ostream* stream) const {
    *stream << "differs from " << to_string(expected_);
  }

 private:
  bool matches(const Scalar& actual, const Scalar& expected) const {
    if (expected.is_integral() && !tolerance_) return actual == expected;
    const auto got = actual.to<std::complex<double>>();
    const auto wanted = expected.to<std::complex<double>>();
    const auto part_matches = [&](double a, double b) {
      if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
      if (!tolerance_) return a == b && std::signbit(a) == std::signbit(b);
      const double allowed = tolerance_->absolute + (tolerance_->relative * std::abs(b));
      return a == b || (std::isfinite(b) && std::abs(a - b) <= allowed);
    };
    return part_matches(got.real(), wanted.real()) && part_matches(got.imag(), wanted.imag());
  }

  std::string first_difference(const Tensor& actual) const {
    if (!actual.defined() || !expected_.defined()) {
      return actual.defined() == expected_.defined() ? "" : "only one of them is None";
    }
    if (actual.dtype() != expected_.dtype()) return sdk::text("whose dtype is ", actual.dtype());
    if (actual.sizes() != expected_.sizes()) return sdk::text("whose shape is ", actual.sizes());
    for (std::int64_t position = 0; position < actual.numel(); ++position) {
      if (matches(actual.at(position), expected_.at(position))) continue;
      Ints index;
      for (std::int64_t dim = actual.rank(), rest = position; dim-- > 0;
           rest /= actual.sizes()[dim]) {
        index.insert(index.begin(), rest % actual.sizes()[dim]);
      }
      return sdk::text("which first differs at index ", index, ": ", actual.at(position),
                       " instead of ", expected_.at(position));
    }
    return {};
  }

  Tensor expected_;
  std::optional<Tolerance> tolerance_;
};

}  // namespace detail

/// The same dtype, shape and values. A NaN equals any NaN, and 0 does not equal -0.
inline ::testing::Matcher<const Tensor&> TensorEq(Tensor expected) {
  return detail::TensorMatcher(std::move(expected), std::nullopt);
}

/// The same dtype and shape, and values within the tolerance: by default, the dtype's.
inline ::testing::Matcher<const Tensor&> TensorClose(const Tensor& expected,
                                                     std::optional<Tolerance> tolerance = {}) {
  if (!tolerance && expected.defined() && !is_integral(expected.dtype()))
    tolerance = default_tolerance(expected.dtype());
  return detail::TensorMatcher(expected, tolerance);
}

inline ::testing::Matcher<const Tensors&> TensorsEq(const Tensors& expected) {
  std::vector<::testing::Matcher<const Tensor&>> each;
  for (const Tensor& tensor : expected) each.push_back(TensorEq(tensor));
  return ::testing::ElementsAreArray(each);
}

inline ::testing::Matcher<const Tensors&> TensorsClose(const Tensors& expected,
                                                       std::optional<Tolerance> tolerance = {}) {
  std::vector<::testing::Matcher<const Tensor&>> each;
  for (const Tensor& tensor : expected) each.push_back(TensorClose(tensor, tolerance));
  return ::testing::ElementsAreArray(each);
}

/// For a lambda that makes a call: it throws an opmux::Error whose message has each of these.
template <class... Texts>
auto FailsWith(const Texts&... texts) {
  return ::testing::ThrowsMessage<Error>(
      ::testing::AllOf(::testing::_, ::testing::HasSubstr(texts)...));
}

}  // namespace opmux::testing
