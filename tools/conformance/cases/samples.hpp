// What an op's test info builds its cases with. Most files in op_infos/ include only this.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <vector>

#include "conformance/database/op_test_info.hpp"

namespace opmux::conformance {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr std::nullopt_t kNone = std::nullopt;

/// The cases of one op in one dtype. The same seed gives the same cases on every machine.
class Samples {
 public:
  Samples(const OpInfo& op, const OpTestInfo& test_info, DType dtype, std::uint64_t seed);

  DType dtype() const { return dtype_; }
  /// An 8-bit float is promoted with no other dtype, so its valid cases must not mix dtypes.
  bool is_float8() const { return kFloat8s.contains(dtype_); }

  /// Random and finite: by default from the op's domain, in the dtype under test.
  Tensor tensor(IntList sizes) { return tensor(sizes, test_info_.domain_of(0)); }
  Tensor tensor(IntList sizes, Domain domain) { return tensor(sizes, domain, dtype_); }
  Tensor tensor(IntList sizes, DType dtype) {
    return tensor(sizes, test_info_.domain_of(0), dtype);
  }
  Tensor tensor(IntList sizes, Domain domain, DType dtype);
  /// Random, from `low` up to and without `high`.
  Tensor indices(IntList sizes, int64_t low, int64_t high, DType dtype = DType::Int64);
  /// Ones and twos. A long sum's bound is larger than one term, so only a sum that is exact can
  /// show a lost term.
  Tensor whole_numbers(IntList sizes) { return indices(sizes, 1, 3).copy_as(dtype_); }
  Tensor mask(IntList sizes) { return tensor(sizes, {0, 1}, DType::Bool); }
  /// These elements, repeated until the tensor is full.
  Tensor values(IntList sizes, FloatList elements) const { return values(sizes, elements, dtype_); }
  static Tensor values(IntList sizes, FloatList elements, DType dtype);

  /// `value` as the kind of number that goes with the dtype: truncated for integers.
  Scalar number(double value) const;
  /// Random, from `low` up to and without `high`.
  int64_t integer(int64_t low, int64_t high);
  /// Random, from 0 up to and without 1.
  double uniform();

  Case& add(Values args, Keywords keywords = {});

  /// How many tensor arguments the op has.
  size_t operand_count() const;
  /// For an elementwise op: random operands of these shapes, the last repeated as needed.
  Values operands(const std::vector<Ints>& shapes);
  /// A call with these as the op's tensor arguments.
  Case call_on(const Values& tensors, const Keywords& keywords) const;
  /// Adds the cases that every elementwise op gets, with these keywords: sizes around the vector
  /// widths, broadcasting, mixed dtypes, and every combination of special values.
  void elementwise(const Keywords& keywords);

  /// For an elementwise op: every combination of its operands' special values.
  Case special_combinations(const Keywords& keywords) const;

  /// Random values: within the range of `like` if it holds floats, and otherwise drawn from its
  /// elements.
  Tensor tensor_like(const Tensor& like, IntList sizes);
  /// A copy of an integer tensor with its dtype's lowest and highest in a few places.
  Tensor with_extremes(const Tensor& tensor);
  /// A copy with NaN, an infinity, a zero or a subnormal in a few places.
  Tensor with_specials(const Tensor& tensor);

  const std::deque<Case>& cases() const { return cases_; }

 private:
  DType operand_dtype(size_t operand) const;

  const OpInfo& op_;
  const OpTestInfo& test_info_;
  DType dtype_;
  std::uint64_t state_;
  std::deque<Case> cases_;
};

/// Makes the case later, and each time from the same random numbers. Valid while `op` is.
std::function<Case()> seeded_case(const OpInfo& op, const OpTestInfo& test_info, DType dtype,
                                  std::uint64_t seed, std::function<Case(Samples&)> make);

/// The op's valid calls, each followed by a copy with special values, if it takes them.
std::deque<Case> sample_cases(const OpInfo& op, const OpTestInfo& test_info, DType dtype,
                              std::uint64_t seed);
/// The op's calls that must fail.
std::deque<Case> error_cases(const OpInfo& op, const OpTestInfo& test_info, DType dtype,
                             std::uint64_t seed);

}  // namespace opmux::conformance
