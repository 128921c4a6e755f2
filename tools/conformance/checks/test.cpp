#include "conformance/checks/test.hpp"

#include <cstdlib>
#include <utility>

#include "conformance/bounds/profiles.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/large/tiles.hpp"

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

TestRuntimes::TestRuntimes(const Setup& setup)
    : under_test(poisoning_devices(setup.options), setup.plugin,
                 setup.device.empty() ? usual_device(setup.options, setup.plugin)
                                      : parse_device(setup.device)),
      portable(runtime_with_only(with_references(on_one_thread(setup.options), under_test.runtime),
                                 kReference)),
      seed(setup.options.seed),
      assumed_precision(setup.precision) {
  if (setup.reference != kReference)
    other_reference.emplace(setup.options, setup.reference,
                            usual_device(setup.options, setup.reference));
}

Test::Test(TestRuntimes& on, const OpInfo& tested, Case given)
    : runtimes(on), op(tested), test_info(test_info_of(tested)), call(std::move(given)) {}

const Expectation& Test::up_to_date(std::optional<Expectation>& kept, const Case& of) const {
  if (!kept) kept.emplace(expect(of));
  if (!kept->precision().contains(precision())) {
    runtimes.on_reference(true);
    kept->allow(precision());
    runtimes.on_reference(false);
  }
  return *kept;
}

const Expectation& Test::expectation() { return up_to_date(expectation_, call); }

const Expectation& Test::cheapest_expectation() {
  return tile ? up_to_date(tile_expectation_, *tile) : expectation();
}

std::string Test::judge(const Tensors& results) {
  // A failure is always the whole case's, so that it names the right element and can be replayed.
  if (tile && are_all_tiles_right(cheapest_expectation(), results, spread)) return {};
  return expectation().judge(results, spread);
}

Precision Test::precision() const { return precision_of(trace) | runtimes.assumed_precision; }

Expectation Test::expect(const Case& other) const {
  runtimes.on_reference(true);
  try {
    Expectation made(runtimes.portable, op, test_info, other);
    Trace on_other;
    if (const std::optional<Backend>& reference = runtimes.other_reference)
      made.compare_with(evaluate_on(reference->runtime, reference->device, op, other, &on_other));
    made.allow(precision() | precision_of(on_other));
    runtimes.on_reference(false);
    return made;
  } catch (const Error& error) {
    runtimes.on_reference(false);
    throw NoExpectation(error);
  }
}

Case Test::lay_out(BufferLayout& on, const Case& values, Arrangement first,
                   Arrangement others) const {
  Arrangement next = first;
  return map_tensors(op, values, [&](size_t arg_index, const Tensor& tensor) {
    const Arrangement arrangement = std::exchange(next, others);
    if (!op.arguments[arg_index].mutated) return on.input(tensor, arrangement);
    // A view that mutates, such as resize_, needs memory that can grow.
    return op.kind == OpKind::View ? duplicate(tensor) : on.in_out(tensor, arrangement);
  });
}

Tensors Test::run(const Case& laid_out, Trace* into, const Runtime* instead,
                  std::string_view name) const {
  const Backend& under_test = runtimes.under_test;
  const Runtime& runtime = instead != nullptr ? *instead : under_test.runtime;
  const Case on_device = with_device(under_test.device, op, laid_out);
  Tensors results = flatten(
      runtime.call(name.empty() ? op.name : name, on_device.args, on_device.keywords, into));
  runtime.synchronize();
  for (const auto& [arg_index, tensor] : tensors_of(op, laid_out)) {
    if (op.arguments[arg_index].mutated) results.push_back(tensor);
  }
  for (Tensor& result : results) result = moved_to(runtime, kCpu, result);
  return results;
}

}  // namespace opmux::conformance
