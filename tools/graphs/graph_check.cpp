#include "graphs/graph_check.hpp"

#include <algorithm>
#include <cstdlib>

#include "graphs/expectation.hpp"

namespace opmux::graphs {
namespace {

using namespace conformance;

Device device_of(const Setup& setup) {
  // A reused block could otherwise hold the last graph's right answer.
  setenv("OPMUX_DEVICE_MEMORY", "poisoned", 0);
  return setup.device.empty() ? usual_device(setup.options, setup.plugin)
                              : parse_device(setup.device);
}

Precision declared_by(const Backend& backend) {
  const auto declared = detail::graph_precision(backend.runtime, backend.name, backend.device);
  if (!declared)
    throw Error(ErrorKind::Usage, text("the plugin ", backend.name, " takes no subgraphs"));
  return *declared;
}

/// The same elements in the opposite order. Indices stay as they are, since they must be in range.
Tensor reversed(const Tensor& input) {
  if (input.dtype() == DType::Int64 || input.dtype() == DType::Int32) return input;
  const int64_t item = item_size(input.dtype());
  const char* last = static_cast<const char*>(input.data()) + ((input.numel() - 1) * item);
  return Tensor::borrow(last, {input.numel()}, input.dtype(), {-1})
      .copy_as(input.dtype())
      .as_strided(input.sizes(), input.strides(), 0);
}

/// The same calls, with each input that is like the first made twice as long in `dim`.
CallGraph doubled(const Runtime& reference, CallGraph graph, int64_t dim) {
  const Tensor first = graph.inputs[0];
  for (Tensor& input : graph.inputs) {
    if (input.rank() != first.rank() || input.sizes()[dim] != first.sizes()[dim]) continue;
    const Tensor old = input;
    input = results_of(reference, "aten::cat",
                       {{"tensors", Tensors{old, reversed(old)}}, {"dim", dim}})[0];
    for (CallGraph::Call& call : graph.calls) {
      call.arguments = with_tensors(call.arguments, [&](const Tensor& read) {
        return read.raw() == old.raw() ? input : read;
      });
    }
  }
  return graph;
}

bool have_same_bits(const Tensors& these, const Tensors& those) {
  return std::ranges::equal(these, those, [](const Tensor& a, const Tensor& b) {
    return first_bit_difference(a, b) < 0;
  });
}

class GraphCheck {
 public:
  GraphCheck(GraphRuntimes& runtimes, const CallGraph& graph,
             const std::function<void(const char*)>& on_stage)
      : runtimes_(runtimes),
        backend_(runtimes.under_test),
        on_stage_(on_stage),
        expectation_(runtimes.judge, graph, backend_.name, runtimes.declared) {}

  GraphVerdict run() try {
    const CallGraph& graph = expectation_.graph();
    on_stage_("compiling");
    const detail::CompiledCalls compiled(backend_.runtime, backend_.name, backend_.device, graph);
    const Tensors first = run_on(compiled, graph.inputs, Edge::End);
    if (GraphVerdict verdict = judge(expectation_, first); verdict.outcome != Outcome::Passed)
      return verdict;

    check_ = "at other sizes that it says it fits";
    for (int64_t dim = 0; !graph.inputs.empty() && dim < graph.inputs[0].rank(); ++dim) {
      if (GraphVerdict verdict = check_doubled(compiled, dim); verdict.outcome == Outcome::Failed)
        return verdict;
    }

    check_ = "compiled or restored again, after other inputs";
    on_stage_("compiling or restoring again");
    const detail::CompiledCalls again = compiled.remade();
    Tensors others(graph.inputs.size());
    std::ranges::transform(graph.inputs, others.begin(), reversed);
    run_on(again, others, Edge::Start);
    const Tensors second = run_on(again, graph.inputs, Edge::Start);
    GraphVerdict verdict = have_same_bits(first, second) ? GraphVerdict{Outcome::Passed, check_}
                                                         : judge(expectation_, second);
    on_stage_("releasing");
    return verdict;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::NoKernel) return {Outcome::NotRun, check_, error.what()};
    return {error.kind() == ErrorKind::Declined ? Outcome::Declined : Outcome::Failed, check_,
            error.what()};
  }

 private:
  /// Returns the outputs on the CPU. Throws what the plugin did to other memory.
  Tensors run_on(const detail::CompiledCalls& compiled, const Tensors& inputs, Edge guarded) {
    const auto fetch = [](Tensors tensors) {
      for (Tensor& tensor : tensors) tensor = compare::kept_copy(tensor);
      return tensors;
    };
    backend_.memory.guard(guarded);
    Tensors given = copies_on(backend_.runtime, backend_.device, inputs);
    on_stage_("running");
    Tensors outputs = compiled.run(given);
    backend_.runtime.synchronize();
    outputs = fetch(std::move(outputs));
    // Damage is found when a block is freed, which fetching does.
    given = fetch(std::move(given));
    std::string damage = backend_.memory.take_damage();
    if (damage.empty() && !have_same_bits(given, inputs)) damage = "it changed an input";
    if (!damage.empty()) throw Error(ErrorKind::KernelFailed, damage);
    return outputs;
  }

  GraphVerdict check_doubled(const detail::CompiledCalls& compiled, int64_t dim) {
    std::optional<detail::CompiledCalls> fitted;
    std::optional<GraphExpectation> expectation;
    try {
      const CallGraph resized = doubled(runtimes_.judge.portable(), expectation_.graph(), dim);
      on_stage_("asking whether it fits other sizes");
      fitted = compiled.fitted_to(resized);
      on_stage_(kInReference);
      if (fitted) expectation.emplace(runtimes_.judge, resized, backend_.name, runtimes_.declared);
    } catch (const Error&) {
      // The calls do not allow these sizes.
      return {Outcome::NotRun};
    }
    if (!fitted || !expectation) return {Outcome::NotRun};
    return judge(*expectation, run_on(*fitted, expectation->graph().inputs, Edge::End));
  }

  GraphVerdict judge(GraphExpectation& expectation, const Tensors& outputs) {
    on_stage_(kInReference);
    const compare::Verdict verdict = expectation.judge(outputs);
    on_stage_("releasing");
    if (verdict.outcome == compare::Outcome::NotJudged)
      return {Outcome::NotRun, check_, verdict.message};
    return {verdict.outcome == compare::Outcome::Diverged ? Outcome::Failed : Outcome::Passed,
            check_, verdict.message};
  }

  GraphRuntimes& runtimes_;
  Backend& backend_;
  const std::function<void(const char*)>& on_stage_;
  GraphExpectation expectation_;
  std::string check_ = "as it is";
};

}  // namespace

GraphRuntimes::GraphRuntimes(const Setup& setup)
    : under_test(setup.options, setup.plugin, device_of(setup)),
      judge(under_test.runtime, setup.options, kReference, setup.precision),
      declared(declared_by(under_test)) {}

GraphVerdict check_graph(GraphRuntimes& runtimes, const CallGraph& graph,
                         const std::function<void(const char*)>& on_stage) try {
  on_stage(kInReference);
  return GraphCheck(runtimes, graph, on_stage).run();
} catch (const std::exception& error) {
  return {Outcome::Invalid, "", text("the reference failed: ", error.what())};
}

}  // namespace opmux::graphs
