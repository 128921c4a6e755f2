// What a case must give, according to the reference and the op's accuracy.
#pragma once

#include <string>
#include <vector>

#include "record.hpp"

namespace opmux::conformance {

class Expectation {
 public:
  /// Runs the reference. Throws if that fails.
  Expectation(const Runtime& reference, const OpInfo& op, const Record& record, Case call);

  /// What is wrong with these results of `evaluate`, or nothing.
  std::string judge(const Tensors& results) const;

  /// The reference's results in the case's own dtype. Their shapes, dtypes and strides are core's.
  const Tensors& plain_results() const { return plain_; }

  /// False if the reference ran on the case as it is, and so would only agree with itself.
  bool is_independent() const { return independent_; }

 private:
  Case widen(DType routed) const;
  std::string judge_output(size_t output, const Tensor& actual) const;

  const OpInfo& op_;
  const Record& record_;
  Case call_;
  DType routed_ = DType::Float32;
  Tensors plain_;
  Tensors wide_;
  std::vector<std::vector<double>> slack_;
  bool independent_ = false;
};

/// The first position at which two tensors of one shape and dtype differ in a bit, or -1.
int64_t first_bit_difference(const Tensor& a, const Tensor& b);

}  // namespace opmux::conformance
