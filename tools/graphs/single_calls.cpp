#include "graphs/single_calls.hpp"

#include <algorithm>

#include "conformance/database/catalogue.hpp"

namespace opmux::graphs {

using namespace conformance;

SingleCalls::SingleCalls(const GraphRuntimes& runtimes, DType dtype, std::uint64_t seed,
                         bool is_quick)
    : runtimes_(runtimes) {
  // Each graph goes between the processes whole.
  constexpr int64_t kMostElements = 1 << 16;
  const Backend& backend = runtimes.under_test;
  learn_own_ops(backend.runtime);
  for (const std::string& name :
       detail::graph_ops_with_kernels(backend.runtime, backend.name, backend.device, dtype)) {
    const OpInfo& op = op_named(name);
    if (!why_untestable(op).empty()) continue;
    const Job job{.op = name,
                  .dtype = dtype,
                  .input_dtypes = dtype,
                  .is_own_kernel = true,
                  .coverage = {is_quick, kMostElements}};
    for (Planned& planned : plan_for(op, job, seed)) {
      if (planned.runs_if != RunsIf::NoneReachedKernel && !planned.make_tile)
        cases_.emplace_back(&op, std::move(planned));
    }
  }
}

std::optional<CallGraph> SingleCalls::draw(int64_t number) const {
  const auto& [op, planned] = cases_.at(static_cast<size_t>(number));
  const Case made = planned.make();
  CallGraph graph;
  Keywords arguments;
  for (size_t i = 0; i < made.args.size(); ++i)
    arguments.emplace_back(op->arguments.at(i).name, made.args[i]);
  arguments.insert(arguments.end(), made.keywords.begin(), made.keywords.end());
  arguments = with_tensors(arguments, [&](const Tensor& tensor) {
    return graph.inputs.emplace_back(tensor.copy_as(tensor.dtype()));
  });
  Tensors results;
  try {
    results = results_of(runtimes_.judge.portable(), op->name, arguments);
  } catch (const Error&) {
    return std::nullopt;
  }
  std::ranges::copy_if(results, std::back_inserter(graph.outputs),
                       [](const Tensor& result) { return result.defined() && result.numel() > 0; });
  graph.calls.push_back({"call", "", op->name, arguments, results});
  const Backend& backend = runtimes_.under_test;
  if (!made.takes_any_layout || graph.outputs.empty() ||
      std::ranges::count(graph.inputs, 0, &Tensor::numel) > 0 ||
      !detail::why_unclaimed(backend.runtime, backend.name, backend.device, graph).empty())
    return std::nullopt;
  return graph;
}

}  // namespace opmux::graphs
