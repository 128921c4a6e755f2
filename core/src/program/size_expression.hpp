// The expressions that an export writes for its inputs' sizes (as SymPy prints them) and for its
// guards (in Python). They only check inputs: the graph computes all that it needs itself.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "program/numbers.hpp"

namespace opmux::program {

/// The value of each symbol.
using Bindings = std::map<std::string, Scalar>;

/// A parsed symbolic size, such as `2*s0 + 1`, or a guard on sizes.
struct SizeExpression {
  /// Empty if `source` uses more of Python than arithmetic, comparisons and logic. In a guard,
  /// `L['batch']['x'].size()[0]` becomes the name that `size_name("batch_x", 0)` gives.
  static std::optional<SizeExpression> parse(std::string_view source);

  /// Empty if one of its names is unbound.
  std::optional<Scalar> evaluate(const Bindings& bindings) const;
  void collect_names(std::set<std::string>& names) const;

  // The expression is a call if `function` is set, else a symbol if `name` is, and else `number`.
  const NumberFunction* function = nullptr;
  std::vector<SizeExpression> operands{};
  std::string name{};
  Scalar number = 0;
};

/// The symbol for one size of an input in a guard, such as "x.size(0)".
std::string size_name(const std::string& input, std::int64_t dim);

}  // namespace opmux::program
