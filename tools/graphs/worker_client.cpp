#include "graphs/worker_client.hpp"

#include <cmath>

#include "graphs/saved_graph.hpp"

namespace opmux::graphs {

using namespace conformance;

GraphClient::GraphClient(Setup setup, std::vector<std::string> crashed_files, Seconds timeout)
    : setup_(std::move(setup)), crashed_files_(std::move(crashed_files)), timeout_(timeout) {}

Message GraphClient::ask(const Message& request) {
  // Starting a process and drawing a graph can be slow on a busy machine, whatever a step is
  // allowed.
  const Seconds patience = std::max(timeout_, Seconds(10));
  if (!worker_) {
    worker_ = std::make_unique<WorkerProcess>();
    if (is_shrinking_) worker_->silence();
    Message setup = encode_setup(setup_, crashed_files_);
    setup.insert(setup.begin(), {"graph setup", setup_.plugin});
    stage_ = "loading";
    worker_->ask(setup, patience);
  }
  worker_->send(request);
  for (Seconds timeout = patience;;) {
    const Message reply = worker_->receive(timeout);
    if (reply.at(0) == "done") return {reply.begin() + 1, reply.end()};
    stage_ = reply.at(1);
    if (request[0] == "graph check")
      timeout = stage_ == kInReference ? Seconds(HUGE_VAL) : timeout_;
  }
}

GraphFinding GraphClient::finding_for(const WorkerDied& death, const CallGraph& graph) {
  worker_ = nullptr;
  // A stray write of the plugin's can also end the process while the reference runs.
  return {graph, Outcome::Failed, death.hung ? FailureKind::Hang : FailureKind::Crash, stage_,
          text(stage_, ": ", death.what())};
}

GraphFinding GraphClient::check(const CallGraph& graph) try {
  const Message reply = ask({"graph check", encode_graph({graph})});
  return {graph, static_cast<Outcome>(std::stoi(reply.at(0))), FailureKind::Wrong, reply.at(1),
          reply.at(2)};
} catch (const WorkerDied& death) {
  return finding_for(death, graph);
}

int64_t GraphClient::count(DType dtype, bool is_quick) try {
  return std::stoll(ask({"graph count", text(dtype), is_quick ? "quick" : "all"}).at(0));
} catch (const WorkerDied&) {
  // Drawing the first graph will meet the same end, and report it.
  worker_ = nullptr;
  return 1;
}

std::optional<GraphFinding> GraphClient::draw_and_check(DType dtype, bool is_quick,
                                                        int64_t number) try {
  const Message reply = ask({"graph draw", text(dtype), is_quick ? "quick" : "all", text(number)});
  if (reply.empty()) return std::nullopt;
  return check(decode_graph(reply[0]).graph);
} catch (const WorkerDied& death) {
  return finding_for(death, {});
} catch (const Error& error) {
  if (error.kind() != ErrorKind::KernelFailed) throw;
  return GraphFinding{{}, Outcome::Failed, FailureKind::Wrong, stage_, error.what()};
}

std::optional<GraphFinding> GraphClient::shrunk(const CallGraph& graph, FailureKind kind,
                                                Seconds budget) {
  is_shrinking_ = true;
  if (worker_) worker_->silence();
  const auto deadline = std::chrono::steady_clock::now() + budget;
  std::optional<GraphFinding> smallest;
  const auto fails = [&](const CallGraph& candidate) {
    GraphFinding finding = check(candidate);
    // On guarded memory, what gave a wrong result may crash.
    const bool is_alike =
        finding.kind == kind || (kind == FailureKind::Wrong && finding.kind == FailureKind::Crash);
    if (finding.outcome != Outcome::Failed || !is_alike) return false;
    smallest = std::move(finding);
    return true;
  };
  const auto current = [&]() -> const CallGraph& { return smallest ? smallest->graph : graph; };
  // Runs of calls are taken out, ever shorter ones. Later calls go first, so that the earliest
  // fault is what stays.
  for (size_t length = graph.calls.size() / 2; length > 0;) {
    bool has_shrunk = false;
    for (size_t end = current().calls.size();
         end > 0 && std::chrono::steady_clock::now() < deadline; end -= std::min(end, length)) {
      std::vector<size_t> kept;
      for (size_t i = 0; i < current().calls.size(); ++i) {
        if (i >= end || i + length < end) kept.push_back(i);
      }
      if (!kept.empty() && fails(part_of(current(), kept))) has_shrunk = true;
    }
    length = std::min(has_shrunk && length == 1 ? 1 : length / 2, current().calls.size() / 2);
  }
  if (!smallest) fails(graph);
  return smallest;
}

}  // namespace opmux::graphs
