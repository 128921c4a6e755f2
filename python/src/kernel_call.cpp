#include "kernel_call.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <opmux/extensions.h>

#include <opmux/detail/python_plugins.hpp>

#include "convert.hpp"
#include "gil.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;

/// opmux.Call. A kernel may keep one after it has returned, so this holds a copy of the fields.
struct Call {
  opmux_call fields;
  detail::KernelTensors* tensors;  ///< null once the kernel has returned

  /// Allocates an output whose shape depends on the data. For any other output, it gives None.
  nb::object size_output(std::int64_t index, const Ints& sizes) const {
    if (tensors == nullptr) throw Error(ErrorKind::Usage, "the kernel has returned");
    const opmux_tensor* made = fields.host->size_output(fields.context, index, sizes.data(),
                                                        static_cast<std::int32_t>(sizes.size()));
    return made == nullptr ? nb::none() : nb::cast(tensors->share(made, true));
  }
};

template <class Item, class Convert>
nb::object list_of(const opmux_list& list, const Convert& convert) {
  nb::list items;
  for (const Item& item : List<Item>(static_cast<const Item*>(list.items), list.size))
    items.append(convert(item));
  return items;
}

/// `from_tensor` also gets the null that stands for None in a list.
template <class FromTensor>
nb::object argument(const opmux_value& value, const FromTensor& from_tensor) {
  switch (value.kind) {
    case OPMUX_VALUE_BOOL:
      return nb::bool_(value.as.integer != 0);
    case OPMUX_VALUE_INT:
      return nb::int_(value.as.integer);
    case OPMUX_VALUE_FLOAT:
      return nb::float_(value.as.real);
    case OPMUX_VALUE_COMPLEX:
      return nb::steal(PyComplex_FromDoubles(value.as.parts[0], value.as.parts[1]));
    case OPMUX_VALUE_TENSOR:
      return from_tensor(value.as.tensor);
    case OPMUX_VALUE_INT_LIST:
      return list_of<std::int64_t>(value.as.list, std::identity());
    case OPMUX_VALUE_FLOAT_LIST:
      return list_of<double>(value.as.list, std::identity());
    case OPMUX_VALUE_TENSOR_LIST:
      return list_of<const opmux_tensor*>(value.as.list, from_tensor);
    case OPMUX_VALUE_STRING:
      return to_python_text({static_cast<const char*>(value.as.list.items),
                             static_cast<std::size_t>(value.as.list.size)});
    case OPMUX_VALUE_DTYPE:
      return to_python(static_cast<DType>(value.as.integer));
    case OPMUX_VALUE_DEVICE:
      return to_python_text(name_of(value.as.device));
    default:
      return nb::none();
  }
}

/// Throws a C++ exception if Python raises, since Python's needs the GIL to be read.
nb::object call_python(nb::handle function, const nb::tuple& arguments) {
  PyObject* result =
      wait_if_exiting([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result != nullptr) return nb::steal(result);
  // The function catches every exception. So one escapes only if Python is at a limit, such as that
  // of recursion, where it could not describe the exception either.
  const bool is_too_deep = PyErr_ExceptionMatches(PyExc_RecursionError) != 0;
  PyErr_Clear();
  throw std::runtime_error(is_too_deep ? "RecursionError" : "Python could not run the kernel");
}

opmux_status report(const opmux_call& call, nb::handle refusal) {
  return call.host->report(call.context, nb::cast<opmux_status>(refusal[0]),
                           nb::cast<std::string>(refusal[1]).c_str());
}

opmux_status run_with(const opmux_call& call, detail::KernelTensors& tensors) {
  const KernelFunctions& functions = *static_cast<const KernelFunctions*>(call.kernel_data);
  const WithGil gil;
  const auto shared = [&](bool is_written) {
    return [&tensors, is_written](const opmux_tensor* tensor) {
      return tensor == nullptr ? nb::none() : nb::cast(tensors.share(tensor, is_written));
    };
  };
  nb::list args;
  for (std::int64_t i = 0; i < call.arg_count; ++i)
    args.append(argument(call.args[i], shared(((functions.mutated >> i) & 1U) != 0)));
  const nb::object outs = list_of<const opmux_tensor*>(
      {static_cast<const void*>(call.outputs), call.output_count}, shared(true));
  const nb::object handle = nb::cast(Call{call, &tensors});
  // Python may keep the handle, but `tensors` ends with this call.
  const std::unique_ptr<Call, void (*)(Call*)> ending(
      nb::inst_ptr<Call>(handle), [](Call* ended) { ended->tensors = nullptr; });
  const nb::object refusal = call_python(functions.run, nb::make_tuple(args, outs, handle));
  return refusal.is_none() ? OPMUX_OK : report(call, refusal);
}

}  // namespace

opmux_status run_kernel(const opmux_call* call) {
  detail::KernelTensors tensors(*call);
  const opmux_status status = run_with(*call, tensors);
  if (status == OPMUX_OK) tensors.write_back();
  return status;
}

opmux_status run_shape_rule(const opmux_call* call) {
  const WithGil gil;
  const auto described = [](const opmux_tensor* tensor) -> nb::object {
    if (tensor == nullptr) return nb::none();
    return nb::make_tuple(Ints(tensor->sizes, tensor->sizes + tensor->rank),
                          to_python(static_cast<DType>(tensor->dtype)));
  };
  nb::list args;
  for (std::int64_t i = 0; i < call->arg_count; ++i)
    args.append(argument(call->args[i], described));
  const nb::object answer = call_python(
      static_cast<const KernelFunctions*>(call->kernel_data)->shapes, nb::make_tuple(args));
  if (nb::isinstance<nb::tuple>(answer)) return report(*call, answer);
  const auto* api =
      static_cast<const opmux_ops_api*>(call->host->find_extension(OPMUX_EXTENSION_OPS));
  for (const nb::handle output : answer) {
    const auto sizes = nb::cast<Ints>(output[0]);
    const opmux_status status =
        api->add_output(call->context, static_cast<opmux_dtype>(to_dtype(output[1])), sizes.data(),
                        static_cast<std::int32_t>(sizes.size()));
    if (status != OPMUX_OK) return status;
  }
  return OPMUX_OK;
}

void bind_kernel_call(nb::module_& module) {
  nb::class_<Call>(module, "Call", "What a kernel can know of its call, beside the arguments.")
      .def_prop_ro(
          "dtype",
          [](const Call& call) { return to_python(static_cast<DType>(call.fields.dtype)); })
      .def_prop_ro("device", [](const Call& call) { return name_of(call.fields.device); })
      .def_prop_ro(
          "stream",
          [](const Call& call) { return reinterpret_cast<std::uintptr_t>(call.fields.stream); })
      .def_prop_ro("threads", [](const Call& call) { return call.fields.threads; })
      .def_prop_ro("seed", [](const Call& call) { return call.fields.seed; })
      .def_prop_ro("offset", [](const Call& call) { return call.fields.offset; })
      .def("_size_output", &Call::size_output);
}

}  // namespace opmux::python
