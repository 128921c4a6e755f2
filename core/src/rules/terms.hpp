// Lets the body of a composite be written as arithmetic: `(x - largest).exp().sum(dims)`.
#pragma once

#include <array>
#include <utility>

#include "rules/parts.hpp"

namespace opmux {

/// A tensor within a body. Each method calls one op, and a number may stand for its operand.
class Term {
 public:
  Term(const Parts& call, Tensor tensor) : call_(&call), tensor_(std::move(tensor)) {}
  /// The call's tensor argument at `index`.
  Term(const Parts& call, int index) : Term(call, call.handle(index)) {}

  const Tensor& tensor() const { return tensor_; }
  const Tensor* operator->() const { return &tensor_; }

  /// Calls an op that takes this term first.
  template <OpName Name, class... Args>
  Term apply(const Args&... args) const {
    return {*call_, call_->call<Name>(tensor_, unwrapped(args)...)};
  }

  /// Returns this term itself if it has the dtype.
  Term to(DType dtype) const;
  /// Casts 16-bit floats to float32, so that only a body's result is rounded to 16 bits.
  Term widened() const { return to(compute_dtype(tensor_.dtype())); }
  /// The same bytes, as another dtype of the same size.
  Term bits_as(DType dtype) const { return apply<"aten::view.dtype">(dtype); }
  Term narrow(int64_t dim, int64_t start, int64_t length) const {
    return apply<"aten::narrow">(dim, start, length);
  }

  Term operator+(const auto& other) const { return apply<"aten::add.Tensor">(other); }
  Term operator-(const auto& other) const { return apply<"aten::sub.Tensor">(other); }
  Term operator*(const auto& other) const { return apply<"aten::mul.Tensor">(other); }
  Term operator/(const auto& other) const { return apply<"aten::div.Tensor">(other); }
  Term operator&(const Term& other) const { return apply<"aten::bitwise_and.Tensor">(other); }
  Term operator|(const Term& other) const { return apply<"aten::bitwise_or.Tensor">(other); }
  Term operator-() const { return apply<"aten::neg">(); }

  Term eq(const auto& other) const { return apply<"aten::eq.Tensor">(other); }
  Term ne(const auto& other) const { return apply<"aten::ne.Tensor">(other); }
  Term lt(const auto& other) const { return apply<"aten::lt.Tensor">(other); }
  Term le(const auto& other) const { return apply<"aten::le.Tensor">(other); }
  Term gt(const auto& other) const { return apply<"aten::gt.Tensor">(other); }
  Term isnan() const { return ne(*this); }
  /// Chooses by this term, which is a mask.
  Term select(const auto& if_true, const auto& if_false) const {
    return apply<"aten::where.self">(if_true, if_false);
  }

  Term abs() const { return apply<"aten::abs">(); }
  Term exp() const { return apply<"aten::exp">(); }
  Term log() const { return apply<"aten::log">(); }
  Term sum(IntList dims, bool keepdim = false) const {
    return apply<"aten::sum.dim_IntList">(dims, keepdim);
  }

 private:
  static const Tensor& unwrapped(const Term& term) { return term.tensor_; }
  static const auto& unwrapped(const auto& other) { return other; }

  const Parts* call_;
  Tensor tensor_;
};

/// The arguments of a composite that has a rule and one output, as that rule describes them.
class Operands {
 public:
  explicit Operands(const Parts& call);

  const Parts& call() const { return call_; }
  /// The routing dtype.
  DType dtype() const { return check_.dtype(); }
  /// The tensor or number at `index`, cast to the routing dtype.
  Term exact(int index) const;
  /// The same, widened.
  Term operator[](int index) const { return exact(index).widened(); }
  /// The Scalar at `index`, as the rule has rounded it.
  Scalar number(int index) const { return check_.scalar(index); }

  /// Allocates a tensor with the output's dtype, shape and strides.
  Tensor empty_output() const;
  /// Returns `result` with the output's dtype, shape and strides. It is copied only if it differs
  /// in these, or is an argument.
  Tensor output_of(const Term& result) const;

 private:
  const Parts& call_;
  std::array<opmux_value, kMaxArguments> values_;
  Check check_;
};

/// The body of a composite that has a rule, and whose result is `Compute(operands)`.
template <Term (*Compute)(const Operands&)>
void computed_by(Parts& call) {
  const Operands operands(call);
  call.result(operands.output_of(Compute(operands)));
}

/// The body of an op that passes its first `Count` arguments on to another.
template <OpName Name, int Count>
void same_as(Parts& call) {
  [&]<int... Index>(std::integer_sequence<int, Index...>) {
    call.forward<Name>(call.arg(Index)...);
  }(std::make_integer_sequence<int, Count>());
}

/// The number at `index`, or the element of the 0-dim tensor there, which a dry run takes as 0.
Scalar number_in(const Parts& call, int index);

}  // namespace opmux
