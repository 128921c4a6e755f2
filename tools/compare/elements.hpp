// Brings a tensor's elements to the CPU, and measures how far two elements are apart.
#pragma once

#include <cstdint>
#include <opmux/value.hpp>
#include <string>

namespace opmux::compare {

/// A copy on the CPU that outlives the kernel call, with the same strides, and constant if the
/// tensor is.
Tensor kept_copy(const Tensor& tensor);

/// The tensor itself, or such a copy if it is on a device.
Tensor on_cpu(const Tensor& tensor);

/// A tensor with the shape of `like` over `parts`, which are laid out as `parts_of` gives them.
Tensor view_of_parts(Floats& parts, const Tensor& like);

/// The elements as doubles, in row-major order. A complex number is two.
Floats parts_of(const Tensor& tensor);

/// How far apart two values of `dtype` are. An infinity counts as one ULP past the largest value,
/// since rounding can tip that over.
double distance(double a, double b, DType dtype);

/// Such as "[1, 0, 3]", for a place in row-major order.
std::string index_at(IntList sizes, std::int64_t position);

}  // namespace opmux::compare
