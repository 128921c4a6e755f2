// What the body of a view or a composite works with. It reads the arguments, throws if they are
// wrong, calls other ops, and gives its results in the schema's order.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <opmux/detail/typed_call.hpp>
#include <type_traits>
#include <utility>

#include "rules/check.hpp"
#include "rules/results.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {

struct Context;

/// An op's name as a template argument, so that it is looked up only once.
template <size_t N>
struct OpName {
  std::array<char, N> letters{};
  constexpr OpName(const char (&name)[N]) {  // NOLINT(modernize-avoid-c-arrays)
    std::copy_n(name, N, letters.begin());
  }
};

class Parts : public OpArguments {
 public:
  Parts(const Context& context, const OpDef& op, const opmux_value* values,
        const Destination& destination)
      : OpArguments(op, values), context_(context), destination_(destination) {}

  /// The tensor at `index`, as a handle. Undefined for None.
  Tensor handle(int index) const { return TensorImpl::handle(tensor(index)); }

  /// Calls an op that has one result. Arguments are by position, and the last may be left to their
  /// defaults. `arg(args.kDim)` passes one of this call's own arguments along, even if it is None.
  template <OpName Name, class... Args>
  Tensor call(const Args&... args) const {
    return std::move(call_all<Name>(args...)[0]);
  }

  /// The same, for an op with several results, a list, a number, or none. In-place names work too.
  template <OpName Name, class... Args>
  Results call_all(const Args&... args) const {
    return run(form_of<Name>(), {pass(args)...}, {});
  }

  /// Calls an op's out form, to fill a part of a result.
  template <OpName Name, class... Args>
  void call_into(const Tensor& out, const Args&... args) const {
    run(form_of<Name>(), {pass(args)...}, Destination::out(TensorList(&out, 1)));
  }

  /// Ends with a call whose results are this op's. It writes straight to the caller's `out`.
  template <OpName Name, class... Args>
  void forward(const Args&... args) {
    results_ = run(form_of<Name>(), {pass(args)...}, destination_);
    delivered_ = true;
  }

  /// Adds a result. An undefined tensor is None.
  void result(Tensor tensor) { results_.push_back(std::move(tensor)); }
  void result(const Scalar& number) { results_.number = number; }

  /// The caller's `out`, for a body that fills it piece by piece and then calls `mark_delivered`.
  const Destination& destination() const { return destination_; }
  void mark_delivered() { delivered_ = true; }

  /// Allocates an uninitialised tensor, which is contiguous if `strides` is empty.
  Tensor empty(IntList sizes, DType dtype, IntList strides = {}) const;

  /// The device that the results go to.
  Device device() const;

  /// True while only shapes are being worked out: tensors then have no elements to read or write,
  /// and no argument may be changed.
  bool is_dry_run() const;

  // What the dispatcher reads.
  Results& results() { return results_; }
  bool delivered() const { return delivered_; }

 private:
  template <OpName Name>
  static const OpForm& form_of() {
    // A static that is initialised on first use has a lock, which a fork could leave held.
    static constinit std::atomic<const OpForm*> form{nullptr};
    if (form == nullptr) form = &find_form(Name.letters.data());
    return *form;
  }

  template <class T>
  static opmux_value pass(const T& argument) {
    if constexpr (std::is_same_v<T, opmux_value>) {
      return argument;
    } else if constexpr (std::is_same_v<T, TensorView>) {
      return {argument ? OPMUX_VALUE_TENSOR : OPMUX_VALUE_NONE, {.tensor = argument.raw()}};
    } else if constexpr (std::is_arithmetic_v<T>) {
      return Scalar(argument).raw();
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      return detail::borrow(std::string_view(argument));
    } else {
      return detail::borrow(argument);
    }
  }

  static const OpForm& find_form(std::string_view name);
  Results run(const OpForm& form, std::initializer_list<opmux_value> args,
              const Destination& destination) const;

  const Context& context_;
  const Destination& destination_;
  Results results_;
  bool delivered_ = false;
};

}  // namespace opmux
