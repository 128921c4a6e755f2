// What a case must give, according to the reference and the op's accuracy.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "conformance/bounds/tally.hpp"
#include "conformance/database/op_test_info.hpp"

namespace opmux::conformance {

class Expectation {
 public:
  /// Runs the reference. Throws if that fails. A caller that already has the results to be judged
  /// may pass them as `known`. If they are inexact and have the `routed` dtype, they stand in for
  /// `plain_results`, which saves the reference's run in that dtype.
  Expectation(const Runtime& reference, const OpInfo& op, const OpTestInfo& test_info, Case call,
              const Tensors& known = {}, DType routed = DType::Float32);

  /// Expects another backend's results instead. Both sides may be off, so the bounds double.
  void compare_with(Tensors other_results);

  /// From now on judges by these precision profiles too. It may run the reference again.
  void allow(Precision precision);
  Precision precision() const { return precision_; }

  /// What is wrong with these results of `evaluate`, or nothing.
  std::string judge(const Tensors& results, ErrorSpread* spread = nullptr) const;
  /// The same for an op's one result, which may have been cast to another floating dtype.
  std::string judge_cast(const Tensor& result) const;

  /// How far each element of a result that is stored as `stored` may be from the truth, in
  /// row-major order. Infinite for one that is not compared; empty if the result has no bound.
  std::vector<double> allowed_errors(size_t output, DType stored) const;

  /// The reference's results in the case's own dtype. Core decides their shapes, dtypes and
  /// strides.
  const Tensors& plain_results() const { return plain_; }

  /// False if the reference ran on the case as it is, and so would only agree with itself.
  bool is_independent() const { return independent_; }
  /// False if core gave the results without calling a kernel.
  bool needs_a_kernel() const { return needs_a_kernel_; }

 private:
  class Comparison;

  Case widen(DType routed) const;
  void expect_flushed_inputs();
  std::string judge_output(size_t output, const Tensor& actual, ErrorSpread* spread) const;
  std::string judge_bits(size_t output, const Tensor& actual) const;
  std::string judge_values(size_t output, const Tensor& actual, ErrorSpread* spread) const;
  std::string judge_bias(size_t output, const Tensor& actual) const;
  /// Null unless there is a `flushed_`, and that output of it has the same shape.
  const Expectation* flushed_for(size_t output) const;
  /// How far an element may be from `truth` in the type that the op computes in.
  double computing_error(size_t output, size_t position, double truth) const;
  /// How far an element may be from `truth`. Infinite if it is not compared.
  double allowed_error(size_t output, size_t position, double truth, DType stored) const;

  const Runtime& reference_;
  const OpInfo& op_;
  const OpTestInfo& test_info_;
  Case call_;
  DType routed_;
  Tensors plain_;
  Tensors wide_;
  std::vector<std::vector<double>> tolerance_;
  Precision precision_;
  /// What the profiles add to `tolerance_`.
  std::vector<std::vector<double>> profile_tolerance_;
  /// For the case with its subnormal inputs read as zeros, where a profile allows that. Each
  /// element may meet either expectation.
  std::shared_ptr<const Expectation> flushed_;
  bool independent_ = false;
  bool needs_a_kernel_ = true;
  bool has_other_reference_ = false;
  /// The last results that were right. Most checks give the same bits again.
  mutable Tensors accepted_;
};

/// The first position at which two tensors of one shape and dtype differ in a bit, or -1.
int64_t first_bit_difference(const Tensor& a, const Tensor& b);

}  // namespace opmux::conformance
