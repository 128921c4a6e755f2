// Checks that make several calls: again, on constants, from several threads, and slice by slice.
#include <algorithm>
#include <chrono>
#include <future>
#include <latch>

#include "conformance/cases/resizing.hpp"
#include "conformance/cases/rotation.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/checks/interruptions.hpp"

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

Case as_given(const Test& test, BufferLayout& buffers, const Case& values) {
  return test.lay_out(buffers, values, AsGiven, AsGiven);
}

/// Another valid call of the same shapes. Indices stay, since their order can matter.
Case with_other_values(const Test& test, int64_t steps) {
  return map_tensors(test.op, test.call, [&](size_t arg_index, const Tensor& tensor) {
    return holds_data(test.op, arg_index, tensor) ? rotated(tensor, steps) : tensor;
  });
}

/// Uninitialised results, such as empty's, may differ from call to call.
bool runs_a_kernel(Test& test) { return test.expectation().needs_a_kernel(); }

bool mutates(const OpInfo& op) {
  return std::ranges::any_of(op.arguments, &OpInfo::Argument::mutated);
}

std::string check_draws_anew(Test& test, const Tensors& first) {
  constexpr int64_t kEnoughToDiffer = 256;
  if (first.at(0).numel() < kEnoughToDiffer) return {};
  const Tensors reference = evaluate(test.runtimes.portable, test.op, test.call);
  if (have_same_bits(reference, test.expectation().plain_results())) return {};
  const bool repeats = have_same_bits(first, test.run(as_given(test, test.buffers, test.call)));
  return repeats ? "the next call drew the same random numbers" : "";
}

std::string check_twice(Test& test) {
  const Tensors first = test.run(as_given(test, test.buffers, test.call));
  // A call in between, so that a stale buffer in the kernel does not hold the right answer.
  if (!test.op.random) test.run(as_given(test, test.buffers, with_other_values(test, 0)));
  test.runtimes.under_test.runtime.seed(test.runtimes.seed);
  const Tensors second = test.run(as_given(test, test.buffers, test.call));
  if (!have_same_bits(first, second)) return "the same call gave two different results";
  return test.op.random ? check_draws_anew(test, first) : test.judge(second);
}

/// Unless an input is marked constant, a kernel may cache nothing by its address.
std::string check_changed_inputs(Test& test) {
  const Case laid_out = map_tensors(
      test.op, with_other_values(test, 0),
      [&](size_t, const Tensor& tensor) { return test.buffers.in_out(tensor, Contiguous); });
  test.run(laid_out);
  const auto values = tensors_of(test.op, test.call);
  const auto in_memory = tensors_of(test.op, laid_out);
  for (size_t i = 0; i < values.size(); ++i) in_memory[i].second.copy_from(values[i].second);
  return test.judge(test.run(laid_out));
}

/// Calls that each differ from the case in its values and in one thing more: a size that the
/// constant lacks, or a number.
std::vector<Case> neighbours_of(const Test& test, const Tensor& constant) {
  const OpInfo& op = test.op;
  const Case base = with_other_values(test, 0);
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
    Case call = map_arguments(op, base, [&](size_t arg_index, const Value& value) -> Value {
      const auto* number = arg_index == changed && op.arguments[arg_index].type == "Scalar"
                               ? value.get_if<Scalar>()
                               : nullptr;
      const auto* list =
          arg_index == changed && op.arguments[arg_index].type.find("nt[") != std::string::npos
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

/// The constant is first used in other calls, which exposes prepared state whose cache key lacks
/// something that the state depends on.
std::string check_constant(Test& test, size_t number, Arrangement arrangement) {
  const Tensor marked =
      constant(test.buffers.input(tensors_of(test.op, test.call)[number].second, arrangement));
  const auto with_constant = [&](const Case& values) {
    return with_tensor(test.op, as_given(test, test.buffers, values), number, marked);
  };
  for (const Case& neighbour : neighbours_of(test, marked)) {
    try {
      test.run(with_constant(neighbour), nullptr);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the call may be invalid
    }
  }
  test.run(with_constant(test.call));
  return test.judge(test.run(with_constant(test.call)));
}

std::string check_threads(Test& test) {
  constexpr size_t kThreadCount = 3;
  constexpr int kEnoughOvertakings = 40;
  std::vector<Case> laid_out;
  std::vector<Tensors> alone;
  const auto start = process_time();
  for (int64_t i = 0; std::cmp_less(i, kThreadCount); ++i) {
    laid_out.push_back(
        as_given(test, test.buffers, i == 0 ? test.call : with_other_values(test, i)));
    alone.push_back(test.run(laid_out.back()));
  }
  const bool is_repeatable = have_same_bits(alone[0], test.run(laid_out[0]));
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
      if (!have_same_bits(test.run(laid_out[number], nullptr), alone[number]) && is_repeatable)
        all_right = false;
    }
  };
  std::vector<std::future<void>> threads(kThreadCount);
  for (size_t i = 0; i < kThreadCount; ++i)
    threads[i] = std::async(std::launch::async, keep_calling, i);
  ready.wait();
  // A device's driver may not expect signals, and its calls overlap anyway.
  const Interruptions pauses(test.runtimes.under_test.is_on_cpu() ? callers : std::vector<int>(),
                             40us, &calls);
  go.count_down();
  for (const std::future<void>& thread : threads) thread.wait();
  for (std::future<void>& thread : threads) thread.get();
  return all_right ? test.judge(alone[0])
                   : "a call gave another result while other threads made calls too";
}

/// A large call, again and again, with its threads held up so that they overtake each other.
std::string check_own_threads(Test& test) {
  const Case laid_out = as_given(test, test.buffers, test.call);
  const auto on_other_threads = [] {
    const auto own = thread_time();
    return process_time() - own;
  };
  const auto elsewhere = on_other_threads();
  const auto start = process_time();
  const Tensors first = test.run(laid_out);
  const auto took = process_time() - start;
  const bool uses_threads = on_other_threads() - elsewhere > took / 16;
  const int64_t runs = uses_threads ? std::clamp<int64_t>(4ms / (took + 1us), 1, 16) : 1;
  const Interruptions pauses(
      uses_threads ? all_threads() : std::vector<int>(),
      std::chrono::duration_cast<std::chrono::microseconds>(took / 32) + 15us);
  for (int64_t run = 0; run < runs; ++run) {
    if (!have_same_bits(test.run(laid_out, nullptr), first))
      return "the same large call gave two different results";
  }
  return {};
}

bool is_batch(Test& test) {
  const auto tensors = tensors_of(test.op, test.call);
  return test.op.elementwise && !tensors.empty() &&
         std::ranges::all_of(tensors, [&](const auto& entry) {
           return entry.second.rank() == 2 && entry.second.sizes() == tensors[0].second.sizes();
         });
}

Tensor row_of(const Tensor& batch, int64_t row) {
  return batch.as_strided({batch.sizes()[1]}, {batch.strides()[1]},
                          batch.storage_offset() + (row * batch.strides()[0]));
}

/// Compares a large call with its rows, each run alone. Other cases check such short rows against
/// the reference.
std::string check_batch(Test& test, Arrangement others) {
  const Case laid_out = as_given(test, test.buffers, test.call);
  const Case large =
      others == AsGiven ? laid_out : test.lay_out(test.buffers, test.call, Transposed, others);
  const Tensors whole = test.run(large);
  for (int64_t row = 0; row < whole.at(0).sizes()[0]; ++row) {
    const auto slice_of = [&](const Case& all) {
      return map_tensors(test.op, all,
                         [&](size_t, const Tensor& tensor) { return row_of(tensor, row); });
    };
    const Tensors alone = test.run(slice_of(laid_out), nullptr);
    Tensors in_batch;
    for (const Tensor& result : whole) in_batch.push_back(row_of(result, row));
    if (have_same_bits(alone, in_batch)) continue;
    // The two may take different paths, and differ within the op's bound.
    const Expectation expectation = test.expect(slice_of(test.call));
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
    return [count](Test& test) {
      return runs_a_kernel(test) && test.call.takes_any_layout &&
             tensors_of(test.op, test.call).size() >= count;
    };
  };
  checks.push_back({"twice", kState, runs_a_kernel, check_twice});
  checks.push_back({"changed inputs", kState, has_inputs(1), check_changed_inputs});
  const auto add_constant = [&](std::string_view name, size_t number, Arrangement arrangement) {
    const auto applies = [=](Test& test) {
      if (!has_inputs(number + 1)(test)) return false;
      const auto [arg_index, tensor] = tensors_of(test.op, test.call)[number];
      return !test.op.arguments[arg_index].mutated && (arrangement == AsGiven || tensor.rank() > 1);
    };
    checks.push_back({name, kState, applies,
                      [=](Test& test) { return check_constant(test, number, arrangement); }});
  };
  add_constant("first input constant", 0, AsGiven);
  add_constant("second input constant", 1, AsGiven);
  add_constant("second input constant and transposed", 1, Transposed);
  add_constant("third input constant", 2, AsGiven);
  add_constant("third input constant and transposed", 2, Transposed);
  checks.push_back({"several threads", kThreads,
                    [](Test& test) { return runs_a_kernel(test) && !mutates(test.op); },
                    check_threads});
  const auto is_repeatable_on_cpu = [](Test& test) {
    if (!is_batch(test)) test.expectation();
    return test.runtimes.under_test.is_on_cpu() && !test.op.random && !mutates(test.op);
  };
  checks.push_back({"its own threads", kLarge, is_repeatable_on_cpu, check_own_threads});
  checks.push_back({"batch against slices", kBatch, is_batch,
                    [](Test& test) { return check_batch(test, AsGiven); }});
  checks.push_back({"transposed batch against slices", kBatch, is_batch,
                    [](Test& test) { return check_batch(test, Sliced); }});
}

}  // namespace opmux::conformance
