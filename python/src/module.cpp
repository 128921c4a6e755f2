#include <opmux/runtime.hpp>
#include <string>

#include "bindings.hpp"

NB_MODULE(_core, module) {
  module.attr("__version__") = std::string(opmux::version()).c_str();
  opmux::python::bind_errors(module);
  opmux::python::bind_tensor(module);
  opmux::python::bind_runtime(module);
}
