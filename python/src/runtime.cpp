// What opmux.Runtime wraps. Reports are plain tuples here, and get their names in Python.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <opmux/device_memory.hpp>
#include <opmux/runtime.hpp>

#include "bindings.hpp"
#include "convert.hpp"
#include "gil.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;

nb::object call(const Runtime& runtime, std::string_view op, const nb::tuple& args,
                const nb::dict& kwargs) {
  Values values;
  Keywords keywords;
  try {
    values = to_values(args, runtime);
    keywords = to_keywords(kwargs, runtime);
  } catch (const Error& error) {
    throw Error(error.kind(), std::string(op) + ": " + error.what());
  }
  Values results;
  {
    const WithoutGil unlocked;
    results = runtime.call(op, values, keywords);
  }
  if (results.size() <= 1) return results.empty() ? nb::none() : to_python(results[0]);
  return to_python_tuple(results);
}

nb::list plugins(const Runtime& runtime) {
  nb::list rows;
  for (const PluginInfo& plugin : runtime.plugins()) {
    rows.append(nb::make_tuple(to_python_text(plugin.name), to_python_text(plugin.path),
                               plugin.priority, name_of(plugin.status),
                               to_python_text(plugin.reason)));
  }
  return rows;
}

nb::list ops(const Runtime& runtime, std::string_view glob) {
  nb::list rows;
  for (const OpInfo& op : runtime.ops(glob)) {
    nb::dict support;
    for (const OpInfo::Support& entry : op.plugins)
      support[entry.plugin.c_str()] = dtype_names(entry.dtypes);
    rows.append(nb::make_tuple(op.name, op.schema, name_of(op.kind), support, op.registered_as));
    for (const auto& form : {op.out_form, op.in_place_form}) {
      if (form)
        rows.append(
            nb::make_tuple(form->name, form->schema, name_of(op.kind), support, op.registered_as));
    }
  }
  return rows;
}

nb::tuple explain(const Runtime& runtime, std::string_view op, nb::handle dtype,
                  std::int64_t elements, std::string_view device) {
  const Explanation explanation =
      runtime.explain(op, to_dtype(dtype), elements, parse_device(device));
  nb::list candidates;
  for (const Explanation::Candidate& one : explanation.candidates) {
    candidates.append(nb::make_tuple(to_python_text(one.plugin), to_python_text(one.reason)));
  }
  return nb::make_tuple(explanation.op, name_of(explanation.dtype), explanation.chosen,
                        to_python_text(explanation.summary), candidates);
}

nb::list fallbacks(const Runtime& runtime) {
  nb::list rows;
  for (const Fallback& entry : runtime.fallbacks()) {
    rows.append(nb::make_tuple(entry.op, name_of(entry.dtype), entry.plugin, entry.count,
                               entry.through_host));
  }
  return rows;
}

Tensor make_constant(const Runtime& runtime, nb::handle object) {
  const Value value = to_value(object, &runtime);
  if (value.get_if<Tensor>() == nullptr)
    throw Error(ErrorKind::Usage, "constant takes a tensor, not " + to_string(value));
  return constant(value.tensor());
}

void use_stream(Runtime& runtime, std::string_view device, nb::handle stream) {
  runtime.use_stream(parse_device(device), stream.is_none()
                                               ? std::nullopt
                                               : std::optional(PyLong_AsVoidPtr(stream.ptr())));
}

}  // namespace

void bind_runtime(nb::module_& module) {
  nb::class_<Runtime>(module, "Runtime")
      .def(
          "__init__",
          [](Runtime* self, std::optional<std::string> config, std::vector<std::string> load,
             std::vector<std::string> backends, int threads, std::uint64_t seed,
             std::vector<std::string> plugin_dirs) {
            new (self) Runtime({.config = std::move(config),
                                .load = std::move(load),
                                .backends = std::move(backends),
                                .threads = threads,
                                .seed = seed,
                                .plugin_dirs = std::move(plugin_dirs)});
          },
          nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def("call", call)
      .def("plugins", plugins)
      .def("ops", ops)
      .def("explain", explain, nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("fallbacks", fallbacks)
      .def("constant", make_constant, nb::arg().none())
      .def("synchronize", &Runtime::synchronize, nb::call_guard<WithoutGil>())
      .def("release_device_memory", release_device_memory, nb::call_guard<WithoutGil>())
      .def("use_stream", use_stream, nb::arg(), nb::arg().none())
      .def("threads", &Runtime::threads)
      .def("seed", &Runtime::seed);
}

}  // namespace opmux::python
