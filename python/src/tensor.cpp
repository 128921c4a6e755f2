// opmux.Tensor: its attributes, its conversion to Python's numbers, and pickling.
#include "tensor.hpp"

#include <opmux/sdk/text.hpp>

#include "bindings.hpp"
#include "convert.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;
using sdk::text;

constexpr int kPickleVersion = 1;

nb::object tuple_of(IntList items) {
  return nb::tuple(to_python(Ints(items.begin(), items.end())));
}

nb::object nested_list(const Tensor& tensor, std::int64_t dim, std::int64_t& position) {
  if (dim == tensor.rank()) return to_python(tensor.at(position++));
  nb::list items;
  for (std::int64_t i = 0; i < tensor.sizes()[dim]; ++i)
    items.append(nested_list(tensor, dim + 1, position));
  return items;
}

std::uintptr_t storage_address(const Tensor& tensor) {
  const std::int64_t offset = tensor.numel() == 0 ? 0 : tensor.storage_offset();
  return reinterpret_cast<std::uintptr_t>(tensor.data()) -
         static_cast<std::uintptr_t>(offset * item_size(tensor.dtype()));
}

Tensor from_storage(nb::handle storage, nb::handle dtype, nb::handle sizes, nb::handle strides,
                    std::int64_t offset) {
  return view_of_storage(storage, to_dtype(dtype), to_value(sizes).get<Ints>(),
                         to_value(strides).get<Ints>(), offset);
}

/// Zeros that take no memory.
Tensor placeholder(nb::handle sizes, nb::handle dtype) {
  static constexpr std::complex<double> kZero;
  const Ints shape = to_value(sizes).get<Ints>();
  return Tensor::borrow(&kZero, shape, to_dtype(dtype), Ints(shape.size(), 0));
}

nb::object item(const Tensor& tensor) {
  if (tensor.numel() != 1) {
    throw nb::value_error(text("a tensor of shape ", tensor.sizes(),
                               " is not one number; reduce it, or pick an element")
                              .c_str());
  }
  return to_python(tensor.at(0));
}

/// A method that gives the one element to a builtin, such as `float`.
auto item_as(const char* builtin) {
  return [builtin](const Tensor& self) {
    return nb::module_::import_("builtins").attr(builtin)(item(self));
  };
}

/// Strict, since NumPy takes whatever has `__index__` for a single position.
nb::object as_index(const Tensor& tensor) {
  if (tensor.rank() != 0 || !kIntegers.contains(tensor.dtype()))
    throw nb::type_error("only a 0-dim tensor of integers can be an index");
  return item(tensor);
}

nb::object format(nb::handle self, const nb::str& specification) {
  if (nb::len(specification) == 0) return nb::str(self);
  return item(nb::cast<const Tensor&>(self)).attr("__format__")(specification);
}

Tensor duplicate(const Tensor& tensor) { return tensor.copy_as(tensor.dtype()); }

/// `__reduce__`. It goes through `copyreg.__newobj__`, which every pickle protocol can call.
nb::tuple reduce(const Tensor& tensor) {
  if (tensor.device().type != OPMUX_DEVICE_CPU)
    throw nb::type_error("a tensor on a device cannot be pickled; copy it to the CPU first");
  const Tensor dense = tensor.is_contiguous() ? tensor : duplicate(tensor);
  const nb::bytes elements(dense.data(),
                           static_cast<std::size_t>(dense.numel() * item_size(dense.dtype())));
  return nb::make_tuple(
      nb::module_::import_("copyreg").attr("__newobj__"), nb::make_tuple(nb::type<Tensor>()),
      nb::make_tuple(kPickleVersion, to_python(dense.dtype()), tuple_of(dense.sizes()), elements));
}

void unpickle(Tensor& self, const nb::tuple& state) {
  if (nb::cast<int>(state[0]) > kPickleVersion)
    throw Error(ErrorKind::File, "the pickled tensor needs a newer opmux");
  const auto elements = nb::cast<nb::bytes>(state[3]);
  const Tensor pickled =
      Tensor::borrow(elements.data(), to_value(state[2]).get<Ints>(), to_dtype(state[1]));
  if (std::cmp_not_equal(pickled.numel() * item_size(pickled.dtype()), elements.size()))
    throw Error(ErrorKind::File, "the pickled tensor is damaged: its bytes do not fit its shape");
  new (&self) Tensor(duplicate(pickled));
}

}  // namespace

Tensor on_cpu(const Tensor& tensor) {
  if (tensor.device().type == OPMUX_DEVICE_CPU) return tensor;
  Tensor copy = Tensor::empty(tensor.sizes(), tensor.dtype());
  copy.copy_from(tensor);
  return copy;
}

void bind_tensor(nb::module_& module) {
  TensorClass tensor(module, "Tensor", "A result. Any DLPack consumer takes it without a copy.");
  bind_interchange(tensor);
  bind_operators(tensor);
  tensor.def_prop_ro("ndim", &Tensor::rank)
      .def_prop_ro("shape", [](const Tensor& self) { return tuple_of(self.sizes()); })
      .def_prop_ro("strides", [](const Tensor& self) { return tuple_of(self.strides()); })
      .def_prop_ro("dtype", [](const Tensor& self) { return to_python(self.dtype()); })
      .def_prop_ro("device",
                   [](const Tensor& self) { return to_python_text(name_of(self.device())); })
      .def("tolist",
           [](const Tensor& self) {
             std::int64_t position = 0;
             return nested_list(on_cpu(self), 0, position);
           })
      .def("__repr__",
           [](const Tensor& self) {
             return to_python_text("<opmux.Tensor " + to_string(self) + ">");
           })
      .def("item", item)
      .def("__bool__", item_as("bool"))
      .def("__int__", item_as("int"))
      .def("__float__", item_as("float"))
      .def("__complex__", item_as("complex"))
      .def("__index__", as_index)
      .def("__format__", format)
      .def("__copy__", duplicate)
      .def("__deepcopy__", [](const Tensor& self, nb::handle /*memo*/) { return duplicate(self); })
      .def("__reduce__", reduce)
      .def("__setstate__", unpickle)
      .def_prop_ro("_storage_offset", &Tensor::storage_offset)
      .def_prop_ro("_storage_address", storage_address)
      .def("_copy_from", &Tensor::copy_from)
      .def("_is",
           [](const Tensor& self, const Tensor& other) { return self.raw() == other.raw(); });
  module.def("from_storage", from_storage);
  module.def("placeholder", placeholder);
  module.def("as_tensor", [](nb::handle array) { return to_value(array).tensor(); });
}

}  // namespace opmux::python
