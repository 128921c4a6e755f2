// A second set of faults, from other threads than the first. Its plugins are numbered from 5, so
// that the two can be scored apart.
#pragma once

#include "reported.hpp"

namespace opmux::reported {

Faults second_attention_faults();
Faults second_elementwise_faults();
Faults second_image_faults();
Faults second_indexing_faults();
Faults second_product_faults();
Faults second_statistics_faults();

/// Sets to `value` the elements whose index along `dim` is in [begin, end).
inline void fill_along(TensorView tensor, int64_t dim, int64_t begin, int64_t end, double value) {
  const Rows rows(tensor, dim < 0 ? dim + tensor.rank() : dim);
  for (int64_t row = 0; row < rows.count; ++row)
    for (int64_t i = begin; i < std::min(end, rows.length); ++i)
      put(tensor, rows.at(row, i), value);
}

inline void clear_from(TensorView tensor, int64_t dim, int64_t begin) {
  fill_along(tensor, dim, begin, std::numeric_limits<int64_t>::max(), 0);
}

/// Replaces each element with `change(position, element)`.
template <class Change>
void change_each(TensorView tensor, Change change) {
  for (int64_t i = 0; i < tensor.numel(); ++i) put(tensor, i, change(i, get(tensor, i)));
}

/// Passes an argument as a kernel reads it that ignores its strides.
inline void ignore_strides(Right& right, int position, TensorView tensor) {
  const Dims strides = contiguous_strides(tensor.sizes());
  const opmux_tensor packed = as_if_contiguous(tensor, strides);
  right.set(position, TensorView(&packed));
}

inline bool is_transposed(TensorView matrix) {
  return matrix.rank() == 2 && matrix.size(0) > 1 && matrix.size(1) > 1 && matrix.stride(0) == 1 &&
         matrix.stride(1) == matrix.size(0);
}

inline opmux_value flag(bool value) { return {OPMUX_VALUE_BOOL, {.integer = value ? 1 : 0}}; }

}  // namespace opmux::reported
