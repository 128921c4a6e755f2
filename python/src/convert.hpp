// Python objects to opmux's values, and back.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <opmux/value.hpp>
#include <string_view>

namespace opmux::python {

/// Throws a Usage error for an object that no op can take. Tensors are not copied.
Value to_value(nanobind::handle object);
Values to_values(const nanobind::tuple& objects);
Keywords to_keywords(const nanobind::dict& objects);
DType to_dtype(nanobind::handle object);

nanobind::object to_python(const Value& value);
/// Bytes that are not UTF-8 are replaced.
nanobind::object to_python_text(std::string_view text);

/// Keeps `object` alive. May be dropped on any thread, with or without the GIL.
std::shared_ptr<const void> keep_alive(nanobind::handle object);

}  // namespace opmux::python
