// Fits the arguments and keywords of a call by name to the op's schema.
#pragma once

#include <array>
#include <opmux/value.hpp>

#include "rules/results.hpp"
#include "schema/op_table.hpp"

namespace opmux {

/// Valid for as long as `value` is.
opmux_value borrow(const Value& value);

/// `value` as `parameter` takes it, valid for as long as it and `room` are. Throws a Usage error
/// if it is of another type.
opmux_value coerce_argument(const OpDef& op, const Parameter& parameter, const Value& value,
                            Value& room);

/// Valid for as long as what it was made from.
class BoundCall {
 public:
  /// Throws a Usage error if the arguments do not fit.
  BoundCall(const OpForm& form, const Values& args, const Keywords& keywords);
  BoundCall(const BoundCall&) = delete;
  BoundCall& operator=(const BoundCall&) = delete;
  ~BoundCall() = default;

  const OpDef& op() const { return op_; }
  opmux_value* values() { return values_.data(); }
  Destination destination() const { return {outs_, has_outs_, in_place_}; }

 private:
  using Given = std::array<const Value*, kMaxArguments>;

  Given sort_arguments(const Values& args, const Keywords& keywords);
  bool take_out(const std::string& keyword, const Value& value);

  const OpDef& op_;
  std::array<opmux_value, kMaxArguments> values_{};
  std::array<Value, kMaxArguments> converted_;
  Tensors outs_;
  bool has_outs_ = false;
  bool in_place_;
};

}  // namespace opmux
