#include "conformance/checks/checks.hpp"

#include <algorithm>
#include <cfenv>
#include <limits>
#include <opmux/detail/call_graph.hpp>

#include "conformance/bounds/profiles.hpp"
#include "support/words.hpp"

namespace opmux::conformance {
namespace {

bool lacks_kernel(const Error& error) {
  return error.kind() == ErrorKind::NoKernel || error.kind() == ErrorKind::Declined;
}

std::string check_fails(Test& test) {
  test.runtimes.on_reference(true);
  try {
    evaluate(test.runtimes.portable, test.op, test.call);
    test.runtimes.on_reference(false);
  } catch (const Error& expected) {
    test.runtimes.on_reference(false);
    try {
      test.run(test.lay_out(test.buffers, test.call, Arrangement::AsGiven, Arrangement::AsGiven));
    } catch (const Error& error) {
      if (lacks_kernel(error)) throw;
      if (error.kind() == ErrorKind::KernelFailed)
        test.trace = {{test.op.name, {}, test.runtimes.under_test.name, false, {}}};
      return {};
    }
    return text("the call succeeded, but should fail: ", expected.what());
  }
  throw NoExpectation(Error(ErrorKind::InvalidArgument, "it should fail, but does not"));
}

const Step::Decline* find_decline(const Test& test) {
  for (const Step& step : test.trace) {
    const auto found =
        std::ranges::find(step.declines, test.runtimes.under_test.name, &Step::Decline::plugin);
    if (found != step.declines.end()) return &*found;
  }
  return nullptr;
}

Verdict judge_decline(const Test& test) {
  const Step::Decline* decline = find_decline(test);
  if (decline == nullptr) return {Outcome::NotRun};
  // If several kernels ran, an earlier one may rightly have written.
  if (const std::string stray = test.trace.size() == 1 ? test.buffers.stray_writes(true) : "";
      !stray.empty())
    return {Outcome::Failed, stray};
  if (test.op.kind == OpKind::Kernel && decline->reason.starts_with("slower"))
    return {Outcome::Failed, "it declined where it may not, as " + decline->reason};
  if (const size_t at = decline->reason.find(detail::kBrokenClaim); at != std::string::npos)
    return {Outcome::Failed, decline->reason.substr(at + detail::kBrokenClaim.size())};
  return {Outcome::Declined, decline->reason};
}

Outcome kind_of_success(const Check& check, const Test& test) {
  const TestRuntimes& runtimes = test.runtimes;
  const auto is_own_work = [&](const Step& step) {
    return !step.empty && step.plugin == runtimes.under_test.name;
  };
  if (std::ranges::none_of(test.trace, is_own_work)) {
    if (find_decline(test) != nullptr) return Outcome::Declined;
    return std::ranges::all_of(test.trace, &Step::empty) ? Outcome::AnsweredByCore
                                                         : Outcome::NotRun;
  }
  if (runtimes.under_test.name !=
      (runtimes.other_reference ? runtimes.other_reference->name : kReference))
    return Outcome::Passed;
  return check.group == kMustFail || test.has_independent_expectation() ? Outcome::Passed
                                                                        : Outcome::SelfCompared;
}

/// Whether subnormals are kept and rounding is to nearest. A kernel that leaves another mode set
/// changes the application's own arithmetic.
bool has_usual_float_mode() {
  const volatile float tiny = std::numeric_limits<float>::denorm_min();
  const volatile float one = 1;
  const volatile float nudge = 0x1p-30F;
  return tiny + tiny > 0 && one + nudge == one && one - nudge == one;
}

bool lacks_bound(const Check& check, Test& test) {
  return check.group != kMustFail && !test.precision().is_strict() &&
         test.op.kind == OpKind::Composite &&
         inherits_unknown_error(test.op, test.call, test.expectation().plain_results(), test.trace,
                                test.runtimes.assumed_precision);
}

Verdict attempt(const Check& check, Test& test) {
  try {
    // Its statistics are the same in any layout, and a smaller case tries those.
    const bool is_repeat = check.group != kPlain && check.group != kRareDraws && is_long_draw(test);
    if (is_repeat || !check.applies(test)) return {Outcome::Inapplicable};
    std::string fault = check.run(test);
    if (!fault.empty() && lacks_bound(check, test)) return {Outcome::NotRun};
    if (fault.empty()) fault = test.buffers.stray_writes();
    return fault.empty() ? Verdict{kind_of_success(check, test)} : Verdict{Outcome::Failed, fault};
  } catch (const NoExpectation& error) {
    return {
        test.runtimes.other_reference && lacks_kernel(error) ? Outcome::NotRun : Outcome::Invalid,
        error.what()};
  } catch (const Error& error) {
    // A case of mixed dtypes, or a composite's part, may need a kernel that a plugin lacks.
    if (lacks_kernel(error) && test.runtimes.under_test.name != kReference)
      return judge_decline(test);
    return {Outcome::Failed, error.what()};
  }
}

}  // namespace

const std::vector<Check>& all_checks() {
  static const std::vector<Check> kChecks = [] {
    std::vector<Check> checks;
    add_layout_checks(checks);
    add_repetition_checks(checks);
    add_value_checks(checks);
    checks.push_back({"error input", kMustFail, [](Test&) { return true; }, check_fails});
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

Verdict run_check(const Check& check, Test& test) {
  Backend& under_test = test.runtimes.under_test;
  under_test.memory.guard(check.guarded);
  under_test.runtime.seed(test.runtimes.seed);
  test.trace.clear();
  // Merely loading a library can change the mode, and the reference would then go wrong too.
  std::fesetenv(FE_DFL_ENV);
  Verdict verdict = attempt(check, test);
  if (!has_usual_float_mode())
    verdict = {Outcome::Failed,
               "it left the thread flushing subnormals, or in another rounding mode"};
  std::fesetenv(FE_DFL_ENV);
  test.buffers.clear();
  // Damage is found when a block is freed, so this must follow the clearing of the buffers.
  std::string damage = under_test.memory.take_damage();
  if (!damage.empty()) verdict = {Outcome::Failed, std::move(damage)};
  return verdict;
}

}  // namespace opmux::conformance
