// Random tensors and dropout. A plugin may draw its numbers in any way, so they are judged by their
// statistics.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <opmux/sdk/schema.hpp>

#include "conformance/bounds/precision.hpp"
#include "conformance/bounds/uniformity.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

std::string judge_rand(const OpInfo& /*op*/, const Case& /*call*/, const Tensors& results) {
  const Floats draws = elements_of(results[0]);
  for (const double draw : draws) {
    if (std::isnan(draw) || draw < 0 || draw >= 1) return text(draw, " is not in [0, 1)");
  }
  return judge_uniform(draws, epsilon_of(results[0].dtype()));
}

std::string judge_randn(const OpInfo& /*op*/, const Case& /*call*/, const Tensors& results) {
  Floats draws = elements_of(results[0]);
  for (double& draw : draws) {
    if (std::isnan(draw) || std::abs(draw) > 10) return text(draw, " is not a normal deviate");
    draw = std::erfc(-draw / std::numbers::sqrt2) / 2;
  }
  return judge_uniform(draws, epsilon_of(results[0].dtype()));
}

std::string judge_randperm(const OpInfo& /*op*/, const Case& /*call*/, const Tensors& results) {
  const Floats numbers = elements_of(results[0]);
  const size_t count = numbers.size();
  if (std::ranges::any_of(numbers, [](double number) { return std::isnan(number); })) {
    return "it holds NaN";
  }
  Floats sorted = numbers;
  std::ranges::sort(sorted);
  size_t stayed_low = 0;
  size_t rises = 0;
  for (size_t i = 0; i < count; ++i) {
    if (sorted[i] != static_cast<double>(i)) return text("it is no permutation: see number ", i);
    if (i < count / 2 && 2 * numbers[i] < static_cast<double>(count)) ++stayed_low;
    if (i % 2 == 1 && numbers[i] > numbers[i - 1]) ++rises;
  }
  for (const size_t part : {stayed_low, rises}) {
    if (count > 1 && std::abs(share(part, count / 2) - 0.5) > margin(count / 2)) {
      return "it is not well shuffled";
    }
  }
  return {};
}

bool is_same(double actual, double expected, double allowed) {
  return actual == expected || (std::isnan(actual) && std::isnan(expected)) ||
         (std::isfinite(expected) && std::abs(actual - expected) <= allowed);
}

/// Each result is its input times 0 or 1 / (1 - p), as the mask says if there is one. The scale and
/// the product are each rounded once, and the scale magnifies the rounding of p.
std::string judge_dropout(const Case& call, const Tensor& result, const Tensor& mask) {
  using Args = schema::dropout;
  const Floats inputs = elements_of(call.args[Args::kInput].tensor());
  const Floats outputs = elements_of(result);
  const Floats flags = mask.defined() ? elements_of(mask) : Floats();
  const bool train =
      call.args[Args::kTrain].is_none() || call.args[Args::kTrain].get<Scalar>().to<bool>();
  const double p = train ? call.args[Args::kP].get<Scalar>().to<double>() : 0;
  const double epsilon = epsilon_of(compute_dtype(result.dtype()));
  size_t known = 0;
  size_t dropped = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const double scaled = inputs[i] / (1 - p);
    const double allowed =
        (2 * ulp_of(result.dtype(), scaled)) + (std::abs(scaled) * epsilon / (1 - p));
    const bool kept = p < 1 && is_same(outputs[i], scaled, p == 0 ? 0 : allowed);
    const bool zeroed = p > 0 && is_same(outputs[i], inputs[i] * 0, 0);
    const bool claims_kept = mask.defined() ? flags[i] != 0 : kept;
    if (!(claims_kept ? kept : zeroed)) {
      return text("element ", i, " went from ", inputs[i], " to ", outputs[i]);
    }
    if (!mask.defined() && kept && zeroed) continue;
    ++known;
    if (!claims_kept) ++dropped;
  }
  if (known > 0 && std::abs(share(dropped, known) - p) > margin(known)) {
    return text(dropped, " of ", known, " elements were dropped");
  }
  return {};
}

void tensor_samples(Samples& s) {
  for (const Ints& shape : std::vector<Ints>{{}, {0, 3}, {1}, {7}, {2, 3, 5}, {3, 2001}}) {
    s.add({shape}, {{"dtype", s.dtype()}});
  }
  if (s.dtype() == DType::Float32) s.add({Ints{35}});
}

void tensor_errors(Samples& s) {
  s.add({Ints{2, -1}}, {{"dtype", s.dtype()}});
  s.add({Ints{2}}, {{"dtype", DType::Int64}});
}

void randperm_samples(Samples& s) {
  for (const int count : {0, 1, 2, 19, 128}) s.add({count}, {{"dtype", s.dtype()}});
  if (item_size(s.dtype()) > 1 && s.dtype() != DType::BFloat16) {
    s.add({2049}, {{"dtype", s.dtype()}});
  }
  if (s.dtype() == DType::Int64) s.add({10007});
}

void dropout_samples(Samples& s) {
  s.add({s.tensor({3, 19}), 0.5, false});
  s.add({s.tensor({}), 0.5, false});
  s.add({s.tensor({0, 3}), 0.5, true});
  if (!is_float(s.dtype())) return;
  for (const double p : {0.0, 0.3, 1.0}) {
    s.add({s.tensor({}), p, true});
    s.add({s.tensor({2, 3, 5, 7}), p, true});
  }
  for (const double p : {0.1, 0.75}) s.add({s.tensor({3, 2001}), p, true});
  s.add({s.values({35}, {kNaN, kInfinity, 1}), 0.5, true});
}

void dropout_errors(Samples& s) {
  for (const double p : {-0.1, 1.5, kNaN}) s.add({s.tensor({3}), p, true});
  s.add({s.tensor({3}, DType::Int64), 0.5, true});
}

}  // namespace

void register_random(OpDatabase& ops) {
  ops.add("aten::rand", by_property(judge_rand)).samples(tensor_samples).errors(tensor_errors);
  ops.add("aten::randn", by_property(judge_randn)).samples(tensor_samples).errors(tensor_errors);
  ops.add("aten::randperm", by_property(judge_randperm))
      .grows_up_to(257)
      .samples(randperm_samples)
      .errors([](Samples& s) {
        s.add({-1}, {{"dtype", s.dtype()}});
        s.add({2}, {{"dtype", DType::Bool}});
        s.add({129}, {{"dtype", DType::Int8}});
        s.add({2050}, {{"dtype", DType::Float16}});
      });
  ops.add("aten::native_dropout",
          by_property([](const OpInfo&, const Case& call, const Tensors& results) {
            return judge_dropout(call, results[0], results[1]);
          }))
      .samples([](Samples& s) {
        dropout_samples(s);
        if (is_float(s.dtype())) s.add({s.tensor({300}), 0.9, kNone});
      })
      .errors(dropout_errors);
  for (const char* name : {"aten::dropout", "aten::dropout_"}) {
    // The last result is the mutated input, where there is one.
    ops.add(name, by_property([](const OpInfo&, const Case& call, const Tensors& results) {
              return judge_dropout(call, results.back(), {});
            }))
        .samples([](Samples& s) {
          dropout_samples(s);
          for (const double p : {0.0, 1.0}) s.add({s.tensor({7}), p, true});
        })
        .errors(dropout_errors);
  }
}

}  // namespace opmux::conformance
