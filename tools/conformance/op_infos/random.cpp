// Random tensors and dropout. A plugin may draw its numbers in any way, so they are judged by their
// statistics. The results may be those of many calls, stacked along a new first dim.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <opmux/sdk/schema.hpp>

#include "conformance/bounds/precision.hpp"
#include "conformance/bounds/uniformity.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

/// A kernel that fills the bits after the point of 1.0, and takes off 1, has values an epsilon
/// apart.
std::string judge_rand(const OpInfo& /*op*/, const Case& /*call*/, const Tensors& results) {
  const Floats draws = elements_of(results[0]);
  for (const double draw : draws) {
    if (std::isnan(draw) || draw < 0 || draw >= 1) return text(draw, " is not in [0, 1)");
  }
  const double epsilon = epsilon_of(results[0].dtype());
  std::string fault = judge_period(draws, epsilon);
  if (fault.empty()) fault = judge_resolution(draws, epsilon);
  return fault.empty() ? judge_uniform(draws, epsilon) : fault;
}

/// Two such uniform values may round to one normal value. Rounding moves x by an epsilon of itself
/// at most, and so its probability by a quarter of an epsilon.
std::string judge_randn(const OpInfo& /*op*/, const Case& /*call*/, const Tensors& results) {
  Floats draws = elements_of(results[0]);
  for (const double draw : draws) {
    if (std::isnan(draw) || std::abs(draw) > 10) return text(draw, " is not a normal deviate");
  }
  const double epsilon = epsilon_of(results[0].dtype());
  std::string fault = judge_period(draws, 2 * epsilon);
  if (fault.empty()) fault = judge_resolution(draws, 2 * epsilon);
  if (fault.empty()) fault = judge_normal_tails(draws, epsilon);
  if (!fault.empty()) return fault;
  for (double& draw : draws) draw = std::erfc(-draw / std::numbers::sqrt2) / 2;
  return judge_uniform(draws, epsilon / 4);
}

std::string judge_randperm(const OpInfo& /*op*/, const Case& /*call*/, const Tensors& results) {
  return judge_permutations(elements_of(results[0]),
                            static_cast<size_t>(results[0].sizes().back()));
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
  Floats dropped;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const double input = inputs[i % inputs.size()];
    const double scaled = input / (1 - p);
    const double allowed =
        (2 * ulp_of(result.dtype(), scaled)) + (std::abs(scaled) * epsilon / (1 - p));
    const bool kept = p < 1 && is_same(outputs[i], scaled, p == 0 ? 0 : allowed);
    const bool zeroed = p > 0 && is_same(outputs[i], input * 0, 0);
    const bool claims_kept = mask.defined() ? flags[i] != 0 : kept;
    if (!(claims_kept ? kept : zeroed))
      return text("element ", i, " went from ", input, " to ", outputs[i]);
    // Without a mask, an input that is about 0 does not show whether it was dropped.
    const bool is_hidden =
        std::isnan(input) || (std::isfinite(input) && std::abs(scaled) <= allowed);
    if (mask.defined() || !is_hidden) dropped.push_back(claims_kept ? 0 : 1);
  }
  return judge_coins(dropped, p, "elements were dropped");
}

/// So many draws outrun a period of 2^20, and in float32 of 2^22. They reach 4.4 deviations.
int64_t long_draw(DType dtype) { return (dtype == DType::Float32 ? 1 << 22 : 1 << 20) + 4099; }

void tensor_samples(Samples& s) {
  for (const Ints& shape : std::vector<Ints>{{}, {0, 3}, {1}, {7}, {2, 3, 5}, {3, 2001}}) {
    s.add({shape}, {{"dtype", s.dtype()}});
  }
  if (s.dtype() == DType::Float32) s.add({Ints{35}});
  s.add({Ints{long_draw(s.dtype())}}, {{"dtype", s.dtype()}}).finite_only();
}

void tensor_errors(Samples& s) {
  s.add({Ints{2, -1}}, {{"dtype", s.dtype()}});
  s.add({Ints{2}}, {{"dtype", DType::Int64}});
}

void randperm_samples(Samples& s) {
  for (const int count : {0, 1, 2, 4, 19, 128}) s.add({count}, {{"dtype", s.dtype()}});
  if (item_size(s.dtype()) > 1 && s.dtype() != DType::BFloat16) {
    s.add({2049}, {{"dtype", s.dtype()}});
  }
  if (s.dtype() == DType::Int64) s.add({10007});
  // Here a shuffle with 16 random bits, or one that swaps with any place, is plainly uneven.
  if (item_size(s.dtype()) >= 4) s.add({200003}, {{"dtype", s.dtype()}}).finite_only();
}

void dropout_samples(Samples& s) {
  s.add({s.tensor({3, 19}), 0.5, false});
  s.add({s.tensor({}), 0.5, false});
  s.add({s.tensor({0, 3}), 0.5, true});
  if (!kFloats.contains(s.dtype())) return;
  for (const double p : {0.0, 0.3, 1.0}) {
    s.add({s.tensor({}), p, true});
    s.add({s.tensor({2, 3, 5, 7}), p, true});
  }
  for (const double p : {0.1, 0.75}) s.add({s.tensor({3, 2001}), p, true});
  s.add({s.values({35}, {kNaN, kInfinity, 1}), 0.5, true});
}

void dropout_errors(Samples& s) {
  for (const double p : {-0.1, 1.5, kNaN}) s.add({s.tensor({3}), p, true});
  for (const DType dtype : {DType::Int64, DType::Float8E4M3FN})
    s.add({s.tensor({3}, dtype), 0.5, true});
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
        if (!is_float(s.dtype())) return;
        s.add({s.tensor({300}), 0.9, kNone});
        // A probability that is rounded to 8 bits makes these far too rare or too common.
        for (const double p : {0.002, 0.998}) s.add({s.tensor({3, 2001}), p, true}).finite_only();
        s.add({s.tensor({long_draw(s.dtype()) / 4}), 0.3, true}).finite_only();
      })
      .errors(dropout_errors);
  for (const char* name : {"aten::dropout", "aten::dropout_"}) {
    // The last result is the mutated input, where there is one.
    ops.add(name, by_property([](const OpInfo&, const Case& call, const Tensors& results) {
              return judge_dropout(call, results.back(), {});
            }))
        .samples([](Samples& s) {
          dropout_samples(s);
          s.add({s.tensor({7}), 0.0, true});
          // Dropping everything is a product with 0, and 8-bit floats have no arithmetic.
          if (!kFloat8s.contains(s.dtype())) s.add({s.tensor({7}), 1.0, true});
        })
        .errors(dropout_errors);
  }
}

}  // namespace opmux::conformance
