// Lends the conformance suite's cases to the tests that run them on PyTorch.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "conformance/cases/combinations.hpp"
#include "conformance/cases/samples.hpp"
#include "conformance/runtimes/backend.hpp"
#include "convert.hpp"

namespace {

namespace nb = nanobind;
using namespace opmux;
using namespace opmux::conformance;
using python::to_python;

const Runtime& reference() {
  static const Runtime kRuntime = runtime_with_only({}, kReference);
  return kRuntime;
}

nb::tuple python_case(DType dtype, const Case& call, bool fails) {
  nb::list args;
  for (const Value& value : call.args) args.append(to_python(value));
  nb::dict kwargs;
  for (const auto& [name, value] : call.keywords) kwargs[name.c_str()] = to_python(value);
  return nb::make_tuple(to_python(dtype), nb::tuple(args), kwargs, fails);
}

/// (dtype, args, kwargs, whether it must fail) for each of the op's cases.
nb::list cases(const std::string& name, std::uint64_t seed) {
  const OpInfo op = reference().op(name);
  const OpTestInfo& test_info = OpDatabase::builtin().at(op.name);
  nb::list all;
  for (const DType dtype : kDTypes) {
    if (!input_dtypes(reference(), op, test_info).contains(dtype)) continue;
    for (const Case& call : sample_cases(op, test_info, dtype, seed))
      all.append(python_case(dtype, call, false));
    for (const Case& call : error_cases(op, test_info, dtype, seed))
      all.append(python_case(dtype, call, true));
  }
  return all;
}

/// The same for the cases from the op's ranges. There are none in a dtype that it is not tested on.
nb::list generated(const std::string& name, const std::string& dtype_name, std::uint64_t seed) {
  const OpInfo op = reference().op(name);
  const DType dtype = parse_dtype(dtype_name);
  nb::list all;
  if (!op.dtypes.contains(dtype) ||
      !input_dtypes(reference(), op, OpDatabase::builtin().at(op.name)).contains(dtype))
    return all;
  for (const Case& call : generated_cases(op, dtype, seed))
    all.append(python_case(dtype, call, false));
  return all;
}

}  // namespace

NB_MODULE(opmux_suite, module) {
  nb::module_::import_("opmux");
  module.def("cases", cases);
  module.def("generated_cases", generated);
  module.def("deterministic_kernels", [] {
    nb::list names;
    for (const OpInfo& op : builtin_ops()) {
      if (op.kind == OpKind::Kernel && op.registered_as == op.name && !op.random)
        names.append(op.name);
    }
    return names;
  });
  module.def("op_names", [] {
    nb::list names;
    for (const OpInfo& op : builtin_ops()) names.append(op.name);
    return names;
  });
}
