// One case, put to one plugin.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "conformance/bounds/expectation.hpp"
#include "conformance/checks/buffer_layout.hpp"

namespace opmux::conformance {

/// Who is tested, and against whom.
struct Setup {
  ToolOptions options;
  std::string plugin;
  std::string device;  ///< empty for the plugin's usual one
  std::string reference = kReference;
};

/// The runtimes of one setup.
struct Bench {
  explicit Bench(const Setup& setup);

  Backend subject;
  /// Derives the bounds, and gives the expected results unless there is a `peer`.
  Runtime oracle;
  std::optional<Backend> peer;
  std::uint64_t seed;
  /// Told whenever the reference starts or stops running, so that a crash is charged rightly.
  std::function<void(bool)> on_reference = [](bool) {};
};

/// Thrown for a case that the reference cannot judge.
struct NoExpectation : Error {
  explicit NoExpectation(const Error& cause) : Error(cause) {}
};

class Trial {
 public:
  Trial(Bench& on, const OpInfo& tested, Case given);

  /// Computed on first use. Throws NoExpectation.
  const Expectation& expectation();
  /// The same for another case of the op.
  Expectation expect(const Case& other) const;
  bool has_independent_expectation() const {
    return expectation_ && expectation_->is_independent();
  }

  /// The case with its first tensor arranged one way, and the others another.
  Case arranged(Stage& on, const Case& values, Arrangement first, Arrangement others) const;
  /// Calls the plugin and waits for it. Returns the results and then the mutated arguments, on the
  /// CPU. Safe on several threads, given no trace.
  Tensors run(const Case& staged, Trace* into, const Runtime* instead = nullptr,
              std::string_view name = {}) const;
  Tensors run(const Case& staged) { return run(staged, &trace); }
  std::string judge(const Tensors& results) { return expectation().judge(results, spread); }

  Bench& bench;
  const OpInfo& op;
  const Record& record;
  const Case call;

  // These are of the check that is running.
  Trace trace;
  Stage stage{bench.subject};
  ErrorSpread* spread = nullptr;

 private:
  std::optional<Expectation> expectation_;
};

}  // namespace opmux::conformance
