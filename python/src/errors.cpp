// Turns opmux::Error into the classes of opmux._errors.
#include <cstring>
#include <exception>
#include <opmux/error.hpp>

#include "bindings.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;

const char* class_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Usage:
      return "UsageError";
    case ErrorKind::File:
      return "FileError";
    case ErrorKind::InvalidArgument:
      return "InvalidArgumentError";
    case ErrorKind::UnsupportedDType:
    case ErrorKind::NoKernel:
    case ErrorKind::Declined:
      return "UnsupportedError";
    case ErrorKind::KernelFailed:
      return "KernelError";
    case ErrorKind::Interrupted:
      return "Error";
    case ErrorKind::OutOfMemory:
      break;
  }
  return "OutOfMemoryError";
}

void raise_in_python(const Error& error) try {
  // A plugin's text, or a path, may not be UTF-8.
  const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "replace"));
  const nb::object raised = nb::module_::import_("opmux._errors")
                                .attr("exception_for")(class_name(error.kind()), message);
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
} catch (nb::python_error& failure) {
  // At the limit of recursion, not even that function can be called.
  failure.restore();
}

}  // namespace

void bind_errors(nb::module_& /*module*/) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise_in_python(error);
    }
  });
}

}  // namespace opmux::python
