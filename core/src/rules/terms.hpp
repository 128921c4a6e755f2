// Lets the body of a composite be written as arithmetic: `(x - largest).exp().sum(dims)`.
#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "rules/parts.hpp"

namespace opmux {

template <class T>
concept PlainNumber = std::is_arithmetic_v<T>;

/// A tensor within a body. Each method calls one op, and a number may stand for its operand.
class Term {
 public:
  Term(const Parts& call, Tensor tensor) : call_(&call), tensor_(std::move(tensor)) {}
  /// The call's tensor argument at `index`.
  Term(const Parts& call, int index) : Term(call, call.handle(index)) {}

  const Parts& call() const { return *call_; }
  operator Tensor() const { return tensor_; }
  const Tensor& tensor() const { return tensor_; }
  const Tensor* operator->() const { return &tensor_; }

  /// Calls an op that takes this term first.
  template <OpName Name, class... Args>
  Term apply(const Args&... args) const {
    return {*call_, call_->call<Name>(tensor_, unwrapped(args)...)};
  }

  /// Calls an op that takes a number first, and then this term.
  template <OpName Name>
  Term apply_reversed(PlainNumber auto number) const {
    return {*call_, call_->call<Name>(number, tensor_)};
  }

  /// Returns this term itself if it has the dtype.
  Term to(DType dtype) const;
  /// Casts 16-bit floats to float32, so that only a body's result is rounded to 16 bits.
  Term widened() const { return to(compute_dtype(tensor_.dtype())); }
  /// The same bytes, as another dtype of the same size.
  Term bits_as(DType dtype) const { return apply<"aten::view.dtype">(dtype); }
  /// Always in new memory, which is contiguous if `strides` is empty.
  Term copy(DType dtype, IntList strides = {}) const;
  /// The same, but returns this term itself if it has that dtype and layout.
  Term laid_out(DType dtype, IntList strides = {}) const;
  Term contiguous() const { return laid_out(tensor_.dtype()); }
  /// It keeps even the gaps between the elements, as PyTorch's scatters into a view do.
  Term copy_with_same_strides() const;

  Term reshape(IntList sizes) const { return apply<"aten::reshape">(sizes); }
  Term flatten() const { return reshape({tensor_.numel()}); }
  Term expand(IntList sizes) const { return apply<"aten::expand">(sizes); }
  Term permute(IntList dims) const { return apply<"aten::permute">(dims); }
  Term transpose(int64_t a, int64_t b) const { return apply<"aten::transpose.int">(a, b); }
  Term squeeze(int64_t dim) const { return apply<"aten::squeeze.dim">(dim); }
  Term unsqueeze(int64_t dim) const { return apply<"aten::unsqueeze">(dim); }
  Term at_least_1d() const { return tensor_.rank() == 0 ? unsqueeze(0) : *this; }
  /// A view of this vector that has `rank` dims, all of size 1 but `dim`.
  Term along(int64_t dim, int64_t rank) const;
  /// As `torch.select`.
  Term slice_at(int64_t dim, int64_t index) const { return apply<"aten::select.int">(dim, index); }
  Term narrow(int64_t dim, int64_t start, int64_t length) const {
    return apply<"aten::narrow">(dim, start, length);
  }

  Term gather(int64_t dim, const Term& index) const { return apply<"aten::gather">(dim, index); }

  Term operator+(const auto& other) const { return apply<"aten::add.Tensor">(other); }
  Term operator-(const auto& other) const { return apply<"aten::sub.Tensor">(other); }
  Term operator*(const auto& other) const { return apply<"aten::mul.Tensor">(other); }
  Term operator/(const auto& other) const { return apply<"aten::div.Tensor">(other); }
  Term operator&(const Term& other) const { return apply<"aten::bitwise_and.Tensor">(other); }
  Term operator|(const Term& other) const { return apply<"aten::bitwise_or.Tensor">(other); }
  Term operator-() const { return apply<"aten::neg">(); }
  Term floor_divide(const auto& other) const { return apply<"aten::floor_divide">(other); }
  Term minimum(const auto& other) const { return apply<"aten::minimum">(other); }
  Term maximum(const auto& other) const { return apply<"aten::maximum">(other); }
  Term clamp(const auto& low, const auto& high) const {
    return apply<"aten::clamp.Tensor">(low, high);
  }

  Term eq(const auto& other) const { return apply<"aten::eq.Tensor">(other); }
  Term ne(const auto& other) const { return apply<"aten::ne.Tensor">(other); }
  Term lt(const auto& other) const { return apply<"aten::lt.Tensor">(other); }
  Term le(const auto& other) const { return apply<"aten::le.Tensor">(other); }
  Term gt(const auto& other) const { return apply<"aten::gt.Tensor">(other); }
  Term isnan() const { return ne(*this); }
  Term logical_and(const Term& other) const { return apply<"aten::logical_and">(other); }
  Term logical_or(const Term& other) const { return apply<"aten::logical_or">(other); }
  /// Chooses by this term, which is a mask.
  Term select(const auto& if_true, const auto& if_false) const {
    return apply<"aten::where.self">(if_true, if_false);
  }

  Term abs() const { return apply<"aten::abs">(); }
  Term floor() const { return apply<"aten::floor">(); }
  Term exp() const { return apply<"aten::exp">(); }
  Term log() const { return apply<"aten::log">(); }
  Term log1p() const { return apply<"aten::log1p">(); }
  Term sum(IntList dims, bool keepdim = false) const {
    return apply<"aten::sum.dim_IntList">(dims, keepdim);
  }
  Term amax(IntList dims, bool keepdim = false) const { return apply<"aten::amax">(dims, keepdim); }
  Term amin(IntList dims, bool keepdim = false) const { return apply<"aten::amin">(dims, keepdim); }

 private:
  static const Tensor& unwrapped(const Term& term) { return term.tensor_; }
  static const auto& unwrapped(const auto& other) { return other; }

  const Parts* call_;
  Tensor tensor_;
};

Term operator-(PlainNumber auto number, const Term& x) {
  return x.apply_reversed<"aten::sub.Tensor">(number);
}
Term operator/(PlainNumber auto number, const Term& x) {
  return x.apply_reversed<"aten::div.Tensor">(number);
}
Term operator<(PlainNumber auto number, const Term& x) {
  return x.apply_reversed<"aten::lt.Tensor">(number);
}
Term operator<=(PlainNumber auto number, const Term& x) {
  return x.apply_reversed<"aten::le.Tensor">(number);
}

/// The argument at `index`, whose dtype the op must take. A number becomes a 0-dim tensor.
Term checked_input(const Parts& call, int index);
Term arange(const Parts& call, int64_t count, DType dtype = DType::Int64);
Term full(const Parts& call, IntList sizes, const Scalar& value, DType dtype);
Term cat(const Term& first, const Term& second, int64_t dim);
/// As `x.narrow`, but it calls no op, and the caller must have checked the bounds.
Term narrowed(const Term& x, int64_t dim, int64_t start, int64_t length);
/// The result keeps `dims`, with size 1. An empty list means all dims.
inline Term euclidean_norm(const Term& x, IntList dims) {
  return (x * x).sum(dims, true).apply<"aten::sqrt">();
}

/// Throws unless every element is true. It reads the data, so a dry run lets anything pass.
void require_all(const Term& condition, std::string_view message);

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
