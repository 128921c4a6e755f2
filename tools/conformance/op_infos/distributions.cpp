// The composites that draw random numbers. Each is judged by where its results lie in the
// distribution that it should have. They may be those of many calls, stacked along a new first dim.
#include <numbers>
#include <numeric>
#include <opmux/sdk/dims.hpp>
#include <opmux/sdk/philox.hpp>

#include "conformance/bounds/precision.hpp"
#include "conformance/bounds/uniformity.hpp"
#include "conformance/cases/composite_entries.hpp"

namespace opmux::conformance {
namespace {

/// A case's arguments, as seen by one element of its result.
class Arguments {
 public:
  Arguments(const OpInfo& op, const Case& call, const Tensor& result) {
    for (const OpInfo::Argument& argument : op.arguments) {
      const Value* value = find_argument(op, call, argument.name);
      if (value == nullptr) continue;
      if (const auto* number = value->get_if<Scalar>())
        values_[argument.name] = {number->to<double>()};
      if (const auto* tensor = value->get_if<Tensor>())
        values_[argument.name] = broadcast_elements(*tensor, result.sizes());
    }
  }

  double operator()(const std::string& name, double fallback = 0) const {
    const auto found = values_.find(name);
    if (found == values_.end()) return fallback;
    return found->second[found->second.size() == 1 ? 0 : position];
  }

  size_t position = 0;

 private:
  std::map<std::string, Floats> values_;
};

/// Uniform in [0, 1). Its seed is one that no case has, so that it is independent of the draws.
double noise_at(size_t position) {
  return sdk::Philox(0x6A09E667F3BCC908U, 0).uniform(position)[0];
}

/// The probability of a result of at most `x`.
using Distribution = double (*)(double x, const Arguments& arguments);

/// A result stands for all the numbers that round to it, and so for a range of probabilities. A
/// point that is picked evenly from that range is uniform in [0, 1].
Accuracy follows(Distribution distribution, bool is_whole = false) {
  return by_property([=](const OpInfo& op, const Case& call, const Tensors& results) {
    const Tensor& result = results.back();
    Arguments arguments(op, call, result);
    const Floats draws = elements_of(result);
    Floats points;
    double commonest = 0;
    for (const double x : draws) {
      const double reach = is_whole ? 0.5 : ulp_of(result.dtype(), x) / 2;
      const double low =
          std::isinf(x) ? distribution(x, arguments) : distribution(x - reach, arguments);
      const double high = distribution(x + reach, arguments);
      const bool is_possible = is_whole ? x == std::floor(x) && high > low : high > 0 && low < 1;
      // A rare result may overflow float16.
      if (!is_possible && (!std::isinf(x) || result.dtype() != DType::Float16))
        return text(x, " cannot be drawn");
      commonest = std::max(commonest, high - low);
      points.push_back(low + (noise_at(arguments.position++) * (high - low)));
    }
    // Whole numbers are not rounded, but a kernel may choose them with 16 random bits.
    const double rounding = is_whole ? 0x1p-16 : epsilon_of(result.dtype());
    const std::string fault = judge_period(draws, commonest + rounding);
    return fault.empty() ? judge_uniform(points, rounding) : fault;
  });
}

double standard_normal(double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; }

double normal(double x, const Arguments& given) {
  return standard_normal((x - given("mean")) / given("std", 1));
}

double log_normal(double x, const Arguments& given) {
  return x <= 0 ? 0 : standard_normal((std::log(x) - given("mean", 1)) / given("std", 2));
}

double uniform(double x, const Arguments& given) {
  return std::clamp((x - given("from")) / (given("to", 1) - given("from")), 0.0, 1.0);
}

double exponential(double x, const Arguments& given) {
  return -std::expm1(-std::max(x, 0.0) * given("lambd", 1));
}

double cauchy(double x, const Arguments& given) {
  return 0.5 + (std::atan((x - given("median")) / given("sigma", 1)) / std::numbers::pi);
}

double geometric(double x, const Arguments& given) {
  return 1 - std::pow(1 - given("p"), std::max(std::floor(x), 0.0));
}

double coin(double x, double p) {
  if (x < 0) return 0;
  return x < 1 ? 1 - p : 1;
}

double integers(double x, const Arguments& given) {
  return std::clamp((std::floor(x) + 1 - given("low")) / (given("high") - given("low")), 0.0, 1.0);
}

/// Without replacement, only a row's first sample follows the weights themselves.
std::string judge_multinomial(const OpInfo& op, const Case& call, const Tensors& results) {
  const Tensor& self = find_argument(op, call, "self")->tensor();
  const Value* flag = find_argument(op, call, "replacement");
  const bool replaces = flag != nullptr && flag->get<Scalar>().to<bool>();
  const Floats weights = elements_of(self);
  const Floats picks = elements_of(results[0]);
  const int64_t choices = self.sizes().back();
  const int64_t count = results[0].sizes().back();
  Floats points;
  for (auto pick = picks.begin(); pick != picks.end(); ++pick) {
    const int64_t position = pick - picks.begin();
    const auto row = weights.begin() + (position / count * choices % self.numel());
    const auto index = static_cast<int64_t>(*pick);
    if (index < 0 || index >= choices) return text("there is no category ", index);
    if (!replaces && std::find(pick - (position % count), pick, *pick) != pick)
      return text("category ", index, " is drawn twice");
    if (!replaces && position % count != 0) continue;
    if (row[index] == 0) return text("category ", index, " has a weight of 0");
    points.push_back(std::accumulate(row, row + index, row[index] * noise_at(points.size())) /
                     std::accumulate(row, row + choices, 0.0));
  }
  return judge_uniform(points, 0x1p-16);
}

/// In training each result is one of two affine functions of its input, and the second with a
/// probability of p. Feature dropout makes one choice for a whole channel.
Accuracy drops(bool by_feature, bool is_alpha) {
  return by_property([=](const OpInfo& op, const Case& call, const Tensors& results) {
    const Tensor& result = results.back();
    const Arguments given(op, call, result);
    const double p = given("train") == 0 ? 0 : given("p");
    const double depth = is_alpha ? 1.7580993408473766 : 0;
    const double scale =
        is_alpha ? 1 / std::sqrt(((depth * depth * p) + 1) * (1 - p)) : 1 / (1 - p);
    const Tensor input = tensors_of(op, call)[0].second;
    const Floats inputs = elements_of(input);
    const Floats outputs = elements_of(result);
    const auto width =
        static_cast<size_t>(by_feature && p > 0 ? sdk::product(input.sizes().drop(2)) : 1);
    Floats dropped;
    for (size_t first = 0; first < outputs.size(); first += width) {
      const auto follows_formula = [&](double kept) {
        for (size_t i = first; i < first + width; ++i) {
          const double wanted =
              p == 1 ? 0 : scale * ((inputs[i % inputs.size()] * kept) + (depth * (kept + p - 1)));
          const double allowed = 4 * epsilon_of(result.dtype()) * (std::abs(wanted) + depth);
          if (std::isnan(outputs[i]) || std::abs(outputs[i] - wanted) > allowed) return false;
        }
        return true;
      };
      const bool is_kept = p < 1 && follows_formula(1);
      const bool is_dropped = p > 0 && follows_formula(0);
      if (!is_kept && !is_dropped) return text("element ", first, " is neither kept nor dropped");
      if (is_kept != is_dropped) dropped.push_back(is_dropped ? 1 : 0);
    }
    return judge_coins(dropped, p, "were dropped");
  });
}

std::string judge_rrelu(const OpInfo& op, const Case& call, const Tensors& results) {
  Arguments given(op, call, results[0]);
  const double lower = given("lower", 0.125);
  const double upper = given("upper", 1.0 / 3);
  const double epsilon = epsilon_of(results[0].dtype());
  Floats points;
  for (const double y : elements_of(results[0])) {
    const double x = given("self");
    ++given.position;
    if (x < 0 && given("training") != 0) {
      points.push_back(((y / x) - lower) / (upper - lower));
      continue;
    }
    const double wanted = x < 0 ? x * (lower + upper) / 2 : x;
    if (std::isnan(y) || std::abs(y - wanted) > 2 * ulp_of(results[0].dtype(), wanted))
      return text(x, " became ", y);
  }
  return judge_uniform(points, epsilon * std::abs(upper) / (upper - lower));
}

void register_draws(OpDatabase& ops) {
  add_finite(ops, "uniform", follows(uniform), {"T[]", "T[3, 667], -2, 3"}, {"T[3], 1, 0"});
  add_finite(ops, "exponential", follows(exponential), {"T[3, 667], 0.5"}, {"T[3], 0"});
  add_finite(ops, "cauchy", follows(cauchy), {"T[3, 667], 1, 2"}, {"T[3], 0, 0"});
  add_finite(ops, "log_normal", follows(log_normal), {"T[3, 667], 1, 0.5"}, {"T[3], 0, 0"});
  add_finite(ops, "geometric", follows(geometric, true), {"T[3, 667], 0.4"}, {"T[3], 1"});
  const Accuracy gaussian = follows(normal);
  add_finite(ops, "normal_functional", gaussian, {"T[3, 667], 1, 2"}, {"T[3], 0, -1"});
  add_finite(ops, "normal.Tensor_float", gaussian, {"T[3, 667], 2"}, {"T[3], -1"});
  add_finite(ops, "normal.float_Tensor", gaussian, {"1, T[3, 667]:[1, 9]"}, {"0, T[3]:[-2, -1]"});
  add_finite(ops, "normal.Tensor_Tensor", gaussian, {"T[3, 1], T[667]:[1, 9]"},
             {"T[2], T[3]:[1, 2]"});
  add_finite(ops, "normal.float_float", gaussian, {"1, 2, [3, 667], dtype=T"},
             {"0, -1, [3], dtype=T"});
  add_finite(ops, "randn_like", gaussian, {"T[3, 667]"}, {"int32[3]"});
  add_finite(ops, "rand_like", follows(uniform), {"T[3, 667]", "int32[3], dtype=T"}, {"int32[3]"});
  add_finite(ops, "multinomial", by_property(judge_multinomial),
             {"T[5]:[0.1, 9], 2001, true", "T[667, 4]:[0.1, 9], 3"},
             {"T[3]:[0, 0], 1", "T[3]:[-2, -1], 1", "T[3]:[1, 2], 4"});
}

void register_integers(OpDatabase& ops) {
  const Accuracy by_self =
      follows([](double x, const Arguments& given) { return coin(x, given("self")); }, true);
  const Accuracy by_p =
      follows([](double x, const Arguments& given) { return coin(x, given("p", 0.5)); }, true);
  add_finite(ops, "bernoulli", by_self, {"T[3, 667]:[0, 0.6]"}, {"T[3]:[2, 3]"});
  add_finite(ops, "bernoulli.p", by_p, {"T[3, 667], 0.2", "T[3, 667], 0.002", "T[7], 1"},
             {"T[3], 1.5"});
  add_finite(ops, "bernoulli_.float", by_p, {"T[3, 667]", "T[7], 0"}, {"T[3], 1.5"});
  add_finite(ops, "bernoulli.Tensor", by_p, {"T[3, 667], float32[667]:[0, 0.6]"},
             {"T[3], float32[3]:[2, 3]"});
  const Accuracy even = follows(integers, true);
  // The remainder of 32 random bits is twice as often in the lowest third of the second range.
  add_finite(ops, "randint", even, {"2, [3, 667], dtype=T", "3221225472, [3, 667]"},
             {"0, [3], dtype=T"});
  add_finite(ops, "randint.low", even,
             {"3, 100, [3, 667], dtype=T", "-1000000000000, 1000000000000, [667]"},
             {"3, 3, [3], dtype=T", "0, 300, [3], dtype=uint8"})
      .dtypes(kNumbers);
  add_finite(ops, "randint_like", even, {"T[3, 667], 2"}, {"T[3], 0"});
  add_finite(ops, "randint_like.low_dtype", even, {"T[3, 667], 3, 100"}, {"T[3], 3, 3"})
      .dtypes(kNumbers);
}

}  // namespace

void register_distributions(OpDatabase& ops) {
  register_draws(ops);
  register_integers(ops);
  for (const char* form : {"", "_"}) {
    for (const std::string name : {"feature_dropout", "alpha_dropout", "feature_alpha_dropout"}) {
      add_finite(ops, name + form, drops(name.starts_with("feature"), name != "feature_dropout"),
                 {"T[3, 5], 0.5, false", "T[2, 3, 2], 1, true", "T[3, 333, 2]:[1, 9], 0.2, true"},
                 {"T[2, 3], 1.5, true"})
          .dtypes(kFloats);
    }
  }
  add_brief(ops, "rrelu", by_property(judge_rrelu), {},
            {"T[3], 0.5, 0.1", "int32[3]", "float16[3], 0.1, 0.9, true"})
      .samples([](Samples& s) {
        s.add({s.tensor({3, 19})}).finite_only();
        if (s.dtype() != DType::Float16) s.add({s.tensor({3, 667}), 0.1, 0.9, true}).finite_only();
      });
}

}  // namespace opmux::conformance
