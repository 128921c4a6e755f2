// Visits the tensors among a call's arguments.
#pragma once

#include <bit>

#include "rules/check.hpp"

namespace opmux {

/// Calls `visit(index)` for each bit of `mask`.
template <class Visit>
[[gnu::always_inline]] inline void for_each_position(std::uint32_t mask, const Visit& visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

/// One tensor, a list's, or none.
[[gnu::always_inline]] inline TensorViews tensors_in(const opmux_value& value) {
  if (value.kind != OPMUX_VALUE_TENSOR_LIST)
    return TensorViews(&value.as.tensor, value.kind == OPMUX_VALUE_TENSOR ? 1 : 0);
  return TensorViews(static_cast<const opmux_tensor* const*>(value.as.list.items),
                     value.as.list.size);
}

/// Calls `visit(index, tensor)` for each tensor, alone or in a list, at the positions in `mask`.
template <class Visit>
[[gnu::always_inline]] inline void for_each_tensor(const opmux_value* args, std::uint32_t mask,
                                                   const Visit& visit) {
  for (; mask != 0; mask &= mask - 1) {
    const int index = std::countr_zero(mask);
    for (const TensorView tensor : tensors_in(args[index])) {
      if (tensor) visit(index, tensor);
    }
  }
}

/// A list of tensors has the layout of the ABI's.
inline TensorViews views_of(TensorList tensors) {
  static_assert(sizeof(Tensor) == sizeof(const opmux_tensor*) && std::is_standard_layout_v<Tensor>);
  return TensorViews(reinterpret_cast<const opmux_tensor* const*>(tensors.data()), tensors.size());
}

}  // namespace opmux
