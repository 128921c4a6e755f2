#include "convert.hpp"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <opmux/dlpack.hpp>
#include <opmux/sdk/text.hpp>
#include <string>

#include "gil.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;

template <class... Pieces>
[[noreturn]] void misuse(const Pieces&... pieces) {
  throw Error(ErrorKind::Usage, sdk::text(pieces...));
}

std::string class_of(nb::handle object) {
  const std::string module =
      nb::str(nb::getattr(object.type(), "__module__", nb::str("builtins"))).c_str();
  return (module == "builtins" ? "" : module + ".") +
         nb::str(object.type().attr("__name__")).c_str();
}

std::string text_of(nb::handle object) {
  Py_ssize_t size = 0;
  const nb::str string(object);
  const char* letters = PyUnicode_AsUTF8AndSize(string.ptr(), &size);
  if (letters == nullptr) throw nb::python_error();
  return {letters, static_cast<std::size_t>(size)};
}

template <class Managed>
Tensor consume(nb::handle capsule, const char* name, const char* used_name,
               const Runtime* runtime) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (managed == nullptr) throw nb::python_error();
  PyCapsule_SetName(capsule.ptr(), used_name);
  return from_dlpack(managed, runtime);
}

/// Asks a producer on a device to make its tensor ready for the runtime's stream.
nb::dict stream_keyword(nb::handle object, const Runtime* runtime) {
  nb::dict keywords;
  if (runtime == nullptr || !nb::hasattr(object, "__dlpack_device__")) return keywords;
  const nb::object where = object.attr("__dlpack_device__")();
  const Device device{nb::cast<int>(nb::int_(where[0])), nb::cast<int>(nb::int_(where[1]))};
  if (device.type == kDLCPU || device.type == kDLCUDAHost) return keywords;
  const auto stream = reinterpret_cast<std::uintptr_t>(runtime->stream(device));
  // DLPack calls CUDA's default stream 1, and forbids 0.
  keywords["stream"] = device.type == kDLCUDA && stream == 0 ? 1 : stream;
  return keywords;
}

Tensor import_elements(nb::handle object, const Runtime* runtime) {
  const nb::dict on_stream = stream_keyword(object, runtime);
  nb::object capsule;
  try {
    capsule = object.attr("__dlpack__")(
        nb::arg("max_version") = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION),
        **on_stream);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = object.attr("__dlpack__")(**on_stream);
  }
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    return consume<DLManagedTensorVersioned>(capsule, "dltensor_versioned",
                                             "used_dltensor_versioned", runtime);
  }
  return consume<DLManagedTensor>(capsule, "dltensor", "used_dltensor", runtime);
}

/// PyTorch exports only the tensors of its current GPU.
Tensor import_from_pytorch(nb::handle tensor, const Runtime* runtime) {
  if (!nb::cast<bool>(tensor.attr("is_cuda"))) return import_elements(tensor, runtime);
  const nb::object guard = nb::module_::import_("torch.cuda").attr("device_of")(tensor);
  const auto leave = [&] { guard.attr("__exit__")(nb::none(), nb::none(), nb::none()); };
  guard.attr("__enter__")();
  Tensor imported;
  try {
    imported = import_elements(tensor, runtime);
  } catch (...) {
    leave();
    throw;
  }
  leave();
  return imported;
}

Tensor import_tensor(nb::handle object, const Runtime* runtime) {
  if (!nb::hasattr(object, "untyped_storage")) return import_elements(object, runtime);
  // PyTorch's lazy negation is lost in DLPack, and it exports no tensor that needs a gradient.
  if (nb::cast<bool>(object.attr("is_neg")()))
    misuse("the tensor is lazily negated: call resolve_neg() on it");
  const bool needs_gradient = nb::cast<bool>(object.attr("requires_grad"));
  const Tensor elements =
      import_from_pytorch(needs_gradient ? object.attr("detach")() : nb::borrow(object), runtime);
  if (elements.device().type != OPMUX_DEVICE_CPU) {
    // All of its storage, which as_strided may reach into.
    const auto count = nb::cast<std::int64_t>(object.attr("untyped_storage")().attr("nbytes")()) /
                       item_size(elements.dtype());
    const nb::object storage =
        object.attr("detach")().attr("as_strided")(nb::make_tuple(count), nb::make_tuple(1), 0);
    return import_from_pytorch(storage, runtime)
        .as_strided(elements.sizes(), elements.strides(),
                    nb::cast<std::int64_t>(object.attr("storage_offset")()));
  }
  return view_of_storage(object.attr("untyped_storage")(), elements.dtype(), elements.sizes(),
                         elements.strides(),
                         nb::cast<std::int64_t>(object.attr("storage_offset")()));
}

Scalar to_integer(nb::handle object) {
  int overflow = 0;
  const long long value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow != 0) misuse("an integer does not fit in 64 bits");
  return value;
}

Value to_single(nb::handle object, const Runtime* runtime) {
  PyObject* raw = object.ptr();
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  if (object.is_none()) return {};
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) return to_integer(object);
  if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
  if (PyComplex_Check(raw))
    return std::complex(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw));
  if (PyUnicode_Check(raw)) return text_of(object);
  // NumPy's scalar types, such as numpy.float32, stand for dtypes. Python's do as in PyTorch.
  if (object.is_type()) {
    if (raw == reinterpret_cast<PyObject*>(&PyFloat_Type)) return DType::Float64;
    if (raw == reinterpret_cast<PyObject*>(&PyLong_Type)) return DType::Int64;
    const bool is_numpys = text_of(object.attr("__module__")) == "numpy";
    return is_numpys ? text_of(nb::module_::import_("numpy").attr("dtype")(object))
                     : text_of(object.attr("__name__"));
  }
  const std::string type = class_of(object);
  if (type.starts_with("numpy.dtypes.")) return text_of(object);
  if (type.starts_with("numpy.") &&
      nb::isinstance(object, nb::module_::import_("numpy").attr("generic"))) {
    const nb::object item = object.attr("item")();
    if (!item.type().is(object.type())) return to_single(item, runtime);
  }
  if (nb::hasattr(object, "__dlpack__")) return import_tensor(object, runtime);
  for (const char* named : {"torch.dtype", "torch.device", "torch.layout", "torch.memory_format"}) {
    if (type == named) return text_of(object);
  }
  misuse("an object of type ", type, " cannot be an argument");
}

Value to_list(nb::handle sequence, const Runtime* runtime) {
  Tensors tensors;
  Ints ints;
  Floats floats;
  for (const nb::handle object : sequence) {
    const Value item = to_single(object, runtime);
    if (const auto* number = item.get_if<Scalar>(); number != nullptr && !number->is_complex()) {
      floats.push_back(number->to<double>());
      if (number->is_integral()) ints.push_back(number->to<std::int64_t>());
    } else if (item.is_none() || item.get_if<Tensor>() != nullptr) {
      tensors.push_back(item.is_none() ? Tensor() : item.tensor());
    } else {
      misuse("a list cannot hold ", to_string(item));
    }
  }
  if (!tensors.empty() && !floats.empty()) misuse("a list cannot mix tensors and numbers");
  if (!tensors.empty()) return tensors;
  return ints.size() == floats.size() ? Value(ints) : Value(floats);
}

template <class Items>
nb::object to_python_list(const Items& items) {
  nb::list list;
  for (const auto& item : items) list.append(to_python(item));
  return list;
}

}  // namespace

Value to_value(nb::handle object, const Runtime* runtime) {
  try {
    return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) ? to_list(object, runtime)
                                                                     : to_single(object, runtime);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    misuse("cannot take the ", class_of(object), ": ", nb::repr(error.value()).c_str());
  }
}

Values to_values(const nb::tuple& objects, const Runtime& runtime) {
  Values values;
  values.reserve(objects.size());
  for (const nb::handle object : objects) values.push_back(to_value(object, &runtime));
  return values;
}

Keywords to_keywords(const nb::dict& objects, const Runtime& runtime) {
  Keywords keywords;
  for (const auto& [name, object] : objects)
    keywords.emplace_back(text_of(name), to_value(object, &runtime));
  return keywords;
}

DType to_dtype(nb::handle object) {
  const Value value = to_value(object);
  if (const auto* name = value.get_if<std::string>()) return parse_dtype(*name);
  if (const auto* dtype = value.get_if<DType>()) return *dtype;
  misuse(to_string(value), " is not a dtype");
}

nb::object to_python(const Value& value) {
  if (const auto* tensor = value.get_if<Tensor>()) return nb::cast(*tensor, nb::rv_policy::copy);
  if (const auto* number = value.get_if<Scalar>()) {
    if (number->is_bool()) return nb::bool_(number->to<bool>());
    if (number->is_integral()) return nb::int_(number->to<std::int64_t>());
    const auto parts = number->to<std::complex<double>>();
    return number->is_float() ? nb::float_(parts.real())
                              : nb::steal(PyComplex_FromDoubles(parts.real(), parts.imag()));
  }
  if (const auto* tensors = value.get_if<Tensors>()) return to_python_list(*tensors);
  if (const auto* ints = value.get_if<Ints>()) return to_python_list(*ints);
  if (const auto* floats = value.get_if<Floats>()) return to_python_list(*floats);
  if (const auto* string = value.get_if<std::string>()) return to_python_text(*string);
  if (const auto* dtype = value.get_if<DType>()) return to_python_text(name_of(*dtype));
  return nb::none();
}

nb::tuple to_python_tuple(const Values& values) { return nb::tuple(to_python_list(values)); }

nb::list dtype_names(DTypeSet dtypes) {
  nb::list names;
  for (const DType dtype : kDTypes) {
    if (dtypes.contains(dtype)) names.append(to_python(dtype));
  }
  return names;
}

nb::object to_python_text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

Tensor view_of_storage(nb::handle storage, DType dtype, IntList sizes, IntList strides,
                       std::int64_t offset) {
  // The last view may be dropped on any thread, with or without the GIL.
  const std::shared_ptr<const void> owner(storage.inc_ref().ptr(), [](PyObject* kept) {
    if (!nb::is_alive()) return;
    const WithGil gil;
    Py_DECREF(kept);
  });
  const auto count = nb::cast<std::int64_t>(storage.attr("nbytes")()) / item_size(dtype);
  return Tensor::borrow(PyLong_AsVoidPtr(storage.attr("data_ptr")().ptr()), {count}, dtype, {},
                        owner)
      .as_strided(sizes, strides, offset);
}

}  // namespace opmux::python
