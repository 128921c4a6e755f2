#include "conformance/checks/test.hpp"

#include <cstdlib>
#include <utility>

#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

/// Threads would only compete with the other workers.
ToolOptions on_one_thread(ToolOptions options) {
  options.threads = 1;
  return options;
}

/// A reused block could otherwise hold the last check's right answer.
ToolOptions poisoning_devices(ToolOptions options) {
  setenv("OPMUX_DEVICE_MEMORY", "poisoned", 0);
  return options;
}

}  // namespace

Bench::Bench(const Setup& setup)
    : subject(poisoning_devices(setup.options), setup.plugin,
              setup.device.empty() ? usual_device(setup.options, setup.plugin)
                                   : parse_device(setup.device)),
      oracle(runtime_with_only(with_references(on_one_thread(setup.options), subject.runtime),
                               kReference)),
      seed(setup.options.seed) {
  if (setup.reference != kReference)
    peer.emplace(setup.options, setup.reference, usual_device(setup.options, setup.reference));
}

Trial::Trial(Bench& on, const OpInfo& tested, Case given)
    : bench(on), op(tested), record(record_of(tested)), call(std::move(given)) {}

const Expectation& Trial::expectation() {
  if (!expectation_) expectation_.emplace(expect(call));
  return *expectation_;
}

Expectation Trial::expect(const Case& other) const {
  bench.on_reference(true);
  try {
    Expectation made(bench.oracle, op, record, other);
    if (bench.peer)
      made.compare_with(evaluate_on(bench.peer->runtime, bench.peer->device, op, other));
    bench.on_reference(false);
    return made;
  } catch (const Error& error) {
    bench.on_reference(false);
    throw NoExpectation(error);
  }
}

Case Trial::arranged(Stage& on, const Case& values, Arrangement first, Arrangement others) const {
  Arrangement next = first;
  return map_tensors(op, values, [&](size_t place, const Tensor& tensor) {
    const Arrangement arrangement = std::exchange(next, others);
    if (!op.arguments[place].mutated) return on.input(tensor, arrangement);
    // A view that mutates, such as resize_, needs memory that can grow.
    return op.kind == OpKind::View ? duplicate(tensor) : on.in_out(tensor, arrangement);
  });
}

Tensors Trial::run(const Case& staged, Trace* into, const Runtime* instead,
                   std::string_view name) const {
  const Backend& subject = bench.subject;
  const Runtime& runtime = instead != nullptr ? *instead : subject.runtime;
  const Case aimed = aimed_at(subject.device, op, staged);
  Tensors results =
      flatten(runtime.call(name.empty() ? op.name : name, aimed.args, aimed.keywords, into));
  runtime.synchronize();
  for (const auto& [place, tensor] : tensors_of(op, staged)) {
    if (op.arguments[place].mutated) results.push_back(tensor);
  }
  for (Tensor& result : results) result = moved_to(runtime, kCpu, result);
  return results;
}

}  // namespace opmux::conformance
