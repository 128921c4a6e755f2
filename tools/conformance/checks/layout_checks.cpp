// Checks that give a case's inputs and outputs other layouts, or make them alias. The expected
// results are the same for all.
#include <algorithm>
#include <opmux/sdk/schema_view.hpp>

#include "conformance/checks/checks.hpp"

namespace opmux::conformance {
namespace {

using enum Arrangement;

/// Below this rank, the arrangement gives the same strides as a simpler one.
int64_t least_rank(Arrangement arrangement) {
  if (arrangement == ChannelsLast) return 3;
  if (arrangement == Transposed || arrangement == Sliced) return 2;
  return arrangement == Strided || arrangement == FarApart ? 1 : 0;
}

Tensors expected_outputs(Test& test) {
  const Tensors& results = test.expectation().plain_results();
  if (test.op.outputs.empty()) return {};
  if (test.op.returns == std::vector<std::string>{"Tensor[]"}) return results;
  return {results.begin(), results.begin() + std::ssize(test.op.returns)};
}

struct LayoutCheck {
  Arrangement first = AsGiven;
  Arrangement others = AsGiven;
  std::optional<Arrangement> out{};

  bool applies(Test& test) const {
    test.cheapest_expectation();
    if (first != AsGiven || others != AsGiven) {
      const auto tensors = tensors_of(test.op, test.call);
      if (!test.call.takes_any_layout || (first != others && tensors.size() < 2)) return false;
      bool differs = false;
      for (size_t i = 0; i < tensors.size(); ++i) {
        const Arrangement own = i == 0 ? first : others;
        differs = differs || (own != AsGiven && tensors[i].second.rank() >= least_rank(own));
      }
      if (!differs) return false;
    }
    if (!out || first == Unaligned) return true;
    const int64_t least = least_rank(*out);
    return std::ranges::any_of(expected_outputs(test), [&](const Tensor& result) {
      return result.defined() && result.rank() >= least;
    });
  }

  std::string run(Test& test) const {
    Case laid_out = test.lay_out(test.buffers, test.call, first, others);
    if (out && !test.op.outputs.empty()) {
      const Arrangement arrangement = *out;
      Tensors outs = expected_outputs(test);
      for (Tensor& result : outs) {
        if (result.defined()) result = test.buffers.output(result, arrangement);
      }
      laid_out.keywords.emplace_back("out", outs);
    }
    return test.judge(test.run(laid_out));
  }
};

/// The argument at `arg_index`, if it has the shape of the op's first result.
const Tensor* overwritable(Test& test, size_t arg_index) {
  const Tensors outputs = expected_outputs(test);
  if (outputs.empty() || test.op.returns.at(0) != "Tensor" || !test.call.takes_any_layout ||
      arg_index >= test.call.args.size())
    return nullptr;
  const auto* tensor = test.call.args[arg_index].get_if<Tensor>();
  return tensor != nullptr && outputs[0].defined() && tensor->sizes() == outputs[0].sizes()
             ? tensor
             : nullptr;
}

bool can_hold_result(Test& test, size_t arg_index) {
  const Tensor* tensor = overwritable(test, arg_index);
  return tensor != nullptr && tensor->dtype() == test.expectation().plain_results()[0].dtype();
}

Case with_writable(Test& test, size_t arg_index, Arrangement arrangement) {
  Case laid_out = test.lay_out(test.buffers, test.call, AsGiven, AsGiven);
  laid_out.args[arg_index] = test.buffers.in_out(test.call.args[arg_index].tensor(), arrangement);
  return laid_out;
}

/// Runs the op with its first `out` being the argument at `arg_index`.
Tensors run_over(Test& test, Case laid_out, size_t arg_index, const Runtime* runtime = nullptr) {
  Tensors outs = expected_outputs(test);
  for (Tensor& out : outs) {
    if (out.defined())
      out = &out == outs.data() ? laid_out.args[arg_index].tensor()
                                : test.buffers.output(out, Contiguous);
  }
  laid_out.keywords.emplace_back("out", outs);
  return test.run(laid_out, &test.trace, runtime);
}

Tensors run_over_input(Test& test, size_t arg_index, const Runtime* runtime = nullptr) {
  return run_over(test, with_writable(test, arg_index, Contiguous), arg_index, runtime);
}

bool has_equal_operands(Test& test) {
  test.expectation();
  const auto tensors = tensors_of(test.op, test.call);
  if (tensors.size() < 2 || test.op.arguments[tensors[1].first].mutated) return false;
  const Tensor& a = tensors[0].second;
  const Tensor& b = tensors[1].second;
  return a.sizes() == b.sizes() && a.dtype() == b.dtype() && first_bit_difference(a, b) < 0;
}

/// As in x * x, and where it can be, x *= x.
std::string run_on_one_tensor(Test& test) {
  const bool in_place = can_hold_result(test, schema::kSelf);
  const Case apart = in_place ? with_writable(test, schema::kSelf, Contiguous)
                              : test.lay_out(test.buffers, test.call, AsGiven, AsGiven);
  const Case laid_out = with_tensor(test.op, apart, 1, tensors_of(test.op, apart)[0].second);
  return test.judge(in_place ? run_over(test, laid_out, schema::kSelf) : test.run(laid_out));
}

/// Self may be a narrower float than the result, which is then cast back to it.
bool can_run_in_place(Test& test) {
  const Tensor* self = test.op.in_place_form ? overwritable(test, schema::kSelf) : nullptr;
  if (self == nullptr) return false;
  const DType result = test.expectation().plain_results()[0].dtype();
  return self->dtype() == result || (is_float(self->dtype()) && is_float(result));
}

std::string run_in_place(Test& test, Arrangement arrangement) {
  const std::string name = test.op.in_place_form.value_or(OpInfo::Form()).name;
  const Tensors results =
      test.run(with_writable(test, schema::kSelf, arrangement), &test.trace, nullptr, name);
  return test.expectation().judge_cast(results.at(0));
}

/// A plugin may decline as slower only if it has a fallback. The call runs in place, so a write
/// before the decline spoils the input of the fallback.
std::string run_with_fallback(Test& test) {
  const std::optional<Runtime>& runtime = test.runtimes.under_test.with_fallback;
  const bool in_place = can_hold_result(test, schema::kSelf);
  const Runtime* both = runtime ? &*runtime : nullptr;
  return test.judge(in_place ? run_over_input(test, schema::kSelf, both)
                             : test.run(test.lay_out(test.buffers, test.call, AsGiven, AsGiven),
                                        &test.trace, both));
}

}  // namespace

void add_layout_checks(std::vector<Check>& checks) {
  const auto add = [&](std::string_view name, Group group, LayoutCheck layouts,
                       Edge guarded = Edge::End) {
    checks.push_back({name, group, [layouts](Test& test) { return layouts.applies(test); },
                      [layouts](Test& test) { return layouts.run(test); }, guarded});
  };
  add("as it is", kPlain, {});
  add("out", kBounds, {AsGiven, AsGiven, Contiguous}, Edge::Start);
  add("unaligned", kLayouts, {Unaligned, Unaligned, Unaligned}, Edge::Start);
  add("strided inputs", kLayouts, {Strided, Strided});
  add("sliced inputs", kLayouts, {Sliced, Sliced});
  add("transposed inputs", kLayouts, {Transposed, Transposed});
  add("channels-last inputs", kLayouts, {ChannelsLast, ChannelsLast});
  add("first input transposed", kLayouts, {Transposed, AsGiven});
  add("later inputs transposed", kLayouts, {AsGiven, Transposed});
  add("later inputs strided", kLayouts, {AsGiven, Strided}, Edge::Start);
  add("strided out", kLayouts, {AsGiven, AsGiven, Strided});
  add("sliced out", kLayouts, {AsGiven, AsGiven, Sliced});
  add("transposed out", kLayouts, {AsGiven, AsGiven, Transposed});
  add("channels-last out", kLayouts, {ChannelsLast, ChannelsLast, ChannelsLast});
  // At the start of its memory a tensor is aligned, unless the arrangement says otherwise.
  add("unaligned inputs", kUnaligned, {Unaligned, Unaligned}, Edge::Start);
  add("first input unaligned", kMoreLayouts, {Unaligned, Contiguous}, Edge::Start);
  add("later inputs unaligned", kMoreLayouts, {Contiguous, Unaligned}, Edge::Start);
  add("unaligned out", kMoreLayouts, {AsGiven, AsGiven, Unaligned}, Edge::Start);
  add("first input strided", kMoreLayouts, {Strided, Contiguous});
  add("first input channels-last", kMoreLayouts, {ChannelsLast, Contiguous, Contiguous});
  add("later inputs channels-last", kMoreLayouts, {Contiguous, ChannelsLast});
  add("only out channels-last", kMoreLayouts, {Contiguous, Contiguous, ChannelsLast});
  add("all strided", kMoreLayouts, {Strided, Strided, Strided});
  add("all sliced", kMoreLayouts, {Sliced, Sliced, Sliced});
  add("far apart", kFarApart, {FarApart, FarApart, FarApart});
  add("all transposed", kMoreLayouts, {Transposed, Transposed, Transposed});

  size_t arg_index = 0;
  for (const std::string_view name :
       {"out is the first input", "out is the second input", "out is the third input"}) {
    checks.push_back(
        {name, kLayouts, [arg_index](Test& test) { return can_hold_result(test, arg_index); },
         [arg_index](Test& test) { return test.judge(run_over_input(test, arg_index)); }});
    ++arg_index;
  }
  checks.push_back({"one tensor twice", kOneTensor, has_equal_operands, run_on_one_tensor});
  checks.push_back({"in place", kLayouts, can_run_in_place,
                    [](Test& test) { return run_in_place(test, Transposed); }});
  checks.push_back({"in place, with gaps", kMoreLayouts, can_run_in_place,
                    [](Test& test) { return run_in_place(test, Sliced); }});
  checks.push_back({"with a fallback", kState,
                    [](Test& test) { return test.runtimes.under_test.with_fallback.has_value(); },
                    run_with_fallback});
}

}  // namespace opmux::conformance
