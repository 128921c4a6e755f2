// Checks for what one call on ordinary values cannot show: the statistics of many random calls, and
// errors that are relative to a result's neighbours.
#include <algorithm>
#include <cmath>
#include <opmux/sdk/dims.hpp>
#include <span>

#include "conformance/bounds/profiles.hpp"
#include "conformance/cases/resizing.hpp"
#include "conformance/checks/checks.hpp"

namespace opmux::conformance {
namespace {

using enum Arrangement;

constexpr int64_t kLongDraw = int64_t{1} << 17;

int64_t draws_per_call(Test& test) { return test.expectation().plain_results().at(0).numel(); }

bool draws_random_numbers(Test& test) {
  return test.op.random && test.test_info.accuracy.property &&
         test.expectation().needs_a_kernel() && draws_per_call(test) > 2;
}

/// Judges many calls' results as one, stacked along a new first dim. The last few calls have
/// another seed, and so must not repeat the first.
std::string check_successive_calls(Test& test) {
  constexpr int64_t kPooledDraws = int64_t{1} << 18;
  // Enough for a counter of 10 bits to wrap.
  constexpr int64_t kMostCalls = 1100;
  constexpr std::uint64_t kOtherSeed = 0x2545F491;
  const int64_t calls = std::clamp<int64_t>(kPooledDraws / draws_per_call(test), 4, kMostCalls);
  const Case laid_out = test.lay_out(test.buffers, test.call, AsGiven, AsGiven);
  const auto given = tensors_of(test.op, test.call);
  const auto in_memory = tensors_of(test.op, laid_out);
  Tensors stacks;
  for (const Tensor& like : test.expectation().plain_results()) {
    Ints sizes{calls};
    sizes.insert(sizes.end(), like.sizes().begin(), like.sizes().end());
    stacks.push_back(Tensor::empty(sizes, like.dtype()));
  }
  for (int64_t call = 0; call < calls; ++call) {
    if (call == calls - 1 - (calls / 64))
      test.runtimes.under_test.runtime.seed(test.runtimes.seed ^ kOtherSeed);
    for (size_t i = 0; i < given.size(); ++i) {
      if (test.op.arguments[given[i].first].mutated) in_memory[i].second.copy_from(given[i].second);
    }
    const Tensors results = test.run(laid_out, call == 0 ? &test.trace : nullptr);
    for (size_t i = 0; i < stacks.size(); ++i) {
      const Tensor& stack = stacks[i];
      stack.as_strided(stack.sizes().drop(1), stack.strides().drop(1), call * stack.strides()[0])
          .copy_from(results.at(i));
    }
  }
  const std::string fault = test.test_info.accuracy.property(test.op, test.call, stacks);
  return fault.empty() ? fault : text("in the results of ", calls, " calls, ", fault);
}

/// A short call, as shrinking makes, would have to be repeated for minutes.
bool draws_many_floats(Test& test) {
  return is_long_draw(test) && tensors_of(test.op, test.call).empty() &&
         test.expectation().plain_results()[0].dtype() == DType::Float32;
}

/// A draw that rounds up to 1, or the logarithm of one that is 0, comes about once in 2^25. Only
/// the extremes of so many are judged, each as a call of its own.
std::string check_rare_draws(Test& test) {
  constexpr int64_t kDraws = int64_t{1} << 27;
  float lowest = HUGE_VALF;
  float highest = -HUGE_VALF;
  for (int64_t drawn = 0; drawn < kDraws; drawn += draws_per_call(test)) {
    // This shows the suite that the check does not hang.
    test.runtimes.on_reference(false);
    const Tensor result = test.run(test.call, drawn == 0 ? &test.trace : nullptr).at(0);
    for (const float draw : std::span(result.data<float>(), static_cast<size_t>(result.numel()))) {
      if (draw >= lowest && draw <= highest) continue;
      if (std::isnan(draw)) return "a draw is NaN";
      lowest = std::min(lowest, draw);
      highest = std::max(highest, draw);
    }
  }
  for (const float extreme : {lowest, highest}) {
    const std::string fault = test.test_info.accuracy.property(
        test.op, test.call, {Tensor::borrow(&extreme, {1}, DType::Float32)});
    if (!fault.empty()) return text("among ", kDraws, " draws, ", fault);
  }
  return {};
}

bool is_spatial_convolution(Test& test) {
  if (!is_convolution(test.op) || test.op.arguments.front().name != "input") return false;
  const Tensor& weight = find_argument(test.op, test.call, "weight")->tensor();
  return test.expectation().needs_a_kernel() && is_float(weight.dtype()) &&
         sdk::product(weight.sizes().drop(2)) > 1;
}

/// Keeps one channel of every 13th pixel, and no bias. Most results are then a single product, as
/// after a ReLU, and a kernel that mixes a tile's terms without declaring `winograd` fails.
std::string check_sparse_input(Test& test) {
  constexpr int64_t kGap = 13;
  const int64_t dims = find_argument(test.op, test.call, "weight")->tensor().rank() - 2;
  const Case sparse = map_tensors(test.op, test.call, [&](size_t arg_index, const Tensor& tensor) {
    const std::string& name = test.op.arguments[arg_index].name;
    if (name == "weight") return tensor;
    Floats values(static_cast<size_t>(tensor.numel()));
    if (name == "input") {
      const Floats dense = elements_of(tensor);
      const int64_t pixels = sdk::product(tensor.sizes().last(dims));
      const int64_t channels = tensor.sizes().last(dims + 1)[0];
      for (int64_t pixel = 0; pixel < tensor.numel() / channels; pixel += kGap) {
        const int64_t plane = (pixel / pixels * channels) + (pixel / kGap % channels);
        const auto kept = static_cast<size_t>((plane * pixels) + (pixel % pixels));
        values[kept] = dense[kept];
      }
    }
    return Tensor::borrow(values.data(), tensor.sizes(), DType::Float64).copy_as(tensor.dtype());
  });
  const Tensors results = test.run(test.lay_out(test.buffers, sparse, AsGiven, AsGiven));
  const std::string fault = test.expect(sparse).judge(results);
  return fault.empty() ? fault : "with most of the input zeroed and no bias, " + fault;
}

}  // namespace

bool is_long_draw(const Test& test) {
  return test.op.random && test.test_info.accuracy.property &&
         largest_in(test.op, test.call) > kLongDraw;
}

void add_value_checks(std::vector<Check>& checks) {
  checks.push_back({"successive calls", kState, draws_random_numbers, check_successive_calls});
  checks.push_back({"rare draws", kRareDraws, draws_many_floats, check_rare_draws});
  checks.push_back({"sparse input", kLayouts, is_spatial_convolution, check_sparse_input});
}

}  // namespace opmux::conformance
