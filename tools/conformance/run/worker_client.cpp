#include "conformance/run/worker_client.hpp"

#include <cmath>

#include "conformance/bounds/precision.hpp"
#include "conformance/cases/shrink.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

/// A kernel that crashes on every case would otherwise cost a process for each.
constexpr int kMostCrashesInJob = 3;
/// A shrunk case is smaller than one that hung for the whole timeout, so it gets less.
constexpr Seconds kHangTimeoutWhileShrinking{0.5};
constexpr Seconds kHangTimeoutToConfirm{3};

/// How large the error of a shrunk case must stay, as a share of its bound. Otherwise a lost term
/// would shrink until it looked like rounding. A quarter of the first error is enough, and so is
/// one that shows in the leading digits.
double least_error_after_shrinking(double first_error, DType dtype) {
  return std::min(first_error / 4, 1 / (32 * epsilon_of(dtype)));
}

}  // namespace

WorkerClient::WorkerClient(Setup setup, std::vector<std::string> crashed_files, Seconds timeout)
    : setup_(std::move(setup)), crashed_files_(std::move(crashed_files)), timeout_(timeout) {}

Message WorkerClient::load(const Message& request) {
  // Starting a process can be slow on a busy machine, whatever a check is allowed.
  constexpr Seconds kShortestTimeout{2};
  try {
    return worker_->ask(request, std::max(timeout_, kShortestTimeout));
  } catch (const WorkerDied& death) {
    const std::unique_ptr<WorkerProcess> dead = std::move(worker_);
    throw LoadingDied(death, dead->status());
  }
}

WorkerProcess& WorkerClient::worker() {
  if (worker_) return *worker_;
  worker_ = std::make_unique<WorkerProcess>();
  if (is_shrinking_) worker_->silence();
  load(encode_setup(setup_, crashed_files_));
  if (!setup_.plugin.empty()) load({"select", setup_.plugin});
  return *worker_;
}

std::vector<std::string> WorkerClient::loaded_plugins() {
  worker();
  Message names = load({"plugins"});
  for (const std::string& encoded : load({"own ops"})) learn_op(decode_op(encoded));
  return names;
}

std::vector<std::string> WorkerClient::given_plugins() { return load({"given plugins"}); }

std::vector<std::string> WorkerClient::broken_plugins() { return load({"broken plugins"}); }

std::vector<std::string> WorkerClient::ops_matching(const std::string& glob) {
  return load({"match", glob});
}

PluginSummary WorkerClient::plugin_summary() {
  worker();
  const Message reply = load({"summary"});
  PluginSummary summary{reply.at(0), reply.at(1), reply.at(2), reply.at(3), !reply.at(4).empty()};
  for (size_t i = 5; i + 1 < reply.size(); i += 2)
    summary.obstacles.push_back({reply[i], reply[i + 1]});
  return summary;
}

std::vector<OpInDType> WorkerClient::too_imprecise() {
  return decode_kernels(load({"too imprecise"}).at(0));
}

std::vector<Job> WorkerClient::jobs() {
  worker();
  std::vector<Job> jobs;
  for (const std::string& encoded : load({"jobs"})) jobs.push_back(decode_job(encoded));
  return jobs;
}

Finding WorkerClient::finding_of(const Job& job, const std::string& model_call,
                                 const FailedChecks& failed, const std::string& device) const {
  const Plan plan = plan_of(job, model_call, setup_.options.seed);
  const auto planned =
      static_cast<size_t>(std::clamp<int64_t>(failed.first.planned, 0, std::ssize(plan) - 1));
  const auto check =
      static_cast<size_t>(std::clamp<int64_t>(failed.first.check, 0, std::ssize(all_checks()) - 1));
  return {failed.kind,
          {job.op, job.dtype, std::string(all_checks()[check].name), plan.at(planned).make(),
           setup_.plugin, device, setup_.reference, setup_.options.seed, setup_.options.threads,
           failed.message, setup_.precision}};
}

void WorkerClient::receive_failures(std::vector<FailedChecks>& failures) {
  for (Message reply; !(reply = worker_->receive(timeout_)).empty();) {
    std::vector<OpInDType> kernels = decode_kernels(reply.at(1));
    std::ranges::sort(kernels);
    const auto alike = std::ranges::find_if(failures, [&](const FailedChecks& failed) {
      return failed.kind == FailureKind::Wrong && failed.kernels == kernels;
    });
    if (alike != failures.end()) {
      ++alike->count;
    } else {
      const Position position{std::stoll(reply.at(2)), std::stoll(reply.at(3))};
      failures.push_back({FailureKind::Wrong, kernels, position, reply[0]});
    }
  }
}

std::vector<FailedChecks> WorkerClient::run(const Job& job, const std::string& model_call,
                                            Cell& cell) {
  std::vector<FailedChecks> failures;
  int crashes = 0;
  for (int64_t from = 0;;) {
    WorkerStatus& status = worker().status();
    status.tally = {};
    status.most_elements = status.longest_dim = 0;
    status.running = {from, 0};
    std::optional<WorkerDied> death;
    try {
      worker_->send({"run", encode_job(job), text(from), model_call});
      receive_failures(failures);
    } catch (const WorkerDied& died) {
      death = died;
    }
    cell.tally += status.tally;
    cell.largest += {status.most_elements, status.largest_call.get(), status.longest_dim};
    if (status.tally.counts.declined > 0 && cell.first_decline.empty())
      cell.first_decline = status.first_decline.get();
    if (!death) return failures;

    ++cell.tally.counts.crashed;
    const std::vector<OpInDType> entered = decode_kernels(status.kernels.get());
    failures.push_back(
        {death->hung ? FailureKind::Hang : FailureKind::Crash,
         status.in_reference || entered.empty() ? std::vector<OpInDType>()
                                                : std::vector{entered.back()},
         status.running,
         text(status.in_reference ? text("in the reference, ", setup_.reference, ": ") : "",
              death->what())});
    from = std::max(from, status.running.planned) + 1;
    worker_.reset();
    if (!death->hung && ++crashes < kMostCrashesInJob && model_call.empty()) continue;
    cell.tally.counts.not_run +=
        std::max<int64_t>(std::ssize(plan_of(job, model_call, setup_.options.seed)) - from, 0);
    return failures;
  }
}

std::optional<double> WorkerClient::fails_again(Finding& finding, Seconds hang_timeout) {
  WorkerProcess& process = worker();
  const WorkerStatus& status = process.status();
  const bool is_hang = finding.kind == FailureKind::Hang;
  std::unique_ptr<WorkerProcess> dead;
  std::string message = finding.saved.message;
  double error = HUGE_VAL;
  try {
    const Message reply = process.ask(
        {"try", encode_case(finding.saved), finding.kernel ? finding.kernel->name() : ""},
        std::min(timeout_, is_hang ? hang_timeout : timeout_));
    if (reply.empty() || finding.kind != FailureKind::Wrong) return std::nullopt;
    message = reply[0];
    if (const double share = std::strtod(reply.at(1).c_str(), nullptr); share > 1) error = share;
  } catch (const WorkerDied& death) {
    dead = std::move(worker_);
    if (status.in_reference || finding.kind == FailureKind::Wrong || death.hung != is_hang)
      return std::nullopt;
    if (!is_hang) message = death.what();
  }
  if (finding.kernel &&
      std::ranges::count(decode_kernels(status.kernels.get()), *finding.kernel) == 0)
    return std::nullopt;
  finding.saved.message = message;
  finding.arguments = status.arguments.get();
  return error;
}

Finding WorkerClient::shrunk(const Finding& finding, std::chrono::milliseconds budget) {
  // In a fresh process, as a replay will be. That also drops whatever the fault has damaged.
  worker_.reset();
  is_shrinking_ = true;
  Finding whole = finding;
  const std::optional<double> first_error = fails_again(whole, kHangTimeoutWhileShrinking);
  const double least_error = least_error_after_shrinking(
      first_error.value_or(0), finding.kernel ? finding.kernel->dtype : finding.saved.dtype);
  Finding smallest = whole;
  bool has_shrunk = false;
  // Each crash costs a new worker, which takes seconds to start if a plugin imports PyTorch. That
  // time is given back, up to a limit.
  const auto now = std::chrono::steady_clock::now;
  auto deadline = now() + budget;
  const auto latest = deadline + (20 * budget);
  const auto reliably_fails = [&](const SavedCase& candidate) {
    const auto start = now();
    worker();
    deadline = std::min(latest, deadline + (now() - start));
    Finding tried{finding.kind, candidate, finding.kernel};
    // A race that shows only now and then in a small case is better shown by a larger one.
    const int runs = check_named(candidate.check).can_race() ? 3 : 1;
    for (int run = 0; run < runs; ++run) {
      if (fails_again(tried, kHangTimeoutWhileShrinking).value_or(-1) < least_error) return false;
    }
    smallest = std::move(tried);
    has_shrunk = true;
    return true;
  };
  shrink(whole.saved, reliably_fails, [&] { return now() < deadline; });
  worker_.reset();
  // What the earlier candidates left behind must not be what makes it fail.
  if (Finding again = smallest; !has_shrunk || (!check_named(again.saved.check).can_race() &&
                                                !fails_again(again, kHangTimeoutToConfirm))) {
    smallest = whole;
    if (!first_error && !check_named(whole.saved.check).can_race() &&
        !whole.saved.message.starts_with(kReferenceFailed))
      smallest.saved.message += " (only after other calls: replayed alone, this case passes)";
  }
  is_shrinking_ = false;
  worker_.reset();
  return smallest;
}

void WorkerClient::finish() {
  const std::unique_ptr<WorkerProcess> ending = std::move(worker_);
  try {
    if (ending) ending->finish(timeout_ + Seconds(2));
  } catch (const WorkerDied& death) {
    throw LoadingDied(death, ending->status());
  }
}

}  // namespace opmux::conformance
