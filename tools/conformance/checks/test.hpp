// A test: one case on one plugin, with the state that its checks share.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "conformance/bounds/expectation.hpp"
#include "conformance/checks/buffer_layout.hpp"

namespace opmux::conformance {

/// Which plugin is tested, and which one gives the expected results.
struct Setup {
  ToolOptions options;
  std::string plugin;
  std::string device;  ///< empty for the plugin's usual one
  std::string reference = kReference;
  /// Every kernel is judged as if it had declared these profiles too.
  Precision precision{};
};

/// The runtimes of one setup.
struct TestRuntimes {
  explicit TestRuntimes(const Setup& setup);

  Backend under_test;
  /// Derives the bounds, and gives the expected results unless there is an `other_reference`.
  Runtime portable;
  /// The plugin that --reference names, unless that is `portable`.
  std::optional<Backend> other_reference;
  std::uint64_t seed;
  Precision assumed_precision;
  /// Called when the reference starts or stops running, so that its crash is not blamed on the
  /// plugin.
  std::function<void(bool)> on_reference = [](bool) {};
};

/// Thrown for a case that the reference cannot judge.
struct NoExpectation : Error {
  explicit NoExpectation(const Error& cause) : Error(cause) {}
};

class Test {
 public:
  Test(TestRuntimes& on, const OpInfo& tested, Case given);

  /// Computed on first use, and widened by the profiles of the kernels that have run. Throws
  /// NoExpectation.
  const Expectation& expectation();
  /// The same for the tile, if the case has one.
  const Expectation& cheapest_expectation();
  /// The same for another case of the op.
  Expectation expect(const Case& other) const;
  /// The profiles that the running check is judged by.
  Precision precision() const;
  bool has_independent_expectation() const {
    const std::optional<Expectation>& used = tile ? tile_expectation_ : expectation_;
    return used && used->is_independent();
  }

  /// The case with its first tensor arranged one way, and the others another.
  Case lay_out(BufferLayout& on, const Case& values, Arrangement first, Arrangement others) const;
  /// Calls the plugin and waits for it. Returns the results and then the mutated arguments, on the
  /// CPU. Safe on several threads, given no trace.
  Tensors run(const Case& laid_out, Trace* into, const Runtime* instead = nullptr,
              std::string_view name = {}) const;
  Tensors run(const Case& laid_out) { return run(laid_out, &trace); }
  std::string judge(const Tensors& results);

  TestRuntimes& runtimes;
  const OpInfo& op;
  const OpTestInfo& test_info;
  const Case call;
  /// A smaller case that `call` repeats along dims whose slices the op treats independently.
  std::optional<Case> tile;

  // These belong to the check that is running.
  Trace trace;
  BufferLayout buffers{runtimes.under_test};
  ErrorSpread* spread = nullptr;

 private:
  const Expectation& up_to_date(std::optional<Expectation>& kept, const Case& of) const;

  std::optional<Expectation> expectation_;
  std::optional<Expectation> tile_expectation_;
};

}  // namespace opmux::conformance
