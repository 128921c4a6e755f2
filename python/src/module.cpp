#include <opmux/runtime.hpp>
#include <string>

#include "bindings.hpp"

NB_MODULE(_core, module) {
  // PyTorch keeps compiled graphs, and with them programs, until the process ends. So leaks are
  // reported only in Python's development mode, where the tests look for them.
  nanobind::set_leak_warnings(
      nanobind::cast<bool>(nanobind::module_::import_("sys").attr("flags").attr("dev_mode")));
  module.attr("__version__") = std::string(opmux::version()).c_str();
  opmux::python::bind_errors(module);
  opmux::python::bind_tensor(module);
  opmux::python::bind_runtime(module);
  opmux::python::bind_plugins(module);
  opmux::python::bind_program(module);
  opmux::python::bind_fingerprint(module);
}
