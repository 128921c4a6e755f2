// What opmux.Program wraps.
#include <nanobind/stl/string.h>

#include <ctime>
#include <opmux/program.hpp>

#include "bindings.hpp"
#include "convert.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;

struct Loaded {
  /// Tells a foreign tensor on a device which stream to be ready for.
  nb::object runtime;
  Program program;
};

Loaded load(const nb::object& runtime, const nb::bytes& file, const std::string& device,
            bool optimize) {
  const std::string path(file.c_str(), file.size());
  const auto& core = nb::cast<const Runtime&>(runtime);
  const auto plan = [&] {
    const nb::gil_scoped_release unlocked;
    return Program(core, path, {.device = parse_device(device), .optimize = optimize});
  };
  return {runtime, plan()};
}

Loaded instance(const Loaded& loaded) {
  const auto copy_state = [&] {
    const nb::gil_scoped_release unlocked;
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
    const nb::gil_scoped_acquire gil;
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
    const nb::gil_scoped_release unlocked;
    results = loaded.program.run(inputs, named, watcher);
  } catch (const Error&) {
    signals.rethrow();
    throw;
  }
  nb::list outputs;
  for (const Value& result : results) outputs.append(to_python(result));
  return nb::tuple(outputs);
}

nb::tuple input_names(const Loaded& loaded) {
  nb::list names;
  for (const std::string& name : loaded.program.input_names()) names.append(to_python_text(name));
  return nb::tuple(names);
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<Loaded>(module, "Program")
      .def("run", run)
      .def("instance", instance)
      .def(
          "reset", [](const Loaded& loaded) { loaded.program.reset(); },
          nb::call_guard<nb::gil_scoped_release>())
      .def("input_names", input_names);
  module.def("load", load);
}

}  // namespace opmux::python
