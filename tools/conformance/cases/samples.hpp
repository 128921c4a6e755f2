// What a record writes its cases with. Each family's file in records/ includes just this.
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
  Samples(const OpInfo& op, const Record& record, DType dtype, std::uint64_t seed);

  DType dtype() const { return dtype_; }

  /// Random and finite: by default from the record's domain, in the dtype under test.
  Tensor tensor(IntList sizes) { return tensor(sizes, record_.domain_of(0)); }
  Tensor tensor(IntList sizes, Domain domain) { return tensor(sizes, domain, dtype_); }
  Tensor tensor(IntList sizes, DType dtype) { return tensor(sizes, record_.domain_of(0), dtype); }
  Tensor tensor(IntList sizes, Domain domain, DType dtype);
  /// Random, from `low` up to and without `high`.
  Tensor indices(IntList sizes, int64_t low, int64_t high, DType dtype = DType::Int64);
  /// Ones and twos. A long sum's bound is larger than one term, so only an exact one misses none.
  Tensor whole_numbers(IntList sizes) { return indices(sizes, 1, 3).copy_as(dtype_); }
  Tensor mask(IntList sizes) { return tensor(sizes, {0, 1}, DType::Bool); }
  /// These elements, repeated until the tensor is full.
  Tensor values(IntList sizes, FloatList elements) const { return values(sizes, elements, dtype_); }
  static Tensor values(IntList sizes, FloatList elements, DType dtype);

  /// `value` as the kind of number that goes with the dtype: truncated for integers.
  Scalar number(double value) const;
  /// Random, from `low` up to and without `high`.
  int64_t integer(int64_t low, int64_t high);

  Case& add(Values args, Keywords keywords = {});

  /// For an elementwise op: random operands of these shapes, the last repeated as needed.
  Values operands(const std::vector<Ints>& shapes);
  /// A call with these in the places of the op's tensor arguments.
  Case call_on(const Values& tensors, const Keywords& keywords) const;
  /// Adds the cases that every elementwise op gets, with these keywords: sizes around the vector
  /// widths, broadcasting, mixed dtypes, and every combination of special values.
  void elementwise(const Keywords& keywords);

  /// For an elementwise op: every combination of its operands' special values.
  Case special_combinations(const Keywords& keywords) const;

  /// Random values in the range of a float tensor's, or drawn from any other's.
  Tensor tensor_like(const Tensor& like, IntList sizes);
  /// A copy of an integer tensor with its dtype's lowest and highest in a few places.
  Tensor with_extremes(const Tensor& tensor);
  /// A copy with NaN, an infinity, a zero or a subnormal in a few places.
  Tensor with_specials(const Tensor& tensor);

  const std::deque<Case>& cases() const { return cases_; }

 private:
  double uniform();
  size_t operand_count() const;
  DType operand_dtype(size_t operand) const;

  const OpInfo& op_;
  const Record& record_;
  DType dtype_;
  std::uint64_t state_;
  std::deque<Case> cases_;
};

/// The record's valid calls, each followed by a twin with special values where it takes them.
std::deque<Case> sample_cases(const OpInfo& op, const Record& record, DType dtype,
                              std::uint64_t seed);
/// The record's calls that must fail.
std::deque<Case> error_cases(const OpInfo& op, const Record& record, DType dtype,
                             std::uint64_t seed);

}  // namespace opmux::conformance
