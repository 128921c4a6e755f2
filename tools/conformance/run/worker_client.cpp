#include "conformance/run/worker_client.hpp"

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
  if (!setup_.plugin.empty()) summary_ = load({"select", setup_.plugin});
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

Message WorkerClient::plugin_summary() {
  worker();
  return summary_;
}

std::vector<Job> WorkerClient::jobs() {
  worker();
  std::vector<Job> jobs;
  for (const std::string& encoded : load({"jobs"})) jobs.push_back(decode_job(encoded));
  return jobs;
}

Finding WorkerClient::finding_at(const Job& job, Position position, FailureKind kind,
                                 std::string message) const {
  const Plan plan = plan_for(op_named(job.op), job, setup_.options.seed);
  const auto planned =
      static_cast<size_t>(std::clamp<int64_t>(position.planned, 0, std::ssize(plan) - 1));
  const auto check =
      static_cast<size_t>(std::clamp<int64_t>(position.check, 0, std::ssize(all_checks()) - 1));
  return {kind,
          {job.op, job.dtype, std::string(all_checks()[check].name), plan.at(planned).make(),
           setup_.plugin, summary_.at(1), setup_.reference, setup_.options.seed,
           setup_.options.threads, std::move(message)}};
}

std::vector<Finding> WorkerClient::run(const Job& job, Cell& cell) {
  std::vector<Finding> findings;
  int crashes = 0;
  bool is_wrong = false;
  for (int64_t from = 0;;) {
    WorkerStatus& status = worker().status();
    status.tally = {};
    status.running = {from, 0};
    std::optional<WorkerDied> death;
    try {
      worker_->ask({"run", encode_job(job), text(from)}, timeout_);
    } catch (const WorkerDied& died) {
      death = died;
    }
    cell.tally.counts += status.tally.counts;
    cell.tally.errors += status.tally.errors;
    cell.tally.rejected_inputs += status.tally.rejected_inputs;
    if (status.tally.counts.declined > 0 && cell.first_decline.empty())
      cell.first_decline = status.first_decline.get();
    if (status.tally.counts.failed > 0 && !std::exchange(is_wrong, true))
      findings.push_back(
          finding_at(job, status.first_failure, FailureKind::Wrong, status.first_message.get()));
    if (!death) return findings;

    ++cell.tally.counts.crashed;
    const std::string message =
        text(status.in_reference ? text("in the reference, ", setup_.reference, ": ") : "",
             death->what());
    if (crashes++ == 0)
      findings.push_back(finding_at(job, status.running,
                                    death->hung ? FailureKind::Hang : FailureKind::Crash, message));
    from = std::max(from, status.running.planned) + 1;
    worker_.reset();
    if (!death->hung && crashes < kMostCrashesInJob) continue;
    cell.tally.counts.not_run += std::max<int64_t>(
        std::ssize(plan_for(op_named(job.op), job, setup_.options.seed)) - from, 0);
    return findings;
  }
}

bool WorkerClient::fails_again(SavedCase& candidate, FailureKind kind, Seconds hang_timeout) {
  WorkerProcess& process = worker();
  try {
    const Message reply =
        process.ask({"try", encode_case(candidate)},
                    std::min(timeout_, kind == FailureKind::Hang ? hang_timeout : timeout_));
    if (reply.empty() || kind != FailureKind::Wrong) return false;
    candidate.message = reply[0];
    return true;
  } catch (const WorkerDied& death) {
    const bool in_reference = process.status().in_reference;
    worker_.reset();
    if (in_reference || kind != (death.hung ? FailureKind::Hang : FailureKind::Crash)) return false;
    if (!death.hung) candidate.message = death.what();
    return true;
  }
}

SavedCase WorkerClient::shrunk(const Finding& finding, std::chrono::milliseconds budget) {
  // In a fresh process, as a replay will be. That also drops whatever the fault has damaged.
  worker_.reset();
  is_shrinking_ = true;
  // A race that shows only now and then in a small case is better shown by a larger one.
  const auto reliably_fails = [&](SavedCase& candidate) {
    const int runs = check_named(candidate.check).can_race() ? 3 : 1;
    for (int run = 0; run < runs; ++run) {
      if (!fails_again(candidate, finding.kind, kHangTimeoutWhileShrinking)) return false;
    }
    return true;
  };
  SavedCase smallest = shrink(finding.saved, reliably_fails, budget);
  worker_.reset();
  // What the earlier candidates left behind must not be what makes it fail.
  if (SavedCase again = smallest; !check_named(again.check).can_race() &&
                                  !fails_again(again, finding.kind, kHangTimeoutToConfirm)) {
    smallest = again = finding.saved;
    worker_.reset();
    if (!smallest.message.starts_with(kReferenceFailed) &&
        !fails_again(again, finding.kind, kHangTimeoutToConfirm))
      smallest.message += " (only after other calls: replayed alone, this case passes)";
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
