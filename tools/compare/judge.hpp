// Compares one kernel call of a model with the reference, on the same inputs.
#pragma once

#include <cfenv>
#include <opmux/program.hpp>
#include <optional>
#include <string>

#include "conformance/cases/case.hpp"
#include "elements.hpp"

namespace opmux::compare {

enum class Outcome : std::uint8_t { Passed, Diverged, SelfCompared, NotJudged };

struct Verdict {
  Outcome outcome;
  std::string message{};  ///< what is wrong, or why it could not be judged
  /// The largest error, as a share of its bound.
  double worst_share = 0;
  /// On the CPU, with the model's layouts and constants.
  conformance::Case call{};
  /// For each result, the bound of each element in row-major order; empty for an exact one.
  std::vector<Floats> bounds{};
};

/// A kernel may have left the thread in a mode in which the reference would go wrong too.
class UsualFloatMode {
 public:
  UsualFloatMode() {
    std::fegetenv(&found_);
    std::fesetenv(FE_DFL_ENV);
  }
  UsualFloatMode(const UsualFloatMode&) = delete;
  UsualFloatMode& operator=(const UsualFloatMode&) = delete;
  ~UsualFloatMode() { std::fesetenv(&found_); }

 private:
  std::fenv_t found_{};
};

class Judge {
 public:
  /// Throws a Usage error if `reference` is not loaded.
  Judge(const Runtime& tested, const detail::ToolOptions& options, const std::string& reference,
        Precision assumed);

  /// From now on judges every kernel as if it had declared these profiles too.
  void assume(Precision precision) { assumed_ = assumed_ | precision; }
  Precision assumed() const { return assumed_; }

  /// The reference plugin's name, as it spells it.
  const std::string& reference() const { return reference_; }

  /// A runtime with only `portable`, and the references of plugins' own ops.
  const Runtime& portable() const { return portable_; }

  Verdict judge(const KernelRun& run) const;
  /// Only the `bounds` of a verdict. They are all empty if they cannot be derived.
  std::vector<Floats> bounds_of(const KernelRun& run) const;

 private:
  Verdict examine(const KernelRun& run) const;

  /// Derives the bounds, and gives the expected results unless there is an `other_reference_`.
  Runtime portable_;
  Device other_device_ = kCpu;
  std::optional<Runtime> other_reference_;
  std::string reference_;
  Precision assumed_;
};

/// The call's arguments, on the CPU.
conformance::Case case_of(const KernelRun& run);

/// A model may write to its inputs, so each run gets its own.
conformance::Case copy_of_inputs(conformance::Case inputs);

}  // namespace opmux::compare
