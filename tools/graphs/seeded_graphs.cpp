#include "graphs/seeded_graphs.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace opmux::graphs {
namespace {

using std::int64_t;
using std::size_t;

/// An overflow would hide what the graph is to show, and a large graph costs time.
bool is_tame(const Tensor& result, DType dtype) {
  if (!result.defined() || result.dtype() != dtype || result.rank() < 2 || result.numel() == 0 ||
      result.numel() > 20'000)
    return false;
  return std::ranges::all_of(conformance::magnitudes_of(result),
                             [](double magnitude) { return magnitude < 100; });
}

std::set<const opmux_tensor*> values_read_by(const CallGraph& graph) {
  std::set<const opmux_tensor*> read;
  for (const CallGraph::Call& call : graph.calls) {
    for (const Tensor& tensor : tensors_among(call.arguments)) read.insert(tensor.raw());
  }
  return read;
}

/// Every result that nothing reads, and perhaps one that something does.
void choose_outputs(GraphBuilder& builder, bool adds_one) {
  CallGraph& graph = builder.graph;
  const std::set<const opmux_tensor*> read = values_read_by(graph);
  Tensors inner;
  for (const CallGraph::Call& call : graph.calls)
    (read.contains(call.results[0].raw()) ? inner : graph.outputs).push_back(call.results[0]);
  if (adds_one && !inner.empty()) {
    const Tensor& chosen = inner[static_cast<size_t>(builder.below(std::ssize(inner)))];
    graph.outputs.insert(graph.outputs.begin() + builder.below(std::ssize(graph.outputs) + 1),
                         chosen);
  }
  std::erase_if(graph.inputs, [&](const Tensor& input) { return !read.contains(input.raw()); });
}

}  // namespace

SeededGraphs::SeededGraphs(const GraphRuntimes& runtimes, DType dtype, std::uint64_t seed)
    : runtimes_(runtimes),
      dtype_(dtype),
      seed_(seed),
      layers_(layers_for(runtimes.under_test.runtime, runtimes.under_test.name, dtype)) {
  constexpr int64_t kProbes = 12;
  for (size_t i = 0; i < layers_.size(); ++i) {
    for (int64_t probe = 0; probe < kProbes; ++probe) {
      GraphBuilder builder = start(-1, probe);
      if (!try_layer(builder, layers_[i], Tensor(builder.values[0]))) continue;
      weighted_layers_.insert(weighted_layers_.end(), static_cast<size_t>(layers_[i].weight), i);
      break;
    }
  }
}

GraphBuilder SeededGraphs::start(int64_t number, int64_t attempt) const {
  std::seed_seq seeds{static_cast<int64_t>(seed_), static_cast<int64_t>(seed_ >> 32U),
                      static_cast<int64_t>(dtype_), number, attempt};
  GraphBuilder builder(runtimes_.judge.portable(), dtype_, seeds);
  const int64_t rank = builder.one_of({2, 3, 4, 4});
  Ints sizes{builder.one_of({1, 2, 3})};
  if (rank == 4) sizes.insert(sizes.end(), {builder.one_of({3, 4, 8, 16}), 4 + builder.below(6)});
  if (rank == 3) sizes.push_back(2 + builder.below(9));
  if (rank == 2 && builder.one_in(2)) sizes[0] += 15;
  sizes.push_back(rank == 4 ? 4 + builder.below(6) : builder.one_of({8, 16, 19, 48}));
  // A compiler may tile only the larger values.
  if (builder.one_in(8)) sizes[rank == 2 ? 0 : sizes.size() - 2] *= rank == 4 ? 4 : 8;
  builder.values.push_back(builder.input(sizes));
  return builder;
}

bool SeededGraphs::try_layer(GraphBuilder& builder, const Layer& layer, const Tensor& x) const {
  const CallGraph before = builder.graph;
  Tensor result;
  try {
    result = layer.add(builder, x);
  } catch (const Error&) {
    // The reference refused the layer, as when a window does not fit the image.
    result = {};
  }
  if (is_tame(result, dtype_)) {
    CallGraph whole = builder.graph;
    whole.outputs = {result};
    std::vector<size_t> added;
    for (size_t i = before.calls.size(); i < whole.calls.size(); ++i) added.push_back(i);
    const conformance::Backend& backend = runtimes_.under_test;
    if (detail::why_unclaimed(backend.runtime, backend.name, backend.device, part_of(whole, added))
            .empty()) {
      builder.values.push_back(result);
      return true;
    }
  }
  builder.graph = before;
  return false;
}

void SeededGraphs::grow(GraphBuilder& builder, bool is_chain) const {
  constexpr int kMostAttempts = 60;
  int64_t layers_left = 2 + builder.below(5);
  for (int attempt = 0; attempt < kMostAttempts && layers_left > 0; ++attempt) {
    const Tensors& values = builder.values;
    const Tensor x = is_chain || !builder.one_in(3)
                         ? values.back()
                         : values[static_cast<size_t>(builder.below(std::ssize(values)))];
    const size_t layer =
        weighted_layers_[static_cast<size_t>(builder.below(std::ssize(weighted_layers_)))];
    if (try_layer(builder, layers_[layer], x)) --layers_left;
  }
}

/// Fusions are apt to lose a NaN. These ops and profiles leave open where one spreads to.
bool SeededGraphs::may_hold_nan(const CallGraph& graph) const {
  const auto is_open = [](const CallGraph::Call& call) {
    return call.op.find("quantize") != std::string::npos ||
           call.op.find("attention") != std::string::npos;
  };
  const Precision profiles = runtimes_.declared | runtimes_.judge.assumed();
  return !profiles.contains(kWinograd) && !profiles.contains(kFastMath) &&
         std::ranges::none_of(graph.calls, is_open);
}

std::optional<CallGraph> SeededGraphs::draw(int64_t number) const {
  constexpr int64_t kMostAttempts = 8;
  for (int64_t attempt = 0; attempt < kMostAttempts && !weighted_layers_.empty(); ++attempt) {
    GraphBuilder builder = start(number, attempt);
    const bool is_chain = number % 3 == 0;
    grow(builder, is_chain);
    if (builder.graph.calls.size() < 2) continue;
    choose_outputs(builder, number % 2 == 1);
    if (number % 5 != 4 || !may_hold_nan(builder.graph)) return std::move(builder.graph);
    const Tensor& input = builder.graph.inputs.at(0);
    conformance::set_element(input, builder.below(input.numel()), std::nan(""));
    return evaluated(runtimes_.judge.portable(), builder.graph);
  }
  return std::nullopt;
}

}  // namespace opmux::graphs
