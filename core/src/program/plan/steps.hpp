// An elementwise node as a step of an expression.
#pragma once

#include <opmux/sdk/expression.hpp>
#include <optional>
#include <vector>

#include "program/plan/rewriter.hpp"

namespace opmux::program {

struct NodeStep {
  struct Operand {
    std::optional<ValueId> tensor;  ///< empty for a number
    double number = 0;
    bool needs_cast = false;
  };

  sdk::Expression::Function function;
  std::vector<Operand> operands;
  /// What its float operands are cast to; for a cast, the result's.
  DType dtype;
};

/// Empty unless the step, after the casts of its operands, gives exactly what the node does.
std::optional<NodeStep> step_of(const Rewriter& rewriter, const Node& node);

}  // namespace opmux::program
