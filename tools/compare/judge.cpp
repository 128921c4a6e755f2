#include "judge.hpp"

#include <algorithm>
#include <cmath>

#include "conformance/bounds/expectation.hpp"
#include "conformance/bounds/expression_ranges.hpp"
#include "conformance/bounds/profiles.hpp"
#include "conformance/bounds/quantization.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/runtimes/backend.hpp"

namespace opmux::compare {
namespace {

using namespace conformance;

Tensors results_of(const KernelRun& run) {
  Tensors results(run.results.size());
  std::ranges::transform(run.results, results.begin(), on_cpu);
  return results;
}

bool mutates(const OpInfo& op) {
  return std::ranges::any_of(op.arguments, &OpInfo::Argument::mutated);
}

std::vector<Floats> bounds_from(const Expectation& expectation, const Tensors& results) {
  std::vector<Floats> bounds(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].defined()) bounds[i] = expectation.allowed_errors(i, results[i].dtype());
  }
  return bounds;
}

/// The exact value lies in the range, so the error is at most the way to its farther end: for an
/// integer, 1 on a rounding step, and else 0.
std::vector<Floats> bounds_from_ranges(const KernelRun& run) {
  const OpInfo& op = op_named(run.step.op);
  const Case call = case_of(run);
  const Tensors results = results_of(run);
  std::vector<Floats> bounds;
  for (size_t i = 0; i < results.size(); ++i) {
    const Ranges ranges = op.name == kExpressionOp ? expression_ranges(op, call, results[i])
                                                   : quantized_ranges(op, call, results, i);
    Floats& errors = bounds.emplace_back(parts_of(results[i]));
    std::ranges::transform(errors, ranges, errors.begin(), [](double value, Range range) {
      const double error = std::fmax(value - range.low, range.high - value);
      return std::isnan(error) ? 0 : error;
    });
  }
  return bounds;
}

}  // namespace

// Some of the suite's bounds read arguments by position, so each is positional if its schema
// allows that.
Case case_of(const KernelRun& run) {
  const OpInfo& op = op_named(run.step.op);
  Case call;
  for (const auto& [name, value] : run.arguments) {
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

Case copy_of_inputs(Case inputs) {
  const auto copy = [](Value& value) {
    if (const auto* tensor = value.get_if<Tensor>()) value = kept_copy(*tensor);
  };
  std::ranges::for_each(inputs.args, copy);
  for (auto& [name, value] : inputs.keywords) copy(value);
  return inputs;
}

Judge::Judge(const Runtime& tested, const ToolOptions& options, const std::string& reference,
             Precision assumed)
    : portable_(runtime_with_only(with_references(options, tested), kReference)),
      other_device_(usual_device(options, reference)),
      other_reference_(runtime_with_only(options, reference, other_device_)),
      reference_(loaded_name(*other_reference_, reference)),
      assumed_(assumed) {
  if (reference_ == kReference) other_reference_.reset();
}

Verdict Judge::judge(const KernelRun& run) const try {
  const UsualFloatMode mode;
  return examine(run);
} catch (const Error& error) {
  return {Outcome::NotJudged, error.what()};
}

std::vector<Floats> Judge::bounds_of(const KernelRun& run) const try {
  if (has_ranges(run.step.op)) return bounds_from_ranges(run);
  const OpInfo& op = op_named(run.step.op);
  Expectation expectation(portable_, op, test_info_of(op), case_of(run),
                          mutates(op) ? Tensors() : results_of(run), run.step.dtype);
  expectation.allow(run.step.precision | assumed_);
  return bounds_from(expectation, run.results);
} catch (const Error&) {
  return std::vector<Floats>(run.results.size());
}

Verdict Judge::examine(const KernelRun& run) const {
  const OpInfo& op = op_named(run.step.op);
  if (op.own && !op.own->has_reference) return {Outcome::NotJudged, "it has no reference"};
  const OpTestInfo& test_info = test_info_of(op);
  Verdict verdict{Outcome::Passed, {}, 0, case_of(run)};
  Tensors results = results_of(run);
  Expectation expectation(portable_, op, test_info, verdict.call, mutates(op) ? Tensors() : results,
                          run.step.dtype);
  Trace on_other;
  if (other_reference_) {
    expectation.compare_with(
        evaluate_on(*other_reference_, other_device_, op, verdict.call, &on_other));
  }
  expectation.allow(run.step.precision | precision_of(on_other) | assumed_);
  const Tensors& expected = expectation.plain_results();
  // The reference gives the arguments that it changed after its results.
  for (const Tensor& argument : run.changed_arguments) results.push_back(on_cpu(argument));
  ErrorSpread spread;
  // An in-place form casts its result back to its input's dtype.
  const bool is_cast = results.size() == 1 && results[0].defined() && expected[0].defined() &&
                       results[0].dtype() != expected[0].dtype();
  verdict.message =
      is_cast ? expectation.judge_cast(results[0]) : expectation.judge(results, &spread);
  verdict.worst_share = spread.worst_share;
  verdict.bounds =
      has_ranges(run.step.op) ? bounds_from_ranges(run) : bounds_from(expectation, run.results);
  if (run.step.plugin == reference_) verdict.outcome = Outcome::SelfCompared;
  if (!verdict.message.empty()) verdict.outcome = Outcome::Diverged;
  return verdict;
}

}  // namespace opmux::compare
