// The parts of the extension module.
#pragma once

#include <nanobind/nanobind.h>

namespace opmux::python {

void bind_errors(nanobind::module_& module);
void bind_tensor(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);
void bind_plugins(nanobind::module_& module);
void bind_program(nanobind::module_& module);
void bind_fingerprint(nanobind::module_& module);

}  // namespace opmux::python
