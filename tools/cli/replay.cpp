// opmux replay
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "commands.hpp"
#include "conformance/cases/resizing.hpp"
#include "conformance/cases/saved_case.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/runtimes/kernel_log.hpp"
#include "files.hpp"
#include "graphs/call_graphs.hpp"
#include "graphs/graph_check.hpp"
#include "graphs/saved_graph.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

using namespace conformance;

constexpr int kRunsOfARace = 100;
constexpr size_t kMostKernelCallsShown = 20;

std::string_view outcome_name(Outcome outcome) {
  constexpr std::array kNames{"passed",           "failed",  "declined",     "compared with itself",
                              "answered by core", "not run", "inapplicable", "invalid"};
  return kNames.at(static_cast<size_t>(outcome));
}

template <class Saved>
Setup setup_for(const Common& common, const std::string& plugin, const Saved& saved,
                const std::string& reference) {
  Setup setup{common.options, saved.plugin, saved.device, reference, saved.precision};
  if (!plugin.empty() || !common.options.backends.empty()) {
    setup.plugin = plugin.empty() ? common.options.backends.front() : plugin;
    setup.device.clear();
  }
  if (!common.device.empty()) setup.device = common.device;
  setup.options.seed = saved.seed;
  if (setup.options.threads == 0) setup.options.threads = saved.threads;
  return setup;
}

template <class Runtimes>
std::unique_ptr<Runtimes> start(const Setup& setup) try {
  return std::make_unique<Runtimes>(setup);
} catch (const Error& error) {
  if (error.kind() != ErrorKind::Usage) throw;
  throw Error(error.kind(),
              text(error.what(), "; name its file with --load, or another plugin with --plugin"));
}

/// Empty if the plugin has the op, and lacks something else that the case needs.
std::string why_not_run(const SavedCase& saved, const Backend& backend) {
  const Explanation route = backend.runtime.explain(saved.op, saved.dtype, 1, backend.device);
  const auto own =
      std::ranges::find(route.candidates, backend.name, &Explanation::Candidate::plugin);
  return route.chosen == backend.name || own == route.candidates.end() ? "" : own->reason;
}

void print_case(const SavedCase& saved, const OpInfo& op, const std::string& plugin) {
  print_line(
      text(plugin, " ", saved.op, " ", saved.dtype, ", ", saved.check, ": ", describe(saved.call)));
  for (const auto& [arg_index, tensor] : tensors_of(op, saved.call))
    print_line(text("  ", op.arguments[arg_index].name, " = ", to_string(tensor)));
  // The call may crash.
  std::cout.flush();
}

/// `about` says what ran, for --json.
int conclude(const Common& common, const Verdict& verdict, Json about) {
  if (common.json) {
    about.update({{"outcome", outcome_name(verdict.outcome)}, {"message", verdict.message}});
    print_json(about);
  } else {
    print_line(
        text(outcome_name(verdict.outcome), verdict.message.empty() ? "" : ": ", verdict.message));
  }
  // A case that did not run has shown nothing.
  const bool is_right = verdict.outcome == Outcome::Passed ||
                        verdict.outcome == Outcome::SelfCompared ||
                        verdict.outcome == Outcome::AnsweredByCore;
  return is_right ? kFine : kFailed;
}

int replay_graph(const Common& common, const ReplayRequest& request,
                 const graphs::SavedGraph& saved) {
  const auto runtimes =
      start<graphs::GraphRuntimes>(setup_for(common, request.plugin, saved, kReference));
  const std::string& plugin = runtimes->under_test.name;
  const std::vector<std::string> calls = graphs::describe_calls(saved.graph);
  if (!common.json) {
    print_line(text(plugin, ", as one subgraph:"));
    for (const std::string& call : calls) print_line("  " + call);
    // Compiling may crash.
    std::cout.flush();
  }
  GuardedMemory::explain_faults();
  const graphs::GraphVerdict verdict = check_graph(*runtimes, saved.graph, [](const char*) {});
  return conclude(common, {verdict.outcome, verdict.message},
                  {{"plugin", plugin},
                   {"op", kSubgraphs},
                   {"dtype", name_of(graphs::dtype_of(saved.graph))},
                   {"check", verdict.check},
                   {"call", join(calls, "; ")}});
}

}  // namespace

int replay(const Common& common, const ReplayRequest& request) {
  const std::string file = claim_input(request.file);
  if (const std::optional<graphs::SavedGraph> graph = graphs::read_graph(file))
    return replay_graph(common, request, *graph);
  const SavedCase saved = read_case(file);
  const Check& saved_check = check_named(saved.check);
  const auto runtimes =
      start<TestRuntimes>(setup_for(common, request.plugin, saved, saved.reference));
  const OpInfo& op = op_named(saved.op);
  if (op.own && !op.own->has_reference)
    throw Error(ErrorKind::Usage, op.name + " has no reference to be checked against");
  if (!common.json) print_case(saved, op, runtimes->under_test.name);
  GuardedMemory::explain_faults();
  bool in_reference = false;
  runtimes->on_reference = [&](bool running) { in_reference = running; };
  std::set<std::string> shown;
  const KernelLog log(
      runtimes->under_test.name, [&](const OpInDType& kernel, const opmux_call& call) {
        if (common.json || in_reference || shown.size() >= kMostKernelCallsShown) return;
        const std::string line =
            text("  its ", kernel.name(), " gets ", describe_arguments(kernel, call));
        if (shown.insert(line).second) print_line(line);
        std::cout.flush();
      });
  Test test(*runtimes, op, saved.call);
  // So that the message names the worst element, as the suite's did.
  ErrorSpread errors;
  test.spread = &errors;
  Verdict verdict = run_check(saved_check, test);
  // The reference has no fallback, say, but can still answer the call.
  const bool runs_plainly =
      verdict.outcome == Outcome::Inapplicable && runtimes->under_test.name != saved.plugin;
  const Check& check = runs_plainly ? all_checks().front() : saved_check;
  if (runs_plainly) verdict = run_check(check, test);
  // A race need not show every time. A kernel's own threads can race in any check of a case that is
  // large enough to be shared among them, and such a case is tried for a second.
  constexpr int64_t kFewestShared = 4096;
  const bool is_shared = largest_in(op, saved.call) >= kFewestShared;
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(is_shared ? 1 : 0);
  const auto tries_again = [&](int runs) {
    return (check.can_race() && runs < kRunsOfARace) || std::chrono::steady_clock::now() < end;
  };
  for (int runs = 1; verdict.outcome == Outcome::Passed && tries_again(runs); ++runs)
    verdict = run_check(check, test);
  if (verdict.outcome == Outcome::NotRun && verdict.message.empty() &&
      has_op(runtimes->under_test.runtime, op))
    verdict.message = why_not_run(saved, runtimes->under_test);
  return conclude(common, verdict,
                  {{"plugin", runtimes->under_test.name},
                   {"op", saved.op},
                   {"dtype", name_of(saved.dtype)},
                   {"check", check.name},
                   {"call", describe(saved.call)}});
}

}  // namespace opmux::cli
