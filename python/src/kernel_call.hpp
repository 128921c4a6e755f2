// Calls a Python function as a kernel, or as a shape rule.
#pragma once

#include <nanobind/nanobind.h>
#include <opmux/abi.h>

#include <cstdint>

namespace opmux::python {

/// What a Python kernel is registered with. Each function gives a pair of a status and a reason if
/// it does not succeed: see opmux/_kernel.py.
struct KernelFunctions {
  nanobind::handle run{};
  nanobind::handle shapes{};
  std::uint64_t mutated = 0;  ///< a bit for each argument that the op writes to
};

opmux_status run_kernel(const opmux_call* call);
opmux_status run_shape_rule(const opmux_call* call);

/// opmux.Call.
void bind_kernel_call(nanobind::module_& module);

}  // namespace opmux::python
