// Makes an opmux.Plugin a plugin of core's. Whatever depends on the kind of array is in Python.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <opmux/extensions.h>

#include <deque>
#include <opmux/detail/python_plugins.hpp>
#include <opmux/sdk/text.hpp>

#include "bindings.hpp"
#include "convert.hpp"
#include "gil.hpp"
#include "kernel_call.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;

DTypeSet dtype_set(nb::handle names) {
  DTypeSet dtypes;
  for (const nb::handle name : names) dtypes = dtypes | to_dtype(name);
  return dtypes;
}

/// What a Plugin had registered when a runtime started. It is made from opmux._plugin.Snapshot.
class Plugin final : public detail::PythonPlugin {
 public:
  explicit Plugin(nb::handle snapshot) : snapshot_(nb::borrow(snapshot)) {
    descriptor_.name = kept(snapshot.attr("name"));
    descriptor_.version = kept(snapshot.attr("version"));
    descriptor_.priority = nb::cast<std::int32_t>(snapshot.attr("priority"));
    for (const nb::handle op : snapshot.attr("ops")) add_op(op);
    const Device device = parse_device(kept(snapshot.attr("device")));
    for (const nb::handle kernel : snapshot.attr("kernels")) add_kernel(kernel, device);
  }
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin() override {
    const nb::handle snapshot = snapshot_.release();
    if (!nb::is_alive()) return;
    const WithGil gil;
    snapshot.dec_ref();
  }

  const opmux_plugin& descriptor() const override { return descriptor_; }

  opmux_status create(const opmux_host& host, opmux_context* context,
                      List<opmux_option> options) const override {
    if (!options.empty()) return host.report(context, OPMUX_FAILED, "a Python plugin takes none");
    const auto* api = static_cast<const opmux_ops_api*>(host.find_extension(OPMUX_EXTENSION_OPS));
    for (const opmux_op& op : ops_) api->define(context, &op);
    for (const opmux_kernel& kernel : kernels_) host.add_kernel(context, &kernel);
    return OPMUX_OK;
  }

 private:
  const char* kept(nb::handle text) {
    return texts_.emplace_back(nb::cast<std::string>(text)).c_str();
  }

  void add_op(nb::handle op) {
    std::vector<const char*>& cases = case_lists_.emplace_back();
    for (const nb::handle written : op.attr("cases")) cases.push_back(kept(written));
    const nb::object reference = op.attr("reference");
    ops_.push_back({.struct_size = sizeof(opmux_op),
                    .case_count = static_cast<std::uint32_t>(cases.size()),
                    .schema = kept(op.attr("schema")),
                    .dtypes = dtype_set(op.attr("dtypes")).bits,
                    .data = &functions_.emplace_back(
                        KernelFunctions{.run = reference, .shapes = nb::object(op.attr("shapes"))}),
                    .shapes = run_shape_rule,
                    .reference = reference.is_none() ? nullptr : run_kernel,
                    .ulps = nb::cast<double>(op.attr("ulps")),
                    .ulps_of_largest = nb::cast<double>(op.attr("ulps_of_largest")),
                    .cases = cases.data()});
  }

  void add_kernel(nb::handle kernel, Device device) {
    auto takes = nb::cast<std::uint32_t>(kernel.attr("precision"));
    if (nb::cast<bool>(kernel.attr("strides"))) takes |= OPMUX_TAKES_STRIDES;
    const KernelFunctions& functions = functions_.emplace_back(
        KernelFunctions{.run = nb::object(kernel.attr("run")),
                        .mutated = nb::cast<std::uint64_t>(kernel.attr("mutated"))});
    kernels_.push_back({sizeof(opmux_kernel), takes, kept(kernel.attr("op")),
                        dtype_set(kernel.attr("dtypes")).bits, run_kernel, &functions, device.type,
                        0});
  }

  nb::object snapshot_;  ///< it keeps the functions alive
  opmux_plugin descriptor_{sizeof(opmux_plugin),
                           OPMUX_ABI_MAJOR,
                           OPMUX_ABI_MINOR,
                           nullptr,
                           nullptr,
                           0,
                           0,
                           nullptr,
                           nullptr,
                           nullptr};
  std::vector<opmux_op> ops_;
  std::vector<opmux_kernel> kernels_;
  // The entries above point into these.
  std::deque<KernelFunctions> functions_;
  std::deque<std::string> texts_;
  std::deque<std::vector<const char*>> case_lists_;
};

class Loader final : public detail::PythonLoader {
 public:
  std::vector<std::shared_ptr<const detail::PythonPlugin>> open(
      const std::string& path) const override {
    const WithGil gil;
    std::vector<std::shared_ptr<const detail::PythonPlugin>> plugins;
    const nb::object found = ask("open_plugins", nb::bytes(path.data(), path.size()));
    if (nb::isinstance<nb::str>(found)) sdk::fail(nb::cast<std::string>(found));
    for (const nb::handle snapshot : found) plugins.push_back(std::make_shared<Plugin>(snapshot));
    return plugins;
  }

  std::vector<std::string> installed() const override {
    const WithGil gil;
    std::vector<std::string> files;
    for (const nb::handle file : ask("installed_files"))
      files.emplace_back(nb::borrow<nb::bytes>(file).c_str());
    return files;
  }

 private:
  template <class... Arguments>
  static nb::object ask(const char* function, const Arguments&... arguments) {
    return nb::module_::import_("opmux._plugin_files").attr(function)(arguments...);
  }
};

nb::tuple describe(const OpInfo& op) {
  nb::list arguments;
  for (const OpInfo::Argument& one : op.arguments)
    arguments.append(nb::make_tuple(one.name, one.type, one.keyword_only, one.mutated));
  return nb::make_tuple(op.name, op.schema, name_of(op.kind), op.registered_as, arguments,
                        op.returns, dtype_names(op.dtypes));
}

}  // namespace

void bind_plugins(nb::module_& module) {
  static const Loader kLoader;
  detail::set_python_loader(&kLoader);
  bind_kernel_call(module);
  module.def("builtin_ops", [] {
    nb::list all;
    for (const OpInfo& op : builtin_ops()) all.append(describe(op));
    return all;
  });
  module.def("parse_own_schema",
             [](std::string_view schema) { return describe(detail::parse_own_schema(schema)); });
  module.def(
      "dtype_name", [](nb::handle dtype) { return to_python(to_dtype(dtype)); }, nb::arg().none());
  module.def("device_name", [](std::string_view name) { return name_of(parse_device(name)); });
  module.def("precision_bits", [](std::string_view name) { return profile_named(name).bits; });
}

}  // namespace opmux::python
