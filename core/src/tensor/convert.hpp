// Core's own copies and casts. They use no plugin, so that a faulty one cannot spoil another's
// input.
#pragma once

#include <opmux/scalar.hpp>

#include "base/common.hpp"

namespace opmux {

/// The host table's `convert`. It also takes misaligned memory and negative strides.
void convert(void* to, opmux_dtype to_dtype, int64_t to_stride, const void* from,
             opmux_dtype from_dtype, int64_t from_stride, int64_t count) noexcept;

/// Broadcasts and casts `from` into `to`. They must not overlap.
void copy_elements(TensorView to, TensorView from, int threads);

Scalar read_element(const void* address, DType dtype);
void write_element(void* address, DType dtype, const Scalar& value);

}  // namespace opmux
