// Changes a case's shapes without knowing its op: dims of one size are taken to belong together.
// The result may be an invalid call, which the reference then rejects.
#pragma once

#include <functional>

#include "conformance/cases/case.hpp"

namespace opmux::conformance {

/// The distinct sizes above 1, of the tensors' dims and in the arguments that give a shape.
Ints sizes_in(const OpInfo& op, const Case& call);

/// The most elements that a tensor, or a shape argument, would have if `from` became `to`.
int64_t largest_after(const OpInfo& op, const Case& call, int64_t from, int64_t to);
inline int64_t largest_in(const OpInfo& op, const Case& call) {
  return largest_after(op, call, 1, 1);
}

/// `refill(arg_index, tensor, sizes)` makes each tensor that has a dim of size `from`.
Case resized(const OpInfo& op, const Case& call, int64_t from, int64_t to,
             const std::function<Tensor(size_t, const Tensor&, const Ints&)>& refill);

}  // namespace opmux::conformance
