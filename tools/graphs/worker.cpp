#include "graphs/worker.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>

#include "compare/model_channel.hpp"
#include "graphs/saved_graph.hpp"
#include "graphs/seeded_graphs.hpp"
#include "graphs/single_calls.hpp"

namespace opmux::graphs {
namespace {

using namespace conformance;

void begin_stage(const char* stage) { compare::tell({"ok", "stage", stage}); }

class GraphWorker {
 public:
  explicit GraphWorker(const Message& request) : setup_(read_setup(request)), runtimes_(setup_) {}

  /// The single calls come first, and then the seeded graphs.
  Message count(DType dtype, bool is_quick) {
    const SingleCalls& calls =
        single_.try_emplace(dtype, runtimes_, dtype, setup_.options.seed, is_quick).first->second;
    const int64_t whole = dtype == DType::Float32 ? 300 : 100;
    const int64_t seeded = is_quick ? 30 : whole;
    return {"ok", "done", text(calls.count() + (kFloats.contains(dtype) ? seeded : 0))};
  }

  Message draw(DType dtype, bool is_quick, int64_t number) {
    count(dtype, is_quick);
    begin_stage("asking which nodes it supports");
    const SingleCalls& calls = single_.at(dtype);
    const std::optional<CallGraph> graph =
        number < calls.count() ? calls.draw(number)
                               : seeded_.try_emplace(dtype, runtimes_, dtype, setup_.options.seed)
                                     .first->second.draw(number - calls.count());
    if (!graph) return {"ok", "done"};
    return {"ok", "done", encode_graph({*graph}, true)};
  }

  Message check(const std::string& encoded) {
    begin_stage(kInReference);
    const GraphVerdict verdict = check_graph(runtimes_, decode_graph(encoded).graph, begin_stage);
    return {"ok", "done", text(static_cast<int>(verdict.outcome)), verdict.check, verdict.message};
  }

 private:
  static Setup read_setup(const Message& request) {
    // The loader's warnings have been shown, and each runtime would repeat them.
    setenv("OPMUX_LOG", "error", 0);
    std::vector<std::string> crashed_files;
    Setup setup = decode_setup({request.begin() + 2, request.end()}, crashed_files);
    setup.plugin = request.at(1);
    setup.options.may_load = [crashed_files](const PluginInfo& plugin) {
      return std::ranges::count(crashed_files, plugin.path) == 0;
    };
    return setup;
  }

  Setup setup_;
  GraphRuntimes runtimes_;
  std::map<DType, SingleCalls> single_;
  std::map<DType, SeededGraphs> seeded_;
};

}  // namespace

Service graph_service(Service other) {
  const auto worker = std::make_shared<std::unique_ptr<GraphWorker>>();
  return [worker, other = std::move(other)](const Message& request) -> Message {
    const std::string& what = request.at(0);
    if (what == "graph count")
      return (*worker)->count(parse_dtype(request.at(1)), request.at(2) == "quick");
    if (what == "graph draw") {
      return (*worker)->draw(parse_dtype(request.at(1)), request.at(2) == "quick",
                             std::stoll(request.at(3)));
    }
    if (what == "graph check") return (*worker)->check(request.at(1));
    *worker = nullptr;
    if (what != "graph setup") return other(request);
    *worker = std::make_unique<GraphWorker>(request);
    return {"ok", "done"};
  };
}

}  // namespace opmux::graphs
