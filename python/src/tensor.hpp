// The parts of opmux.Tensor.
#pragma once

#include <nanobind/nanobind.h>

#include <opmux/tensor.hpp>

namespace opmux::python {

using TensorClass = nanobind::class_<Tensor>;

/// The tensor itself, or a copy on the CPU.
Tensor on_cpu(const Tensor& tensor);

/// `__dlpack__` and its kin, and conversion to NumPy.
void bind_interchange(TensorClass& tensor);
/// `len`, indexing, iteration and comparisons.
void bind_operators(TensorClass& tensor);

}  // namespace opmux::python
