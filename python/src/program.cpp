// What opmux.Program wraps.
#include <nanobind/stl/string.h>

#include <ctime>
#include <opmux/detail/programs.hpp>
#include <opmux/program.hpp>
#include <span>

#include "bindings.hpp"
#include "convert.hpp"
#include "gil.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;

struct Loaded {
  /// Tells a foreign tensor on a device which stream to be ready for.
  nb::object runtime;
  Program program;
};

/// A path, as bytes, or else a memoryview of a file's content.
class Source {
 public:
  explicit Source(nb::handle object) : is_path_(nb::isinstance<nb::bytes>(object)) {
    if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_SIMPLE) != 0) throw nb::python_error();
  }
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() { PyBuffer_Release(&buffer_); }

  /// Calls `read` with the path or the content, and without the GIL.
  template <class Read>
  auto give_to(const Read& read) const {
    const WithoutGil unlocked;
    const auto size = static_cast<std::size_t>(buffer_.len);
    if (is_path_) return read(std::string(static_cast<const char*>(buffer_.buf), size));
    return read(std::span(static_cast<const std::byte*>(buffer_.buf), size));
  }

 private:
  bool is_path_;
  Py_buffer buffer_{};
};

Loaded load(const nb::object& runtime, nb::handle source, const std::string& device, bool optimize,
            const std::string& name) {
  const auto& core = nb::cast<const Runtime&>(runtime);
  const ProgramOptions options{.device = parse_device(device), .optimize = optimize, .name = name};
  return {runtime,
          Source(source).give_to([&](const auto& from) { return Program(core, from, options); })};
}

nb::dict load_all(const nb::object& runtime, nb::handle source, const std::string& device,
                  bool optimize) {
  const auto& core = nb::cast<const Runtime&>(runtime);
  const ProgramOptions options{.device = parse_device(device), .optimize = optimize};
  const auto read = [&](const auto& from) { return Program::load_all(core, from, options); };
  nb::dict programs;
  for (auto& [name, program] : Source(source).give_to(read))
    programs[to_python_text(name)] = nb::cast(Loaded{runtime, std::move(program)});
  return programs;
}

Loaded load_graph(const nb::object& runtime, const nb::bytes& graph, const nb::dict& weights,
                  const std::string& device, bool optimize) {
  const auto& core = nb::cast<const Runtime&>(runtime);
  detail::GraphWithWeights given{{graph.c_str(), graph.size()}, {}};
  for (const auto& [name, value] : to_keywords(weights, core))
    given.weights.emplace(name, value.tensor());
  const auto plan = [&] {
    const WithoutGil unlocked;
    return Program(core, given, {.device = parse_device(device), .optimize = optimize});
  };
  return {runtime, plan()};
}

Loaded instance(const Loaded& loaded) {
  const auto copy_state = [&] {
    const WithoutGil unlocked;
    return loaded.program.instance();
  };
  return {loaded.runtime, copy_state()};
}

/// Lets Python's signal handlers run, now and then, during work that has given up the GIL.
class SignalCheck {
 public:
  /// True if a handler raised, as that of Ctrl-C does.
  bool operator()() {
    // Taking the GIL may mean waiting for another thread, so it is done rarely.
    constexpr std::int64_t kMillisecondsBetweenChecks = 100;
    const std::int64_t now = milliseconds();
    if (now - last_ < kMillisecondsBetweenChecks) return false;
    last_ = now;
    const WithGil gil;
    if (PyErr_CheckSignals() != 0) raised_.emplace();
    return raised_.has_value();
  }

  void rethrow() const {
    if (raised_) throw nb::python_error(*raised_);
  }

 private:
  /// This clock takes only a few nanoseconds to read.
  static std::int64_t milliseconds() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
  }

  std::int64_t last_ = milliseconds();
  std::optional<nb::python_error> raised_;
};

/// Python runs signal handlers only on its main thread.
nb::tuple run(const Loaded& loaded, const nb::tuple& args, const nb::dict& kwargs,
              bool on_main_thread) {
  const auto& runtime = nb::cast<const Runtime&>(loaded.runtime);
  const Values inputs = to_values(args, runtime);
  const Keywords named = to_keywords(kwargs, runtime);
  SignalCheck signals;
  Watcher watcher;
  if (on_main_thread) watcher.should_stop = std::ref(signals);
  Values results;
  try {
    const WithoutGil unlocked;
    results = loaded.program.run(inputs, named, watcher);
  } catch (const Error&) {
    signals.rethrow();
    throw;
  }
  return to_python_tuple(results);
}

nb::list to_dicts(const std::vector<ValueSpec>& specs) {
  nb::list all;
  for (const ValueSpec& spec : specs) {
    nb::dict one;
    one["name"] = to_python_text(spec.name);
    one["dtype"] = spec.dtype ? to_python(*spec.dtype) : nb::none();
    one["shape"] = nb::none();
    if (spec.shape) {
      nb::list sizes;
      for (const std::int64_t size : *spec.shape)
        sizes.append(to_python(size == kDynamicSize ? Value() : Value(size)));
      one["shape"] = nb::tuple(sizes);
    }
    if (const auto& fixed = spec.value) one["value"] = to_python(*fixed);
    all.append(one);
  }
  return all;
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<Loaded>(module, "Program")
      .def("run", run)
      .def("instance", instance)
      .def(
          "reset", [](const Loaded& loaded) { loaded.program.reset(); },
          nb::call_guard<WithoutGil>())
      .def("inputs", [](const Loaded& loaded) { return to_dicts(loaded.program.inputs()); })
      .def("outputs", [](const Loaded& loaded) { return to_dicts(loaded.program.outputs()); });
  module.def("load", load);
  module.def("load_all", load_all);
  module.def("load_graph", load_graph, nb::arg(), nb::arg(), nb::arg(), nb::arg("device") = "cpu",
             nb::arg("optimize") = true);
}

}  // namespace opmux::python
