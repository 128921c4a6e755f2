#include "graphs/expectation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "compare/noise.hpp"
#include "compare/recording.hpp"

namespace opmux::graphs {
namespace {

using compare::Outcome;
using compare::Verdict;
using sdk::text;
using std::size_t;

constexpr int kTrials = 32;
constexpr double kMargin = 2;
/// Later trials cannot be expected to move anything so much further than the first pair did.
constexpr double kHopeless = 1024;

double apart(double a, double b, DType dtype) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  if (std::isnan(a) || std::isnan(b)) return HUGE_VAL;
  return is_integral(dtype) ? std::abs(a - b) : compare::distance(a, b, dtype);
}

/// One output's errors, and how far the trials have moved it.
class OutputErrors {
 public:
  OutputErrors(const Tensor& expected, const Tensor& actual, bool is_quantized)
      : expected_(expected),
        actual_(compare::on_cpu(actual)),
        is_quantized_(is_quantized),
        expected_parts_(compare::parts_of(expected)),
        errors_(distances_to(actual_)),
        moves_(expected_parts_.size()) {}

  void add_trial(const Tensor& moved) {
    const Floats distances = distances_to(moved);
    std::ranges::transform(moves_, distances, moves_.begin(), std::ranges::max);
    widest_ = std::ranges::max(moves_);
    largest_sum_ = std::max(largest_sum_, sum_of(distances));
  }

  /// The largest error, as a share of what the trials allow.
  double share() const {
    const size_t part = worst_part();
    const double of_sum = is_quantized_ ? ratio(sum_of(errors_), kMargin * largest_sum_) : 0;
    return std::max(of_sum, ratio(errors_[part], allowed(part)));
  }
  bool is_hopeless() const {
    return widest_ > 0 && std::ranges::max(errors_) > kHopeless * widest_;
  }

  /// For each element, how far the plugin's value may be from any that is right.
  Floats bounds() const {
    const size_t width = expected_parts_.size() / static_cast<size_t>(expected_.numel());
    Floats all(expected_parts_.size() / width);
    for (size_t part = 0; part < expected_parts_.size(); ++part)
      all[part / width] = std::max(all[part / width], errors_[part] + allowed(part));
    return all;
  }

  std::string message() const {
    const size_t part = worst_part();
    const auto position = static_cast<std::int64_t>(part / (is_complex(expected_.dtype()) ? 2 : 1));
    const std::string element =
        text("at ", compare::index_at(expected_.sizes(), position), " is ", actual_.at(position),
             ", but should be ", expected_.at(position));
    if (errors_[part] > allowed(part))
      return text(element, ", within ", static_cast<float>(allowed(part)));
    return text(element, ", and its errors add up to ", static_cast<float>(sum_of(errors_)),
                ", where rounding explains ", static_cast<float>(kMargin * largest_sum_));
  }

 private:
  static double sum_of(const Floats& parts) { return std::reduce(parts.begin(), parts.end()); }
  static double ratio(double error, double bound) {
    return error == 0 || std::isinf(bound) ? 0 : error / bound;
  }

  Floats distances_to(const Tensor& other) const {
    Floats parts = compare::parts_of(other);
    const DType dtype = expected_.dtype();
    std::ranges::transform(parts, expected_parts_, parts.begin(),
                           [&](double a, double b) { return apart(a, b, dtype); });
    // Such integers differ in bits that a double lacks.
    if (dtype != DType::Int64) return parts;
    const Tensor dense = other.copy_as(dtype);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (dense.data<std::int64_t>()[i] != expected_.data<std::int64_t>()[i])
        parts[i] = std::max(parts[i], 1.0);
    }
    return parts;
  }

  double allowed(size_t part) const { return kMargin * (is_quantized_ ? widest_ : moves_[part]); }

  size_t worst_part() const {
    size_t worst = 0;
    std::pair<double, double> most{-1, 0};
    for (size_t part = 0; part < errors_.size(); ++part) {
      const std::pair own{ratio(errors_[part], allowed(part)), errors_[part]};
      if (own > most) std::tie(most, worst) = std::pair(own, part);
    }
    return worst;
  }

  Tensor expected_;
  Tensor actual_;
  bool is_quantized_;
  Floats expected_parts_;
  Floats errors_;
  Floats moves_;  ///< the widest of each part
  double widest_ = 0;
  double largest_sum_ = 0;
};

}  // namespace

GraphExpectation::GraphExpectation(const compare::Judge& judge, const CallGraph& given,
                                   std::string plugin, Precision declared)
    : judge_(judge),
      graph_(evaluated(judge.portable(), given)),
      plugin_(std::move(plugin)),
      declared_(declared),
      bounds_(given.calls.size()) {}

KernelRun GraphExpectation::as_run(size_t call) const {
  const CallGraph::Call& own = graph_.calls[call];
  const Step step{own.op, dtype_of(own), plugin_, false, {}, declared_};
  return {own.node, own.module, step, own.arguments, own.results, false, {}};
}

const std::vector<Floats>& GraphExpectation::bounds_of(size_t call) {
  std::optional<std::vector<Floats>>& bounds = bounds_[call];
  if (!bounds) bounds = judge_.bounds_of(as_run(call));
  return *bounds;
}

Verdict GraphExpectation::judge_call(size_t call, const Tensors& wanted, const Tensors& actual) {
  KernelRun run = as_run(call);
  for (Tensor& result : run.results) {
    const auto found = std::ranges::find(wanted, result.raw(), &Tensor::raw);
    if (found != wanted.end()) result = actual[static_cast<size_t>(found - wanted.begin())];
  }
  Verdict verdict = judge_.judge(run);
  if (verdict.outcome == Outcome::Passed) bounds_[call] = verdict.bounds;
  std::vector<Floats> bounds(wanted.size());
  for (size_t i = 0; i < verdict.bounds.size(); ++i) {
    const auto found = std::ranges::find(wanted, graph_.calls[call].results[i].raw(), &Tensor::raw);
    if (found != wanted.end())
      bounds[static_cast<size_t>(found - wanted.begin())] = verdict.bounds[i];
  }
  verdict.bounds = std::move(bounds);
  return verdict;
}

Tensors GraphExpectation::run_trial(int trial) try {
  const auto move = [&](size_t call, const Tensors& results) {
    if (compare::may_round(as_run(call)))
      compare::add_noise(results, bounds_of(call), trial, static_cast<std::int64_t>(call));
  };
  return evaluated(judge_.portable(), graph_, move).outputs;
} catch (const Error& error) {
  if (error.kind() == ErrorKind::OutOfMemory) throw;
  return {};
}

std::vector<bool> GraphExpectation::find_quantized_outputs() const {
  std::set<const opmux_tensor*> quantized;
  const auto is_quantized = [&](const Tensor& tensor) { return quantized.contains(tensor.raw()); };
  const auto is_inexact = [](const Tensor& tensor) { return !is_integral(tensor.dtype()); };
  for (const CallGraph::Call& call : graph_.calls) {
    const Tensors inputs = tensors_among(call.arguments);
    for (const Tensor& result : call.results) {
      if (!result.defined()) continue;
      if (std::ranges::any_of(inputs, is_quantized) ||
          (!is_inexact(result) && std::ranges::any_of(inputs, is_inexact)))
        quantized.insert(result.raw());
    }
  }
  std::vector<bool> found(graph_.outputs.size());
  for (size_t i = 0; i < found.size(); ++i) found[i] = is_quantized(graph_.outputs[i]);
  return found;
}

std::string GraphExpectation::why_unspecified() {
  for (size_t call = 0; call < graph_.calls.size(); ++call) {
    const CallGraph::Call& own = graph_.calls[call];
    if (!compare::has_one_right_answer(own.op)) return own.op + " has several right answers";
    for (size_t i = 0; i < own.results.size(); ++i) {
      const Floats& bounds = bounds_of(call)[i];
      for (size_t at = 0; at < bounds.size(); ++at) {
        if (std::isinf(bounds[at]) &&
            std::isfinite(own.results[i].at(static_cast<std::int64_t>(at)).to<double>()))
          return text("an element that ", own.node, " gives has no bound");
      }
    }
  }
  return {};
}

Verdict GraphExpectation::judge(const Tensors& outputs) {
  if (graph_.calls.size() == 1) return judge_call(0, graph_.outputs, outputs);
  const compare::UsualFloatMode mode;
  const std::vector<bool> quantized = find_quantized_outputs();
  std::vector<OutputErrors> errors;
  errors.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    errors.emplace_back(graph_.outputs[i], outputs[i], quantized[i]);
  const auto worst = [&] { return std::ranges::max_element(errors, {}, &OutputErrors::share); };

  int trials = 0;
  int seen = 0;
  // Trials come in pairs that mirror each other.
  for (; trials < kTrials && worst()->share() > 1; trials += 2) {
    if (trials > 0 && std::ranges::any_of(errors, &OutputErrors::is_hopeless)) break;
    for (const int trial : {trials, trials + 1}) {
      const Tensors moved = run_trial(trial);
      seen += moved.empty() ? 0 : 1;
      for (size_t i = 0; i < moved.size(); ++i) errors[i].add_trial(moved[i]);
    }
  }
  Verdict verdict{Outcome::Passed, {}, worst()->share()};
  for (const OutputErrors& output : errors)
    verdict.bounds.push_back(trials > 0 ? output.bounds() : Floats());
  if (verdict.worst_share <= 1) return verdict;
  if (2 * seen < trials) return {Outcome::NotJudged, "rounding alone can make one of its ops fail"};
  if (std::string reason = why_unspecified(); !reason.empty())
    return {Outcome::NotJudged, std::move(reason)};
  verdict.outcome = Outcome::Diverged;
  verdict.message = text("output ", worst() - errors.begin(), " ", worst()->message());
  return verdict;
}

}  // namespace opmux::graphs
