#include "checks.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "samples.hpp"

namespace opmux::conformance {
namespace {

constexpr int64_t kBatchRows = 1024;
constexpr int64_t kBatchColumns = 512;

enum class Arrangement : std::uint8_t { Contiguous, Gapped, Transposed, ChannelsLast };

/// A static tensor in memory that holds a value no kernel should give: NaN for floats.
Tensor poisoned(IntList sizes, DType dtype, Arrangement arrangement) {
  Ints order(static_cast<size_t>(sizes.size()));
  std::iota(order.begin(), order.end(), 0);
  if (arrangement == Arrangement::ChannelsLast && order.size() > 2)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  if (arrangement != Arrangement::Transposed) std::ranges::reverse(order);
  const int64_t gap = arrangement == Arrangement::Gapped ? 1 : 0;
  Ints strides(order.size());
  int64_t extent = 1 + gap;
  for (const int64_t dim : order) {
    strides[static_cast<size_t>(dim)] = extent;
    extent = (extent * std::max<int64_t>(sizes[dim], 1)) + gap;
  }
  const Tensor memory = Tensor::empty({extent + gap}, dtype);
  int pattern = is_integral(dtype) ? 0x5B : 0xFF;
  if (dtype == DType::Bool) pattern = 2;
  std::memset(memory.data(), pattern, static_cast<size_t>(memory.numel() * item_size(dtype)));
  return memory.as_strided(sizes, strides, gap);
}

Tensor rearranged(const Tensor& tensor, Arrangement arrangement) {
  Tensor copy = poisoned(tensor.sizes(), tensor.dtype(), arrangement);
  copy.copy_from(tensor);
  return copy;
}

/// Also checks that the call changes no input that it should not.
Tensors run_on_copies(const Runtime& runtime, const OpInfo& op, const Case& call, Trace& trace,
                      const std::function<Tensor(const Tensor&)>& copy) {
  std::vector<std::pair<Tensor, Tensor>> inputs;
  const Case own = map_tensors(op, call, [&](size_t, const Tensor& tensor) {
    return inputs.emplace_back(copy(tensor), tensor).first;
  });
  Tensors results = evaluate(runtime, op, own, &trace);
  for (const auto& [used, original] : inputs) {
    sdk::require(first_bit_difference(used, original) < 0, "an input was changed");
  }
  return results;
}

Tensors outputs_among(const OpInfo& op, const Tensors& results) {
  if (op.returns == std::vector<std::string>{"Tensor[]"}) return results;
  return {results.begin(), results.begin() + std::ssize(op.returns)};
}

Tensors run_into(const Runtime& runtime, const OpInfo& op, Case call, const Tensors& like,
                 Arrangement arrangement, Trace& trace) {
  Tensors outs;
  for (const Tensor& result : like) {
    outs.push_back(result.defined() ? poisoned(result.sizes(), result.dtype(), arrangement)
                                    : Tensor());
  }
  call.keywords.emplace_back("out", outs);
  Tensors results = evaluate(runtime, op, call, &trace);
  std::ranges::copy(outs, results.begin());
  return results;
}

bool can_hold(const Value& value, const Tensor& result) {
  const auto* tensor = value.get_if<Tensor>();
  return tensor != nullptr && result.defined() && tensor->dtype() == result.dtype() &&
         tensor->sizes() == result.sizes();
}

void add_overwriting_variants(const OpInfo& op, const Case& call, const Tensor& result,
                              std::vector<Variant>& variants) {
  for (size_t place = 0; place < call.args.size(); ++place) {
    if (!can_hold(call.args[place], result)) continue;
    variants.push_back(
        {"out is " + op.arguments[place].name, [&, place](const Runtime& runtime, Trace& trace) {
           Case own = call;
           own.args[place] = rearranged(call.args[place].tensor(), Arrangement::Contiguous);
           own.keywords.emplace_back("out", own.args[place]);
           return evaluate(runtime, op, own, &trace);
         }});
    if (place > 0 || !op.in_place_form) continue;
    variants.push_back(
        {"in place", [&, name = op.in_place_form->name](const Runtime& runtime, Trace& trace) {
           Values args = call.args;
           args[0] = rearranged(args[0].tensor(), Arrangement::Transposed);
           runtime.call(name, args, call.keywords, &trace);
           return Tensors{args[0].tensor()};
         }});
  }
}

Tensor row_of(const Tensor& batch, int64_t row) {
  return batch.as_strided({kBatchColumns}, {1}, row * kBatchColumns);
}

}  // namespace

std::vector<Variant> variants_of(const OpInfo& op, const Case& call,
                                 const Expectation& expectation) {
  std::vector<Variant> variants{{"reference", [&](const Runtime& runtime, Trace& trace) {
                                   return run_on_copies(runtime, op, call, trace, duplicate);
                                 }}};
  int64_t rank = -1;
  map_tensors(op, call, [&](size_t, const Tensor& tensor) {
    rank = std::max(rank, tensor.rank());
    return tensor;
  });
  const auto add_strided = [&](const char* name, Arrangement arrangement) {
    variants.push_back({name, [&, arrangement](const Runtime& runtime, Trace& trace) {
                          return run_on_copies(runtime, op, call, trace, [&](const Tensor& tensor) {
                            return rearranged(tensor, arrangement);
                          });
                        }});
  };
  if (call.takes_any_layout) {
    if (rank >= 0) add_strided("strided inputs", Arrangement::Gapped);
    if (rank >= 2) add_strided("transposed inputs", Arrangement::Transposed);
    if (rank >= 3) add_strided("channels-last inputs", Arrangement::ChannelsLast);
  }
  if (op.outputs.empty()) return variants;

  const Tensors outputs = outputs_among(op, expectation.plain_results());
  const auto add_out = [&](const char* name, Arrangement arrangement) {
    variants.push_back(
        {name, [&op, &call, outputs, arrangement](const Runtime& runtime, Trace& trace) {
           return run_into(runtime, op, call, outputs, arrangement, trace);
         }});
  };
  add_out("out", Arrangement::Contiguous);
  add_out("strided out", Arrangement::Gapped);
  if (!outputs.empty() && outputs[0].defined() && outputs[0].rank() >= 2)
    add_out("transposed out", Arrangement::Transposed);
  if (op.returns == std::vector<std::string>{"Tensor"} && call.takes_any_layout) {
    add_overwriting_variants(op, call, outputs[0], variants);
  }
  return variants;
}

Case batch_case(const OpInfo& op, const Record& record, DType dtype, std::uint64_t seed) {
  Samples samples(op, record, dtype, seed);
  return samples.call_on(samples.operands({{kBatchRows, kBatchColumns}}),
                         record.keywords_of(dtype));
}

std::string check_batch_against_slices(const Runtime& runtime, const Runtime& reference,
                                       const OpInfo& op, const Record& record, const Case& batch,
                                       Trace& trace) {
  const Tensors whole = evaluate(runtime, op, batch, &trace);
  for (int64_t row = 0; row < kBatchRows; ++row) {
    const Case slice =
        map_tensors(op, batch, [&](size_t, const Tensor& tensor) { return row_of(tensor, row); });
    const Tensors alone = evaluate(runtime, op, slice);
    Tensors within_batch;
    for (const Tensor& result : whole) within_batch.push_back(row_of(result, row));
    const auto same = [](const Tensor& a, const Tensor& b) {
      return first_bit_difference(a, b) < 0;
    };
    if (std::ranges::equal(alone, within_batch, same)) continue;
    // The two may take different paths, and differ within the op's bound.
    const Expectation expectation(reference, op, record, slice);
    if (const std::string fault = expectation.judge(within_batch); !fault.empty())
      return text("in row ", row, " of the batch, ", fault);
    if (const std::string fault = expectation.judge(alone); !fault.empty())
      return text("in row ", row, " alone, ", fault);
  }
  return {};
}

}  // namespace opmux::conformance
