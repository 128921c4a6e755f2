#include "judge.hpp"

#include <algorithm>
#include <cfenv>

#include "conformance/bounds/expectation.hpp"
#include "conformance/cases/constants.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/runtimes/backend.hpp"

namespace opmux::compare {
namespace {

using namespace conformance;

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

/// Some of the suite's bounds read arguments by position, so each is positional if its schema
/// allows that.
Case case_of(const OpInfo& op, const Keywords& arguments) {
  Case call;
  for (const auto& [name, value] : arguments) {
    const size_t arg_index = call.args.size();
    if (arg_index < op.arguments.size() && op.arguments[arg_index].name == name &&
        !op.arguments[arg_index].keyword_only) {
      call.args.push_back(value);
    } else {
      call.keywords.emplace_back(name, value);
    }
  }
  return map_tensors(op, call, [](size_t, const Tensor& tensor) { return on_cpu(tensor); });
}

}  // namespace

Tensor kept_copy(const Tensor& tensor) {
  const Tensor copy = Tensor::empty_strided(tensor.sizes(), tensor.strides(), tensor.dtype());
  copy.copy_from(tensor);
  return as_constant_as(tensor, copy);
}

Tensor on_cpu(const Tensor& tensor) {
  return !tensor.defined() || tensor.device().type == OPMUX_DEVICE_CPU ? tensor : kept_copy(tensor);
}

Judge::Judge(const Runtime& tested, const ToolOptions& options, const std::string& reference)
    : portable_(runtime_with_only(with_references(options, tested), kReference)),
      other_device_(usual_device(options, reference)),
      other_reference_(runtime_with_only(options, reference, other_device_)),
      reference_(loaded_name(*other_reference_, reference)) {
  if (reference_ == kReference) other_reference_.reset();
}

Verdict Judge::judge(const KernelRun& run) const try {
  const UsualFloatMode mode;
  return examine(run);
} catch (const Error& error) {
  return {Outcome::NotJudged, error.what()};
}

Verdict Judge::examine(const KernelRun& run) const {
  const OpInfo& op = op_named(run.step.op);
  if (op.own && !op.own->has_reference) return {Outcome::NotJudged, "it has no reference"};
  const OpTestInfo& test_info = test_info_of(op);
  Verdict verdict{Outcome::Passed, {}, 0, case_of(op, run.arguments)};
  Tensors results(run.results.size());
  std::ranges::transform(run.results, results.begin(), on_cpu);

  const bool mutates = std::ranges::any_of(op.arguments, &OpInfo::Argument::mutated);
  Expectation expectation(portable_, op, test_info, verdict.call, mutates ? Tensors() : results,
                          run.step.dtype);
  if (other_reference_)
    expectation.compare_with(evaluate_on(*other_reference_, other_device_, op, verdict.call));
  const Tensors& expected = expectation.plain_results();
  // A watcher is not shown the arguments that the call changed, so only what it returns is judged.
  while (mutates && results.size() < expected.size()) results.push_back(expected[results.size()]);
  ErrorSpread spread;
  // An in-place form casts its result back to its input's dtype.
  const bool is_cast = results.size() == 1 && results[0].defined() && expected[0].defined() &&
                       results[0].dtype() != expected[0].dtype();
  verdict.message =
      is_cast ? expectation.judge_cast(results[0]) : expectation.judge(results, &spread);
  verdict.worst_share = spread.worst_share;
  if (run.step.plugin == reference_) verdict.outcome = Outcome::SelfCompared;
  if (!verdict.message.empty()) verdict.outcome = Outcome::Diverged;
  return verdict;
}

}  // namespace opmux::compare
