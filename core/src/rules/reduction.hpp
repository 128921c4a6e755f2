// What the rules of ops that reduce along dims share.
#pragma once

#include <algorithm>

#include "rules/check.hpp"

namespace opmux {

inline Dims all_dims(int64_t rank) {
  Dims dims;
  for (int64_t dim = 0; dim < rank; ++dim) dims.push_back(dim);
  return dims;
}

/// Normalises the list of dims at `index` to ascending order, and returns it. None or an empty list
/// means all dims. A 0-dim tensor ends up with none.
inline IntList normalize_reduced_dims(Check& call, int index, int64_t rank) {
  Dims dims = wrap_dims(call.ints(index), rank);
  if (dims.size() > 1) std::ranges::sort(dims);
  if (dims.empty() || rank == 0) dims = all_dims(rank);
  call.set_ints(index, dims);
  return call.ints(index);
}

inline Dims reduced_shape(IntList sizes, IntList dims, bool keepdim) {
  Dims shape;
  for (int64_t dim = 0; dim < sizes.size(); ++dim) {
    const bool reduced = dims.contains(dim);
    if (!reduced || keepdim) shape.push_back(reduced ? 1 : sizes[dim]);
  }
  return shape;
}

/// Adds the output of a sum or a product of self, for an op with an optional dtype at
/// `dtype_index`. Integers are routed by their own dtype, and the kernel writes int64.
inline void output_accumulated(Check& call, int dtype_index, IntList sizes) {
  const DType dtype = call.route_as(call.dtype_or(dtype_index, call.tensor(schema::kSelf).dtype()));
  call.cast(schema::kSelf, dtype);
  const DType wide = is_integral(dtype) ? DType::Int64 : dtype;
  call.output(call.dtype_or(dtype_index, wide), sizes).kernel_dtype = wide;
  call.set_none(dtype_index);
}

}  // namespace opmux
