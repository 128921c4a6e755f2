// Layer, group and batch norm: one formula, over different axes of a contiguous input.
#include <optional>

#include "lanes.hpp"

namespace opmux::portable {
namespace {

/// The offsets that belong to one element: its own, its weight's and bias's, and its statistics'.
enum Offset : std::uint8_t { Element, Parameter, Statistic };
using Offsets = StridedWalk<3>::Offsets;

struct Axis {
  int64_t size;
  bool has_parameters;  ///< whether the weight and the bias vary along it
  bool has_statistics;
};

/// From the outermost to the innermost.
using Axes = std::vector<Axis>;

Axes layer_axes(TensorView input, IntList shape) {
  const int64_t rows = product(input.sizes().first(input.rank() - shape.size()));
  return {{rows, false, true}, {product(shape), true, false}};
}

/// N, C, HxW and group are the arguments from `first` on.
Axes group_axes(const Call& call, int64_t first) {
  const int64_t groups = call.integer(first + 3);
  return {{call.integer(first), false, true},
          {groups, true, true},
          {call.integer(first + 1) / groups, true, false},
          {call.integer(first + 2), false, false}};
}

Axes batch_axes(TensorView input) {
  return {{input.size(0), false, false},
          {input.size(1), true, true},
          {product(input.sizes().drop(2)), false, false}};
}

/// The input as lanes of the elements that share a statistic, or a parameter.
class Split {
 public:
  Split(const Call& call, const Axes& axes, bool Axis::* separates_lanes)
      : across_(walk(axes, separates_lanes, true)),
        along_(walk(axes, separates_lanes, false)),
        lanes_(call, across_.count(), along_.count(), kCost) {}

  double length() const { return static_cast<double>(along_.count()); }

  template <class Body>
  void for_each_lane(const Body& body) const {
    lanes_.for_each(across_, body);
  }

  /// Calls `body(offsets)` for each element of a lane.
  template <class Body>
  void for_each_in(const Offsets& lane, const Body& body) const {
    lanes_.for_each_chunk([&](int64_t begin, int64_t end) { visit(lane, begin, end, body); });
  }

  /// The sum of `term(offsets)` over a lane.
  template <class Term>
  double sum(const Offsets& lane, const Term& term) const {
    return lanes_.sum<double>([&](int64_t begin, int64_t end, const auto& add) {
      visit(lane, begin, end, [&](const Offsets& at) { add(term(at)); });
    });
  }

  Moments moments(const Offsets& lane, const Reader<double>& x) const {
    return moments_of(lanes_, [&](int64_t begin, int64_t end, const auto& take) {
      visit(lane, begin, end, [&](const Offsets& at) { take(x[at[Element]]); });
    });
  }

 private:
  static constexpr int64_t kCost = 8;

  static StridedWalk<3> walk(const Axes& axes, bool Axis::* property, bool wanted) {
    std::vector<Offsets> strides(axes.size());
    Offsets extent{1, 1, 1};
    for (size_t i = axes.size(); i-- > 0;) {
      const std::array varies{true, axes[i].has_parameters, axes[i].has_statistics};
      for (size_t k = 0; k < varies.size(); ++k) {
        if (varies[k]) strides[i][k] = std::exchange(extent[k], extent[k] * axes[i].size);
      }
    }
    StridedWalk<3> result;
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i].*property == wanted) result.add_dim(axes[i].size, strides[i]);
    }
    return result;
  }

  template <class Body>
  void visit(const Offsets& lane, int64_t begin, int64_t end, const Body& body) const {
    along_.for_each(begin, end, [&](const Offsets& step) {
      body(Offsets{lane[0] + step[0], lane[1] + step[1], lane[2] + step[2]});
    });
  }

  StridedWalk<3> across_;
  StridedWalk<3> along_;
  Lanes lanes_;
};

/// A weight or a bias, which reads as `neutral` if it is None.
class Parameters {
 public:
  Parameters(TensorView tensor, double neutral) : neutral_(neutral) {
    if (tensor) reader_.emplace(tensor);
  }

  double operator[](const Offsets& at) const {
    return reader_ ? (*reader_)[at[Parameter]] : neutral_;
  }

 private:
  std::optional<Reader<double>> reader_;
  double neutral_;
};

struct Statistics {
  double mean;
  double rstd;
};

/// Writes the first output. The weight and the bias are the arguments from `weight_index` on, and
/// `statistics_of(split, lane)` says how to centre and scale each lane.
template <class StatisticsOf>
void normalize(const Call& call, const Axes& axes, int64_t weight_index,
               const StatisticsOf& statistics_of) {
  const Reader<double> x(call.tensor(0));
  const Parameters weight(call.tensor(weight_index), 1);
  const Parameters bias(call.tensor(weight_index + 1), 0);
  const Writer<double> out(call.output());
  const Split split(call, axes, &Axis::has_statistics);
  split.for_each_lane([&](const Offsets& lane) {
    const Statistics own = statistics_of(split, lane);
    split.for_each_in(lane, [&](const Offsets& at) {
      out.set(at[Element], ((x[at[Element]] - own.mean) * own.rstd * weight[at]) + bias[at]);
    });
  });
}

/// Layer norm and group norm.
void normalize_by_own_statistics(const Call& call, const Axes& axes, int64_t weight_index,
                                 double eps) {
  const Reader<double> x(call.tensor(0));
  const Writer<double> means(call.output(1));
  const Writer<double> rstds(call.output(2));
  normalize(call, axes, weight_index, [&](const Split& split, const Offsets& lane) {
    const Moments moments = split.moments(lane, x);
    const double rstd = 1 / std::sqrt((moments.squares / split.length()) + eps);
    means.set(lane[Statistic], split.length() > 0 ? moments.mean : 0);  // as in PyTorch
    rstds.set(lane[Statistic], rstd);
    return Statistics{moments.mean, rstd};
  });
}

void batch_norm_in_evaluation(const Call& call, double eps) {
  const Reader<double> means(call.tensor(3));
  const Reader<double> variances(call.tensor(4));
  normalize(call, batch_axes(call.tensor(0)), 1, [&](const Split& /*split*/, const Offsets& lane) {
    return Statistics{means[lane[Statistic]], 1 / std::sqrt(variances[lane[Statistic]] + eps)};
  });
}

void batch_norm(const Call& call) {
  const double momentum = call.real(6);
  const double eps = call.real(7);
  if (!call.flag(5)) return batch_norm_in_evaluation(call, eps);
  const Reader<double> x(call.tensor(0));
  const Writer<double> means(call.output(1));
  const Writer<double> rstds(call.output(2));
  const auto update = [&](TensorView running, int64_t channel, double value) {
    const double old = Reader<double>(running)[channel];
    Writer<double>(running).set(channel, (momentum * value) + ((1 - momentum) * old));
  };
  normalize(call, batch_axes(call.tensor(0)), 1, [&](const Split& split, const Offsets& lane) {
    const Moments moments = split.moments(lane, x);
    // As in PyTorch, a constant channel without an eps gives its bias rather than NaN.
    const bool flat = moments.squares == 0 && eps == 0;
    const double rstd = flat ? 0 : 1 / std::sqrt((moments.squares / split.length()) + eps);
    means.set(lane[Statistic], moments.mean);
    rstds.set(lane[Statistic], rstd);
    update(call.tensor(3), lane[Statistic], moments.mean);
    update(call.tensor(4), lane[Statistic], moments.squares / (split.length() - 1));
    return Statistics{moments.mean, rstd};
  });
}

/// The mean, the rstd and the weight are the arguments from `mean_index` on.
void backward(const Call& call, const Axes& axes, int64_t mean_index) {
  const Reader<double> dy(call.tensor(0));
  const Reader<double> x(call.tensor(1));
  const Reader<double> mean(call.tensor(mean_index));
  const Reader<double> rstd(call.tensor(mean_index + 1));
  const Parameters weight(call.tensor(mean_index + 2), 1);
  const auto normalized = [&](const Offsets& at) {
    return (x[at[Element]] - mean[at[Statistic]]) * rstd[at[Statistic]];
  };
  if (call.output(0)) {
    const Writer<double> dx(call.output(0));
    const auto gradient = [&](const Offsets& at) { return dy[at[Element]] * weight[at]; };
    const auto correlation = [&](const Offsets& at) { return gradient(at) * normalized(at); };
    const Split split(call, axes, &Axis::has_statistics);
    split.for_each_lane([&](const Offsets& lane) {
      const double through_mean = split.sum(lane, gradient) / split.length();
      const double through_rstd = split.sum(lane, correlation) / split.length();
      split.for_each_in(lane, [&](const Offsets& at) {
        dx.set(at[Element], rstd[at[Statistic]] *
                                (gradient(at) - through_mean - (normalized(at) * through_rstd)));
      });
    });
  }
  const auto sum_per_parameter = [&](TensorView result, const auto& term) {
    if (!result) return;
    const Writer<double> out(result);
    const Split split(call, axes, &Axis::has_parameters);
    split.for_each_lane(
        [&](const Offsets& lane) { out.set(lane[Parameter], split.sum(lane, term)); });
  };
  sum_per_parameter(call.output(1),
                    [&](const Offsets& at) { return dy[at[Element]] * normalized(at); });
  sum_per_parameter(call.output(2), [&](const Offsets& at) { return dy[at[Element]]; });
}

}  // namespace

void register_normalization(Registry& registry) {
  const auto add = [&](const char* op, void (*kernel)(const Call&)) {
    registry.add(op, kFloats, kTakesMixedDTypes, kernel);
  };
  add("aten::native_layer_norm", [](const Call& call) {
    normalize_by_own_statistics(call, layer_axes(call.tensor(0), call.ints(1)), 2, call.real(4));
  });
  add("aten::native_group_norm", [](const Call& call) {
    normalize_by_own_statistics(call, group_axes(call, 3), 1, call.real(7));
  });
  add("aten::native_layer_norm_backward",
      [](const Call& call) { backward(call, layer_axes(call.tensor(1), call.ints(2)), 3); });
  add("aten::native_group_norm_backward",
      [](const Call& call) { backward(call, group_axes(call, 5), 2); });
  add("aten::_native_batch_norm_legit", batch_norm);
  add("aten::_native_batch_norm_legit_no_training",
      [](const Call& call) { batch_norm_in_evaluation(call, call.real(6)); });
}

}  // namespace opmux::portable
