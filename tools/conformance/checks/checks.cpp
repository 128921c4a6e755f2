#include "conformance/checks/checks.hpp"

#include <algorithm>
#include <cfenv>
#include <limits>

#include "support/words.hpp"

namespace opmux::conformance {
namespace {

bool lacks_kernel(const Error& error) {
  return error.kind() == ErrorKind::NoKernel || error.kind() == ErrorKind::Declined;
}

std::string check_fails(Trial& trial) {
  trial.bench.on_reference(true);
  try {
    evaluate(trial.bench.oracle, trial.op, trial.call);
    trial.bench.on_reference(false);
  } catch (const Error& expected) {
    trial.bench.on_reference(false);
    try {
      trial.run(trial.arranged(trial.stage, trial.call, Arrangement::Own, Arrangement::Own));
    } catch (const Error& error) {
      if (lacks_kernel(error)) throw;
      if (error.kind() == ErrorKind::KernelFailed)
        trial.trace = {{trial.op.name, {}, trial.bench.subject.name, false, {}}};
      return {};
    }
    return text("the call succeeded, but should fail: ", expected.what());
  }
  throw NoExpectation(Error(ErrorKind::InvalidArgument, "it should fail, but does not"));
}

const Step::Decline* find_decline(const Trial& trial) {
  for (const Step& step : trial.trace) {
    const auto found =
        std::ranges::find(step.declines, trial.bench.subject.name, &Step::Decline::plugin);
    if (found != step.declines.end()) return &*found;
  }
  return nullptr;
}

Verdict judge_decline(const Trial& trial) {
  const Step::Decline* decline = find_decline(trial);
  if (decline == nullptr) return {Outcome::NotRun};
  // With several steps, an earlier one may rightly have written.
  if (const std::string stray = trial.trace.size() == 1 ? trial.stage.stray_writes(true) : "";
      !stray.empty())
    return {Outcome::Failed, stray};
  if (trial.op.kind == OpKind::Kernel && decline->reason.starts_with("slower"))
    return {Outcome::Failed, "it declined where it may not, as " + decline->reason};
  return {Outcome::Declined, decline->reason};
}

Outcome kind_of_success(const Check& check, const Trial& trial) {
  const Bench& bench = trial.bench;
  const auto is_own_work = [&](const Step& step) {
    return !step.empty && step.plugin == bench.subject.name;
  };
  if (std::ranges::none_of(trial.trace, is_own_work)) {
    if (find_decline(trial) != nullptr) return Outcome::Declined;
    return std::ranges::all_of(trial.trace, &Step::empty) ? Outcome::AnsweredByCore
                                                          : Outcome::NotRun;
  }
  if (bench.subject.name != (bench.peer ? bench.peer->name : kReference)) return Outcome::Passed;
  return check.group == kMustFail || trial.has_independent_expectation() ? Outcome::Passed
                                                                         : Outcome::SelfCompared;
}

/// A kernel that leaves these set changes the application's own arithmetic.
bool has_usual_float_mode() {
  const volatile float tiny = std::numeric_limits<float>::denorm_min();
  const volatile float one = 1;
  const volatile float nudge = 0x1p-30F;
  return tiny + tiny > 0 && one + nudge == one && one - nudge == one;
}

Verdict attempt(const Check& check, Trial& trial) {
  try {
    if (!check.applies(trial)) return {Outcome::Inapplicable};
    std::string fault = check.run(trial);
    if (fault.empty()) fault = trial.stage.stray_writes();
    return fault.empty() ? Verdict{kind_of_success(check, trial)} : Verdict{Outcome::Failed, fault};
  } catch (const NoExpectation& error) {
    return {trial.bench.peer && lacks_kernel(error) ? Outcome::NotRun : Outcome::Invalid,
            error.what()};
  } catch (const Error& error) {
    // A case of mixed dtypes, or a composite's part, may need a kernel that a plugin lacks.
    if (lacks_kernel(error) && trial.bench.subject.name != kReference) return judge_decline(trial);
    return {Outcome::Failed, error.what()};
  }
}

}  // namespace

const std::vector<Check>& all_checks() {
  static const std::vector<Check> kChecks = [] {
    std::vector<Check> checks;
    add_layout_checks(checks);
    add_repetition_checks(checks);
    checks.push_back({"error input", kMustFail, [](Trial&) { return true; }, check_fails});
    return checks;
  }();
  return kChecks;
}

const Check& check_named(std::string_view name) {
  std::vector<std::string> known;
  for (const Check& check : all_checks()) {
    if (check.name == name) return check;
    known.emplace_back(check.name);
  }
  throw Error(ErrorKind::File,
              text("unknown check '", name, "'", suggestion_or_choices(name, known)));
}

Verdict run_check(const Check& check, Trial& trial) {
  Backend& subject = trial.bench.subject;
  subject.memory.guard(check.guarded);
  subject.runtime.seed(trial.bench.seed);
  trial.trace.clear();
  // Merely loading a library can change the mode, and the reference would then go wrong too.
  std::fesetenv(FE_DFL_ENV);
  Verdict verdict = attempt(check, trial);
  if (!has_usual_float_mode())
    verdict = {Outcome::Failed,
               "it left the thread flushing subnormals, or in another rounding mode"};
  std::fesetenv(FE_DFL_ENV);
  trial.stage.clear();
  // Known only now that all of the call's memory has been freed.
  std::string damage = subject.memory.take_damage();
  if (!damage.empty()) verdict = {Outcome::Failed, std::move(damage)};
  return verdict;
}

}  // namespace opmux::conformance
