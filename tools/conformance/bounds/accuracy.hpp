// How close a result must come to the reference. It belongs to the op, never to a plugin.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "conformance/cases/case.hpp"

namespace opmux::conformance {

/// A case whose floats were widened to float64, and the reference's results for it.
struct WidenedCall {
  const Runtime& reference;
  const OpInfo& op;
  const Case& call;
  const Tensors& results;
  DType dtype;  ///< the routing dtype of the case before it was widened

  /// None if the case leaves it to its default.
  Value argument(std::string_view name) const;
  /// `fallback` if the case leaves it to its default, or gives None.
  Scalar number(std::string_view name, Scalar fallback) const;
  /// The same for a string.
  std::string word(std::string_view name, const char* fallback) const;
  /// The first argument, which ops that share a bound may name differently.
  const Tensor& first_input() const;
};

/// The absolute error that each element of one output may have, in row-major order, in epsilons of
/// the type that the op computes in. Infinity means that the element is not compared.
using Tolerance = std::function<std::vector<double>(const WidenedCall& call, size_t output)>;

/// Judges results that have no single right answer. Returns what is wrong, or nothing.
using Property =
    std::function<std::string(const OpInfo& op, const Case& call, const Tensors& results)>;

struct Accuracy {
  enum class Kind : std::uint8_t { Bits, Exact, Bounded, ByProperty };

  Kind kind = Kind::Exact;
  double ulps = 0;
  Tolerance tolerance{};
  Property property{};
  bool zero_signs_count = true;
  bool scalars_are_wide = false;
  bool second_operand_is_wide = false;
  bool rounds_a_factor = false;

  /// The sign of a zero result is unspecified, as in maximum(0, -0).
  Accuracy any_zero_sign() const;
  /// Under a 16-bit dtype, Scalar arguments keep float32's precision.
  Accuracy with_wide_scalars() const;
  /// The same for a second operand that is a single value, as in mul.
  Accuracy with_wide_second_operand() const;
  /// A 16-bit kernel may round one factor of the result to its dtype, as PyTorch's does.
  Accuracy with_a_rounded_factor() const;
};

// Integer and bool results are always compared exactly. `same_bits` and `exact` run the reference
// in the case's own dtype, and `within` runs it in float64.

/// Data movement: even a NaN's payload is kept.
Accuracy same_bits();
/// The same values, and any NaN for a NaN. For discontinuous ops too.
Accuracy exact();
/// Within `ulps` units in the last place of the computing type, plus `tolerance`. A 16-bit result
/// gets one unit of its own type more, for its rounding.
Accuracy within(double ulps, Tolerance tolerance = {});
Accuracy by_property(Property property);

/// How many epsilons of its terms' total magnitude a sum of `count` terms may be off, in any order
/// of addition: rounding errors add up like a random walk, and this leaves them a wide margin.
double sum_growth(int64_t count);

/// For an op that is a sum of `count(call)` products of its inputs: the growth times the same op on
/// the inputs' magnitudes.
Tolerance sum_of_terms(std::function<int64_t(const WidenedCall&)> count);

/// One element of a result, for a tolerance that is a formula of the arguments.
class Element {
 public:
  Element(const WidenedCall& call, std::vector<std::vector<double>> operands,
          std::vector<double> expected)
      : call_(call), operands_(std::move(operands)), expected_(std::move(expected)) {}

  const WidenedCall& call() const { return call_; }
  /// The magnitude of the reference's result.
  double expected() const { return expected_[position]; }
  /// The magnitude of an elementwise op's argument, a tensor or a number, by its index in the
  /// schema: `schema::kSelf`, for example.
  double operand(size_t arg_index) const;
  /// The magnitude of a * b as one term of a sum: 0 if a factor is not finite, so that the result's
  /// infinity or NaN is still checked, and infinity if only the product overflows, which a fused
  /// multiply-add would survive.
  double term(double a, double b = 1) const;

  size_t position = 0;

 private:
  const WidenedCall& call_;
  std::vector<std::vector<double>> operands_;
  std::vector<double> expected_;
};

Tolerance per_element(std::function<double(const Element&)> formula);

}  // namespace opmux::conformance
