// Checks that put a case's inputs and outputs in other places. All must meet one expectation.
#include <algorithm>

#include "conformance/checks/checks.hpp"

namespace opmux::conformance {
namespace {

using enum Arrangement;

/// Below this rank, an arrangement is nothing new.
int64_t least_rank(Arrangement arrangement) {
  if (arrangement == ChannelsLast) return 3;
  if (arrangement == Transposed || arrangement == Sliced) return 2;
  return arrangement == Gapped ? 1 : 0;
}

Tensors expected_outputs(Trial& trial) {
  const Tensors& results = trial.expectation().plain_results();
  if (trial.op.outputs.empty()) return {};
  if (trial.op.returns == std::vector<std::string>{"Tensor[]"}) return results;
  return {results.begin(), results.begin() + std::ssize(trial.op.returns)};
}

struct Layouts {
  Arrangement first = Own;
  Arrangement others = Own;
  std::optional<Arrangement> out{};

  bool suit(Trial& trial) const {
    trial.expectation();
    if (first != Own || others != Own) {
      const auto tensors = tensors_of(trial.op, trial.call);
      if (!trial.call.takes_any_layout || (first != others && tensors.size() < 2)) return false;
      bool differs = false;
      for (size_t i = 0; i < tensors.size(); ++i) {
        const Arrangement own = i == 0 ? first : others;
        differs = differs || (own != Own && tensors[i].second.rank() >= least_rank(own));
      }
      if (!differs) return false;
    }
    if (!out || first == Unaligned) return true;
    const int64_t least = least_rank(*out);
    return std::ranges::any_of(expected_outputs(trial), [&](const Tensor& result) {
      return result.defined() && result.rank() >= least;
    });
  }

  std::string run(Trial& trial) const {
    Case staged = trial.arranged(trial.stage, trial.call, first, others);
    if (out && !trial.op.outputs.empty()) {
      const Arrangement arrangement = *out;
      Tensors outs = expected_outputs(trial);
      for (Tensor& result : outs) {
        if (result.defined()) result = trial.stage.output(result, arrangement);
      }
      staged.keywords.emplace_back("out", outs);
    }
    return trial.judge(trial.run(staged));
  }
};

/// The argument at `place`, if it has the shape of the op's first result.
const Tensor* overwritable(Trial& trial, size_t place) {
  const Tensors outputs = expected_outputs(trial);
  if (outputs.empty() || trial.op.returns.at(0) != "Tensor" || !trial.call.takes_any_layout ||
      place >= trial.call.args.size())
    return nullptr;
  const auto* tensor = trial.call.args[place].get_if<Tensor>();
  return tensor != nullptr && outputs[0].defined() && tensor->sizes() == outputs[0].sizes()
             ? tensor
             : nullptr;
}

bool can_hold_result(Trial& trial, size_t place) {
  const Tensor* tensor = overwritable(trial, place);
  return tensor != nullptr && tensor->dtype() == trial.expectation().plain_results()[0].dtype();
}

Case with_writable(Trial& trial, size_t place, Arrangement arrangement) {
  Case staged = trial.arranged(trial.stage, trial.call, Own, Own);
  staged.args[place] = trial.stage.in_out(trial.call.args[place].tensor(), arrangement);
  return staged;
}

/// The first result goes over the argument at `place`.
Tensors run_over(Trial& trial, Case staged, size_t place, const Runtime* runtime = nullptr) {
  Tensors outs = expected_outputs(trial);
  for (Tensor& out : outs) {
    if (out.defined())
      out = &out == outs.data() ? staged.args[place].tensor() : trial.stage.output(out, Contiguous);
  }
  staged.keywords.emplace_back("out", outs);
  return trial.run(staged, &trial.trace, runtime);
}

Tensors run_over_input(Trial& trial, size_t place, const Runtime* runtime = nullptr) {
  return run_over(trial, with_writable(trial, place, Contiguous), place, runtime);
}

bool has_equal_operands(Trial& trial) {
  trial.expectation();
  const auto tensors = tensors_of(trial.op, trial.call);
  if (tensors.size() < 2 || trial.op.arguments[tensors[1].first].mutated) return false;
  const Tensor& a = tensors[0].second;
  const Tensor& b = tensors[1].second;
  return a.sizes() == b.sizes() && a.dtype() == b.dtype() && first_bit_difference(a, b) < 0;
}

/// As in x * x, and where it can be, x *= x.
std::string run_on_one_tensor(Trial& trial) {
  const bool in_place = can_hold_result(trial, 0);
  const Case apart = in_place ? with_writable(trial, 0, Contiguous)
                              : trial.arranged(trial.stage, trial.call, Own, Own);
  const Case staged = with_tensor(trial.op, apart, 1, tensors_of(trial.op, apart)[0].second);
  return trial.judge(in_place ? run_over(trial, staged, 0) : trial.run(staged));
}

/// A narrower float takes the result too, cast back.
bool can_run_in_place(Trial& trial) {
  const Tensor* self = trial.op.in_place_form ? overwritable(trial, 0) : nullptr;
  if (self == nullptr) return false;
  const DType result = trial.expectation().plain_results()[0].dtype();
  return self->dtype() == result || (is_float(self->dtype()) && is_float(result));
}

std::string run_in_place(Trial& trial) {
  const std::string name = trial.op.in_place_form.value_or(OpInfo::Form()).name;
  const Tensors results =
      trial.run(with_writable(trial, 0, Transposed), &trial.trace, nullptr, name);
  return trial.expectation().judge_cast(results.at(0));
}

/// Alone, a plugin may not decline as slower. What it writes before it does spoils an input here.
std::string run_with_fallback(Trial& trial) {
  const std::optional<Runtime>& runtime = trial.bench.subject.with_fallback;
  const bool in_place = can_hold_result(trial, 0);
  const Runtime* both = runtime ? &*runtime : nullptr;
  return trial.judge(
      in_place ? run_over_input(trial, 0, both)
               : trial.run(trial.arranged(trial.stage, trial.call, Own, Own), &trial.trace, both));
}

}  // namespace

void add_layout_checks(std::vector<Check>& checks) {
  const auto add = [&](std::string_view name, Group group, Layouts layouts,
                       Edge guarded = Edge::End) {
    checks.push_back({name, group, [layouts](Trial& trial) { return layouts.suit(trial); },
                      [layouts](Trial& trial) { return layouts.run(trial); }, guarded});
  };
  add("as it is", kPlain, {});
  add("out", kBounds, {Own, Own, Contiguous}, Edge::Start);
  add("unaligned", kLayouts, {Unaligned, Unaligned, Unaligned}, Edge::Start);
  add("strided inputs", kLayouts, {Gapped, Gapped});
  add("sliced inputs", kLayouts, {Sliced, Sliced});
  add("transposed inputs", kLayouts, {Transposed, Transposed});
  add("channels-last inputs", kLayouts, {ChannelsLast, ChannelsLast});
  add("first input transposed", kLayouts, {Transposed, Own});
  add("later inputs transposed", kLayouts, {Own, Transposed});
  add("later inputs strided", kLayouts, {Own, Gapped}, Edge::Start);
  add("strided out", kLayouts, {Own, Own, Gapped});
  add("sliced out", kLayouts, {Own, Own, Sliced});
  add("transposed out", kLayouts, {Own, Own, Transposed});

  size_t place = 0;
  for (const std::string_view name :
       {"out is the first input", "out is the second input", "out is the third input"}) {
    checks.push_back({name, kLayouts,
                      [place](Trial& trial) { return can_hold_result(trial, place); },
                      [place](Trial& trial) { return trial.judge(run_over_input(trial, place)); }});
    ++place;
  }
  checks.push_back({"one tensor twice", kOneTensor, has_equal_operands, run_on_one_tensor});
  checks.push_back({"in place", kLayouts, can_run_in_place, run_in_place});
  checks.push_back({"with a fallback", kState,
                    [](Trial& trial) { return trial.bench.subject.with_fallback.has_value(); },
                    run_with_fallback});
}

}  // namespace opmux::conformance
