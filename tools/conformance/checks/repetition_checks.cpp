// Checks that make several calls: again, on constants, from several threads, and slice by slice.
#include <algorithm>
#include <chrono>
#include <future>
#include <latch>

#include "conformance/checks/checks.hpp"
#include "conformance/checks/interruptions.hpp"
#include "conformance/cases/resizing.hpp"

namespace opmux::conformance {
namespace {

using enum Arrangement;
using namespace std::chrono_literals;

bool have_same_bits(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    if (!x.defined() || !y.defined()) return x.defined() == y.defined();
    return x.sizes() == y.sizes() && first_bit_difference(x, y) < 0;
  });
}

Case as_given(const Trial& trial, Stage& stage, const Case& values) {
  return trial.arranged(stage, values, Own, Own);
}

/// The same values in other places, which keeps them in the op's domain.
Tensor rotated(const Tensor& tensor, int64_t steps) {
  const int64_t count = tensor.numel();
  if (count < 2) return tensor;
  const int64_t cut = 1 + (steps % (count - 1));
  const Tensor from = tensor.copy_as(tensor.dtype());
  Tensor to = Tensor::empty(tensor.sizes(), tensor.dtype());
  to.as_strided({count - cut}, {1}, 0).copy_from(from.as_strided({count - cut}, {1}, cut));
  to.as_strided({cut}, {1}, count - cut).copy_from(from.as_strided({cut}, {1}, 0));
  return to;
}

/// Another valid call of the same shapes. Indices stay, since their order can matter.
Case with_other_values(const Trial& trial, int64_t steps) {
  return map_tensors(trial.op, trial.call, [&](size_t place, const Tensor& tensor) {
    return holds_data(trial.op, place, tensor) ? rotated(tensor, steps) : tensor;
  });
}

/// Uninitialised results, such as empty's, may differ from call to call.
bool runs_a_kernel(Trial& trial) { return trial.expectation().needs_a_kernel(); }

bool mutates(const OpInfo& op) {
  return std::ranges::any_of(op.arguments, &OpInfo::Argument::mutated);
}

std::string check_draws_anew(Trial& trial, const Tensors& first) {
  constexpr int64_t kEnoughToDiffer = 256;
  if (first.at(0).numel() < kEnoughToDiffer) return {};
  const Tensors reference = evaluate(trial.bench.oracle, trial.op, trial.call);
  if (have_same_bits(reference, trial.expectation().plain_results())) return {};
  const bool repeats = have_same_bits(first, trial.run(as_given(trial, trial.stage, trial.call)));
  return repeats ? "the next call drew the same random numbers" : "";
}

std::string check_twice(Trial& trial) {
  const Tensors first = trial.run(as_given(trial, trial.stage, trial.call));
  // A call in between, so that whatever a kernel keeps is not the answer already.
  if (!trial.op.random) trial.run(as_given(trial, trial.stage, with_other_values(trial, 0)));
  trial.bench.subject.runtime.seed(trial.bench.seed);
  const Tensors second = trial.run(as_given(trial, trial.stage, trial.call));
  if (!have_same_bits(first, second)) return "the same call gave two different results";
  return trial.op.random ? check_draws_anew(trial, first) : trial.judge(second);
}

/// Without the mark of a constant, nothing may be remembered by an input's address.
std::string check_changed_inputs(Trial& trial) {
  const Case staged = map_tensors(
      trial.op, with_other_values(trial, 0),
      [&](size_t, const Tensor& tensor) { return trial.stage.in_out(tensor, Contiguous); });
  trial.run(staged);
  const auto values = tensors_of(trial.op, trial.call);
  const auto places = tensors_of(trial.op, staged);
  for (size_t i = 0; i < values.size(); ++i) places[i].second.copy_from(values[i].second);
  return trial.judge(trial.run(staged));
}

/// Calls that each differ from the case in its values and in one thing more: a size that the
/// constant lacks, or a number.
std::vector<Case> neighbours_of(const Trial& trial, const Tensor& constant) {
  const OpInfo& op = trial.op;
  const Case base = with_other_values(trial, 0);
  std::vector<Case> neighbours;
  for (const int64_t size : sizes_in(op, base)) {
    if (constant.sizes().contains(size)) continue;
    neighbours.push_back(
        resized(op, base, size, size / 2, [](size_t, const Tensor& tensor, const Ints& sizes) {
          return tensor.as_strided(sizes, tensor.strides(), tensor.storage_offset())
              .copy_as(tensor.dtype());
        }));
  }
  for (size_t changed = 0; changed < op.arguments.size(); ++changed) {
    bool differs = false;
    Case call = map_arguments(op, base, [&](size_t place, const Value& value) -> Value {
      const auto* number = place == changed && op.arguments[place].type == "Scalar"
                               ? value.get_if<Scalar>()
                               : nullptr;
      const auto* list =
          place == changed && op.arguments[place].type.find("nt[") != std::string::npos
              ? value.get_if<Ints>()
              : nullptr;
      differs = differs || number != nullptr || (list != nullptr && !list->empty());
      if (number != nullptr) return *number == 1 ? 2 : 1;
      return list == nullptr || list->empty()
                 ? value
                 : Value(Ints(list->size(), list->front() == 1 ? 2 : 1));
    });
    if (differs) neighbours.push_back(std::move(call));
  }
  neighbours.push_back(base);
  return neighbours;
}

/// The constant first serves other calls, so state that depends on more than its key shows.
std::string check_constant(Trial& trial, size_t number, Arrangement arrangement) {
  const Tensor marked =
      constant(trial.stage.input(tensors_of(trial.op, trial.call)[number].second, arrangement));
  const auto with_constant = [&](const Case& values) {
    return with_tensor(trial.op, as_given(trial, trial.stage, values), number, marked);
  };
  for (const Case& neighbour : neighbours_of(trial, marked)) {
    try {
      trial.run(with_constant(neighbour), nullptr);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it may be no valid call
    }
  }
  trial.run(with_constant(trial.call));
  return trial.judge(trial.run(with_constant(trial.call)));
}

std::string check_threads(Trial& trial) {
  constexpr size_t kThreadCount = 3;
  constexpr int kEnoughOvertakings = 40;
  std::vector<Case> staged;
  std::vector<Tensors> alone;
  const auto start = process_time();
  for (int64_t i = 0; std::cmp_less(i, kThreadCount); ++i) {
    staged.push_back(
        as_given(trial, trial.stage, i == 0 ? trial.call : with_other_values(trial, i)));
    alone.push_back(trial.run(staged.back()));
  }
  const bool is_repeatable = have_same_bits(alone[0], trial.run(staged[0]));
  // A slow call is nearly all kernel, so any overlap shows. A quick one needs many tries.
  const bool is_quick = process_time() - start < 600us;
  const auto end = process_time() + (is_quick ? 20ms : 3ms);

  std::atomic<int64_t> calls{0};
  std::atomic<bool> all_right{true};
  std::vector<int> callers(kThreadCount);
  std::latch ready(kThreadCount);
  std::latch go(1);
  const auto keep_calling = [&](size_t number) {
    callers[number] = this_thread();
    ready.count_down();
    go.wait();
    for (int own = 0; own < 2 || (all_right && process_time() < end &&
                                  Interruptions::overtakings() < kEnoughOvertakings);
         ++own, ++calls) {
      if (!have_same_bits(trial.run(staged[number], nullptr), alone[number]) && is_repeatable)
        all_right = false;
    }
  };
  std::vector<std::future<void>> threads(kThreadCount);
  for (size_t i = 0; i < kThreadCount; ++i)
    threads[i] = std::async(std::launch::async, keep_calling, i);
  ready.wait();
  // A device's driver may not expect signals, and its calls overlap anyway.
  const Interruptions pauses(trial.bench.subject.is_on_cpu() ? callers : std::vector<int>(), 40us,
                             &calls);
  go.count_down();
  for (const std::future<void>& thread : threads) thread.wait();
  for (std::future<void>& thread : threads) thread.get();
  return all_right ? trial.judge(alone[0])
                   : "a call gave another result while other threads made calls too";
}

/// A large call, again and again, with its threads held up so that they overtake each other.
std::string check_own_threads(Trial& trial) {
  const Case staged = as_given(trial, trial.stage, trial.call);
  const auto on_other_threads = [] {
    const auto own = thread_time();
    return process_time() - own;
  };
  const auto elsewhere = on_other_threads();
  const auto start = process_time();
  const Tensors first = trial.run(staged);
  const auto took = process_time() - start;
  const bool uses_threads = on_other_threads() - elsewhere > took / 16;
  const int64_t runs = uses_threads ? std::clamp<int64_t>(4ms / (took + 1us), 1, 16) : 1;
  const Interruptions pauses(
      uses_threads ? all_threads() : std::vector<int>(),
      std::chrono::duration_cast<std::chrono::microseconds>(took / 32) + 15us);
  for (int64_t run = 0; run < runs; ++run) {
    if (!have_same_bits(trial.run(staged, nullptr), first))
      return "the same large call gave two different results";
  }
  return {};
}

bool is_batch(Trial& trial) {
  const auto tensors = tensors_of(trial.op, trial.call);
  return trial.op.elementwise && !tensors.empty() &&
         std::ranges::all_of(tensors, [&](const auto& entry) {
           return entry.second.rank() == 2 && entry.second.sizes() == tensors[0].second.sizes();
         });
}

Tensor row_of(const Tensor& batch, int64_t row) {
  return batch.as_strided({batch.sizes()[1]}, {batch.strides()[1]},
                          batch.storage_offset() + (row * batch.strides()[0]));
}

/// Short rows meet the reference in other cases, so agreeing with them proves a long call.
std::string check_batch(Trial& trial, Arrangement others) {
  const Case staged = as_given(trial, trial.stage, trial.call);
  const Case large =
      others == Own ? staged : trial.arranged(trial.stage, trial.call, Transposed, others);
  const Tensors whole = trial.run(large);
  for (int64_t row = 0; row < whole.at(0).sizes()[0]; ++row) {
    const auto slice_of = [&](const Case& all) {
      return map_tensors(trial.op, all,
                         [&](size_t, const Tensor& tensor) { return row_of(tensor, row); });
    };
    const Tensors alone = trial.run(slice_of(staged), nullptr);
    Tensors in_batch;
    for (const Tensor& result : whole) in_batch.push_back(row_of(result, row));
    if (have_same_bits(alone, in_batch)) continue;
    // The two may take different paths, and differ within the op's bound.
    const Expectation expectation = trial.expect(slice_of(trial.call));
    if (const std::string fault = expectation.judge(in_batch); !fault.empty())
      return text("in row ", row, " of the batch, ", fault);
    if (const std::string fault = expectation.judge(alone); !fault.empty())
      return text("in row ", row, " alone, ", fault);
  }
  return {};
}

}  // namespace

void add_repetition_checks(std::vector<Check>& checks) {
  const auto has_inputs = [](size_t count) {
    return [count](Trial& trial) {
      return runs_a_kernel(trial) && trial.call.takes_any_layout &&
             tensors_of(trial.op, trial.call).size() >= count;
    };
  };
  checks.push_back({"twice", kState, runs_a_kernel, check_twice});
  checks.push_back({"changed inputs", kState, has_inputs(1), check_changed_inputs});
  const auto add_constant = [&](std::string_view name, size_t number, Arrangement arrangement) {
    const auto applies = [=](Trial& trial) {
      if (!has_inputs(number + 1)(trial)) return false;
      const auto [place, tensor] = tensors_of(trial.op, trial.call)[number];
      return !trial.op.arguments[place].mutated && (arrangement == Own || tensor.rank() > 1);
    };
    checks.push_back({name, kState, applies,
                      [=](Trial& trial) { return check_constant(trial, number, arrangement); }});
  };
  add_constant("first input constant", 0, Own);
  add_constant("second input constant", 1, Own);
  add_constant("second input constant and transposed", 1, Transposed);
  add_constant("third input constant", 2, Own);
  add_constant("third input constant and transposed", 2, Transposed);
  checks.push_back({"several threads", kThreads,
                    [](Trial& trial) { return runs_a_kernel(trial) && !mutates(trial.op); },
                    check_threads});
  const auto is_repeatable_on_cpu = [](Trial& trial) {
    if (!is_batch(trial)) trial.expectation();
    return trial.bench.subject.is_on_cpu() && !trial.op.random && !mutates(trial.op);
  };
  checks.push_back({"its own threads", kLarge, is_repeatable_on_cpu, check_own_threads});
  checks.push_back({"batch against slices", kBatch, is_batch,
                    [](Trial& trial) { return check_batch(trial, Own); }});
  checks.push_back({"transposed batch against slices", kBatch, is_batch,
                    [](Trial& trial) { return check_batch(trial, Sliced); }});
}

}  // namespace opmux::conformance
