// Python objects to opmux's values, and back.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <opmux/runtime.hpp>
#include <string_view>

namespace opmux::python {

/// Throws a Usage error for an object that no op can take. Tensors are not copied.
/// A foreign tensor on a device needs `runtime`.
Value to_value(nanobind::handle object, const Runtime* runtime = nullptr);
Values to_values(const nanobind::tuple& objects, const Runtime& runtime);
Keywords to_keywords(const nanobind::dict& objects, const Runtime& runtime);
DType to_dtype(nanobind::handle object);

nanobind::object to_python(const Value& value);
nanobind::tuple to_python_tuple(const Values& values);
nanobind::list dtype_names(DTypeSet dtypes);
/// Bytes that are not UTF-8 are replaced.
nanobind::object to_python_text(std::string_view text);

/// A view of one of PyTorch's storages. DLPack tells only of a tensor's own elements, and
/// `as_strided` and its kin count from the start of the storage.
Tensor view_of_storage(nanobind::handle storage, DType dtype, IntList sizes, IntList strides,
                       std::int64_t offset);

}  // namespace opmux::python
