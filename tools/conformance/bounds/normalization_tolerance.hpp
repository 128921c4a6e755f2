// The error bounds of layer, group and batch norm.
#pragma once

#include <algorithm>
#include <cmath>
#include <opmux/sdk/dims.hpp>
#include <vector>

#include "conformance/bounds/moment_errors.hpp"

namespace opmux::conformance {

/// Maps elements to `count` values in a cycle: `run` neighbouring elements share one value, and the
/// next `run` the next. In NCHW, the channel has a run of H * W and a count of C.
struct CyclicIndex {
  size_t run;
  size_t count;

  CyclicIndex(int64_t run_length, int64_t values)
      : run(static_cast<size_t>(run_length)), count(static_cast<size_t>(values)) {}

  /// The value's index, for the element at `position` in row-major order.
  size_t of(size_t position) const { return position / run % count; }
};

/// Which statistics and which parameters each element of the input has.
struct Grouping {
  CyclicIndex statistic;
  CyclicIndex parameter;
};

using GroupingOf = Grouping (*)(const WidenedCall& call);

inline Grouping layer_grouping(const WidenedCall& call) {
  const Tensor input = call.argument("input").tensor();
  const int64_t kept = input.rank() - std::ssize(call.argument("normalized_shape").get<Ints>());
  const int64_t length = sdk::product(input.sizes().drop(kept));
  return {{length, sdk::product(input.sizes().first(kept))}, {1, length}};
}

inline Grouping batch_grouping(const WidenedCall& call) {
  const Tensor input = call.argument("input").tensor();
  const CyclicIndex channel(sdk::product(input.sizes().drop(2)), input.sizes()[1]);
  return {channel, channel};
}

inline Grouping group_grouping(const WidenedCall& call) {
  const Tensor input = call.argument("input").tensor();
  const IntList sizes = input.sizes();
  const auto groups = call.number("group", call.number("num_groups", 1)).to<int64_t>();
  const int64_t pixels = sdk::product(sizes.drop(2));
  return {{sizes[1] / groups * pixels, sizes[0] * groups}, {pixels, sizes[1]}};
}

/// The argument's elements, or `count` times `neutral` if it is None.
inline std::vector<double> elements_or(const WidenedCall& call, const char* name, size_t count,
                                       double neutral) {
  const Value value = call.argument(name);
  return value.is_none() ? std::vector<double>(count, neutral) : elements_of(value.tensor());
}

class ForwardTolerance {
 public:
  ForwardTolerance(const WidenedCall& call, const Grouping& grouping)
      : call_(call), grouping_(grouping), x_(elements_of(call.argument("input").tensor())) {
    const size_t count = grouping.statistic.count;
    running_mean_ = elements_or(call, "running_mean", count, 0);
    running_var_ = elements_or(call, "running_var", count, 0);
    trains_ = call.number("training", call.argument("running_mean").is_none()).to<bool>();
    std::vector<ReducedRow> rows(count);
    for (size_t i = 0; i < x_.size(); ++i) rows[grouping.statistic.of(i)].push_back(x_[i]);
    const auto eps = call.number("eps", 1e-5).to<double>();
    for (size_t i = 0; i < count; ++i) {
      const Moments moments = trains_ ? moments_of(rows[i], computing_epsilon(call))
                                      : Moments{running_mean_[i], running_var_[i]};
      const double rstd = 1 / std::sqrt(moments.variance + eps);
      // The variance's error through the derivative, and that of the addition, root and division.
      const double rstd_error = rstd * ((rstd * rstd * moments.variance_error / 2) + 6);
      rows_.push_back({moments, rstd, rstd_error});
    }
  }

  /// The outputs are the result, the mean and the rstd, and then the running statistics.
  std::vector<double> of_output(size_t output) const {
    if (output == 0) return of_result();
    std::vector<double> tolerance(static_cast<size_t>(call_.results[output].numel()));
    const auto momentum = call_.number("momentum", 0).to<double>();
    const auto blended = [&](double old, double fresh) {
      return finite_or_zero(3 * (std::abs(old) + std::abs(momentum * fresh)));
    };
    for (size_t i = 0; trains_ && i < tolerance.size(); ++i) {
      const Moments& own = rows_[i].moments;
      const double length = static_cast<double>(x_.size()) / static_cast<double>(rows_.size());
      const double unbiased = length / (length - 1);
      if (output == 1) tolerance[i] = own.mean_error;
      if (output == 2) tolerance[i] = finite_or_zero(rows_[i].rstd_error);
      if (output == 3) tolerance[i] = own.mean_error + blended(running_mean_[i], own.mean);
      if (output == 4) {
        tolerance[i] = finite_or_zero(own.variance_error * unbiased) +
                       blended(running_var_[i], own.variance * unbiased);
      }
    }
    return tolerance;
  }

 private:
  struct Statistics {
    Moments moments;
    double rstd;
    double rstd_error;
  };

  /// A kernel may fold it all into x * scale + shift. That rounds x * scale and mean * scale before
  /// they cancel, may underflow in the scale, and gives NaN where the scale is infinite.
  std::vector<double> of_result() const {
    const auto weight = elements_or(call_, "weight", grouping_.parameter.count, 1);
    const auto bias = elements_or(call_, "bias", grouping_.parameter.count, 0);
    const double tiny = smallest_normal_of(compute_dtype(call_.dtype));
    std::vector<double> tolerance(x_.size());
    for (size_t i = 0; i < x_.size(); ++i) {
      const auto& [moments, rstd, rstd_error] = rows_[grouping_.statistic.of(i)];
      const size_t parameter = grouping_.parameter.of(i);
      const double factor = std::abs(weight[parameter]);
      const double scale = (factor * rstd) + tiny;
      const double centring = moments.mean_error + (2 * (std::abs(x_[i]) + std::abs(moments.mean)));
      tolerance[i] = std::isinf(scale)
                         ? HUGE_VAL
                         : finite_or_zero((centring * scale) +
                                          (std::abs(x_[i] - moments.mean) * rstd_error * factor) +
                                          (2 * std::abs(bias[parameter])));
    }
    return tolerance;
  }

  const WidenedCall& call_;
  Grouping grouping_;
  std::vector<double> x_;
  std::vector<double> running_mean_;
  std::vector<double> running_var_;
  bool trains_;
  std::vector<Statistics> rows_;
};

inline Accuracy forward_accuracy(GroupingOf grouping_of) {
  return within(2, [grouping_of](const WidenedCall& call, size_t output) {
    return ForwardTolerance(call, grouping_of(call)).of_output(output);
  });
}

/// With z = (x - mean) * rstd and g = dy * weight, the gradients are sums of dy * z and of dy, and
/// rstd * (g - mean(g) - z * mean(g * z)). A kernel may multiply z out and subtract the mean's part
/// afterwards, so z's rounding errors go with its `reach`, (|x| + |mean|) * rstd. That also leaves
/// it open whether an infinity in the arguments gives an infinity or NaN.
inline std::vector<double> backward_tolerance(const WidenedCall& call, const Grouping& grouping,
                                              size_t output) {
  const std::vector<double> x = elements_of(call.argument("input").tensor());
  const std::vector<double> dy = magnitudes_of(call.argument("grad_out").tensor());
  const std::vector<double> mean = elements_of(call.argument("mean").tensor());
  const std::vector<double> rstd = magnitudes_of(call.argument("rstd").tensor());
  const auto weight = elements_or(call, "weight", grouping.parameter.count, 1);
  const auto rstd_at = [&](size_t i) { return rstd[grouping.statistic.of(i)]; };
  const auto mean_at = [&](size_t i) { return mean[grouping.statistic.of(i)]; };
  const auto g = [&](size_t i) { return dy[i] * std::abs(weight[grouping.parameter.of(i)]); };
  const auto z = [&](size_t i) { return std::abs(x[i] - mean_at(i)) * rstd_at(i); };
  const auto reach = [&](size_t i) { return (std::abs(x[i]) + std::abs(mean_at(i))) * rstd_at(i); };
  const auto sums = [&](const CyclicIndex& cycle, const auto& term) {
    std::vector<double> totals(cycle.count);
    for (size_t i = 0; i < x.size(); ++i) totals[cycle.of(i)] += term(i);
    return totals;
  };
  // A term is a product of up to eight rounded factors.
  const auto growth = [&](const CyclicIndex& cycle) {
    return 8 + sum_growth(static_cast<int64_t>(x.size() / std::max<size_t>(cycle.count, 1)));
  };
  std::vector<double> tolerance;
  if (output > 0) {
    tolerance =
        sums(grouping.parameter, [&](size_t i) { return dy[i] * (output == 1 ? reach(i) : 1); });
    for (double& total : tolerance) total *= growth(grouping.parameter);
  } else {
    const auto length = static_cast<double>(grouping.statistic.run);
    const auto plain = sums(grouping.statistic, g);
    const auto far = sums(grouping.statistic, [&](size_t i) { return g(i) * reach(i); });
    const auto near = sums(grouping.statistic, [&](size_t i) { return g(i) * z(i); });
    for (size_t i = 0; i < x.size(); ++i) {
      const size_t row = grouping.statistic.of(i);
      const double summed = growth(grouping.statistic) * (plain[row] + (z(i) * far[row]));
      tolerance.push_back(rstd[row] *
                          ((4 * g(i)) + ((summed + (4 * reach(i) * near[row])) / length)));
    }
  }
  const double tiny = smallest_normal_of(compute_dtype(call.dtype));
  // Products with a subnormal factor are off by units of the subnormals, not relatively.
  const double floor = tiny * static_cast<double>(x.size());
  bool has_infinity = false;
  for (const std::vector<double>* values : {&x, &dy, &mean, &rstd, &weight})
    has_infinity |= std::ranges::any_of(*values, [](double value) { return std::isinf(value); });
  const double for_nan = has_infinity ? HUGE_VAL : 0;
  for (double& allowed : tolerance) allowed = std::isnan(allowed) ? for_nan : allowed + floor;
  return tolerance;
}

inline Accuracy backward_accuracy(GroupingOf grouping_of) {
  return within(2, [grouping_of](const WidenedCall& call, size_t output) {
    return backward_tolerance(call, grouping_of(call), output);
  });
}

}  // namespace opmux::conformance
